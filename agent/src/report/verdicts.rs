//! Looks up the object of each write, drops the writes that its labels rule out, and replays the rest.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use futures_util::{StreamExt, stream};
use serde_json::Value;
use unwedge_core::admission::rules::Place;
use unwedge_core::model::{Backend, Gather, Labels, Placed, Tick, WebhookId, World};
use unwedge_core::timing::{RETRY, SETTLE};
use unwedge_daemon::environment::Environment;
use unwedge_daemon::runtime::retry::retry;
use unwedge_kube::text::parse_rfc3339_micros;
use unwedge_kube::{Api, ApiError, encode};

use super::proof::{Case, Finding};
use super::replay::without_data;
use super::senders::Senders;
use crate::report::account::{Account, Doubt, Gap, Item, Outcome, Verdict};
use crate::report::admitted_write::{AdmittedWrite, ObjectId};
use crate::report::replay::collection_of;
use crate::report::window::{Skip, Window};

const AT_ONCE: usize = 3;

struct Judge<'a, E> {
    env: &'a E,
    window: &'a Window,
    world: &'a World,
    began: Tick,
    senders: Senders,
    /// Why a request to this resource has failed for good. A hanging webhook would hold each for seconds.
    failures: RefCell<BTreeMap<Rc<str>, String>>,
}

pub async fn add(
    account: &mut Account,
    writes: Vec<AdmittedWrite>,
    window: &Window,
    world: &World,
    env: &impl Environment,
) {
    let is_unlisted = account
        .gaps
        .iter()
        .any(|gap| matches!(gap, Gap::Unlisted { .. }));
    // A nameless line may stand for one of these.
    let unclaimed: BTreeSet<ObjectId> = writes
        .iter()
        .filter(|write| write.operation == "CREATE" && write.writer.user.is_none())
        .map(|write| ObjectId {
            name: None,
            ..write.object.clone()
        })
        .gather();
    let mut by_object: BTreeMap<(ObjectId, Rc<str>), Vec<AdmittedWrite>> = BTreeMap::new();
    for write in writes {
        let key = (write.object.clone(), write.subresource.clone());
        by_object
            .entry(key)
            .or_insert_with(|| Vec::with_capacity(1))
            .push(write);
    }
    let judge = Judge {
        env,
        window,
        world,
        began: env.now().tick,
        senders: Senders::default(),
        failures: RefCell::default(),
    };
    let mut judged = stream::iter(by_object)
        .map(|((id, _), writes)| judge.object(writes, is_unlisted || unclaimed.contains(&id)))
        .buffer_unordered(AT_ONCE);
    let (mut left_out, mut untried) = (0, 0);
    while let Some(entries) = judged.next().await {
        let latest = entries
            .iter()
            .map(|(write, ..)| write)
            .rfind(|write| !write.is_routine())
            .cloned();
        for (write, skip, outcome) in entries {
            let is_listed = skip > Skip::Doubtful
                || outcome.verdict.objects()
                || outcome.is_in_doubt && !write.may_be_forged();
            if !is_listed {
                left_out += usize::from(!write.is_routine());
                continue;
            }
            let is_untried = match &outcome.verdict {
                Verdict::Gone => true,
                Verdict::Unknown(doubt) if doubt.left_nothing_to_try() => true,
                // Only what the last one left has been tried. Without the log, that is all that is known.
                _ => latest
                    .as_ref()
                    .is_some_and(|latest| *latest > write && latest.writer.user.is_some()),
            };
            untried += usize::from(is_untried && write.needs_a_trial());
            account.entries.push(Item {
                write,
                is_certain: skip == Skip::Certain,
                outcome,
            });
        }
    }
    account
        .entries
        .sort_unstable_by(|one, other| one.write.cmp(&other.write));
    account
        .gaps
        .extend((untried > 0).then_some(Gap::NothingToTry(untried)));
    account
        .gaps
        .extend((left_out > 0).then_some(Gap::LeftOut(left_out)));
}

