//! Usage, and input that is refused before any cluster is asked.

#![expect(
    clippy::disallowed_methods,
    reason = "a test writes the files that the agent reads"
)]

use std::path::PathBuf;
use std::process::Command;

const UNWEDGE: &str = env!("CARGO_BIN_EXE_unwedge");

/// Checks its exit code, and returns all that it printed.
#[track_caller]
fn printed(command: &mut Command, code: i32) -> String {
    let output = command.output().unwrap();
    let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    assert_eq!(output.status.code(), Some(code), "{text}");
    text
}

#[track_caller]
fn unwedge(arguments: &[&str], code: i32) -> String {
    printed(Command::new(UNWEDGE).args(arguments), code)
}

const COMMANDS: [&str; 17] = [
    "pause",
    "resume",
    "history",
    "report",
    "run",
    "check",
    "status",
    "drill",
    "issue",
    "services",
    "open",
    "close",
    "bounce",
    "talos-patch",
    "completions",
    "uninstall",
    "version",
];

#[test]
fn help_version_and_completions() {
    assert_eq!(
        unwedge(&["--version"], 0),
        format!("unwedge {}\n", env!("CARGO_PKG_VERSION"))
    );
    assert_eq!(unwedge(&["version"], 0), unwedge(&["--version"], 0));
    let reference = include_str!("../../docs/reference.md");
    for command in COMMANDS {
        let help = unwedge(&[command, "--help"], 0);
        assert!(help.contains("Example"), "{help}");
        for flag in help
            .split(|c: char| !c.is_ascii_lowercase() && c != '-')
            .filter(|word| word.starts_with("--") && *word != "--help")
        {
            assert!(reference.contains(flag), "docs/reference.md lacks {flag}");
        }
    }
    for shell in ["bash", "zsh", "fish"] {
        assert!(unwedge(&["completions", shell], 0).contains("stop-backend"));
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
        (&["check", "-o", "xml"], "table, wide, json, yaml"),
        (&["open", "x", "--remedy=none"], "exempt, drop, delete"),
        (&["open", "x", "--whole-namespace"], "--stop-backend"),
        (&["close"], "required"),
        (&["close", "x", "--all"], "cannot be used with"),
    ] {
        let text = unwedge(arguments, 2);
        assert!(text.contains(cause), "{text}");
    }
}

#[test]
fn oversized_files_are_refused_under_caps_on_memory_and_time() {
    let directory = tempfile::tempdir().unwrap();
    let write = |name: &str, contents: &[u8]| {
        let path = directory.path().join(name);
        std::fs::write(&path, contents).unwrap();
        path
    };
    let deep = format!("users: {}", "[".repeat(1 << 20));
    let laughs: String = (1..30)
        .map(|n| format!("a{n}: &a{n} [*a{0}, *a{0}, *a{0}]\n", n - 1))
        .collect();
    let laughs = format!("a0: &a0 [x, x]\n{laughs}clusters: *a29\n");
    for (path, cause) in [
        (PathBuf::from("/dev/zero"), "larger than 8 MiB"),
        (write("deep", deep.as_bytes()), "line 1"),
        (write("laughs", laughs.as_bytes()), "line"),
        (write("binary", &[0x80; 99]), "not UTF-8"),
    ] {
        for (command, code) in [
            (&["check", "--kubeconfig"][..], 3),
            (&["talos-patch", "--image=x", "--secrets"], 1),
        ] {
            let mut capped = Command::new("prlimit");
            capped.args(["--data=100000000", "--cpu=5", UNWEDGE]);
            let text = printed(capped.args(command).arg(&path), code);
            assert!(text.contains(cause), "{text}");
        }
    }
}
