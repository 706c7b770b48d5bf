//! What `check` reads of a cluster: the agent's own sources for every webhook, the reports against each, what dry
//! runs make of those, and whatever else fails.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use tokio::time::sleep;
use unwedge_core::admission::sources;
use unwedge_core::model::{Listing, Now, Placed, Policy, Remedy, Source, Tick, Timers, World};
use unwedge_core::outage::proof;
use unwedge_core::status::controllers;
use unwedge_core::timing::SETTLE;
use unwedge_daemon::environment::Environment;
use unwedge_daemon::observe::evidence::Evidence;
use unwedge_daemon::observe::log_lines::LogParser;
use unwedge_daemon::observe::observations::{Origin, note};
use unwedge_daemon::observe::{events, leaders};
use unwedge_kube::{Api, ApiError};

use super::confirmation::{self, Means};
use super::examined::Examined;
use super::extras::{self, Kyverno};
use super::{metrics, other_failures};
use crate::inputs::{self, InputError};
use crate::manual::hindrances;
use crate::manual::intent::bounce;
use crate::manual::intent::open::{Request, Stopping};
use crate::report::inquiry::InquiryError;
use crate::session::Session;

pub struct Examination {
    pub policy: Policy,
    pub means: Means,
    pub audit_logs: Vec<PathBuf>,
    /// What could not be read, and why.
    pub unread: Vec<(&'static str, ApiError)>,
}

impl Examination {
    pub async fn carry_out<E: Environment>(
        &mut self,
        env: &Rc<E>,
    ) -> Result<(Examined, Option<Kyverno>), InquiryError> {
        let api = env.api();
        let mut session = Session::new(env.clone(), self.policy.clone(), self.means.dials);
        session
            .survey(|policy, world| sources(policy, world, self.means.dials))
            .await?;
        let is_essential = |source: &Source| {
            matches!(
                source,
                Source::Cluster | Source::Backend(_) | Source::Namespace(_)
            )
        };
        if let Some((_, error)) = session.errors().find(|(source, _)| is_essential(source)) {
            return Err(error.clone().into());
        }
        let mut examined = Examined {
            world: session.world().clone(),
            ..Examined::default()
        };

        let (world, now) = (&mut examined.world, env.now());
        while env.read_log(|seen, origin, at| _ = note(world, seen, origin, at, now)) {}
        for path in &self.audit_logs {
            read_copy(path, now, |seen, origin, at| {
                _ = note(world, seen, origin, at, now)
            })?;
        }
        let stored = events::backlog(api, |seen, origin, last| {
            _ = note(world, seen, origin, now.tick_at(last), now)
        });
        self.optional("Events", stored.await);
        let standing = extras::standing_failures(api, |seen, origin| {
            _ = note(world, seen, origin, now.tick, now)
        });
        self.optional("Deployments", standing.await);
        examined.counts = self.optional("the API server's metrics", metrics::counts(api).await);
        let mut kyverno = self.optional("Kyverno's policies", extras::kyverno(api).await);
        if let Some(kyverno) = &mut kyverno {
            examined.policies = std::mem::take(&mut kyverno.admitting);
        }
        examined.outages.collect(world, &Timers::at(now));
        confirm_lapsed_leases(api, world).await?;
        let met = confirmation::confirm(&**env, self.means, &mut examined).await;
        // It makes a dry run too.
        if self.means.tries {
            self.consider_bouncing(&**env, &mut session, &mut examined)
                .await?;
        }
        examined.conclude(&self.policy, env.now());
        if examined
            .findings
            .iter()
            .any(|finding| finding.state.is_trouble())
        {
            examined.lacks_rbac = self.optional("ClusterRoles", extras::lacks_rbac(api).await);
        }
        self.find_other_failures(api, met, &mut examined).await;
        Ok((examined, kyverno))
    }

