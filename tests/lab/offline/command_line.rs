//! Usage, and input that is refused before any cluster is asked.

use std::process::Command;

use lab::tools::{Ran, read, repository, run, scratch, unwedge, write};

fn unwedge_with(arguments: &[&str]) -> Ran {
    run(Command::new(unwedge()).args(arguments))
}

const COMMANDS: [&str; 8] = [
    "run",
    "check",
    "services",
    "open",
    "close",
    "bounce",
    "talos-patch",
    "completions",
];

#[test]
fn help_version_and_completions() {
    assert_eq!(
        unwedge_with(&["--version"]).exits(0).stdout,
        format!("unwedge {}\n", env!("CARGO_PKG_VERSION"))
    );
    let reference = read(repository().join("docs/reference.md"));
    for command in COMMANDS {
        let help = unwedge_with(&[command, "--help"])
            .exits(0)
            .says("Example")
            .stdout;
        for flag in help
            .split(|c: char| !c.is_ascii_lowercase() && c != '-')
            .filter(|word| word.starts_with("--") && *word != "--help")
        {
            assert!(reference.contains(flag), "docs/reference.md lacks {flag}");
        }
    }
    for shell in ["bash", "zsh", "fish"] {
        unwedge_with(&["completions", shell])
            .exits(0)
            .says("stop-backend");
    }
}

#[test]
fn wrong_usage_exits_2_and_names_the_cause() {
    for (arguments, cause) in [
        (&["run", "--hold=30"][..], "like 30s"),
        (
            &["run", "--recovery-namespace=a']||true||['"],
            "not a namespace name",
        ),
        (&["run", "--protect=kyverno-.*"], "not a regular expression"),
        (&["run", "--metrics-addr=9772"], "like :9772"),
        (&["check", "-o", "yaml"], "table, json"),
        (&["open", "x", "--remedy=none"], "exempt, drop, delete"),
        (&["open", "x", "--whole-namespace"], "--stop-backend"),
        (&["close"], "required"),
        (&["close", "x", "--all"], "cannot be used with"),
    ] {
        unwedge_with(arguments).exits(2).says(cause);
    }
}

#[test]
fn oversized_files_are_refused_under_caps_on_memory_and_time() {
    let directory = scratch();
    let laughs: String = (1..30)
        .map(|n| format!("a{n}: &a{n} [*a{0}, *a{0}, *a{0}]\n", n - 1))
        .collect();
    let files = [
        ("/dev/zero".into(), "larger than 8 MiB"),
        (
            write(
                directory.join("deep"),
                format!("users: {}", "[".repeat(1 << 20)),
            ),
            "line 1",
        ),
        (
            write(
                directory.join("laughs"),
                format!("a0: &a0 [x, x]\n{laughs}clusters: *a29\n"),
            ),
            "line",
        ),
        (write(directory.join("binary"), [0x80; 99]), "not UTF-8"),
    ];
    for (path, cause) in files {
        for (command, code) in [
            (&["check", "--kubeconfig"][..], 3),
            (&["talos-patch", "--image=x", "--secrets"], 1),
        ] {
            run(Command::new("prlimit")
                .args(["--data=100000000", "--cpu=5"])
                .arg(unwedge())
                .args(command)
                .arg(&path))
            .exits(code)
            .says(cause);
        }
    }
}

#[test]
fn the_core_has_no_io_and_no_clock() {
    for directory in ["decide", "model"] {
        for file in repository()
            .join("agent/src")
            .join(directory)
            .read_dir()
            .unwrap()
        {
            let source = read(file.as_ref().unwrap().path());
            for word in [
                "tokio",
                "async ",
                "fs::",
                "io::",
                "process::",
                "env::",
                "Instant",
                "SystemTime",
                "clock::now",
                "kube::",
                "observe::",
                "apply::",
                "run::",
            ] {
                assert!(!source.contains(word), "{file:?} uses {word}");
            }
        }
    }
}
