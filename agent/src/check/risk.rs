//! What each webhook would do if backends went away.
//!
//! A cold start loses every pod, slice, lease and node, and so every backend at once. A webhook is at risk if
//! it blocks a need of its own backend, or of one that its own waits for. A drain takes the backends that have
//! all their pods on one node. The needs are those that the agent goes by.

use std::collections::{BTreeMap, BTreeSet};

use unwedge_core::admission::blockage::{self, Blockage};
use unwedge_core::admission::dependencies::{Dead, Groups};
use unwedge_core::admission::lacks::{Lacks, NeedState};
use unwedge_core::admission::needs::{self, Need, Requirement, Symptoms, Writes};
use unwedge_core::admission::rules::{Match, Place};
use unwedge_core::admission::writes::{self, VitalWrite};
use unwedge_core::admission::{namespaces, start_up};
use unwedge_core::model::{
    Address, Backend, Gather, Labels, Namespace, Placed, Webhook, WorkloadKind, World,
};
use unwedge_core::status::bypass::Bypass;
use unwedge_core::status::finding::Finding;
use unwedge_core::status::obstacle::blocks_pods_in;

use super::fix::Fix;

const GONE: Symptoms = Symptoms {
    is_failing: true,
    lacks: Lacks {
        slice: NeedState::Missing,
        pod: NeedState::Missing,
        binding: NeedState::Missing,
        status: NeedState::Missing,
        token: NeedState::Missing,
        removal: NeedState::Missing,
        start_up: NeedState::MayBeMissing,
        certificate: NeedState::Met,
        node: NeedState::Missing,
        trouble: None,
    },
    is_stopped: false,
    is_leaderless: true,
};

/// A fix names at most this many other backends' namespaces, so that a report grows in step with the webhooks.
pub const MOST_AWAITED: usize = 30;

static NO_LABELS: Labels = Labels::new();

#[derive(Clone, Debug, Default)]
pub struct Forecast {
    pub cold_start: Option<Risk>,
    /// Why a cold start without a risk is not known to be safe.
    pub doubt: Option<Doubt>,
    pub drain: Option<Risk>,
}

impl Forecast {
    /// What removes both risks.
    pub fn fix(&self) -> Option<Fix> {
        let risks = self.cold_start.iter().chain(&self.drain);
        risks
            .map(|risk| risk.fix.clone())
            .reduce(|all, fix| all.with(&fix))
    }
}

#[derive(Clone, Debug)]
pub struct Risk {
    /// The first write that would be blocked.
    pub write: VitalWrite,
    /// Set where that is a need of another backend, which this one waits for.
    pub through: Option<Address>,
    /// False if labels or a match condition might spare it, or the backend might do without it.
    pub certain: bool,
    /// It fails open, and does harm only if its backend hangs.
    pub if_it_hangs: bool,
    pub fix: Fix,
}

#[derive(Clone, Debug)]
pub enum Doubt {
    /// No Service is known to be behind it, so its needs are unknown.
    Outside,
    /// It blocks this, and nothing shows whether its backend waits for that.
    Blocks(VitalWrite),
}

/// One for each of these webhooks, which are the world's, or parts of them.
pub fn forecast(webhooks: &[&Webhook], flagged: &[Namespace], world: &World) -> Vec<Forecast> {
    if webhooks.is_empty() {
        return Vec::new();
    }
    let trusted = namespaces::trusted(flagged, world);
    let mut shared = needs::of_cluster(GONE, &trusted, world);
    shared.retain(|one| !matches!(one.need, Need::Drain | Need::Server));
    for leases in shared
        .iter_mut()
        .filter(|one| one.need == Need::Controllers)
    {
        leases.objects = Some(vec![&NO_LABELS]);
    }
    let everyone = backends(|placed| may_hold_up_backends(placed.webhook), world);
    let (surely, possibly) = (
        Deadlocks::of(&everyone, Match::Certain, world),
        Deadlocks::of(&everyone, Match::Maybe, world),
    );
    let election_stalls = election_stalls(&shared, world);

    let mut forecasts = Vec::new();
    for webhook in webhooks {
        let mut forecast = Forecast::default();
        if !webhook.fails_closed() {
            forecast.cold_start = hanging(webhook, &shared, world).filter(|_| election_stalls);
        } else if let Some(own) = own_needs(webhook.address(), world) {
            let mut blockages = blocked(webhook, &own, Match::Certain, world);
            blockages.extend(blocked(webhook, &shared, Match::Certain, world));
            blockages.extend(surely.blockages(webhook, Match::Certain, world));
            blockages.extend(possibly.blockages(webhook, Match::Maybe, world));
            // Nothing is left to delete.
            blockages.retain(|one| one.write.operation != "DELETE");
            let is_guess = |one: &Blockage| one.need == Need::System || one.need == Need::StartUp;
            forecast.doubt = blockages
                .iter()
                .find(|one| is_guess(one))
                .map(|one| Doubt::Blocks(one.write.clone()));
            blockages.retain(|one| !is_guess(one));
            forecast.cold_start = risk(webhook, blockages);
        } else {
            forecast.doubt = Some(Doubt::Outside);
        }
        forecasts.push(forecast);
    }
    add_drains(webhooks, &mut forecasts, world);
    forecasts
}