    fn optional<T: Default>(&mut self, what: &'static str, result: Result<T, ApiError>) -> T {
        result
            .map_err(|error| self.unread.push((what, error)))
            .unwrap_or_default()
    }

    async fn find_other_failures(
        &mut self,
        api: &impl Api,
        met: Vec<Evidence>,
        examined: &mut Examined,
    ) {
        let down = controllers::down(&examined.findings, &examined.world);
        let mut found =
            Vec::from_iter(down.map(|down| other_failures::controllers(&down, &examined.world)));
        found.extend(self.optional("APIServices", other_failures::api_services(api).await));
        found.extend(self.optional("conversion webhooks", other_failures::converters(api).await));
        found.extend(self.optional("admission policies", other_failures::policies(api).await));
        for evidence in met {
            found.extend(other_failures::met_by_dry_run(evidence, &found));
        }
        examined.other_failures = found;
    }

    /// A restart is advised only where `bounce` itself would go ahead.
    async fn consider_bouncing<E: Environment>(
        &self,
        env: &E,
        session: &mut Session<E>,
        examined: &mut Examined,
    ) -> Result<(), ApiError> {
        for placed in examined.world.webhooks() {
            let is_faulty = examined
                .world
                .denials
                .get(&placed.webhook.name)
                .is_some_and(|all| all.faulty.is_some());
            let (true, Ok(name)) = (is_faulty, placed.config.id.name.parse()) else {
                continue;
            };
            let request = Request {
                names: &[name],
                remedy: Remedy::Exempt,
                stopping: Stopping::Nothing,
            };
            session
                .survey(|policy, world| bounce::sources(&request, policy, world))
                .await?;
            let world = session.world().clone();
            if let Ok(selection) = bounce::select(&request, &self.policy, &world) {
                let found = hindrances::find(env, &selection, &self.policy, &world).await;
                examined.hindrances.insert(placed.id(), found);
            }
        }
        Ok(())
    }
}

/// Its holder's clock may be wrong, so a Lease has lapsed only if it is not renewed while we look.
async fn confirm_lapsed_leases(api: &impl Api, world: &mut World) -> Result<(), ApiError> {
    let Some(Listing::Complete(all)) = world.leaders.as_mut().map(|read| &mut read.value) else {
        return Ok(());
    };
    let mut before = Vec::new();
    for leader in all.iter_mut().filter(|leader| leader.has_lapsed) {
        before.push((leaders::end_of_lease(api, leader.name).await?, leader));
    }
    if !before.is_empty() {
        sleep(SETTLE).await;
    }
    for (end, leader) in before {
        leader.has_lapsed = leaders::end_of_lease(api, leader.name).await? == end;
    }
    Ok(())
}

/// All that the agent would read if every webhook were named.
fn sources(policy: &Policy, world: &World, dials: bool) -> BTreeSet<Source> {
    let mut sources = proof::sources(policy, world);
    sources.extend([Source::Cluster, Source::Leaders, Source::Guard]);
    for Placed { webhook, .. } in world.webhooks() {
        sources.extend(sources::basics(webhook, policy, world));
        sources.extend(sources::needs(webhook, policy, world));
        let Some(backend) = world.serving(webhook.address()) else {
            continue;
        };
        if dials {
            sources.extend(backend.cluster_ip().map(Source::Route));
        }
    }
    sources
}

/// Reads a copy of a log to its end.
fn read_copy(
    path: &Path,
    now: Now,
    mut visit: impl FnMut(Evidence, Origin, Tick),
) -> Result<(), InputError> {
    let mut parser = LogParser::default();
    let mut feed = |chunk: &[u8]| {
        parser.feed(chunk, |evidence, origin, time| {
            visit(evidence, origin, now.tick_at(time.unwrap_or(now.unix)))
        })
    };
    let read = inputs::open(path).and_then(|text| inputs::chunks(text, &mut feed));
    feed(b"\n");
    read.map_err(|error| InputError(path.to_owned(), error))
}
