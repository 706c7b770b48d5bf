//! `unwedge services` and the agent's lookups, on real maps in the layouts of each Cilium version.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::Command;

use lab::maps::Maps;
use lab::sandbox;
use lab::tools::{self, Ran, run, tool};
use serde_json::{Value, json};
use unwedge_core::model::Route;
use unwedge_daemon::observe::bpf::Routes;

lab::scenarios! {
    Alone:
        current_layouts_with_every_kind_of_entry,
        old_layouts_without_protocols_and_an_unknown_one,
        lookups_share_their_runs_of_bpftool_and_a_miss_hides_no_other;
}

fn maps() -> Option<Maps> {
    let sandbox = sandbox::has_root_for("BPF maps").then(sandbox::enter)??;
    Some(Maps::mount(&sandbox.directory.join("bpffs")))
}

fn services(maps: &Maps, format: &str) -> Ran {
    run(Command::new(tools::unwedge())
        .args(["services", "-o", format, "--bpffs"])
        .arg(&maps.bpffs)
        .arg("--bpftool")
        .arg(tool("bpftool")))
}

fn route(maps: &Maps, address: &str) -> Route {
    let address = address.parse().unwrap();
    routes(maps, tool("bpftool"), &[address])[&address]
}

fn routes(maps: &Maps, bpftool: PathBuf, addresses: &[SocketAddr]) -> Routes {
    let reader = unwedge_daemon::observe::bpf::Maps {
        bpffs: maps.bpffs.clone(),
        bpftool,
    };
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .unwrap();
    runtime.block_on(reader.routes(addresses)).unwrap()
}

fn fill(maps: &Maps, name: &str, entries: &[(&str, &str)]) {
    maps.create(
        name,
        entries[0].0.split(' ').count(),
        entries[0].1.split(' ').count(),
    );
    maps.batch(
        entries
            .iter()
            .map(|(key, value)| maps.update(name, key, value)),
    );
}

fn summary(maps: &Maps) -> Vec<Value> {
    let brief = |service: &Value| {
        json!([
            service["address"],
            service["port"],
            service["protocol"],
            service["backends"]
        ])
    };
    lab::api::items(&services(maps, "json").exits(0).json(), "/services")
        .iter()
        .map(brief)
        .collect()
}

fn current_layouts_with_every_kind_of_entry() {
    let Some(maps) = maps() else { return };
    services(&maps, "json")
        .exits(3)
        .says("no Cilium maps under");
    let services4 = [
        // A master whose first word is its algorithm, its slot, and a quarantined slot beyond the count.
        (
            "0a 60 00 01 01 bb 00 00 06 00 00 00",
            "00 00 00 01 01 00 01 97 00 00 01 00",
        ),
        (
            "0a 60 00 01 01 bb 01 00 06 00 00 00",
            "e3 03 00 00 00 00 01 97 00 00 00 00",
        ),
        (
            "0a 60 00 01 01 bb 02 00 06 00 00 00",
            "e4 03 00 00 00 00 01 97 00 40 00 00",
        ),
        // Its wildcard.
        (
            "0a 60 00 01 00 00 00 00 00 00 00 00",
            "00 00 00 00 00 00 00 00 00 00 00 00",
        ),
        // TCP has no backends; UDP has a terminating one.
        (
            "0a 60 00 0a 00 35 00 00 06 00 00 00",
            "00 00 00 01 00 00 00 02 00 00 00 00",
        ),
        (
            "0a 60 00 0a 00 35 00 00 11 00 00 00",
            "00 00 00 01 01 00 00 03 00 00 00 00",
        ),
        (
            "0a 60 00 0a 00 35 01 00 11 00 00 00",
            "e5 03 00 00 00 00 00 03 00 00 00 00",
        ),
        // An L7 load balancer.
        (
            "0a 60 00 14 00 50 00 00 06 00 00 00",
            "3a 98 00 00 00 00 00 04 00 04 00 00",
        ),
        // Two scopes: none for outside traffic, and one whose backend is missing for this node's own.
        (
            "0a 60 00 1e 00 50 00 00 06 00 00 00",
            "00 00 00 01 00 00 00 05 24 20 00 00",
        ),
        (
            "0a 60 00 1e 00 50 00 00 06 01 00 00",
            "00 00 00 01 01 00 00 06 24 20 00 00",
        ),
        (
            "0a 60 00 1e 00 50 01 00 06 01 00 00",
            "ff 00 00 00 00 00 00 06 00 00 00 00",
        ),
    ];
    fill(&maps, "lb4_services_v2", &services4);
    let backends4 = [
        ("e3 03 00 00", "ac 10 6d 7f 19 2b 06 00 00 00 00 00"),
        ("e4 03 00 00", "ac 10 6d 80 19 2b 06 02 00 00 00 00"),
        ("e5 03 00 00", "0a f4 00 09 00 35 11 01 00 00 00 00"),
    ];
    fill(&maps, "lb4_backends_v3", &backends4);
    let ip = |last: &str| format!("fd 00{} {last}", " 00".repeat(13));
    let (master, slot) = (
        ip("01 01 bb 00 00 06 00 00 00"),
        ip("01 01 bb 01 00 06 00 00 00"),
    );
    fill(
        &maps,
        "lb6_services_v2",
        &[
            (&master, "00 00 00 01 01 00 00 07 00 00 00 00"),
            (&slot, "e3 03 00 00 00 00 00 07 00 00 00 00"),
        ],
    );
    fill(
        &maps,
        "lb6_backends_v3",
        &[("e3 03 00 00", &ip("99 19 2b 06 00 00 00 00 00"))],
    );

    let expected = [
        json!(["10.96.0.1", 443, "TCP", [{"address": "172.16.109.127", "port": 6443, "state": "active"}]]),
        json!(["10.96.0.10", 53, "TCP", []]),
        json!(["10.96.0.10", 53, "UDP", [{"address": "10.244.0.9", "port": 53, "state": "terminating"}]]),
        json!(["10.96.0.20", 80, "TCP", []]),
        json!(["10.96.0.30", 80, "TCP", []]),
        json!(["10.96.0.30", 80, "TCP", []]),
        json!(["fd00::1", 443, "TCP", [{"address": "fd00::99", "port": 6443, "state": "active"}]]),
    ];
    assert_eq!(summary(&maps), expected);
    services(&maps, "table")
        .exits(0)
        .says("[fd00::99]:6443 (active)")
        .says("L7 proxy")
        .says("1 missing from the backend map");
    let addresses = [
        "10.96.0.1:443",
        "10.96.0.10:53",
        "10.96.0.20:80",
        "10.96.0.30:80",
        "10.96.0.1:80",
        "[fd00::1]:443",
    ];
    let routes = [
        Route::Backends(1),
        Route::Backends(0),
        Route::Proxied,
        Route::Backends(1),
        Route::NotProgrammed,
        Route::Backends(1),
    ];
    assert_eq!(addresses.map(|address| route(&maps, address)), routes);
}

