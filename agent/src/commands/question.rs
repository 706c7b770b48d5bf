//! Asking before a change.

use super::exit::{CommandError, print_document};
use crate::{environment::Terminal, render::commands as words};

pub async fn confirm(terminal: &impl Terminal) -> Result<(), CommandError> {
    if !terminal.is_interactive() {
        return Err(CommandError::Usage(words::NO_TERMINAL.into()));
    }
    print_document(terminal, words::QUESTION)?;
    let answer = terminal.read_answer().await.trim().to_ascii_lowercase();
    if answer != "y" && answer != "yes" {
        return Err(CommandError::failed(words::NOT_CONFIRMED));
    }
    Ok(())
}
