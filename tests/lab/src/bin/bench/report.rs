//! `unwedge report` on a gigabyte of audit log, in which every second line is a write that skipped a webhook.

use std::io::{BufWriter, Write};
use std::process::Stdio;
use std::time::Instant;

use lab::incident::WEBHOOK;
use lab::tools::{self, read};
use lab::{Lab, objects};
use serde_json::{Value, json};

const BYTES: usize = 1_000_000_000;

pub fn run(lab: &Lab) -> Value {
    lab.install_kyverno(&["pods", "leases"]);
    lab.unwedge(&["open", WEBHOOK, "--remedy=drop", "--yes"])
        .exits(0);
    let pod = objects::pod("tenant/sample", &json!({}));
    lab.tenant().ensure(&pod);
    lab.tenant()
        .merge(&objects::path_of(&pod), &json!({}))
        .unwrap();
    lab.unwedge(&["close", "--all"]).exits(0);
    let log = read(lab.plane.hosts[0].directory.join("audit.log"));
    let is_sample = |line: &&str| {
        line.contains(r#""name":"sample""#)
            && line.contains(r#""verb":"patch""#)
            && line.contains(r#""username":"tenant""#)
    };
    let sample: String = log
        .lines()
        .filter(is_sample)
        .map(|line| format!("{line}\n"))
        .collect();

    let path = lab.directory.join("large.log");
    let mut file = BufWriter::new(std::fs::File::create(&path).unwrap());
    for number in 0..BYTES / sample.len() {
        file.write_all(
            sample
                .replace("sample", &format!("sample-{number}"))
                .as_bytes(),
        )
        .unwrap();
    }
    file.flush().unwrap();

    let began = Instant::now();
    let mut command = lab.laptop(tools::unwedge());
    command
        .args(["report", "-o=json", "--audit-log=large.log"])
        .stdout(Stdio::piped());
    let mut child = command.spawn().unwrap();
    // It cannot end before its output is read, and its last line comes after the peak.
    let (mut memory, mut listed) = (0.0, 0);
    for line in std::io::BufRead::lines(std::io::BufReader::new(child.stdout.take().unwrap())) {
        listed += usize::from(line.unwrap().contains(r#""verdict""#));
        memory = lab::process::memory(child.id(), "VmHWM").unwrap_or(memory);
    }
    child.wait().unwrap();
    json!({"seconds": began.elapsed().as_secs_f64(), "memory": memory, "listed": listed})
}
