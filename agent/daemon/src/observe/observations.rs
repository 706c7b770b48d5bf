//! Adding evidence to the world, within bounds, and with as much trust as its origin deserves.

use unwedge_core::model::{
    Callee, Calls, Denials, Failure, Now, Observation, Refused, Tick, World,
};
use unwedge_core::timing::LOOKBACK;

use super::evidence::Evidence;
use super::faults;

/// Names that no configuration is known to hold are kept only up to this number.
const MOST_STRANGERS: usize = 256;
const MOST_DENIED_WRITES: usize = 32;

#[derive(Clone, Debug, PartialEq)]
pub enum Origin {
    /// The API server's own log, or its reply to us.
    Log,
    /// Its log says that a write of its own was refused. Another line tells of the call.
    OwnWrite(Refused),
    /// Its audit log. A dry run names no write.
    Audit(Option<Refused>),
    /// An Event or a workload's condition, which anyone who can write in this namespace can make up.
    Event {
        namespace: String,
        count: usize,
        refused: Option<Refused>,
    },
}

impl Origin {
    fn observation(self, text: String, last: Tick) -> (Observation, Option<Refused>) {
        let (count, namespace, refused) = match self {
            Self::Log => (1, None, None),
            Self::OwnWrite(refused) => (0, None, Some(refused)),
            Self::Audit(refused) => (1, None, refused),
            Self::Event {
                namespace,
                count,
                refused,
            } => (count, Some(namespace), refused),
        };
        let observation = Observation {
            count,
            last,
            text,
            namespace,
        };
        (observation, refused)
    }
}

/// Returns whether it is news, as opposed to one more of the same.
pub fn note(world: &mut World, evidence: Evidence, origin: Origin, at: Tick, now: Now) -> bool {
    if now.since(at) >= LOOKBACK {
        return false;
    }
    let is_event = matches!(origin, Origin::Event { .. });
    match evidence {
        Evidence::FailedCall { mut callee, cause } => {
            let failure = failure(&callee, cause, origin, at);
            // Made-up URLs would each take room.
            if is_event {
                let is_real = world.webhooks().any(|one| callee.may_be(one.webhook));
                callee.url = callee.url.filter(|_| is_real);
                callee.timeout = None;
            }
            let is_known = world.failures.contains_key(&callee);
            if is_known || has_room(world, &callee.webhook, is_event, now) {
                note_failure(world, callee, failure);
            }
            !is_known
        }
        Evidence::Denial { webhook, message } => {
            let (seen, refused) = origin.observation(message, at);
            (world.denials.contains_key(&webhook) || has_room(world, &webhook, is_event, now))
                && note_denial(world.denials.entry(webhook).or_default(), seen, refused)
        }
        Evidence::Lookalike(kind, text) => {
            let (seen, _) = origin.observation(text, at);
            merge_into(world.lookalikes.entry(kind).or_default(), seen)
        }
    }
}

/// The log may go back to earlier outages, whose calls are not this one's.
fn note_failure(world: &mut World, callee: Callee, new: Failure) {
    let known = world.failures.entry(callee).or_default();
    if known.has_ended_before(&new) {
        *known = Failure::default();
    }
    known.merge(new);
}

/// What one failed call shows.
pub fn failure(callee: &Callee, cause: String, origin: Origin, at: Tick) -> Failure {
    let is_certificate = ["x509: ", "tls: failed to verify certificate"]
        .iter()
        .any(|head| cause.starts_with(head));
    let (is_logged, is_audited) = (origin == Origin::Log, matches!(origin, Origin::Audit(_)));
    let fault = faults::of_call(callee, &cause);
    let (mut seen, refused) = origin.observation(cause, at);
    if seen.namespace.is_some() {
        return Failure {
            event: Some((Calls { seen, fault }, refused)),
            ..Failure::default()
        };
    }
    seen.count = is_logged.into();
    Failure {
        proved: Some(Calls { seen, fault }),
        first: Some(at),
        certificate_error: is_certificate.then_some(at),
        is_logged,
        audited: is_audited.into(),
        refusals: Vec::from_iter(refused.map(|write| (write, at))),
        ..Failure::default()
    }
}

fn note_denial(denials: &mut Denials, new: Observation, refused: Option<Refused>) -> bool {
    if faults::begins_as_internal(&new.text) {
        merge_into(denials.faulty.get_or_insert_default(), new.clone());
    }
    if let Some(refused) = refused {
        let writes = &mut denials.writes;
        let known = writes.iter().position(|(write, _)| *write == refused);
        let (write, mut seen) = known.map_or((refused, Observation::default()), |index| {
            writes.remove(index)
        });
        merge_into(&mut seen, new.clone());
        writes.insert(0, (write, seen));
        writes.truncate(MOST_DENIED_WRITES);
    }
    merge_into(&mut denials.all, new)
}

/// Anyone can write an Event, so it must name a real webhook. The logs are read before any is known.
fn has_room(world: &mut World, webhook: &str, is_event: bool, now: Now) -> bool {
    world
        .denials
        .retain(|_, denials| now.since(denials.all.last) < LOOKBACK);
    world.has_webhook(webhook)
        || !is_event && world.failures.len() + world.denials.len() < MOST_STRANGERS
}

fn merge_into(seen: &mut Observation, new: Observation) -> bool {
    let gap = new.last.since(seen.last);
    let first = seen.count == 0 || gap >= LOOKBACK;
    let count = if first {
        new.count
    } else {
        seen.count.saturating_add(new.count)
    };
    if first || new.last >= seen.last {
        *seen = new;
    }
    seen.count = count;
    first || gap.as_secs() >= 1
}
