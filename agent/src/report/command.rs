//! `unwedge report`, and the summary that `close` and `bounce` end with.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::timeout;
use unwedge_core::admission::sources;
use unwedge_core::history::{Episode, History, Span};
use unwedge_core::model::{Namespace, Now, Policy, Source, World};
use unwedge_daemon::environment::Environment;
use unwedge_daemon::log::text::json_line;
use unwedge_daemon::resources::objects::Object;
use unwedge_kube::{Api, ApiError, Request, collection};

use super::inquiry::{Inquiry, InquiryError};
use super::{history, history_text, stretches, text as words};
use crate::args::{self, ConnectionArgs};
use crate::exit::{CommandError, Exit, print_document, print_json};
use crate::inputs;

use crate::output::Format;
use crate::report::account::Account;
use crate::session::Session;

/// How long `close` and `bounce` spend on their summary.
const SUMMARY_LIMIT: Duration = Duration::from_secs(30);

/// A summary names this many objects.
const SCREENFUL: usize = 5;

#[derive(clap::Args)]
pub struct ReportArgs {
    /// An opening, as unwedge history names it [default: the latest]
    id: Option<String>,
    /// An API server's audit log, plain or gzipped; a folder of them; or - for standard input (repeatable)
    #[arg(long = "audit-log", value_name = "FILE")]
    audit_logs: Vec<PathBuf>,
    /// Only the writes in this namespace
    #[arg(short, long, value_name = "NS", value_parser = args::namespace)]
    namespace: Option<Namespace>,
    /// How to print
    #[arg(short, long, value_enum, default_value = "table")]
    output: Format,
    #[command(flatten)]
    pub connection: ConnectionArgs,
}

pub async fn run<E: Environment>(env: Rc<E>, args: ReportArgs) -> Exit {
    let audit_logs =
        inputs::expand(&args.audit_logs, |_| true).map_err(CommandError::cannot_tell)?;
    let mut session = Session::by_hand(env.clone());
    let history = history::read(&*env, &mut session)
        .await
        .map_err(CommandError::cannot_tell)?;
    let chosen = match &args.id {
        Some(id) => {
            let unknown = || CommandError::Usage(history_text::no_such_opening(id, &history));
            Some(history.episodes.get_key_value(id).ok_or_else(unknown)?)
        }
        None => history
            .episodes
            .iter()
            .max_by_key(|(_, episode)| episode.opened()),
    };
    let Some((id, episode)) = chosen else {
        return without_an_opening(&*env, &history, args.output).await;
    };
    let inquiry = Inquiry {
        episodes: vec![episode.clone()],
        audit_logs,
        namespace: args.namespace.map(|name| name.to_string()),
    };
    let account = inquire(&*env, &mut session, inquiry)
        .await
        .map_err(CommandError::cannot_tell)?;
    match args.output {
        Format::Table => {
            env.line(&history_text::heading(id, episode));
            env.lines(words::lines(&account, usize::MAX));
        }
        Format::Json => print_account(&*env, &history_text::opening(id, episode), &account)?,
    }
    Ok(account.is_any_denied().map_or(3, u8::from))
}

/// A history can be lost, or never written, so that alone is no all-clear.
async fn without_an_opening(env: &impl Environment, history: &History, output: Format) -> Exit {
    let events = Request::get(collection("", Some("default"), "events"))
        .with("fieldSelector", "reason=WebhookOpened");
    let mut has_events = false;
    let listed = env
        .api()
        .each(events.metadata_only(), 100, |Object { .. }| {
            has_events = true
        });
    let warning = match listed.await {
        _ if history.unreadable().next().is_some() => Some(history_text::unreadable(history)),
        _ if has_events => Some(history_text::LOST.into()),
        Err(error) => Some(format!(
            "cannot list the Events that would show a lost one: {error}"
        )),
        Ok(()) => None,
    };
    match output {
        Format::Table => {
            env.line(history_text::EMPTY);
            env.lines(warning.iter().map(|warning| format!("Note: {warning}.")));
        }
        Format::Json => print_json(
            env,
            &json!({"opening": null, "warnings": warning.as_slice(), "writes": []}),
        )?,
    }
    Ok(if warning.is_some() { 3 } else { 0 })
}

/// One write at a time, since there may be thousands.
fn print_account(
    env: &impl Environment,
    opening: &Value,
    account: &Account,
) -> Result<(), CommandError> {
    let warnings = json!(words::warnings(account));
    print_document(
        env,
        &json_line(&format!(
            r#"{{"opening":{opening},"warnings":{warnings},"writes":["#
        )),
    )?;
    for (index, entry) in account.entries.iter().enumerate() {
        let comma = if index + 1 < account.entries.len() {
            ","
        } else {
            ""
        };
        print_document(
            env,
            &json_line(&format!("{}{comma}", words::write_json(entry))),
        )?;
    }
    print_document(env, "]}\n")
}

/// Of the openings that have ended since a command began.
pub async fn summarize<E: Environment>(env: &E, session: &mut Session<E>, began: Now) {
    let summary = async {
        let history = match history::read(env, session).await {
            Err(ApiError::Forbidden(_)) => history::recall(env, session),
            read => read?,
        };
        let has_just_ended = |episode: &&Episode| {
            let spans = stretches::spans(episode);
            spans
                .iter()
                .filter_map(|span| span.end)
                .any(|end| end.at >= began.unix_millis())
        };
        let episodes = history
            .episodes
            .values()
            .filter(has_just_ended)
            .cloned()
            .collect();
        inquire(
            env,
            session,
            Inquiry {
                episodes,
                ..Inquiry::default()
            },
        )
        .await
    };
    match timeout(SUMMARY_LIMIT, summary)
        .await
        .unwrap_or(Err(ApiError::Timeout.into()))
    {
        Ok(account) => env.lines(words::lines(&account, SCREENFUL)),
        Err(error) => env.line(&format!(
            "note: cannot tell what went through: {error}. Next: unwedge report"
        )),
    }
}

async fn inquire<E: Environment>(
    env: &E,
    session: &mut Session<E>,
    inquiry: Inquiry,
) -> Result<Account, InquiryError> {
    let spans: Vec<Span> = inquiry.episodes.iter().flat_map(stretches::spans).collect();
    let sources = |_: &Policy, world: &World| {
        let mut sources = BTreeSet::from([Source::Cluster]);
        for placed in spans
            .iter()
            .filter_map(|span| world.webhook(&span.key.webhook))
        {
            let address = placed.webhook.address();
            sources.insert(Source::Backend(address.clone()));
            sources.extend(sources::ties(address, world));
        }
        sources
    };
    session.survey(sources).await?;
    let world = session.world().clone();
    inquiry.carry_out(env, &world).await
}
