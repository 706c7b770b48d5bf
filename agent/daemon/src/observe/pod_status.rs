//! What a pod's status says of its containers, as kubectl would show it.

use serde::Deserialize;
use unwedge_kube::text::clip;

const TEXT_LIMIT: usize = 200;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Container {
    pub name: String,
    image: String,
    pub ready: bool,
    restart_count: u32,
    state: State,
    last_state: State,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct State {
    waiting: Option<Detail>,
    running: Option<Detail>,
    terminated: Option<Detail>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Detail {
    reason: String,
    message: String,
    exit_code: i32,
    pub started_at: Option<String>,
    pub finished_at: Option<String>,
}

impl Container {
    /// The run that it is waiting to repeat. A kubelet shows the exit itself for a while before it says
    /// CrashLoopBackOff.
    pub fn crash(&self) -> Option<Option<&Detail>> {
        if let Some(waiting) = &self.state.waiting {
            let last = self.last_state.terminated.as_ref();
            return (waiting.reason == "CrashLoopBackOff").then_some(last);
        }
        let exit = self.state.terminated.as_ref()?;
        (exit.exit_code != 0 && self.restart_count > 0).then_some(Some(exit))
    }

    pub fn has_started(&self) -> bool {
        self.state.running.is_some() || self.state.terminated.is_some() || self.exits() > 0
    }

    pub fn cannot_pull(&self) -> bool {
        let waiting = self.state.waiting.as_ref();
        waiting.is_some_and(|waiting| waiting.reason.contains("Image"))
    }

    pub fn cannot_start(&self) -> bool {
        let waiting = self.state.waiting.as_ref();
        waiting.is_some_and(|waiting| waiting.reason.ends_with("Error"))
    }

    pub fn running(&self) -> Option<&Detail> {
        self.state.running.as_ref()
    }

    pub fn describe(&self) -> String {
        let mut text = match &self.state {
            State {
                waiting: Some(waiting),
                ..
            } => waiting.reason.clone(),
            State {
                running: Some(_), ..
            } => "Running".into(),
            _ => "Terminated".into(),
        };
        if self.cannot_pull() {
            text += &format!(", image {}", quoted(&self.image));
        }
        let exit = self
            .state
            .terminated
            .as_ref()
            .or(self.last_state.terminated.as_ref());
        if let Some(Detail {
            reason, exit_code, ..
        }) = exit
        {
            text += &format!(
                ", container {} last ended with {reason}, exit code {exit_code}",
                self.name
            );
        }
        // The message of a back-off only says how long it is.
        let waiting = self
            .state
            .waiting
            .as_ref()
            .filter(|_| self.crash().is_none());
        if let Some(detail) = waiting.or(exit).filter(|detail| !detail.message.is_empty()) {
            text += &format!(": {}", quoted(&detail.message));
        }
        text
    }

    pub fn exits(&self) -> u32 {
        let has_failed = self
            .state
            .terminated
            .as_ref()
            .is_some_and(|exit| exit.exit_code != 0);
        self.restart_count
            .saturating_add((has_failed || self.crash().is_some()).into())
    }
}

/// A pod's author can choose these words, so they must not pass for ours.
pub fn quoted(text: &str) -> String {
    format!("\"{}\"", clip(text.trim(), TEXT_LIMIT).replace('"', "'"))
}
