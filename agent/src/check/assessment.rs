//! What `check` reports, as data. Its JSON field names are part of the contract.

use crate::report::lapses;
use serde::Serialize;
use serde_json::Value;
use unwedge_core::admission::denials::{self, Concern};
use unwedge_core::history::Lapse;
use unwedge_core::model::{
    Entry, Namespace, Now, Observation, Placed, Policy, Probe, WebhookId, Wiring, seconds_between,
};
use unwedge_core::opening::next::Next;
use unwedge_core::outage::streak::Health;
use unwedge_core::plan::write::CloseReason;
use unwedge_core::status::finding::{Finding, WebhookState};
use unwedge_core::timing::RECENT;
use unwedge_daemon::issuer::renewal::EXPIRES_SOON;
use unwedge_daemon::log::steps::{self, Steps};
use unwedge_daemon::log::text::span;
use unwedge_daemon::log::{advice, findings, names};
use unwedge_kube::file::from_base64;
use unwedge_kube::text::rfc3339;
use unwedge_kube::tls;

use super::dry_run::tries::Unproved;
use super::examined::{Examined, Tried};
use super::fix::Fix;
use super::fixes;
use super::manifests::NotJudged;
use super::other_failures::OtherFailure;
use super::risk::{self, Doubt, Forecast, Suggestion};
use super::snippets::Snippet;
use crate::manual::proposal;

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    pub webhooks: Vec<Row>,
    pub other_failures: Vec<OtherFailure>,
    pub probed: bool,
    pub stopped: Vec<Stopped>,
    /// The namespaces whose ServiceAccounts the guard holds back.
    pub guarded: Vec<Namespace>,
    #[serde(serialize_with = "as_lapses")]
    pub unenforced: Vec<Lapse>,
    pub recovery_namespaces: Vec<Wanted>,
    pub kyverno: Option<Kyverno>,
    pub fixes: Vec<Snippet>,
    pub not_judged: Vec<NotJudged>,
    pub warnings: Vec<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Row {
    #[serde(flatten)]
    pub id: WebhookId,
    #[serde(serialize_with = "as_word")]
    pub state: WebhookState,
    pub reason: String,
    pub cause: Option<String>,
    /// The API server's own words, or else an Event's, marked as that.
    pub error: Option<String>,
    pub refused: Option<String>,
    pub next: Option<Steps>,
    pub failure_policy: String,
    pub backend: String,
    pub protected: bool,
    pub ignored: bool,
    pub agent_would: Option<&'static str>,
    /// For how long it must have failed before that.
    pub hold_seconds: Option<u64>,
    pub opening: Option<Entry>,
    pub ready_replicas: Option<usize>,
    /// The node that all ready replicas share.
    pub shared_node: Option<String>,
    pub certificate_expiry: Option<String>,
    pub ca_bundle_expiry: Option<String>,
    pub expires_soon: bool,
    pub cold_start: Option<Risk>,
    /// Why a cold start is not known to be safe, where it is not known to be a deadlock.
    pub cold_start_unknown: Option<String>,
    pub drain: Option<Risk>,
    pub denials: Option<Denials>,
    /// Calls to it are reported to have failed, and that is neither confirmed nor refuted.
    #[serde(skip)]
    pub has_failed: bool,
}

fn as_lapses<S: serde::Serializer>(all: &[Lapse], serializer: S) -> Result<S::Ok, S::Error> {
    all.iter()
        .map(lapses::json)
        .collect::<Value>()
        .serialize(serializer)
}

fn as_word<S: serde::Serializer>(state: &WebhookState, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(names::state(*state))
}

#[derive(Serialize)]
pub struct Denials {
    pub count: usize,
    pub latest: Option<String>,
    /// Set where some were no policy's doing, and have stopped.
    pub stopped: Option<String>,
}

