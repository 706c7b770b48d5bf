//! `unwedge check`. [`examination`] reads a cluster and [`manifests`] reads files. [`risk`] says what would deadlock,
//! and [`snippets`] what to paste against that. [`assessment`] is the result as data, and [`text`] the same for people.

pub mod assessment;
pub mod command;
pub mod confirmation;
pub mod dry_run;
pub mod examination;
pub mod examined;
pub mod extras;
pub mod fix;
pub mod fixes;
pub mod kyverno;
pub mod manifests;
pub mod metrics;
pub mod other_failures;
pub mod outage_text;
pub mod paragraph;
pub mod prevention;
pub mod risk;
pub mod service_proxy;
pub mod snippets;
pub mod table;
pub mod text;
pub mod triage;
