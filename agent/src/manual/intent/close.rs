//! Closing by hand, for `close` and `bounce`.

use std::collections::BTreeSet;
use std::time::Duration;

use unwedge_core::model::{
    ConfigurationId, Gather, Glob, Now, Placed, PodSet, Policy, ScaleDown, Source, WebhookId, World,
};
use unwedge_core::outage::proof;

use super::open::Selection;
use super::selection::{SelectError, require_matches, was_stopped_for};

#[derive(Clone, Debug)]
pub struct CloseIntent {
    /// Open or not.
    pub webhooks: BTreeSet<WebhookId>,
    /// Those to clear of stale traces.
    pub configurations: BTreeSet<ConfigurationId>,
    /// To be scaled back first.
    pub scale_downs: Vec<ScaleDown>,
    /// The history says that their owners have emptied or deleted these, which must come back.
    pub lapsed: Vec<ConfigurationId>,
    /// Those that `bounce` has restarted. Each must have a ready pod again.
    pub restarted: BTreeSet<PodSet>,
    /// It was `--all`, so nothing of ours may stay.
    pub everything: bool,
    pub began: Now,
    /// How long to wait for backends; `None` to close without waiting.
    pub patience: Option<Duration>,
}

impl CloseIntent {
    /// Whether it starts the backend of this webhook or configuration again, which may create it only then.
    pub fn scales_back(&self, name: &String) -> bool {
        self.scale_downs
            .iter()
            .any(|scale_down| scale_down.names.contains(name))
    }
}

pub enum Request<'a> {
    Everything,
    Names(&'a [Glob]),
    /// What this process has just opened and restarted.
    Opened(&'a Selection),
}

impl Request<'_> {
    fn names_scale_down(&self, scale_down: &ScaleDown) -> bool {
        match self {
            Self::Everything => true,
            Self::Names(globs) => globs
                .iter()
                .any(|glob| was_stopped_for(&scale_down.names, glob)),
            Self::Opened(selection) => selection
                .webhooks
                .iter()
                .any(|id| scale_down.names.contains(&id.name)),
        }
    }

    fn names_webhook(&self, placed: Placed) -> bool {
        match self {
            Self::Everything => true,
            Self::Names(globs) => globs.iter().any(|glob| placed.is_named(glob)),
            Self::Opened(selection) => selection.webhooks.contains(&placed.id()),
        }
    }

    pub fn names_configuration(&self, id: &ConfigurationId) -> bool {
        match self {
            Self::Everything => true,
            Self::Names(globs) => globs.iter().any(|glob| glob.matches(&id.name)),
            Self::Opened(_) => false,
        }
    }
}

/// What [`select`] needs read.
pub fn sources(request: &Request, policy: &Policy, world: &World) -> BTreeSet<Source> {
    let mut sources = proof::sources(policy, world);
    if let (Request::Names(_), Some(labelled)) = (request, &world.labelled) {
        let namespaces = labelled.value.first.iter().map(|id| id.namespace.clone());
        sources.extend(namespaces.map(Source::Deployments));
    }
    sources
}

pub fn select(
    request: &Request,
    patience: Option<Duration>,
    policy: &Policy,
    world: &World,
    now: Now,
) -> Result<CloseIntent, SelectError> {
    let mut scale_downs = proof::proven_scale_downs(policy, world);
    scale_downs.retain(|scale_down| request.names_scale_down(scale_down));
    if let Request::Names(globs) = request {
        for glob in *globs {
            let on_the_persons_word = only_claim_to(glob, &scale_downs, world);
            scale_downs.extend(on_the_persons_word);
        }
        require_matches(globs, world, &scale_downs)?;
    }

    let mut webhooks = BTreeSet::new();
    for placed in world.webhooks() {
        // What was opened because a backend was stopped closes with it.
        if request.names_webhook(placed)
            || scale_downs
                .iter()
                .any(|scale_down| scale_down.names.contains(&placed.webhook.name))
        {
            webhooks.insert(placed.id());
            // A deleted configuration comes back whole.
            if placed.backup.is_some() {
                webhooks.extend(placed.neighbours().map(Placed::id));
            }
        }
    }
    let all = world.all_configurations().map(|(config, _)| &config.id);
    let mut configurations: BTreeSet<ConfigurationId> = all
        .filter(|id| request.names_configuration(id))
        .cloned()
        .gather();
    configurations.extend(webhooks.iter().map(WebhookId::parent));
    let restarted = match request {
        Request::Opened(selection) => selection.pods.keys().cloned().gather(),
        _ => BTreeSet::new(),
    };
    let everything = matches!(request, Request::Everything);
    Ok(CloseIntent {
        webhooks,
        configurations,
        scale_downs,
        lapsed: Vec::new(),
        restarted,
        everything,
        began: now,
        patience,
    })
}

/// A person who closes a name under which nothing is open or provably stopped knows of a scale-down whose proof
/// is lost. Its marks are among those that claim the name, so if these are all in one namespace, that is
/// the one. Where the webhook still exists, it must be its backend's.
fn only_claim_to(glob: &Glob, proven: &[ScaleDown], world: &World) -> Vec<ScaleDown> {
    let named: Vec<Placed> = world
        .webhooks()
        .filter(|placed| placed.is_named(glob))
        .collect();
    let is_explained = named.iter().any(|placed| placed.is_open())
        || proven
            .iter()
            .any(|scale_down| was_stopped_for(&scale_down.names, glob));
    let Some(labelled) = world.labelled.as_ref().map(|read| &read.value) else {
        return Vec::new();
    };
    let has_seen_all = !labelled.has_more
        && labelled
            .first
            .iter()
            .all(|id| world.deployments.contains_key(&id.namespace));
    if is_explained || !has_seen_all {
        return Vec::new();
    }
    let could_be_its_backend = |scale_down: &ScaleDown| {
        let mut namespaces = named
            .iter()
            .filter_map(|placed| placed.webhook.address().namespace());
        named.is_empty() || namespaces.any(|namespace| namespace == scale_down.deployment.namespace)
    };
    let claims: Vec<ScaleDown> = labelled
        .first
        .iter()
        .filter_map(|id| proof::claim(world.deployment(id)?))
        .filter(|scale_down| {
            was_stopped_for(&scale_down.names, glob) && could_be_its_backend(scale_down)
        })
        .collect();
    let namespaces: BTreeSet<_> = claims
        .iter()
        .map(|scale_down| &scale_down.deployment.namespace)
        .gather();
    if namespaces.len() == 1 {
        claims
    } else {
        Vec::new()
    }
}
