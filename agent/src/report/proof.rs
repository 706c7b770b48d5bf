//! What the webhooks that an object skipped make of it now.
//!
//! `allowed` needs proof that each saw it and passed it, as the same operation and from the same user. A dry run
//! gives that for a webhook that fails closed and certainly matches. Any other is asked directly, and so is one
//! that may have made a change. An engine may spare an update of what already breaks its policy, so an updated
//! object is tried as a creation too.

use serde_json::Value;
use unwedge_core::admission::request::Admission;
use unwedge_core::admission::rules::{self, Place, Request};
use unwedge_core::model::{Kind, Labels, Placed, User};
use unwedge_daemon::environment::Environment;
use unwedge_kube::{Api, ApiError};

use super::account::{Doubt, Unproved, Verdict};
use super::admitted_write::AdmittedWrite;
use super::direct_review::{self, Question, Reply};
use super::replay::{Answer, Replay, without_data};
use super::resubmission::Difference;
use super::senders::Senders;

#[derive(Clone, Copy)]
pub struct Case<'a> {
    /// The write that is being tried again.
    pub write: &'a AdmittedWrite,
    pub object: &'a Value,
    pub labels: &'a Labels,
    pub place: Place<'a>,
    /// Those that were skipped, and work now.
    pub webhooks: &'a [Placed<'a>],
}

#[derive(Default)]
pub struct Finding {
    /// One for each webhook and operation that did not pass.
    pub verdicts: Vec<Verdict>,
    /// Whom the server took the dry runs for.
    pub replayed_as: Option<String>,
    /// That was not the writer.
    pub has_stand_in: bool,
}

impl Finding {
    pub fn of(verdict: Verdict) -> Self {
        Self {
            verdicts: vec![verdict],
            ..Self::default()
        }
    }
}

/// One operation, as the API server has answered it.
struct DryRun<'a> {
    operation: &'static str,
    user: Option<&'a User>,
    answer: Answer,
}

impl<'a> Case<'a> {
    /// `writes` are all that the object has survived, in order. The error is one that may pass.
    pub async fn hear(
        &self,
        writes: &[&AdmittedWrite],
        env: &impl Environment,
        senders: &Senders,
    ) -> Result<Finding, ApiError> {
        let own = senders.own(env.api()).await?;
        let mut finding = Finding::default();
        // A person's write counts before a controller's.
        let last = |operation| {
            let alike = writes
                .iter()
                .copied()
                .filter(|write| write.operation == operation);
            alike.max_by_key(|write| !write.is_routine())
        };
        let mut changed_by_update = None;
        for operation in ["UPDATE", "CREATE"] {
            let skipped = last(operation);
            let case = Case {
                write: skipped.unwrap_or(self.write),
                ..*self
            };
            let called = case.called(operation, own.as_ref());
            let looks_for_changes = called
                .iter()
                .any(|placed| placed.config.id.kind == Kind::Mutating);
            let is_wanted = match operation {
                _ if skipped.is_some() => true,
                "CREATE" => self.write.subresource.is_empty() && !called.is_empty(),
                // Only to see whether an update would mend a mutation.
                _ => looks_for_changes,
            };
            if !is_wanted {
                continue;
            }
            let dry_run = case
                .dry_run(
                    env.api(),
                    senders,
                    own.as_ref(),
                    operation,
                    looks_for_changes,
                )
                .await?;
            if skipped.is_some() || matches!(dry_run.answer, Answer::Denied(_)) {
                let has_stand_in = dry_run.user != case.write.writer.user.as_ref();
                if has_stand_in || !finding.has_stand_in {
                    finding.replayed_as = dry_run.user.map(|user| user.name.clone());
                    finding.has_stand_in = has_stand_in;
                }
            }
            match &dry_run.answer {
                Answer::Denied(message) => {
                    finding
                        .verdicts
                        .push(Verdict::Denied(without_data(message, self.object)));
                    break;
                }
                Answer::Passed(changes) if operation == "UPDATE" => {
                    changed_by_update = changes.clone()
                }
                _ => {}
            }
            for placed in called
                .into_iter()
                .filter(|_| skipped.is_some() || operation == "CREATE")
            {
                let verdict = case.judge(
                    env,
                    placed,
                    &dry_run,
                    skipped.is_some(),
                    changed_by_update.as_deref(),
                );
                finding.verdicts.extend(verdict.await);
            }
        }
        for placed in self.webhooks {
            let is_called = |write: &&AdmittedWrite| {
                let user = write.writer.user.as_ref().or(own.as_ref());
                Case { write, ..*self }.meets(*placed, write.operation, user, false) != Some(false)
            };
            if !writes.iter().any(is_called) {
                finding.verdicts.push(Verdict::Unknown(Doubt::Unmatched(
                    placed.webhook.name.clone(),
                )));
            }
        }
        Ok(finding)
    }

