//! From the first opening to "recovered": when to nudge, and when to say that it is over.

use std::{collections::BTreeSet, time::Duration};

use super::{
    actions::Judged,
    lifecycle::Verdict,
    memory::{Health, backoff, elapsed},
    plan::{Level, Notice, Nudge, Plan},
    vital::Blocked,
};
use crate::{
    model::{Address, CoreService, Now, Route, Tick, World},
    text::{plural, span},
};

const FIRST_NUDGE_GAP: Duration = Duration::from_millis(500);
const LONGEST_NUDGE_GAP: Duration = Duration::from_secs(300);
/// How long after closing to wait for the API and DNS Services before complaining, and before giving up.
const PATIENCE: Duration = Duration::from_secs(60);
const GIVE_UP: Duration = Duration::from_secs(600);

#[derive(Debug)]
pub(super) struct Recovery {
    began: Tick,
    pub backends: BTreeSet<Address>,
    blind: bool,
    nudges: u32,
    last_nudge: Option<Tick>,
    closed: Option<Tick>,
    swept: bool,
}

impl Recovery {
    pub fn new(now: Now) -> Self {
        Self {
            began: now.tick,
            backends: BTreeSet::new(),
            blind: false,
            nudges: 0,
            last_nudge: None,
            closed: None,
            swept: false,
        }
    }

    pub fn nudge_afresh(&mut self) {
        (self.nudges, self.last_nudge) = (0, None);
    }

    fn take_nudge_turn(&mut self, now: Now) -> bool {
        let due = !now.within(
            self.last_nudge,
            backoff(FIRST_NUDGE_GAP, self.nudges, LONGEST_NUDGE_GAP),
        );
        if due {
            (self.nudges, self.last_nudge) = (self.nudges.saturating_add(1), Some(now.tick));
        }
        due
    }
}

pub(super) fn advance(
    state: &mut Option<Recovery>,
    judged: &[Judged],
    world: &World,
    now: Now,
    plan: &mut Plan,
) {
    let ours = |(_, verdict): &&Judged| matches!(verdict, Verdict::Open(opening) | Verdict::Hold(opening) if opening.until.is_none());
    let held: Vec<_> = judged.iter().filter(ours).map(|(case, _)| case).collect();
    if !held.is_empty() {
        let recovery = state.get_or_insert_with(|| Recovery::new(now));
        let backends: BTreeSet<Address> = held.iter().map(|case| case.address().clone()).collect();
        recovery.backends.extend(backends.iter().cloned());
        recovery.blind |= held.iter().any(|case| {
            Blocked {
                webhook: case.webhook,
                world,
            }
            .signs_of_trouble()
            .is_some()
        });
        (recovery.closed, recovery.swept) = (None, false);
        let dns_waits = world
            .cluster
            .as_ref()
            .and_then(|cluster| cluster.dns)
            .is_some_and(|dns| dns.ready == 0);
        let stuck = held
            .iter()
            .any(|case| !case.is(Health::Up) || case.cycle.is_some())
            || dns_waits;
        if (stuck || recovery.nudges == 0) && recovery.take_nudge_turn(now) {
            let namespaces = held
                .iter()
                .flat_map(|case| case.exemption.namespaces.iter().cloned())
                .collect();
            plan.nudge = Some(Nudge::Recovery {
                backends,
                namespaces,
                blind: recovery.blind,
            });
        }
        return;
    }

    let Some(recovery) = state else { return };
    let closed = Some(*recovery.closed.get_or_insert(now.tick));
    let mut involved = judged
        .iter()
        .map(|(case, _)| case)
        .filter(|case| recovery.backends.contains(case.address()));
    let backends_are_back =
        involved.all(|case| !case.is_open() && case.streak.is_some() && !case.is(Health::Down));
    if backends_are_back && !std::mem::replace(&mut recovery.swept, true) {
        plan.nudge = Some(Nudge::Everywhere {
            blind: recovery.blind,
        });
    }
    let Some(cluster) = &world.cluster else {
        return;
    };
    let (api, dns) = (
        serving(world, cluster.api),
        cluster.dns.map(|dns| serving(world, dns)),
    );
    if backends_are_back && api > 0 && dns != Some(0) {
        let mut counts = vec![format!("API {}", plural(api, "backend"))];
        counts.extend(dns.map(|dns| format!("DNS {dns}")));
        for address in &recovery.backends {
            if let (Address::Service { name, .. }, Some(backend)) =
                (address, world.backends.get(address))
            {
                counts.push(format!("{name} {}", backend.ready.len()));
            }
        }
        let open = match judged.iter().filter(|(case, _)| case.is_open()).count() {
            0 => "Nothing is open".to_owned(),
            open => format!("Still open: {}", plural(open, "webhook")),
        };
        let text = format!(
            "recovered in {}: {}. {open}",
            span(now.since(recovery.began)),
            counts.join(", ")
        );
        plan.notices.push(Notice::recovery(now, text));
        *state = None;
    } else if elapsed(closed, GIVE_UP, now) {
        *state = None;
    } else if backends_are_back && elapsed(closed, PATIENCE, now) {
        let service = if api == 0 { "API" } else { "DNS" };
        let text = format!(
            "not recovered: the webhook answers, but the {service} Service has no backends on this node. \
             Next: kubectl -n kube-system get pods,endpointslices, then the CNI's log"
        );
        plan.notices
            .push(Notice::new(Level::Error, "not recovered", text));
    }
}

/// The backends of a Service that both the API and, where there are any, the BPF maps agree on.
fn serving(world: &World, service: CoreService) -> usize {
    match world.route(service.address) {
        Some(Route::Backends(count)) => service.ready.min(count.into()),
        Some(Route::NotProgrammed) => 0,
        Some(Route::Proxied) | None => service.ready,
    }
}
