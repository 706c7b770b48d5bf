//! `unwedge history`

use std::collections::BTreeSet;
use std::rc::Rc;

use unwedge_core::history::{History, HistoryBuffer};
use unwedge_core::model::{Now, Opening, World};
use unwedge_core::plan::event::{Author, Change, Event};
use unwedge_daemon::environment::Environment;
use unwedge_daemon::observe;
use unwedge_daemon::resources::history::id;
use unwedge_kube::ApiError;

use super::history_text as words;
use crate::args::ConnectionArgs;
use crate::exit::{CommandError, Exit, SUCCESS, print_json};
use crate::output::Format;
use crate::session::Session;

#[derive(clap::Args)]
pub struct HistoryArgs {
    /// How to print
    #[arg(short, long, value_enum, default_value = "table")]
    output: Format,
    #[command(flatten)]
    pub connection: ConnectionArgs,
}

pub async fn run<E: Environment>(env: Rc<E>, args: HistoryArgs) -> Exit {
    let mut session = Session::by_hand(env.clone());
    let history = read(&*env, &mut session)
        .await
        .map_err(CommandError::cannot_tell)?;
    match args.output {
        Format::Table => env.lines(words::lines(&history)),
        Format::Json => print_json(&*env, &words::json(&history))?,
    }
    SUCCESS
}

/// With what is open now, whether or not anyone has recorded it.
pub async fn read<E: Environment>(env: &E, session: &mut Session<E>) -> Result<History, ApiError> {
    let (stored, _) = observe::history::read(env.api()).await?;
    session.survey(|_, _| BTreeSet::new()).await?;
    Ok(up_to_date(
        stored,
        &session.history_buffer(),
        &session.world(),
        env,
    ))
}

/// What this command alone has seen.
pub fn recall<E: Environment>(env: &E, session: &Session<E>) -> History {
    up_to_date(
        History::default(),
        &session.history_buffer(),
        &session.world(),
        env,
    )
}

/// A history that was read before the world, as an agent would bring it up to date.
fn up_to_date(
    mut history: History,
    own: &HistoryBuffer,
    world: &World,
    env: &impl Environment,
) -> History {
    let now = env.now();
    let present = open_now(world, now);
    own.merge_into(&mut history, id);
    present.merge_into(&mut history, id);
    present.end_unseen(&mut history, i64::MAX, now);
    history.end_lapses(world, i64::MAX, now.unix_millis());
    history
}

/// What someone who has only just looked has seen.
fn open_now(world: &World, now: Now) -> HistoryBuffer {
    let mut seen = HistoryBuffer::default();
    seen.is_server_time = true;
    for placed in world.webhooks() {
        if let Some(opening) = Opening::of(placed) {
            let event = Event::Changed {
                webhook: placed.id(),
                change: Change::Opened,
                now: opening,
                by: Author::Other,
            };
            seen.observe(&event, None, world, now);
        }
    }
    seen
}