#[derive(Serialize)]
pub struct Stopped {
    pub deployment: String,
    pub replicas: u32,
    pub until: String,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Kyverno {
    pub policies: usize,
    pub not_ready: usize,
    pub not_ready_names: Vec<String>,
}

#[derive(Serialize)]
pub struct Wanted {
    pub namespace: Namespace,
    pub reason: String,
}

#[derive(Serialize, PartialEq)]
#[serde(rename_all = "camelCase")]
pub struct Risk {
    pub write: String,
    pub certain: bool,
    /// What else it takes for that write to be blocked, or to matter.
    pub condition: Option<String>,
    /// The smallest change to the webhook's own configuration that removes the risk.
    pub fix: String,
    pub owner_fix: Option<String>,
    /// It removes the webhook's other risk too, since one patch would undo the other.
    pub patch: Value,
    /// The Kyverno policies that bring it.
    pub policies: Vec<String>,
}

impl From<Suggestion> for Wanted {
    fn from(
        Suggestion {
            namespace,
            webhook,
            is_own,
        }: Suggestion,
    ) -> Self {
        let what = if is_own {
            "its own backend"
        } else {
            "a cluster component"
        };
        Self {
            namespace,
            reason: format!("{webhook} can block {what} there"),
        }
    }
}

impl Risk {
    pub fn of(risk: &risk::Risk, whole: &Fix, placed: Placed) -> Self {
        let hangs = risk.if_it_hangs.then(|| {
            "if its backend hangs: it fails open, but later than a leader election waits".into()
        });
        let through = risk.through.as_ref().map(|other| {
            format!("which {other} needs, whose webhook in turn holds this backend up")
        });
        Self {
            write: names::write(&risk.write),
            certain: risk.certain,
            condition: hangs.or(through),
            fix: fixes::words(&risk.fix),
            owner_fix: fixes::for_owner(&risk.fix, placed),
            patch: fixes::patch(whole, placed),
            policies: Vec::new(),
        }
    }
}

impl Row {
    pub fn of(
        placed: Placed,
        forecast: &Forecast,
        examined: &Examined,
        policy: &Policy,
        now: Now,
    ) -> Self {
        let webhook = placed.webhook;
        // During a rotation a bundle holds the old CA and the new, and the later one counts.
        let authorities =
            tls::certificates(&from_base64(&webhook.target().ca_bundle).unwrap_or_default());
        let bundle = authorities.iter().filter_map(tls::expiry).max();
        let whole = forecast.fix().unwrap_or_default();
        let mut row = Self {
            id: placed.id(),
            state: WebhookState::Unknown,
            reason: "only its manifest was read".into(),
            cause: None,
            error: None,
            refused: None,
            next: None,
            failure_policy: webhook.failure_policy.clone(),
            backend: webhook.address().to_string(),
            protected: policy.protects(placed),
            ignored: false,
            agent_would: None,
            hold_seconds: None,
            opening: None,
            ready_replicas: None,
            shared_node: None,
            certificate_expiry: None,
            ca_bundle_expiry: bundle.map(rfc3339),
            expires_soon: is_soon(bundle, now),
            cold_start: forecast
                .cold_start
                .as_ref()
                .map(|risk| Risk::of(risk, &whole, placed)),
            cold_start_unknown: unknown(forecast),
            drain: forecast
                .drain
                .as_ref()
                .map(|risk| Risk::of(risk, &whole, placed)),
            denials: None,
            has_failed: false,
        };
        if let Some(finding) = examined
            .findings
            .iter()
            .find(|finding| finding.id == row.id)
        {
            row.add_state(finding, examined, policy, now);
            row.add_denials(examined, policy, now);
        }
        row
    }

    /// A cold start or a drain is known to be blocked, or something expires.
    pub fn is_at_risk(&self) -> bool {
        self.expires_soon
            || [&self.cold_start, &self.drain]
                .into_iter()
                .flatten()
                .any(|risk| risk.certain)
    }

    pub fn may_fail(&self) -> bool {
        self.state == WebhookState::Unknown && self.has_failed
    }

    pub fn would_deadlock(&self) -> bool {
        self.cold_start.as_ref().is_some_and(|risk| risk.certain)
    }

    fn add_state(&mut self, finding: &Finding, examined: &Examined, policy: &Policy, now: Now) {
        let world = &examined.world;
        let obstacle =
            findings::obstacle(finding, world).map(|(what, next)| format!("{what}. Next: {next}"));
        let reason = std::iter::once(findings::reason(finding, policy, world)).chain(obstacle);
        self.state = finding.state;
        self.reason = reason.collect::<Vec<_>>().join("; ");
        self.opening = finding
            .opening
            .as_ref()
            .map(|opening| opening.entry(now.unix));
        self.agent_would = match &finding.next {
            Next::Open(opening) => Some(names::remedy(opening.remedy())),
            Next::Close(CloseReason::WithNeighbour) => None,
            Next::Close(_) => Some("close"),
            _ => None,
        };
        if let Next::Open(_) = finding.next {
            self.hold_seconds = Some(
                if finding.deadlock().is_some() && finding.health == Some(Health::Down) {
                    0
                } else {
                    policy.hold.as_secs()
                },
            );
        }
        if let Some(Probe::Passed { certificate_expiry }) = finding.probe {
            self.certificate_expiry = certificate_expiry.map(rfc3339);
            self.expires_soon |= is_soon(certificate_expiry, now);
        }
        if let Some(backend) = world.serving(&finding.backend) {
            self.ready_replicas =
                (!matches!(backend.wiring, Wiring::Host { .. })).then_some(backend.ready.len());
            self.shared_node = risk::shared_node(backend)
                .filter(|node| !node.is_empty())
                .cloned();
        }
        if self.state.is_trouble() && (finding.fault.is_some() || finding.opening.is_none()) {
            let meaning = advice::meaning(finding.fault.unwrap_or_default());
            self.cause = Some(match names::trouble(finding) {
                Some(trouble) => format!("{meaning}; {trouble}"),
                None => meaning,
            });
            let failure = finding.failure.as_deref();
            let latest = failure.and_then(|failure| failure.latest());
            self.error = latest.map(|calls| error(&calls.seen));
            self.refused = advice::most_telling_refusal(finding);
            self.next = Some(steps::next(finding, world));
        }
        if let Some(Tried::Unproved(why)) = examined.tried.get(&self.id) {
            self.has_failed = true;
            let doubt = format!(
                "whether calls still fail is not confirmed: {}",
                unproved(*why)
            );
            match &mut self.cause {
                Some(cause) => *cause += &format!(", by reports; {doubt}"),
                None => {
                    self.reason = format!("calls to it are reported to have failed, and {doubt}")
                }
            }
        }
    }

