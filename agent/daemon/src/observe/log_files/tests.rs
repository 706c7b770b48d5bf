//! Log files as runtimes write, rotate and truncate them.

#![expect(
    clippy::disallowed_methods,
    reason = "a test writes the files that the agent reads"
)]

use std::io::Write;

use serde_json::json;
use unwedge_core::model::World;
use unwedge_kube::text::rfc3339;

use super::*;
use crate::observe::observations;

/// The files are dated by the real clock.
fn clock() -> Now {
    let unix = std::time::UNIX_EPOCH
        .elapsed()
        .unwrap()
        .as_secs()
        .try_into()
        .unwrap();
    Now {
        unix,
        ..Now::default()
    }
}

fn now() -> String {
    rfc3339(clock().unix)
}

fn write(path: impl AsRef<Path>, contents: impl AsRef<[u8]>) -> PathBuf {
    std::fs::create_dir_all(path.as_ref().parent().unwrap()).unwrap();
    std::fs::write(&path, contents).unwrap();
    path.as_ref().to_owned()
}

fn message(name: &str) -> String {
    format!(
        r#"Failed calling webhook, failing closed {name}: failed calling webhook "{name}": EOF"#
    )
}

fn klog(name: &str) -> String {
    format!(
        "W1225 08:51:01.734840      97 dispatcher.go:217] {}",
        message(name)
    )
}

fn cri(name: &str) -> String {
    format!("{} stderr F {}\n", now(), klog(name))
}

/// The names that have been reported since the last call.
fn suspected(files: &mut LogFiles) -> Vec<String> {
    let (now, mut world) = (clock(), World::default());
    let _ = files.rescan(now);
    while files.read(now, |seen, origin, at| {
        _ = observations::note(&mut world, seen, origin, at, now)
    }) {}
    world
        .failures
        .keys()
        .map(|callee| callee.webhook.clone())
        .collect()
}

fn append(path: &Path, text: &str) {
    std::fs::File::options()
        .append(true)
        .open(path)
        .unwrap()
        .write_all(text.as_bytes())
        .unwrap();
}

#[test]
fn every_format_gives_the_same_result() {
    let scratch = tempfile::tempdir().unwrap();
    let (time, line) = (now(), klog("a.b.c"));
    let (head, tail) = line.split_at(60);
    let as_json =
        json!({"ts": 1.5, "caller": "validating/dispatcher.go:217", "msg": message("a.b.c") + "\n", "v": 0})
            .to_string();
    let docker = |log: &str| {
        format!(
            r#"{{"log":{},"stream":"stderr","time":"{time}"}}"#,
            json!(log)
        ) + "\n"
    };
    let forms = [
        cri("a.b.c"),
        cri("a.b.c")
            .replace('\n', "\r\n")
            .replacen('Z', ".123456789+00:00", 1),
        format!("{time} stderr P {head}\n{time} stdout F other\n{time} stderr F {tail}\n"),
        format!("{time} stderr F {as_json}\n"),
        docker(&format!("{line}\n")),
        docker(head) + &docker(&format!("{tail}\n")),
        docker(&format!("{as_json}\n")),
        format!("{line}\n"),
        format!("\u{feff}{as_json}\r\n"),
        format!("{line}{}\n", "x".repeat(1 << 20)),
    ];
    let invalid = [b"\xff\xfe junk\n", line.as_bytes(), b" \xc3\x28\n"].concat();
    let path = scratch.path().join("api.log");
    for form in forms.map(String::into_bytes).into_iter().chain([invalid]) {
        assert_eq!(
            suspected(&mut LogFiles::new(write(&path, &form))),
            ["a.b.c"],
            "{}",
            String::from_utf8_lossy(&form[..200.min(form.len())])
        );
    }
}

#[test]
fn old_lines_and_text_that_a_tenant_planted_nominate_nothing() {
    let scratch = tempfile::tempdir().unwrap();
    let time = now();
    let lines = [
        format!("2020-01-01T00:00:00Z stderr F {}\n", klog("old.b.c")),
        format!(
            "{time} stderr F E1225 08:51:01.7 97 wrap.go:54] timeout userAgent={}\n",
            klog("agent.b.c")
        ),
        format!(
            "{time} stderr F W1225 08:51:01.7 97 dispatcher.go:225] rejected by webhook \"x.y.z\": {}\n",
            klog("quoted.b.c")
        ),
        format!(
            "{time} stderr P I1225 08:51:01.7 97 trace.go:1] long\n{}",
            cri("continued.b.c")
        ),
    ];
    assert_eq!(
        suspected(&mut LogFiles::new(write(
            scratch.path().join("api.log"),
            lines.concat()
        ))),
        [""; 0]
    );
}

#[test]
fn it_follows_rotation_truncation_restarts_and_reboots() {
    let scratch = tempfile::tempdir().unwrap();
    let root = scratch.path().join("pods");
    let mut files = LogFiles::new(root.clone());
    assert!(
        files
            .rescan(clock())
            .unwrap_err()
            .to_string()
            .contains("No such file")
    );
    let log = write(
        root.join("kube-system_kube-apiserver-cp1_aaa/kube-apiserver/0.log"),
        cri("first.b.c"),
    );
    write(
        root.join("tenant_kube-apiserver-cp1_bbb/kube-apiserver/0.log"),
        cri("tenant.b.c"),
    );
    write(
        log.with_extension("log.20260101-000000.gz"),
        cri("compressed.b.c"),
    );
    assert_eq!(suspected(&mut files), ["first.b.c"]);

    let slow = cri("slow.b.c");
    let (start, rest) = slow.split_at(100);
    append(&log, start);
    assert_eq!(suspected(&mut files), [""; 0]);
    append(&log, rest);
    assert_eq!(suspected(&mut files), ["slow.b.c"]);

    append(&log, &cri("before.b.c"));
    std::fs::rename(&log, log.with_extension("log.20261225-100000")).unwrap();
    write(&log, cri("rotated.b.c").repeat(2));
    assert_eq!(suspected(&mut files), ["before.b.c", "rotated.b.c"]);
    write(&log, cri("cut.b.c"));
    assert_eq!(suspected(&mut files), ["cut.b.c"]);
    write(log.with_file_name("1.log"), cri("restarted.b.c"));
    assert_eq!(suspected(&mut files), ["restarted.b.c"]);

    append(&log, &cri("last.b.c"));
    std::fs::remove_dir_all(&root).unwrap();
    write(
        root.join("kube-system_kube-apiserver-cp1_ccc/kube-apiserver/0.log"),
        cri("booted.b.c"),
    );
    assert_eq!(suspected(&mut files), ["booted.b.c", "last.b.c"]);
}
