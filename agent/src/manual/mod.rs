//! `open`, `close`, `bounce`, `pause` and `resume`. Each resolves its names into an [`intent`], and asks. [`step`]
//! then gives the agent's own reconciler the openings that the intent calls for, until [`progress`] awaits nothing.

pub mod bounce;
pub mod close;
pub mod command;
pub mod hindrances;
pub mod intent;
pub mod lifecycle;
pub mod open;
pub mod pause;
pub mod progress;
pub mod proposal;
pub mod scale_down;
pub mod step;
pub mod text;