    fn add_denials(&mut self, examined: &Examined, policy: &Policy, now: Now) {
        let (name, world) = (&self.id.name, &examined.world);
        let seen = world.denials.get(name);
        let counted = examined.counts.get(name).map(|counts| counts.denials);
        let Some(count) = seen
            .map(|seen| seen.all.count)
            .max(counted)
            .filter(|count| *count > 0)
        else {
            return;
        };
        let mut denials = Denials {
            count,
            latest: seen.map(|seen| error(&seen.all)),
            stopped: None,
        };
        if let Some((concern, shown)) = seen.and_then(|seen| denials::concern(seen, policy, world))
        {
            let age = now.since(shown.last);
            if concern == Concern::Broken && examined.tried.get(&self.id) == Some(&Tried::Answers) {
                denials.stopped = Some(format!(
                    "{}, and a dry run now meets none",
                    advice::by_report("it denied with an internal error", shown)
                ));
            } else if age >= RECENT {
                denials.stopped = Some(format!(
                    "until {} ago {}",
                    span(age),
                    advice::by_report(&advice::concern(&concern), shown)
                ));
            } else if !self.state.is_trouble() {
                self.state = WebhookState::Failing;
                self.reason = advice::by_report(&advice::concern(&concern), shown);
                self.cause = Some(advice::concern(&concern));
                self.error = Some(error(shown));
                self.next = Some(self.after_denials(&concern, examined));
            }
        }
        self.denials = Some(denials);
    }

    fn after_denials(&self, concern: &Concern, examined: &Examined) -> Steps {
        match (
            concern,
            examined.hindrances.get(&self.id).map(|all| all.first()),
        ) {
            (Concern::Vital(_), _) => Steps::say(advice::ALLOW_IT),
            (Concern::WithoutNodes, _) => advice::find_the_write(),
            (Concern::Broken, Some(None)) => {
                Steps::run(format!("unwedge bounce {}", self.id.configuration))
            }
            (Concern::Broken, Some(Some(hindrance))) => Steps::say(format!(
                "read its log. Do not restart it, since a new pod could not start: {}",
                proposal::hindrance(hindrance)
            )),
            (Concern::Broken, None) => Steps::say("read its log"),
        }
    }
}

fn unproved(why: Unproved) -> &'static str {
    match why {
        Unproved::NotSent => "--probe never sends no dry run",
        Unproved::Unreached => "no dry run is known to reach it",
        Unproved::Forbidden => "you may not make a dry run that would reach it",
        Unproved::Hidden => "its dry run failed at another webhook first",
        Unproved::CutOff => "its dry run was cut off",
        Unproved::FailsOpen => "it fails open, so a dry run passes either way",
    }
}

fn error(seen: &Observation) -> String {
    match seen.namespace {
        Some(_) => advice::quote(seen),
        None => seen.text.clone(),
    }
}

fn is_soon(expiry: Option<i64>, now: Now) -> bool {
    expiry.is_some_and(|expiry| seconds_between(now.unix, expiry) < EXPIRES_SOON)
}

fn unknown(forecast: &Forecast) -> Option<String> {
    match (&forecast.cold_start, &forecast.doubt) {
        (Some(risk), _) if risk.certain => None,
        (Some(risk), _) => Some(format!(
            "it may block {}, by labels or a match condition that cannot be judged",
            names::write(&risk.write)
        )),
        (None, Some(Doubt::Outside)) => {
            Some("no Service is known to be behind it, so what it needs is unknown".into())
        }
        (None, Some(Doubt::Blocks(write))) => Some(format!(
            "it blocks {}, and its backend may need that in order to start",
            names::write(write)
        )),
        (None, None) => None,
    }
}

pub fn cannot_read(what: &str, cause: &dyn std::fmt::Display) -> String {
    format!("cannot read {what}: {cause}")
}
