//! Scenarios on a real control plane. Each cluster has its own namespaces; see docs/contributing.md.

mod accounting;
mod agents;
mod all_clear;
mod armed;
mod bpf;
mod causes;
mod check;
mod classes;
mod clocks;
mod cold_start;
mod components;
mod contract;
mod credentials;
mod diagnosis;
mod dry_runs;
mod faults;
mod following;
mod guarding;
mod holding_back;
mod installing;
mod issuing;
mod lifecycle;
mod load;
mod lookalikes;
mod matching;
mod needs;
mod on_call;
mod outage;
mod owners;
mod races;
mod requeues;
mod restore;
mod restraint;
mod runbooks;
mod single_node;
mod surviving;
mod talos;
mod tenants;

fn main() -> std::process::ExitCode {
    let modules = [
        accounting::SCENARIOS,
        agents::SCENARIOS,
        all_clear::SCENARIOS,
        armed::SCENARIOS,
        bpf::SCENARIOS,
        causes::SCENARIOS,
        check::SCENARIOS,
        classes::SCENARIOS,
        clocks::SCENARIOS,
        cold_start::SCENARIOS,
        components::SCENARIOS,
        contract::SCENARIOS,
        credentials::SCENARIOS,
        diagnosis::SCENARIOS,
        dry_runs::SCENARIOS,
        faults::SCENARIOS,
        guarding::SCENARIOS,
        holding_back::SCENARIOS,
        installing::SCENARIOS,
        issuing::SCENARIOS,
        lifecycle::SCENARIOS,
        load::SCENARIOS,
        lookalikes::SCENARIOS,
        matching::SCENARIOS,
        needs::SCENARIOS,
        on_call::SCENARIOS,
        owners::SCENARIOS,
        races::SCENARIOS,
        requeues::SCENARIOS,
        restore::SCENARIOS,
        restraint::SCENARIOS,
        runbooks::SCENARIOS,
        single_node::SCENARIOS,
        surviving::SCENARIOS,
        talos::SCENARIOS,
        tenants::SCENARIOS,
    ];
    lab::harness::main(&modules, include_str!("longest.txt"))
}
