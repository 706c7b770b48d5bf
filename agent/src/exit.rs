//! How a command ends.

use std::convert::Infallible;
use std::io::ErrorKind;

use unwedge_daemon::environment::{Environment, Terminal};
use unwedge_kube::ApiError;

use crate::output;

/// The exit code.
pub type Exit = Result<u8, CommandError>;

pub const SUCCESS: Exit = Ok(0);

/// The last thing that a command says.
#[derive(Debug, thiserror::Error)]
pub enum CommandError {
    #[error("{0}")]
    Failed(String),
    #[error("{0}")]
    Usage(String),
    #[error("{0}")]
    CannotTell(String),
}

impl CommandError {
    pub fn exit_code(&self) -> u8 {
        match self {
            Self::Failed(_) => 1,
            Self::Usage(_) => 2,
            Self::CannotTell(_) => 3,
        }
    }

    pub fn failed(cause: impl ToString) -> Self {
        Self::Failed(cause.to_string())
    }

    pub fn cannot_tell(cause: impl ToString) -> Self {
        Self::CannotTell(cause.to_string())
    }
}

impl From<ApiError> for CommandError {
    fn from(error: ApiError) -> Self {
        Self::failed(error)
    }
}

/// Prints text that is already safe, and that is useless unless written whole.
pub fn print_document(terminal: &impl Terminal, text: &str) -> Result<(), CommandError> {
    match terminal.write(text) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(CommandError::Failed(format!(
            "cannot write the output: {error}"
        ))),
        _ => Ok(()),
    }
}

pub fn print_json(
    terminal: &impl Terminal,
    value: &impl serde::Serialize,
) -> Result<(), CommandError> {
    print_document(
        terminal,
        &output::pretty_json(value).map_err(CommandError::failed)?,
    )
}

/// Does endless work until SIGTERM or SIGINT.
pub async fn until_terminated(
    env: &impl Environment,
    work: impl Future<Output = Infallible>,
) -> Exit {
    let terminated = tokio::select! {
        biased;
        terminated = env.terminated() => terminated,
        never = work => match never {},
    };
    terminated
        .map_err(|error| CommandError::Failed(format!("cannot listen for signals: {error}")))?;
    SUCCESS
}
