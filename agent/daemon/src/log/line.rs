//! One line of the agent's log.

use serde_json::json;
use unwedge_kube::text::rfc3339;

use super::text::escape;
use crate::log::text::json_line;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Level {
    Info,
    Warn,
    Error,
}

#[derive(Clone, Debug)]
pub struct Line {
    pub level: Level,
    /// What kind of line it is, for programs. docs/reference.md lists the names.
    pub event: &'static str,
    pub text: String,
}

impl Line {
    pub fn info(event: &'static str, text: impl Into<String>) -> Self {
        Self {
            level: Level::Info,
            event,
            text: text.into(),
        }
    }

    pub fn warn(event: &'static str, text: impl Into<String>) -> Self {
        Self {
            level: Level::Warn,
            event,
            text: text.into(),
        }
    }

    pub fn error(event: &'static str, text: impl Into<String>) -> Self {
        Self {
            level: Level::Error,
            event,
            text: text.into(),
        }
    }
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}

impl LogFormat {
    /// Escaped, and with its line end.
    pub fn format(self, line: &Line, node: &str, unix: i64) -> String {
        let level = match line.level {
            Level::Info => "info",
            Level::Warn => "warn",
            Level::Error => "error",
        };
        match self {
            Self::Text => format!("{:5} {}\n", level.to_uppercase(), escape(&line.text)),
            Self::Json => {
                let object = json!({"time": rfc3339(unix), "level": level, "node": node, "event": line.event, "message": line.text});
                json_line(&object.to_string())
            }
        }
    }
}
