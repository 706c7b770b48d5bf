//! What a backend needs, which of that a webhook blocks, and what an exemption lets past it.
//!
//! [`needs`] says what a backend needs in order to answer, and which of the [`writes`] would give it that.
//! [`lacks`] says what it is seen to be without, [`start_up`] what it may write itself, and [`components`]
//! proves which parts of the cluster it depends on. [`blockage`] holds a webhook against each need,
//! by the API server's [`rules`], and [`dependencies`] follows dead backends that wait for each other.
//! A [`grade`] says how well a blockage is shown.
//! [`namespaces`] says where an [`exemption`] applies. Match conditions are judged on a [`request`].
//!
//! What cannot be known of a request may match, which never skips the hold. No namespace is exempted that
//! does not exist, or, unless a flag names it, that tenants share.

pub mod blockage;
pub mod cel;
pub mod compiled;
pub mod components;
pub mod denials;
pub mod dependencies;
pub mod exemption;
pub mod grade;
pub mod lacks;
pub mod namespaces;
pub mod needs;
pub mod request;
pub mod rules;
pub mod sources;
pub mod start_up;
mod writers;
pub mod writes;
