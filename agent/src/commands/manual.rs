//! What `open`, `close` and `bounce` share: choosing webhooks, asking, writing with retries, and waiting.

use std::{
    io::{BufRead, IsTerminal},
    time::Duration,
};

use tokio::time::sleep;

use super::Stop;
use crate::{
    apply::{self, event},
    decide::{Action, Glob, Openings, Outcome},
    kube::{ApiError, Client, configurations::Listing},
    model::{Configuration, Kind, Opening, Remedy, Stopped, Webhook, World},
    observe::stopped,
    report::{self, output},
    run::clock,
};

pub const POLL: Duration = Duration::from_millis(250);
const ATTEMPTS: u32 = 8;

/// The configurations, their backups and the stopped Deployments.
pub async fn read(client: &Client) -> Result<World, ApiError> {
    let mut world = World::default();
    for kind in Kind::ALL {
        Listing::read(client, kind).await?.store(&mut world);
    }
    world.stopped = match stopped::read(client, usize::MAX).await {
        // Someone who may only edit webhooks cannot have stopped anything.
        Err(error) if error.code() == Some(403) => Vec::new(),
        other => other?,
    };
    Ok(world)
}

pub fn names_stopped(names: &[Glob], stopped: &Stopped) -> bool {
    names
        .iter()
        .any(|glob| stopped.saved.names.iter().any(|name| glob.matches(name)))
}

pub fn require_matches(names: &[Glob], world: &World) -> Result<(), Stop> {
    let matches = |glob: &&Glob| {
        world
            .all_configurations()
            .any(|(config, _)| glob.matches(&config.name))
            || world
                .all_webhooks()
                .any(|(config, webhook)| glob.names(config, webhook))
            || world
                .stopped
                .iter()
                .any(|stopped| names_stopped(std::slice::from_ref(glob), stopped))
    };
    let Some(glob) = names.iter().find(|glob| !matches(glob)) else {
        return Ok(());
    };
    let known = crate::text::some_of(world.all_configurations().map(|(config, _)| &config.name));
    Err(Stop::Failed(format!(
        "no configuration or webhook is named {glob} (there are: {known}); nothing was changed"
    )))
}

/// The openings that a configuration has now, so that changing some leaves the others as they are.
pub fn present_openings(config: &Configuration) -> Openings {
    let entry = |webhook: &Webhook| {
        let unexplained = Opening::new(Remedy::Exempt, "", clock::now());
        Some((
            webhook.name.clone(),
            (
                webhook.condition()?.to_owned(),
                config.opening(webhook).cloned().unwrap_or(unexplained),
            ),
        ))
    };
    config.webhooks.iter().filter_map(entry).collect()
}

pub fn confirm(yes: bool) -> Result<(), Stop> {
    if yes {
        return Ok(());
    }
    if !std::io::stdin().is_terminal() {
        return Err(Stop::Usage(
            "there is no terminal to ask at, so nothing was changed; pass --yes to go ahead".into(),
        ));
    }
    output::document("Go ahead? [y/N] ")?;
    let answer = std::io::stdin()
        .lock()
        .lines()
        .next()
        .and_then(Result::ok)
        .unwrap_or_default();
    match answer.trim().to_ascii_lowercase().as_str() {
        "y" | "yes" => Ok(()),
        _ => Err(Stop::Failed("not confirmed; nothing was changed".into())),
    }
}

/// Writes on behalf of a person, and keeps the Events for when the cluster takes them.
pub struct Writer<'a> {
    pub client: &'a Client,
    events: Vec<crate::kube::Request>,
}

impl<'a> Writer<'a> {
    pub fn new(client: &'a Client) -> Self {
        Self {
            client,
            events: Vec::new(),
        }
    }

    /// Plans on a fresh reading and carries the plan out, until all of it goes through.
    pub async fn write(
        &mut self,
        mut plan: impl AsyncFnMut(&World) -> Result<Vec<Action>, Stop>,
    ) -> Result<(), Stop> {
        let mut problem = String::new();
        for attempt in 0..ATTEMPTS {
            sleep(POLL * attempt).await;
            problem.clear();
            let world = read(self.client).await?;
            for action in plan(&world).await? {
                match apply::perform(self.client, &action).await {
                    Outcome::Done => self.announce(&action, &world),
                    Outcome::Conflict => problem = format!("{} keeps changing", action.object()),
                    Outcome::Failed(why) => {
                        problem = format!("cannot write {}: {why}", action.object())
                    }
                    Outcome::Refused(why) | Outcome::Forbidden(why) => {
                        return Err(Stop::Failed(format!(
                            "cannot write {}: {why}",
                            action.object()
                        )));
                    }
                }
                // Later writes rely on earlier ones: a backend is stopped only behind open webhooks.
                if !problem.is_empty() {
                    break;
                }
            }
            if problem.is_empty() {
                return Ok(());
            }
        }
        Err(Stop::Failed(problem))
    }

    fn announce(&mut self, action: &Action, world: &World) {
        let now = clock::now();
        match action {
            Action::Save(stopped) => output::line(&format!(
                "stopped deployment {stopped}; its count of {} is saved on it",
                stopped.saved.replicas
            )),
            Action::ScaleBack(stopped) if stopped.replicas_now > 0 => output::line(&format!(
                "deployment {stopped} was scaled up meanwhile, and keeps its count"
            )),
            Action::ScaleBack(stopped) => output::line(&format!(
                "scaled deployment {stopped} back to {}",
                stopped.saved.replicas
            )),
            _ => {}
        }
        for change in action.changes() {
            let (_, text) = report::describe(change, world);
            output::line(&text);
            let uid = action.configuration().map_or("", |config| &config.uid);
            self.events
                .extend(event::of(change, uid, &text, "", now, self.events.len()));
        }
    }

    /// A command cannot wait for Events to work again, so each gets one short try.
    pub async fn send_events(self) {
        let send_all = async {
            for request in self.events {
                event::send(self.client, request).await?;
            }
            Ok::<(), ApiError>(())
        };
        if !matches!(
            tokio::time::timeout(Duration::from_secs(3), send_all).await,
            Ok(Ok(()))
        ) {
            output::line("note: the cluster takes no Events now, so none records this");
        }
    }
}

/// Polls until `pending` lists nothing, printing it whenever it changes. Returns what was left at the
/// time limit. An API server that is briefly away is waited for too.
pub async fn wait(
    limit: Duration,
    mut pending: impl AsyncFnMut() -> Result<Vec<String>, ApiError>,
) -> Option<String> {
    let (began, mut shown) = (clock::now().tick, String::new());
    loop {
        let left = pending().await.map_or_else(
            |error| format!("the API server: {error}"),
            crate::text::some_of,
        );
        let waited = clock::now().since(began);
        if left.is_empty() || waited >= limit {
            return (!left.is_empty()).then_some(left);
        }
        if left != shown {
            output::line(&format!("waiting for {left}"));
            shown = left;
        }
        sleep((waited / 10).clamp(POLL, POLL * 8)).await;
    }
}
