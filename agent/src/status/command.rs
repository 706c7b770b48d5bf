//! `unwedge status`

use std::rc::Rc;
use std::time::Duration;

use tokio::time::{sleep, timeout};
use unwedge_core::model::Pause;
use unwedge_daemon::environment::Environment;
use unwedge_daemon::runtime::retry::POLL;
use unwedge_kube::ApiError;

use super::bypasses::Bypasses;
use super::presence::Post;
use super::{posts, presence, text};
use crate::args::{self, ConnectionArgs};
use crate::exit::{CommandError, Exit, print_json};
use crate::output::Format;

#[derive(clap::Args)]
pub struct StatusArgs {
    /// How to print
    #[arg(short, long, value_enum, default_value = "table")]
    output: Format,
    /// Wait this long for it to be armed
    #[arg(long, value_name = "DURATION", value_parser = args::duration)]
    wait: Option<Duration>,
    #[command(flatten)]
    pub connection: ConnectionArgs,
}

struct Status {
    posts: Vec<Post>,
    pause: Option<Pause>,
    now: i64,
}

impl Status {
    async fn read(env: &impl Environment) -> Result<Self, ApiError> {
        // The first reply sets our clock to the server's.
        let ledger = posts::ledger(env.api()).await?;
        let now = env.now().unix;
        Ok(Self {
            posts: posts::read(env.api(), now).await?,
            pause: ledger
                .valid()
                .and_then(|ledger| ledger.pause_at(now))
                .cloned(),
            now,
        })
    }

    fn is_armed(&self) -> bool {
        self.pause.is_none() && presence::is_armed(&self.posts, self.now)
    }

    /// The latest that was read by then. The API server may be away meanwhile.
    async fn wait(env: &impl Environment, patience: Duration) -> Result<Self, ApiError> {
        let mut latest = Self::read(env).await;
        let until_armed = async {
            while !latest.as_ref().is_ok_and(Self::is_armed) {
                sleep(POLL.longest).await;
                latest = Self::read(env).await;
            }
        };
        let _ = timeout(patience, until_armed).await;
        latest
    }
}

pub async fn run<E: Environment>(env: Rc<E>, args: StatusArgs) -> Exit {
    let status = match args.wait {
        Some(patience) => Status::wait(&*env, patience)
            .await
            .map_err(CommandError::failed)?,
        None => Status::read(&*env)
            .await
            .map_err(CommandError::cannot_tell)?,
    };
    let (code, Status { posts, pause, now }) = (u8::from(!status.is_armed()), status);
    let bypasses = Bypasses::read(&env).await;
    match args.output {
        Format::Table => {
            let mut lines = text::lines(&posts, pause.as_ref(), now);
            lines.splice(1..1, bypasses.lines());
            env.lines(lines);
        }
        Format::Json => {
            let mut status = text::json(&posts, pause.as_ref(), now);
            bypasses.add_to(&mut status);
            print_json(&*env, &status)?
        }
    }
    Ok(code)
}
