//! Whatever keeps a webhook from being enforced now, for `status`.

use std::collections::BTreeSet;
use std::rc::Rc;

use serde_json::{Value, json};
use unwedge_core::history::Lapse;
use unwedge_core::model::{DeploymentId, Namespace, Opening, Placed, Source, WebhookId};
use unwedge_daemon::environment::Environment;
use unwedge_daemon::log::{findings, names};
use unwedge_kube::text::rfc3339;

use crate::output::guarded;
use crate::report::lapses;
use crate::session::Session;

#[derive(Default)]
pub struct Bypasses {
    open: Vec<(WebhookId, Opening)>,
    stopped: Vec<DeploymentId>,
    guarded: Vec<Namespace>,
    unenforced: Vec<Lapse>,
    /// What could not be read.
    warnings: Vec<String>,
}

impl Bypasses {
    pub async fn read<E: Environment>(env: &Rc<E>) -> Self {
        let (mut found, mut session) = (Self::default(), Session::by_hand(env.clone()));
        if let Err(error) = session.survey(|_, _| BTreeSet::from([Source::Guard])).await {
            found
                .warnings
                .push(format!("cannot tell what is open: {error}"));
            return found;
        }
        let world = session.world().clone();
        let opening = |placed: Placed| Some((placed.id(), Opening::of(placed)?));
        found.open.extend(world.webhooks().filter_map(opening));
        found.stopped.extend(
            world
                .ledger()
                .scale_downs
                .iter()
                .map(|one| one.deployment.clone()),
        );
        match world.guard() {
            Some(guard) => found.guarded = guard.in_force(),
            None => found
                .warnings
                .push("cannot tell whether there is a guard".into()),
        }
        match lapses::standing(env.api(), &world).await {
            Ok(all) => found.unenforced = all,
            Err(error) => found
                .warnings
                .push(format!("cannot tell what is not enforced: {error}")),
        }
        found
    }

    /// Its field names are part of the contract.
    pub fn add_to(&self, status: &mut Value) {
        let open = |(id, opening): &(WebhookId, Opening)| json!({"webhook": id, "remedy": opening.remedy(), "since": opening.since.map(rfc3339), "until": opening.until().map(rfc3339)});
        status["open"] = self.open.iter().map(open).collect();
        status["stopped"] = self.stopped.iter().map(ToString::to_string).collect();
        status["guarded"] = json!(self.guarded);
        status["unenforced"] = self.unenforced.iter().map(lapses::json).collect();
        status["warnings"] = json!(self.warnings);
    }

    pub fn lines(&self) -> Vec<String> {
        let mut lines = Vec::from_iter(self.unenforced.iter().map(lapses::line));
        for (id, opening) in &self.open {
            lines.push(format!(
                "Open: {}: {}. {}",
                id.name,
                findings::open(opening),
                names::UNDO
            ));
        }
        lines.extend(
            self.stopped
                .iter()
                .map(|id| format!("Stopped: deployment {id}. {}", names::UNDO)),
        );
        lines.extend(guarded(&self.guarded));
        lines.extend(
            self.warnings
                .iter()
                .map(|warning| format!("Warning: {warning}")),
        );
        lines
    }
}
