//! Finds what went through some spans: from the objects, then from the audit logs, then by dry runs.

use std::path::PathBuf;
use std::time::Duration;

use tokio::time::sleep;
use unwedge_core::history::{Coverage, End, Ending, Episode, Span, SpanKey};
use unwedge_core::model::{Remedy, World, millis};
use unwedge_core::timing::SKEW;
use unwedge_daemon::environment::Environment;
use unwedge_kube::ApiError;

use super::{history_entry, stretches, traces, verdicts};
use crate::inputs::InputError;
use crate::report::account::{Account, Gap};
use crate::report::admitted_write::AdmittedWrite;
use crate::report::audit_logs::Logs;
use crate::report::tally::Tally;
use crate::report::window::{EDGE, Window};

#[derive(Debug, thiserror::Error)]
pub enum InquiryError {
    #[error(transparent)]
    Api(#[from] ApiError),
    #[error(transparent)]
    Input(#[from] InputError),
}

#[derive(Default)]
pub struct Inquiry {
    pub episodes: Vec<Episode>,
    pub audit_logs: Vec<PathBuf>,
    /// Leaves out the writes anywhere else.
    pub namespace: Option<String>,
}

impl Inquiry {
    /// The world must hold the configurations and their backends.
    pub async fn carry_out(
        self,
        env: &impl Environment,
        world: &World,
    ) -> Result<Account, InquiryError> {
        let api = env.api();
        let (spans, mut gaps) = self.window(world);
        let ends = spans.iter().filter_map(|span| span.end).map(|end| end.at);
        // Admission learns of a closing a moment after its reply.
        let since_end = ends
            .max()
            .map_or(u64::MAX, |end| env.now().unix_millis().abs_diff(end));
        sleep(EDGE.saturating_sub(Duration::from_millis(since_end))).await;

        let now = env.now().unix_millis();
        let start = spans.iter().map(|span| span.start).min().unwrap_or(now);
        let end = spans
            .iter()
            .map(|span| span.end.map_or(now, |end| end.at))
            .max()
            .unwrap_or(now);
        let has_doubtful_clock =
            start > now + millis(SKEW) || spans.iter().any(|span| !span.is_server_time);
        let window = Window {
            spans,
            namespaces: traces::namespaces(api).await?,
        };
        let is_wanted = |write: &AdmittedWrite| {
            self.namespace.is_none() || write.namespace() == self.namespace.as_deref()
        };

        let mut tally = Tally::default();
        let scanned = traces::scan(api, &window, |trace, labels, is_generated| {
            if is_wanted(&trace) {
                tally.add_trace(window.place(trace), labels, is_generated, &window);
            }
        });
        gaps.extend(scanned.await?);
        let mut logs = Logs::default();
        for path in &self.audit_logs {
            logs.read_file(path, &window, |write, seen_by| {
                if is_wanted(&write) {
                    tally.add_line(window.place(write), seen_by, &window);
                }
            })?;
        }
        let (writes, counted) = tally.finish();

        let mut account = Account {
            entries: Vec::new(),
            counted,
            gaps,
        };
        verdicts::add(&mut account, writes, &window, world, env).await;

        account
            .gaps
            .extend((has_doubtful_clock && !logs.has_the_opening).then_some(Gap::UnprovedClock));
        if self.audit_logs.is_empty() {
            let is_needed = window.spans.iter().any(|span| span.key.exemption.is_none());
            account.gaps.push(Gap::NoAuditLog { is_needed });
            return Ok(account);
        }
        let servers = world.cluster().map_or(0, |cluster| cluster.api.ready.len());
        account
            .gaps
            .extend(logs.gaps(&window, (start, end), servers));
        let unlogged = account
            .entries
            .iter()
            .filter(|entry| entry.write.writer.user.is_none())
            .count();
        account
            .gaps
            .extend((unlogged > 0).then_some(Gap::NotLogged(unlogged)));
        Ok(account)
    }

    /// The spans, with stand-ins for what the history lacks.
    fn window(&self, world: &World) -> (Vec<Span>, Vec<Gap>) {
        let (mut spans, mut gaps) = (Vec::new(), Vec::new());
        for episode in &self.episodes {
            spans.extend(stretches::spans(episode));
            gaps.extend(
                history_entry::end(episode)
                    .is_none()
                    .then_some(Gap::NotOver),
            );
            for span in &episode.spans {
                let id = &span.key.webhook;
                let has_lapse = episode
                    .lapses
                    .iter()
                    .any(|lapse| lapse.configuration == id.parent());
                match span.end {
                    Some(end) if end.why == Ending::Unseen => gaps.push(Gap::UnseenEnd),
                    Some(end) if end.why == Ending::Removed && !has_lapse => {
                        gaps.push(Gap::UnrecordedLapse(id.name.clone()));
                        spans.extend(until_created_again(span, end.at, world));
                    }
                    _ => {}
                }
            }
        }
        for span in spans.iter_mut().filter(|span| span.coverage.is_none()) {
            let id = &span.key.webhook;
            span.coverage = world.webhook(id).map(|placed| Coverage::of(placed.webhook));
            gaps.push(Gap::UnknownRules(id.name.clone()));
        }
        gaps.dedup();
        (spans, gaps)
    }
}

/// Nothing was enforced from a configuration's deletion until its successor was made, or longer.
fn until_created_again(span: &Span, removed: i64, world: &World) -> Option<Span> {
    let created = world.live(&span.key.webhook.parent())?.created?;
    let at = created.saturating_add(1).saturating_mul(1000);
    (at > removed).then(|| Span {
        key: SpanKey {
            remedy: Remedy::Drop,
            exemption: None,
            ..span.key.clone()
        },
        start: removed,
        end: Some(End::new(at, Ending::Unseen)),
        ..span.clone()
    })
}
