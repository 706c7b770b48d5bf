//! Running another program, within limits.

use std::{process::Stdio, time::Duration};

use tokio::{io::AsyncReadExt, process::Command, time::timeout};

/// Whether it succeeded, and what it printed. It is killed if it overruns either limit.
pub async fn output(
    command: &mut Command,
    time_limit: Duration,
    size_limit: u64,
) -> Result<(bool, Vec<u8>), String> {
    let program = command.as_std().get_program().display().to_string();
    let failed = |error: std::io::Error| format!("cannot run {program}: {error}");
    let mut child = command
        .stdout(Stdio::piped())
        .kill_on_drop(true)
        .spawn()
        .map_err(failed)?;
    let finish = async {
        let mut printed = Vec::new();
        if let Some(stdout) = child.stdout.take() {
            stdout
                .take(size_limit + 1)
                .read_to_end(&mut printed)
                .await
                .map_err(failed)?;
        }
        if printed.len() as u64 > size_limit {
            return Err(format!(
                "{program} printed more than {} KiB",
                size_limit >> 10
            ));
        }
        Ok((child.wait().await.map_err(failed)?.success(), printed))
    };
    let overrun = |_| format!("{program} did not finish within {}s", time_limit.as_secs());
    timeout(time_limit, finish).await.map_err(overrun)?
}
