//! Asking before a change.

use unwedge_kube::Api;

use super::exit::{CommandError, print_document};
use crate::{
    environment::Environment,
    render::{commands as words, names},
};

pub fn cluster(env: &impl Environment) -> String {
    names::cluster(env.api().connection())
}

/// `is_given` means that `--yes` has answered already.
pub async fn confirm(env: &impl Environment, is_given: bool) -> Result<(), CommandError> {
    let cluster = cluster(env);
    if is_given {
        env.line(&words::going_ahead(&cluster));
        return Ok(());
    }
    if !env.is_interactive() {
        return Err(CommandError::Usage(words::no_terminal(&cluster)));
    }
    print_document(env, &words::question(&cluster))?;
    let answer = env.read_answer().await.trim().to_ascii_lowercase();
    if answer != "y" && answer != "yes" {
        return Err(CommandError::failed(words::NOT_CONFIRMED));
    }
    Ok(())
}
