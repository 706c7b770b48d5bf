//! What a webhook can block, and what an exemption lets past it.
//!
//! [`rules`] repeats the API server's matching, [`vital`] lists the writes that a cluster needs, and
//! [`namespaces`] says where an [`exemption`] applies. [`risk`] asks the same of a backend that is still up.
//! What cannot be known of a request counts as a match, and no namespace that a tenant could create or
//! shares is exempted unless a flag names it.

pub mod exemption;
pub mod namespaces;
pub mod risk;
pub mod rules;
pub mod vital;
