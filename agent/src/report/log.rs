//! The agent's log lines, as text or JSON.

use super::output;
use crate::{decide::Level, text::rfc3339};

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}

impl LogFormat {
    pub fn print(self, level: Level, text: &str, node: &str, unix: i64) {
        let level = format!("{level:?}");
        match self {
            Self::Text => output::line(&format!("{:5} {text}", level.to_uppercase())),
            Self::Json => {
                let line = serde_json::json!({"time": rfc3339(unix), "level": level.to_lowercase(), "node": node, "message": text});
                // The agent's work matters more than its log.
                let _ = output::json(&line.to_string());
            }
        }
    }
}
