//! What `check` reads of a cluster: the agent's own sources for every webhook, then the reports against each,
//! and then a dry run for each that is reported and not seen to be down.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use futures_util::{StreamExt, stream};
use unwedge_core::admission::sources;
use unwedge_core::model::{
    Fault, Labels, Namespace, Now, Placed, Policy, Probe, Remedy, Source, Tick, Timers,
    WorkloadKind, World,
};
use unwedge_core::outage::proof;
use unwedge_daemon::environment::Environment;
use unwedge_daemon::observe::evidence::Evidence;
use unwedge_daemon::observe::log_lines::LogParser;
use unwedge_daemon::observe::observations::{self, Origin, note};
use unwedge_daemon::observe::{events, faults};
use unwedge_kube::{Api, ApiError};

use super::dry_run::tries::{self, Answer};
use super::examined::{Examined, Tried};
use super::extras::{self, Counts, Kyverno};
use crate::inputs::{self, InputError};
use crate::manual::hindrances;
use crate::manual::intent::bounce;
use crate::manual::intent::open::{Request, Stopping};
use crate::report::inquiry::InquiryError;
use crate::report::traces;
use crate::session::Session;

const DRY_RUNS_AT_ONCE: usize = 8;

pub struct Examination {
    pub policy: Policy,
    pub dials: bool,
    pub tries: bool,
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
        let guessed = match extras::network_namespaces(api).await {
            Err(error) if error.is_disconnection() => return Err(error.into()),
            read => self.optional("DaemonSets", read),
        };
        let mut session = Session::new(env.clone(), self.policy.clone(), self.dials);
        session
            .survey(|policy, world| sources(policy, world, &guessed, self.dials))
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
            guessed,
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
        let counts = self.optional("the API server's metrics", extras::counts(api).await);
        let kyverno = self.optional("Kyverno's policies", extras::kyverno(api).await);
        examined.outages.collect(world, &Timers::at(now));
        for (name, counts) in &counts {
            examined.denial_counts.insert(name.clone(), counts.denials);
        }

        self.try_reported(&**env, &mut examined, &counts).await;
        self.consider_bouncing(&**env, &mut session, &mut examined)
            .await?;
        examined.conclude(&self.policy, env.now());
        Ok((examined, kyverno))
    }

    fn optional<T: Default>(&mut self, what: &'static str, result: Result<T, ApiError>) -> T {
        result
            .map_err(|error| self.unread.push((what, error)))
            .unwrap_or_default()
    }

    async fn try_reported(
        &self,
        env: &impl Environment,
        examined: &mut Examined,
        counts: &BTreeMap<String, Counts>,
    ) {
        let world = &examined.world.clone();
        let count = |name: &String| counts.get(name).copied().unwrap_or_default();
        let outages = &examined.outages.clone();
        // The server counts by name alone.
        let has_failed = |placed: Placed| {
            let name = &placed.webhook.name;
            let mut namesakes = world.webhooks().filter(|one| one.webhook.name == *name);
            outages.against(placed).is_some()
                || count(name).failed_calls > 0 && namesakes.nth(1).is_none()
        };
        let is_reported = |placed: &Placed| {
            let name = &placed.webhook.name;
            // The Service behind a `url` is only a guess at where its calls go.
            let is_up = !world
                .backend(placed.webhook.address())
                .is_some_and(|backend| backend.lacks_endpoints());
            let has_denied = world.denials.contains_key(name) || count(name).denials > 0;
            is_up
                && !placed.is_open()
                && (has_failed(*placed) || count(name).failed_calls > 0 || has_denied)
        };
        let reported: Vec<Placed> = world.webhooks().filter(is_reported).collect();
        if reported.is_empty() {
            return;
        }
        let namespaces = &namespaces(env, world).await;
        let try_one = |placed| async move {
            let event = outages.against(placed).and_then(|one| one.event.as_ref());
            let first = event.and_then(|(_, write)| write.as_ref()?.namespace.as_deref());
            let answer = if self.tries {
                tries::try_webhook(env, placed.webhook, first, namespaces).await
            } else {
                None
            };
            (placed, answer)
        };
        let mut answers = stream::iter(reported)
            .map(try_one)
            .buffer_unordered(DRY_RUNS_AT_ONCE);
        while let Some((placed, answer)) = answers.next().await {
            let (webhook, now) = (placed.webhook, env.now());
            let tried = match answer {
                None => Tried::Untried {
                    has_failed: has_failed(placed),
                },
                Some(Answer::Fails(cause)) => {
                    let probe = examined.world.probes.get_mut(webhook.target());
                    if let Some(probe) = probe.filter(|_| !self.dials) {
                        stand_in(&mut probe.value, &cause);
                    }
                    let failure = observations::failure(cause, Origin::Log, now.tick);
                    examined.outages.note(placed, failure);
                    Tried::Fails
                }
                Some(Answer::Denies(message)) if faults::is_internal(&message) => {
                    examined.outages.acquit(placed);
                    let webhook = webhook.name.clone();
                    let denial = Evidence::Denial { webhook, message };
                    note(&mut examined.world, denial, Origin::Log, now.tick, now);
                    Tried::DeniesWithError
                }
                // One that fails open lets a request through even if the call fails.
                Some(Answer::Allows)
                    if !webhook.fails_closed() && outages.against(placed).is_some() =>
                {
                    Tried::Untried { has_failed: true }
                }
                Some(Answer::Allows | Answer::Denies(_)) => {
                    examined.outages.acquit(placed);
                    Tried::Answers
                }
            };
            examined.tried.insert(placed.id(), tried);
        }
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

/// The API server's call stands for the probe that an agent on its node would make.
fn stand_in(probe: &mut Probe, cause: &str) {
    match faults::of_call(cause) {
        _ if matches!(probe, Probe::Undialable(_)) => {}
        Fault::Expired => *probe = Probe::ExpiredCertificate(cause.into()),
        fault if fault.eludes_the_probe() => {}
        _ => *probe = Probe::Failed(cause.into()),
    }
}

/// Those that are known already, for someone who may not list them.
async fn namespaces(env: &impl Environment, world: &World) -> BTreeMap<String, Labels> {
    let listed = traces::namespaces(env.api()).await;
    if let Err(error) = &listed
        && !matches!(error, ApiError::Forbidden(_))
    {
        env.api().skipped().note(&untried_namespaces(error));
    }
    let mut all = listed.unwrap_or_default();
    for name in world.namespaces.keys() {
        all.extend(
            world
                .labels_of(name)
                .map(|labels| (name.to_string(), labels.clone())),
        );
    }
    all
}

/// All that the agent would read if every webhook were named.
fn sources(policy: &Policy, world: &World, guessed: &[Namespace], dials: bool) -> BTreeSet<Source> {
    let mut sources = proof::sources(policy, world);
    sources.insert(Source::Cluster);
    for namespace in guessed {
        sources.insert(Source::Namespace(namespace.clone()));
        sources.insert(Source::Workloads(
            namespace.clone(),
            WorkloadKind::DaemonSet,
        ));
    }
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

fn untried_namespaces(cause: &dyn Display) -> String {
    format!("dry runs in other namespaces, since they cannot be listed: {cause}")
}