/// Where its ServiceAccount's rules are known, it writes no more than they allow as it starts.
fn own_needs<'a>(address: &Address, world: &'a World) -> Option<Vec<Requirement<'a>>> {
    let (namespace, serving) = (world.backend_namespace_of(address)?, world.serving(address));
    let role_rules = serving
        .and_then(|backend| account_of(backend, world))
        .and_then(|(namespace, name)| world.rules_of(namespace, name).complete())
        .map(Vec::as_slice);
    let mut requirements = needs::in_backend_namespace(&namespace, serving, GONE, world);
    requirements.retain_mut(|one| match one.writes {
        _ if one.need != Need::StartUp => true,
        Writes::Listed(table) => writes::requests(table, Place::AnyNamespace)
            .any(|request| start_up::allows(role_rules, &request)),
        Writes::AnyKind => {
            one.role_rules = role_rules;
            true
        }
    });
    Some(requirements)
}

/// The ServiceAccount that all its pods run as.
pub fn account_of<'a>(backend: &'a Backend, world: &'a World) -> Option<(&'a Namespace, &'a str)> {
    let pods = backend.pods.as_ref()?;
    let makers = world.makers_of(pods).complete()?;
    let mut accounts = makers
        .into_iter()
        .filter(|one| one.wanted > 0)
        .map(|one| &one.account);
    let first = accounts.next()?;
    accounts
        .all(|other| other == first)
        .then_some((&pods.namespace, first))
}

/// Whether it may block what any backend needs in its own namespace. Only such webhooks are compared in pairs.
pub fn may_hold_up_backends(webhook: &Webhook) -> bool {
    let tables = [
        writes::SLICES,
        writes::NEW_PODS,
        writes::BINDINGS,
        writes::POD_REMOVAL,
        writes::TOKENS,
        writes::REPLICA_SETS,
        writes::DEPLOYMENT_STATUS,
        writes::CERTIFICATES,
    ];
    let may_block = |table| blockage::may_block(webhook, Writes::Listed(table));
    webhook.fails_closed() && tables.into_iter().any(may_block)
}

/// Those that it may block, none more certainly than `most`.
fn blocked(
    webhook: &Webhook,
    requirements: &[Requirement],
    most: Match,
    world: &World,
) -> Vec<Blockage> {
    let mut blockages = blockage::all(webhook, requirements, world);
    blockages.retain(|one| one.certainty > Match::Unlikely);
    blockages
        .iter_mut()
        .for_each(|one| one.certainty = one.certainty.min(most));
    blockages
}

fn risk(webhook: &Webhook, blockages: Vec<Blockage>) -> Option<Risk> {
    let certain = blockages.iter().find(|one| one.certainty == Match::Certain);
    let first = certain.or(blockages.first())?;
    Some(Risk {
        write: first.write.clone(),
        through: first.of.clone(),
        certain: certain.is_some(),
        if_it_hangs: !webhook.fails_closed(),
        fix: Fix::of(webhook, &blockages),
    })
}

/// The backends of fail-closed webhooks, by their Services, as if they had no pods.
pub fn backends(is_gone: impl Fn(Placed) -> bool, world: &World) -> BTreeMap<Address, Dead<'_>> {
    let mut dead = BTreeMap::new();
    for placed in world
        .webhooks()
        .filter(|placed| placed.webhook.fails_closed() && is_gone(*placed))
    {
        let address = world.service_of(placed.webhook.address());
        let Some(backend_namespace) = address.namespace() else {
            continue;
        };
        let serving = world.backend(&address);
        let backend = dead.entry(address).or_insert_with(|| {
            let mut requirements =
                needs::in_backend_namespace(&backend_namespace, serving, GONE, world);
            requirements
                .retain(|one| one.need != Need::StartUp && matches!(one.writes, Writes::Listed(_)));
            Dead {
                backend_namespace,
                requirements,
                webhooks: Vec::new(),
                least: NeedState::Missing,
            }
        });
        backend.webhooks.push(placed.webhook);
    }
    dead
}

/// Backends that are gone, and which of them each waits for.
pub struct Deadlocks<'a> {
    dead: &'a BTreeMap<Address, Dead<'a>>,
    groups: Groups<'a>,
}

impl<'a> Deadlocks<'a> {
    pub fn of(dead: &'a BTreeMap<Address, Dead<'a>>, least: Match, world: &World) -> Self {
        Self {
            dead,
            groups: Groups::of(dead, least, world),
        }
    }

