//! Running another program, within limits.

use std::process::Stdio;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::Command;
use tokio::time::timeout;

#[derive(Clone, Debug, thiserror::Error)]
pub enum SubprocessError {
    #[error("cannot run {program}: {cause}")]
    CannotRun { program: String, cause: String },
    #[error("{program} printed more than {} KiB", limit >> 10)]
    TooLong { program: String, limit: u64 },
    #[error("{program} did not finish within {}s", limit.as_secs())]
    TooSlow { program: String, limit: Duration },
}

#[derive(Clone, Copy)]
pub struct Limits {
    pub time: Duration,
    pub bytes: u64,
}

pub struct Output {
    pub succeeded: bool,
    pub printed: Vec<u8>,
}

/// The program is killed if it overruns either limit. It gets `input` if its standard input is piped.
pub async fn output(
    command: &mut Command,
    input: &[u8],
    limits: Limits,
) -> Result<Output, SubprocessError> {
    let program = command.as_std().get_program().display().to_string();
    let failed = |error: std::io::Error| SubprocessError::CannotRun {
        program: program.clone(),
        cause: error.to_string(),
    };
    command.stdout(Stdio::piped()).kill_on_drop(true);
    let mut child = command.spawn().map_err(failed)?;
    let stdin = child.stdin.take();
    let feed = async {
        if let Some(mut stdin) = stdin {
            // It may stop reading early, and what it prints says why.
            let _ = stdin.write_all(input).await;
        }
        std::future::pending().await
    };
    let finish = async {
        let mut printed = Vec::new();
        if let Some(stdout) = child.stdout.take() {
            let mut bounded = stdout.take(limits.bytes + 1);
            bounded.read_to_end(&mut printed).await.map_err(failed)?;
        }
        if printed.len() as u64 > limits.bytes {
            return Err(SubprocessError::TooLong {
                program: program.clone(),
                limit: limits.bytes,
            });
        }
        let succeeded = child.wait().await.map_err(failed)?.success();
        Ok(Output { succeeded, printed })
    };
    let too_slow = |_| SubprocessError::TooSlow {
        program: program.clone(),
        limit: limits.time,
    };
    tokio::select! {
        never = feed => never,
        finished = timeout(limits.time, finish) => finished.map_err(too_slow)?,
    }
}