impl<E: Environment> Judge<'_, E> {
    /// The writes are to one part of one object, in order.
    async fn object(
        &self,
        mut writes: Vec<AdmittedWrite>,
        may_exist: bool,
    ) -> Vec<(AdmittedWrite, Skip, Rc<Outcome>)> {
        let Some(first) = writes.first() else {
            return Vec::new();
        };
        let found = match &first.object.name {
            Some(name) => {
                let path = format!(
                    "{}/{}",
                    collection_of(&first.object, &first.version),
                    encode(name)
                );
                self.patiently(first, async || self.env.api().find::<Value>(&path).await)
                    .await
            }
            None if may_exist && first.operation == "CREATE" => Err(Doubt::Nameless),
            None => Ok(None),
        };
        let meta = found
            .iter()
            .flatten()
            .next()
            .map_or(&Value::Null, |object| &object["metadata"]);
        let created = meta["creationTimestamp"]
            .as_str()
            .and_then(parse_rfc3339_micros);
        let labels: Labels =
            serde_json::from_slice(meta["labels"].to_string().as_bytes()).unwrap_or_default();
        let has_survived =
            |write: &AdmittedWrite| created.is_some_and(|created| created <= write.to);
        let labels_of = |write: &AdmittedWrite| has_survived(write).then_some(&labels);
        // It is still there, so that was a dry run. One made in the same second may be its successor.
        let was_dry = |write: &AdmittedWrite| {
            let is_older = created.is_some_and(|created| created + 1_000_000 <= write.from);
            write.operation == "DELETE" && is_older && meta["deletionTimestamp"].is_null()
        };
        writes.retain(|write| {
            !was_dry(write) && self.window.skip(write, labels_of(write)) != Skip::No
        });

        let skipped: BTreeSet<&WebhookId> = writes
            .iter()
            .flat_map(|write| self.window.skipped(write, labels_of(write)))
            .gather();
        let is_live = |write: &AdmittedWrite| {
            write.operation != "DELETE" && (has_survived(write) || found.is_err())
        };
        let live: Vec<&AdmittedWrite> = writes.iter().filter(|write| is_live(write)).collect();
        let finding = match &found {
            Ok(Some(object)) if !live.is_empty() => {
                self.try_again(&live, object, &labels, &skipped).await
            }
            Err(doubt) => Finding::of(Verdict::Unknown(doubt.clone())),
            _ => Finding::of(Verdict::Gone),
        };
        let mut owners = meta["ownerReferences"].as_array().into_iter().flatten();
        let has_controller = owners.any(|owner| owner["controller"] == true);
        let [live, gone] = [finding, Finding::of(Verdict::Gone)].map(|finding| {
            let is_doubt = |verdict: &Verdict| matches!(verdict, Verdict::Unknown(doubt) if !doubt.left_nothing_to_try());
            Rc::new(Outcome {
                is_in_doubt: finding.verdicts.iter().any(is_doubt),
                verdict: finding.verdicts.into_iter().min().unwrap_or(Verdict::Allowed),
                replayed_as: finding.replayed_as,
has_stand_in: finding.has_stand_in,
                webhooks: skipped.iter().map(|id| id.name.clone()).collect(),
                has_controller,
            })
        });
        let entry = |write: AdmittedWrite| {
            let skip = self.window.skip(&write, labels_of(&write));
            let outcome = if is_live(&write) {
                live.clone()
            } else {
                gone.clone()
            };
            (write, skip, outcome)
        };
        writes.into_iter().map(entry).collect()
    }

    /// The writes are those that the object has survived.
    async fn try_again(
        &self,
        writes: &[&AdmittedWrite],
        object: &Value,
        labels: &Labels,
        skipped: &BTreeSet<&WebhookId>,
    ) -> Finding {
        let is_replayable =
            |write: &&&AdmittedWrite| write.subresource.is_empty() || write.operation == "UPDATE";
        let Some(write) = writes.last().filter(is_replayable) else {
            return Finding::of(Verdict::Unknown(Doubt::NotReplayable));
        };
        let (mut webhooks, mut doubts) = (Vec::new(), Vec::new());
        for id in skipped {
            match self.working(id) {
                Ok(placed) => webhooks.push(placed),
                Err(why) => doubts.push(Verdict::Unknown(why)),
            }
        }
        let in_namespace = |name| {
            self.window
                .namespaces
                .get(name)
                .map_or(Place::AnyNamespace, Place::In)
        };
        let case = Case {
            write,
            object,
            labels,
            place: write.namespace().map_or(Place::Cluster, in_namespace),
            webhooks: &webhooks,
        };
        let mut finding = Finding::default();
        if !case.webhooks.is_empty() {
            let hear = async || {
                let result = case.hear(writes, self.env, &self.senders).await;
                result.map_err(|error| with_message(error, |text| without_data(text, object)))
            };
            finding = self
                .patiently(write, hear)
                .await
                .unwrap_or_else(|doubt| Finding::of(Verdict::Unknown(doubt)));
        }
        finding.verdicts.extend(doubts);
        finding
    }

    /// A dry run that passes says nothing of a webhook that did not judge it.
    fn working(&self, id: &WebhookId) -> Result<Placed<'_>, Doubt> {
        let name = id.name.clone();
        let Some(placed) = self
            .world
            .webhook(id)
            .filter(|placed| !placed.webhook.rules.is_empty())
        else {
            return Err(Doubt::Removed(name));
        };
        if placed.is_open() {
            return Err(Doubt::StillOpen(name));
        }
        if self
            .world
            .serving(placed.webhook.address())
            .is_some_and(Backend::lacks_endpoints)
        {
            return Err(Doubt::Down(name));
        }
        Ok(placed)
    }

    /// A backend that has just come up may not be routed yet.
    async fn patiently<T>(
        &self,
        write: &AdmittedWrite,
        request: impl AsyncFn() -> Result<T, ApiError>,
    ) -> Result<T, Doubt> {
        let resource = &write.object.resource;
        retry(RETRY, async || {
            if let Some(cause) = self.failures.borrow().get(resource) {
                return Ok(Err(Doubt::Failed(cause.clone())));
            }
            match request().await {
                Err(error) if error.is_transient() && self.env.now().since(self.began) < SETTLE => {
                    Err(error.into())
                }
                Err(error @ ApiError::Timeout) => {
                    self.failures
                        .borrow_mut()
                        .insert(resource.clone(), error.to_string());
                    Err(error.into())
                }
                result => Ok(result.map_err(|error| Doubt::Failed(error.to_string()))),
            }
        })
        .await
    }
}

/// With the server's own words rewritten.
fn with_message(mut error: ApiError, rewrite: impl FnOnce(&str) -> String) -> ApiError {
    if let ApiError::Forbidden(message)
    | ApiError::NotFound(message)
    | ApiError::Conflict { message, .. }
    | ApiError::Refused { message, .. }
    | ApiError::Status { message, .. } = &mut error
    {
        *message = rewrite(message);
    }
    error
}