    /// The webhooks that the API server may call for it.
    fn called(&self, operation: &str, own: Option<&User>) -> Vec<Placed<'a>> {
        let user = self.write.writer.user.as_ref().or(own);
        self.webhooks
            .iter()
            .copied()
            .filter(|placed| self.meets(*placed, operation, user, false) != Some(false))
            .collect()
    }

    async fn dry_run(
        &self,
        api: &impl Api,
        senders: &Senders,
        own: Option<&'a User>,
        operation: &'static str,
        looks_for_changes: bool,
    ) -> Result<DryRun<'a>, ApiError> {
        let mut replay = Replay {
            write: self.write,
            object: self.object,
            operation,
            posing_as: None,
            looks_for_changes,
        };
        if let Some(writer) = &self.write.writer.user
            && senders.can_pose_as(api, writer).await?
        {
            replay.posing_as = Some(writer);
        }
        let mut answer = replay.run(api).await?;
        // The writer may lack the right to this operation, or have lost it.
        if matches!(answer, Answer::Failed(_)) && replay.posing_as.take().is_some() {
            answer = replay.run(api).await?;
        }
        Ok(DryRun {
            operation,
            user: replay.posing_as.or(own),
            answer,
        })
    }

    /// `None` if it passes. Unless the operation itself was skipped, any user will do, and changes do not count.
    async fn judge(
        &self,
        env: &impl Environment,
        placed: Placed<'_>,
        dry_run: &DryRun<'_>,
        is_skipped: bool,
        changed_by_update: Option<&[Difference]>,
    ) -> Option<Verdict> {
        let (webhook, operation) = (placed.webhook, dry_run.operation);
        let user = self.write.writer.user.as_ref().or(dry_run.user);
        let may_change = is_skipped && placed.config.id.kind == Kind::Mutating;
        let (changes, why_unproved) = match &dry_run.answer {
            Answer::Failed(cause) | Answer::Denied(cause) => {
                (None, Some(Unproved::Failed(cause.clone())))
            }
            Answer::Passed(changes) => (
                changes.as_deref(),
                self.unproved(placed, dry_run, is_skipped),
            ),
        };
        if why_unproved.is_none() && (!may_change || changes.is_some_and(<[_]>::is_empty)) {
            return None;
        }
        let question = Question {
            write: self.write,
            operation,
            object: self.object,
            user,
        };
        let and = match direct_review::ask(env, webhook, &question).await {
            Ok(Reply::Allows(patch)) if patch.is_empty() || !may_change => return None,
            Ok(Reply::Allows(patch)) => {
                let is_its_own =
                    |one: &&Difference| patch.iter().any(|pointer| one.is_under(pointer));
                let own: Vec<&Difference> =
                    changes.into_iter().flatten().filter(is_its_own).collect();
                if !own.is_empty() {
                    return Some(Verdict::Mutated {
                        by_update: own
                            .iter()
                            .all(|one| changed_by_update.is_some_and(|all| all.contains(one))),
                        fields: own.iter().map(|one| one.text.clone()).collect(),
                    });
                }
                if changes.is_some() && why_unproved.is_none() {
                    return None;
                }
                "asked directly, it sends a patch, which may or may not change anything".to_owned()
            }
            Ok(Reply::Denies(message))
                if self.meets(placed, operation, user, false) == Some(true) =>
            {
                let message = format!(
                    "admission webhook {:?} denied the request: {message}",
                    webhook.name
                );
                return Some(Verdict::Denied(without_data(&message, self.object)));
            }
            Ok(Reply::Denies(message)) => format!("asked directly, it says: {message}"),
            Err(cause) => format!("it cannot be asked directly: {cause}"),
        };
        let changed = || {
            Unproved::Changed(
                changes
                    .into_iter()
                    .flatten()
                    .map(|one| one.text.clone())
                    .collect(),
            )
        };
        let why = match why_unproved.unwrap_or_else(changed) {
            Unproved::Failed(cause) => Unproved::Failed(without_data(&cause, self.object)),
            other => other,
        };
        Some(Verdict::Unknown(Doubt::Unproved {
            webhook: webhook.name.clone(),
            why,
            and: without_data(&and, self.object),
        }))
    }

    /// Why a dry run that has passed may not have been judged as the write would have been.
    fn unproved(&self, placed: Placed, dry_run: &DryRun, is_skipped: bool) -> Option<Unproved> {
        let writer = self.write.writer.user.as_ref().filter(|_| is_skipped);
        if !placed.webhook.fails_closed() {
            Some(Unproved::FailsOpen)
        } else if self.meets(placed, dry_run.operation, dry_run.user, true) != Some(true) {
            Some(Unproved::MayNotMatch)
        } else {
            writer
                .filter(|writer| Some(&writer.name) != dry_run.user.map(|user| &user.name))
                .map(|_| Unproved::OtherUser)
        }
    }

    /// Whether the API server would call it. `None` if that cannot be told.
    fn meets(
        &self,
        placed: Placed,
        operation: &str,
        user: Option<&User>,
        is_dry_run: bool,
    ) -> Option<bool> {
        let (webhook, resource) = (placed.webhook, self.write.resource());
        let request = Request {
            operation,
            group: &self.write.object.group,
            version: (webhook.match_policy == "Exact").then_some(&self.write.version),
            resource: &resource,
            place: self.place,
        };
        if !rules::may_match(webhook, &request)
            || !rules::selects(&webhook.object_selector, self.labels)
        {
            return Some(false);
        }
        let admission = Admission {
            request,
            user,
            namespace: self.write.namespace(),
            name: self.write.object.name.as_deref(),
            labels: Some(self.labels),
        };
        let meets = match is_dry_run {
            true => admission.meets_as_dry_run(&webhook.match_conditions),
            false => admission.meets(&webhook.match_conditions),
        };
        meets.filter(|meets| !meets || !matches!(self.place, Place::AnyNamespace))
    }
}
