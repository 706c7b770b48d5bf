//! What to do about a diagnosis: open or close the webhook, guard the opening, requeue controllers, replace pods.

pub mod guard;
pub mod ledger;
pub mod lifecycle;
pub mod next;
pub mod recovery;
pub mod requeue;
pub mod restart;
pub mod uncordon;
