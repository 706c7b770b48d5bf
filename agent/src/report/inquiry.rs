//! Finds what went through some spans: from the objects, then from the audit logs, then by dry runs.

use std::path::PathBuf;
use std::time::Duration;

use tokio::time::sleep;
use unwedge_core::history::{Coverage, Ending, Span};
use unwedge_core::model::World;
use unwedge_daemon::environment::Environment;
use unwedge_kube::ApiError;

use super::{traces, verdicts};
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
    pub spans: Vec<Span>,
    pub audit_logs: Vec<PathBuf>,
    /// Leaves out the writes anywhere else.
    pub namespace: Option<String>,
}

impl Inquiry {
    /// The world must hold the configurations and their backends.
    pub async fn carry_out(
        mut self,
        env: &impl Environment,
        world: &World,
    ) -> Result<Account, InquiryError> {
        let (api, now) = (env.api(), env.now().unix_millis());
        let mut gaps = self.fill_in(world);
        let start = self
            .spans
            .iter()
            .map(|span| span.start)
            .min()
            .unwrap_or(now);
        let end = self
            .spans
            .iter()
            .map(|span| span.end.map_or(now, |end| end.at))
            .max()
            .unwrap_or(now);
        let window = Window {
            spans: self.spans,
            namespaces: traces::namespaces(api).await?,
        };
        let is_wanted = |write: &AdmittedWrite| {
            self.namespace.is_none() || write.namespace() == self.namespace.as_deref()
        };

        let mut tally = Tally::default();
        let scanned = traces::scan(api, &window, |trace, labels, is_generated| {
            if is_wanted(&trace) {
                tally.add_trace(trace, labels, is_generated, &window);
            }
        });
        gaps.extend(scanned.await?);
        let mut logs = Logs::default();
        for path in &self.audit_logs {
            logs.read_file(path, &window, |write, seen_by| {
                if is_wanted(&write) {
                    tally.add_line(write, seen_by, &window);
                }
            })?;
        }
        let (writes, counted) = tally.finish();

        // Admission learns of a closing a moment after its reply.
        let since_end = Duration::from_millis(env.now().unix_millis().abs_diff(end));
        if !writes.is_empty() {
            sleep(EDGE.saturating_sub(since_end)).await;
        }
        let mut account = Account {
            entries: Vec::new(),
            counted,
            gaps,
        };
        verdicts::add(&mut account, writes, &window, world, env).await;

        if self.audit_logs.is_empty() {
            account.gaps.push(Gap::NoAuditLog);
            return Ok(account);
        }
        let servers = world.cluster().map_or(0, |cluster| cluster.api.ready.len());
        account.gaps.extend(logs.gaps((start, end), servers));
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

    /// Stands in for what the history lacks.
    fn fill_in(&mut self, world: &World) -> Vec<Gap> {
        let mut gaps = Vec::new();
        for span in &mut self.spans {
            let id = &span.key.webhook;
            if span.coverage.is_none() {
                span.coverage = world.webhook(id).map(|placed| Coverage::of(placed.webhook));
                gaps.push(Gap::UnknownRules(id.name.clone()));
            }
        }
        gaps.dedup();
        let is_unseen = |span: &Span| span.end.is_some_and(|end| end.why == Ending::Unseen);
        gaps.extend(self.spans.iter().any(is_unseen).then_some(Gap::UnseenEnd));
        gaps
    }
}
