//! What a person has asked for.
//!
//! A command first resolves its names into an intent, with the `select` of [`open`], [`bounce`] or [`close`].
//! That fixes the webhooks, Deployments and pods, so that what a person confirmed is what is done.

pub mod bounce;
pub mod close;
pub mod open;
mod selection;

pub use selection::SelectError;

use unwedge_core::model::{ConfigurationId, Pause, WebhookId};

#[derive(Clone, Debug)]
pub enum Intent {
    Open(open::OpenIntent),
    Close(close::CloseIntent),
    /// `None` resumes.
    Pause(Option<Pause>),
}

impl Intent {
    /// Whether a person chose this webhook.
    pub fn names(&self, webhook: &WebhookId) -> bool {
        match self {
            Self::Pause(_) => false,
            Self::Open(open) => open.selection.webhooks.contains(webhook),
            Self::Close(close) => {
                close.webhooks.contains(webhook) || close.scales_back(&webhook.name)
            }
        }
    }

    /// Whether this configuration may be written at all.
    pub fn reaches(&self, config: &ConfigurationId) -> bool {
        match self {
            Self::Pause(_) => false,
            Self::Open(open) => open.selection.reaches(config),
            Self::Close(close) => {
                close.configurations.contains(config) || close.scales_back(&config.name)
            }
        }
    }
}
