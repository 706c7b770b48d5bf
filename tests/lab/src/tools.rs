//! Where the programs are, and running one to its end.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::LazyLock;

pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .ancestors()
        .nth(2)
        .unwrap()
}

/// A program or file that `scripts/tools` provides.
pub fn tool(name: &str) -> PathBuf {
    let path = repository().join("target/tools").join(name);
    assert!(path.exists(), "{name} is missing; run make tools");
    path
}

/// The binary under test: `UNWEDGE_BIN`, else a fresh debug build.
pub fn unwedge() -> &'static Path {
    static BINARY: LazyLock<PathBuf> = LazyLock::new(|| {
        std::env::var_os("UNWEDGE_BIN")
            .map(PathBuf::from)
            .unwrap_or_else(|| {
                ok(cargo().args(["build", "--quiet", "--workspace", "--bin", "unwedge"]));
                repository().join("target/debug/unwedge")
            })
    });
    &BINARY
}

/// Without the variables that cargo sets for a test. ring watches those, and would be compiled again at each change.
pub fn cargo() -> Command {
    let mut command = Command::new(env!("CARGO"));
    for (name, _) in std::env::vars() {
        if name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_") {
            command.env_remove(name);
        }
    }
    command.current_dir(repository());
    command
}

#[derive(Debug)]
pub struct Ran {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Ran {
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "{}{}", self.stdout, self.stderr);
        self
    }

    /// The text may be wrapped.
    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        let joined = |text: &str| text.split_whitespace().collect::<Vec<_>>().join(" ");
        assert!(
            [&self.stdout, &self.stderr]
                .iter()
                .any(|printed| joined(printed).contains(&joined(text))),
            "{text:?} is not in:\n{}{}",
            self.stdout,
            self.stderr
        );
        self
    }

    #[track_caller]
    pub fn json(&self) -> serde_json::Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error}: {self:?}"))
    }
}

pub fn run_with_input(command: &mut Command, input: &[u8]) -> Ran {
    let spawned = command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn();
    let mut child = spawned.unwrap_or_else(|error| panic!("{command:?}: {error}"));
    let mut stdin = child.stdin.take().unwrap();
    let output = std::thread::scope(|scope| {
        scope.spawn(move || stdin.write_all(input));
        child.wait_with_output().unwrap()
    });
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    Ran {
        code: output.status.code(),
        stdout: text(&output.stdout),
        stderr: text(&output.stderr),
    }
}

pub fn run(command: &mut Command) -> Ran {
    run_with_input(command, b"")
}

#[track_caller]
pub fn ok(command: &mut Command) -> String {
    run(command).exits(0).stdout
}

#[track_caller]
pub fn shell(script: &str) -> String {
    ok(Command::new("sh").args(["-ec", &format!("PATH=$PATH:/usr/sbin:/sbin; {script}")]))
}

/// Writes a file, and its directories, and returns its path.
pub fn write(path: impl AsRef<Path>, contents: impl AsRef<[u8]>) -> PathBuf {
    std::fs::create_dir_all(path.as_ref().parent().unwrap()).unwrap();
    std::fs::write(&path, contents).unwrap();
    path.as_ref().to_owned()
}

/// The shell block of a page of the manual that holds this text.
pub fn documented(page: &str, text: &str) -> String {
    let page = read(repository().join("docs").join(page));
    let mut blocks = page
        .split("```sh\n")
        .skip(1)
        .filter_map(|rest| rest.split("```").next());
    blocks
        .find(|block| block.contains(text))
        .unwrap()
        .replace("kubectl", tool("kubectl").to_str().unwrap())
}

/// Empty if the file does not exist yet.
pub fn read(path: impl AsRef<Path>) -> String {
    // Logs are read many times a second, and the lossy conversion is several times slower.
    String::from_utf8(std::fs::read(path).unwrap_or_default())
        .unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into_owned())
}

/// An empty directory, the same for each run of the current test.
pub fn scratch() -> PathBuf {
    scratch_for(std::thread::current().name().unwrap_or("main"))
}

pub fn scratch_for(name: &str) -> PathBuf {
    let directory = repository()
        .join("target/lab")
        .join(name.replace("::", "."));
    let _ = std::fs::remove_dir_all(&directory);
    std::fs::create_dir_all(&directory).unwrap();
    directory
}

/// This machine's, as images name it.
pub fn architecture() -> &'static str {
    if cfg!(target_arch = "aarch64") {
        "arm64"
    } else {
        "amd64"
    }
}

pub fn table<const N: usize>(heading: [&str; N], rows: impl IntoIterator<Item = [String; N]>) {
    println!("{}", unwedge::output::table(heading, rows).join("\n"));
}
