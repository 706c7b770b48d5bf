//! Asking before a change.

use unwedge_daemon::environment::Environment;
use unwedge_daemon::log::text::escape;
use unwedge_kube::{Api, Connection};

use crate::exit::{CommandError, print_document};

/// `is_given` means that `--yes` has answered already.
pub async fn confirm(env: &impl Environment, is_given: bool) -> Result<(), CommandError> {
    let cluster = cluster(env);
    if is_given {
        env.line(&format!("Going ahead in {cluster}."));
        return Ok(());
    }
    if !env.is_interactive() {
        return Err(CommandError::Usage(format!(
            "there is no terminal to ask at, so nothing was changed in {cluster}; pass --yes to go ahead"
        )));
    }
    print_document(env, &format!("Go ahead in {}? [y/N] ", escape(&cluster)))?;
    let answer = env.read_answer().await.trim().to_ascii_lowercase();
    if answer != "y" && answer != "yes" {
        return Err(CommandError::failed("not confirmed; nothing was changed"));
    }
    Ok(())
}

/// Where a command is about to act.
pub fn cluster(env: &impl Environment) -> String {
    let Connection {
        server, context, ..
    } = env.api().connection().unwrap_or_default();
    match context {
        Some((context, cluster)) => format!("cluster {cluster} (context {context}, {server})"),
        None => format!("the cluster at {server}"),
    }
}