fn old_layouts_without_protocols_and_an_unknown_one() {
    let Some(maps) = maps() else { return };
    let entries = [
        (
            "0a 60 00 0a 00 35 00 00 00 00 00 00",
            "00 00 00 00 01 00 00 01 00 00 00 00",
        ),
        (
            "0a 60 00 0a 00 35 01 00 00 00 00 00",
            "07 00 00 00 00 00 00 01 00 00 00 00",
        ),
    ];
    fill(&maps, "lb4_services_v2", &entries);
    fill(
        &maps,
        "lb4_backends_v2",
        &[("07 00 00 00", "0a f4 00 09 00 35 00 00")],
    );
    assert_eq!(
        summary(&maps),
        [
            json!(["10.96.0.10", 53, "ANY", [{"address": "10.244.0.9", "port": 53, "state": "active"}]])
        ]
    );
    assert_eq!(route(&maps, "10.96.0.10:53"), Route::Backends(1));

    fill(
        &maps,
        "lb4_backends_v3",
        &[("07 00 00 00", "0a f4 00 09 00 35 00 00 00 00")],
    );
    services(&maps, "json")
        .exits(3)
        .says("a layout that no known Cilium version uses");
}

fn lookups_share_their_runs_of_bpftool_and_a_miss_hides_no_other() {
    let Some(mut maps) = maps() else { return };
    maps.create("lb4_services_v2", 12, 12);
    maps.create("lb4_backends_v3", 4, 12);
    let address = |host: u8| SocketAddr::from(([10, 96, 0, host], 443));
    let backends = |host: u8| {
        (0..host % 3)
            .map(|port| SocketAddr::from(([10, 0, 0, 1], u16::from(port) + 1)))
            .collect()
    };
    let programmed = (1..=100).filter(|host| *host != 70);
    maps.program(
        &programmed
            .map(|host| ((address(host), 6), backends(host)))
            .collect(),
    );
    let directory = maps.bpffs.parent().unwrap();
    let runs = directory.join("runs");
    let script = format!(
        "#!/bin/sh\necho >>{}\nexec {} \"$@\"\n",
        runs.display(),
        tool("bpftool").display()
    );
    let counting = tools::write(directory.join("counting"), script);
    tools::shell(&format!("chmod +x {}", counting.display()));

    let found = routes(&maps, counting, &Vec::from_iter((1..=100).map(address)));
    let expected = (1..=100).map(|host| match host {
        70 => (address(host), Route::NotProgrammed),
        _ => (address(host), Route::Backends(u16::from(host % 3))),
    });
    assert_eq!(found, expected.collect());
    assert_eq!(tools::read(runs).len(), 3);
}
