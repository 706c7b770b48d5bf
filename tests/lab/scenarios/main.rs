//! Scenarios on a real control plane. Each cluster has its own namespaces; see docs/testing.md.

mod accounting;
mod agents;
mod armed;
mod bpf;
mod check;
mod classes;
mod cold_start;
mod contract;
mod credentials;
mod faults;
mod guarding;
mod holding_back;
mod issuing;
mod matching;
mod needs;
mod nudges;
mod on_call;
mod outage;
mod owners;
mod races;
mod restore;
mod runbooks;
mod single_node;
mod surviving;
mod talos;
mod tenants;