    pub fn awaited_by(&self, backend: &Address) -> impl Iterator<Item = &'a Address> {
        let group = self.groups.group_of(backend).into_iter().flatten();
        group.copied().filter(move |other| *other != backend)
    }

    /// What a webhook blocks of the backends that its own waits for.
    fn blockages(&self, webhook: &Webhook, most: Match, world: &World) -> Vec<Blockage> {
        let own = world.service_of(webhook.address());
        let of_each = self.awaited_by(&own).filter_map(|other| {
            let mut blockages = blocked(webhook, &self.dead.get(other)?.requirements, most, world);
            for blockage in &mut blockages {
                blockage.of = Some(other.clone());
            }
            (!blockages.is_empty()).then_some(blockages)
        });
        of_each.take(MOST_AWAITED).flatten().collect()
    }
}

fn election_stalls(shared: &[Requirement], world: &World) -> bool {
    let may_stall = |placed: &Placed| {
        !placed.webhook.fails_closed() && hanging(placed.webhook, shared, world).is_some()
    };
    blockage::outlast_callers(world.webhooks().filter(may_stall))
}

fn hanging(webhook: &Webhook, shared: &[Requirement], world: &World) -> Option<Risk> {
    let leases = shared.iter().find(|one| one.need == Need::Controllers)?;
    risk(
        webhook,
        blocked(webhook, std::slice::from_ref(leases), Match::Certain, world),
    )
}

/// Evictions fail once a drain has taken the backend's last pod, or the pods that it took cannot be replaced.
fn add_drains(webhooks: &[&Webhook], forecasts: &mut [Forecast], world: &World) {
    let node_of = |webhook: &Webhook| sole_node(world.serving(webhook.address())?, world);
    let nodes: BTreeSet<Option<&String>> = webhooks.iter().map(|one| node_of(one)).gather();
    for node in nodes {
        let is_taken = |placed: Placed| {
            node.is_some()
                && node_of(placed.webhook) == node
                && may_hold_up_backends(placed.webhook)
        };
        let taken = backends(is_taken, world);
        let deadlocks = Deadlocks::of(&taken, Match::Certain, world);
        for (webhook, forecast) in webhooks.iter().zip(&mut *forecasts) {
            let address = webhook.address();
            let can_go =
                node.is_some() || world.serving(address).is_some_and(Backend::lacks_endpoints);
            if !webhook.fails_closed() || node_of(webhook) != node || !can_go {
                continue;
            }
            let mut blockages = blocked(
                webhook,
                &needs::of_drain(NeedState::Missing),
                Match::Certain,
                world,
            );
            if let Some(own) = taken.get(&world.service_of(address)) {
                blockages.extend(blocked(webhook, &own.requirements, Match::Certain, world));
                blockages.extend(deadlocks.blockages(webhook, Match::Certain, world));
            }
            forecast.drain = risk(webhook, blockages);
        }
    }
}

/// The node whose drain would take all its ready pods. A drain leaves a DaemonSet's.
fn sole_node<'a>(backend: &'a Backend, world: &World) -> Option<&'a String> {
    let makers = backend
        .pods
        .as_ref()
        .and_then(|pods| world.makers_of(pods).found())
        .unwrap_or_default();
    let stays = makers
        .iter()
        .any(|maker| maker.kind == WorkloadKind::DaemonSet);
    shared_node(backend).filter(|_| !stays)
}

/// A namespace that a recovery needs, that a webhook blocks, and that the agent would not exempt.
pub struct Suggestion {
    pub namespace: Namespace,
    pub webhook: String,
    /// It is that of the webhook's own backend, not of a proved component.
    pub is_own: bool,
}

pub fn suggestions(flagged: &[Namespace], world: &World, findings: &[Finding]) -> Vec<Suggestion> {
    let mut found: Vec<Suggestion> = Vec::new();
    for placed in world
        .webhooks()
        .filter(|placed| placed.webhook.fails_closed())
    {
        let (webhook, address) = (placed.webhook, placed.webhook.address());
        let is_exempted = namespaces::backend_namespace(flagged, world, address).is_some();
        let own = world
            .backend_namespace_of(address)
            .filter(|own| !is_exempted && blocks_pods_in(webhook, own, world));
        let finding = findings.iter().find(|finding| finding.id == placed.id());
        let (namespace, is_own) = match (own, finding.and_then(|finding| finding.bypass.clone())) {
            (Some(own), _) => (own, true),
            (None, Some(Bypass::Namespace(awaited))) => (awaited, false),
            _ => continue,
        };
        if !found.iter().any(|one| one.namespace == namespace) {
            found.push(Suggestion {
                namespace,
                webhook: webhook.name.clone(),
                is_own,
            });
        }
    }
    found
}

/// The node that all its ready endpoints are on.
pub fn shared_node(backend: &Backend) -> Option<&String> {
    let first = &backend.ready.first()?.node;
    let is_shared = backend.ready.iter().all(|endpoint| endpoint.node == *first);
    is_shared.then_some(first)
}
