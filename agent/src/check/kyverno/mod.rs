//! The resource webhooks that Kyverno 1.19 registers, worked out from its [`Install`] and its policies.
//!
//! The rules that it generates for pod controllers are left out: they block nothing that the pod rule does not.
//! A policy whose webhook is in doubt gets the widest one that it could have, under a condition that cannot be judged.

mod cel;
mod classic;
mod install;
mod policy;
mod webhooks;

pub use cel::KINDS as CEL_KINDS;
pub use install::Install;
pub use policy::{Policy, qualified_name};
pub use webhooks::{BOOTSTRAP_CONDITION, Setting, is_registered, register, setting_of, share_of};
