//! The commands other than `run`.

pub mod bounce;
pub mod check;
pub mod close;
mod manual;
pub mod open;
mod opener;
pub mod services;
mod start_backend;
mod stop_backend;
pub mod talos_patch;

use std::process::ExitCode;

use crate::kube::ApiError;

pub type Exit = Result<ExitCode, Stop>;

/// Why a command could not finish.
#[derive(Debug, thiserror::Error)]
pub enum Stop {
    #[error("{0}")]
    Failed(String),
    #[error("{0}")]
    Usage(String),
    #[error("{0}")]
    CannotTell(String),
}

impl Stop {
    pub fn exit_code(&self) -> ExitCode {
        ExitCode::from(match self {
            Self::Failed(_) => 1,
            Self::Usage(_) => 2,
            Self::CannotTell(_) => 3,
        })
    }
}

impl From<String> for Stop {
    fn from(message: String) -> Self {
        Self::Failed(message)
    }
}

impl From<ApiError> for Stop {
    fn from(error: ApiError) -> Self {
        Self::Failed(error.to_string())
    }
}
