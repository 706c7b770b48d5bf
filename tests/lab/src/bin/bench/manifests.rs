//! `unwedge check -f` on generated manifests.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::process::{Command, Stdio};
use std::time::Instant;

use lab::objects::{self, Hook, VALIDATING, configuration, rule};
use lab::tools;
use nix::sys::resource::{UsageWho, getrusage};
use serde_json::{Value, json};
use unwedge_daemon::resources::yaml::yaml;

use crate::RUNS;

/// With the usual size of each. The webhooks all block each other's backends.
pub const SHAPES: [(&str, usize); 3] = [("namespaces", 2000), ("webhooks", 100), ("MB-list", 9)];

pub fn run(shape: &str, size: usize) -> Value {
    let path = tools::scratch_for("bench.manifests").join("input.yaml");
    let mut file = BufWriter::new(File::create(&path).unwrap());
    let text = |objects: &[Value]| yaml(objects).unwrap();
    let mut write = |text: &str| writeln!(file, "{text}").unwrap();
    for number in 0..if shape == "webhooks" { size } else { 1 } {
        write(&(text(&product(&format!("product-{number}"))) + "---"));
    }
    if shape == "namespaces" {
        (0..size).for_each(|number| write(&(text(&tenant(number)) + "---")));
    } else if shape == "MB-list" {
        write("apiVersion: v1\nkind: List\nitems:");
        let item =
            |object: Value| format!("- {}", text(&[object]).trim_end().replace('\n', "\n  "));
        let mut written = 0;
        for item in (0..).flat_map(tenant).map(item) {
            write(&item);
            written += item.len();
            if written >= size * 1_000_000 {
                break;
            }
        }
    }
    file.flush().unwrap();

    let mut seconds = [(); RUNS].map(|()| {
        let (began, mut check) = (Instant::now(), Command::new(tools::unwedge()));
        let status = check
            .args(["check", "-f"])
            .arg(&path)
            .stdout(Stdio::null())
            .status();
        assert_eq!(status.unwrap().code(), Some((shape == "webhooks").into()));
        began.elapsed().as_secs_f64()
    });
    seconds.sort_by(f64::total_cmp);
    let peak = getrusage(UsageWho::RUSAGE_CHILDREN).unwrap().max_rss();
    json!({"seconds": seconds[RUNS / 2], "memory": peak as f64 / 1024.0})
}

fn backend(namespace: &str) -> [Value; 3] {
    let name = format!("{namespace}/web");
    [
        objects::namespace(namespace),
        objects::service(&name, "web", 443),
        objects::workload("Deployment", &name, "web", 1),
    ]
}

fn tenant(number: usize) -> [Value; 3] {
    backend(&format!("tenant-{number}"))
}

fn product(namespace: &str) -> Vec<Value> {
    let hook = Hook(json!({
        "name": format!("{namespace}.bench.test"),
        "clientConfig": {"service": {"namespace": namespace, "name": "web"}},
        "rules": [rule(&["CREATE"], &["pods"])],
    }));
    let webhook = configuration(
        VALIDATING,
        namespace,
        &[hook.except_in(&["kube-system", namespace])],
    );
    [&backend(namespace)[..], &[webhook]].concat()
}
