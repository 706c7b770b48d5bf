//! What a step is for: the agent's own healing, or a person's command.
//!
//! A command first resolves its names into an intent, with the `select` of [`open`], [`bounce`] or [`close`].
//! That fixes the webhooks, Deployments and pods, so that what a person confirmed is what is done. The intent
//! then enters the same `step` as the agent's diagnosis, until nothing is awaited.

pub mod bounce;
pub mod close;
pub mod open;
mod selection;

pub use selection::SelectError;

use crate::model::{ConfigurationId, Pause, WebhookId};

#[derive(Clone, Debug)]
pub enum Intent {
    Heal,
    Open(open::OpenIntent),
    Close(close::CloseIntent),
    /// `None` resumes.
    Pause(Option<Pause>),
}

impl Intent {
    pub fn is_by_hand(&self) -> bool {
        !matches!(self, Self::Heal)
    }

    /// Whether a person chose this webhook.
    pub fn names(&self, webhook: &WebhookId) -> bool {
        match self {
            Self::Heal | Self::Pause(_) => false,
            Self::Open(open) => open.selection.webhooks.contains(webhook),
            Self::Close(close) => {
                close.webhooks.contains(webhook) || close.scales_back(&webhook.name)
            }
        }
    }

    /// Whether this configuration may be written at all.
    pub fn reaches(&self, config: &ConfigurationId) -> bool {
        match self {
            Self::Heal => true,
            Self::Pause(_) => false,
            Self::Open(open) => open.selection.reaches(config),
            Self::Close(close) => {
                close.configurations.contains(config) || close.scales_back(&config.name)
            }
        }
    }
}
