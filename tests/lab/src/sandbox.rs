//! Runs the current test or program again in its own network, mount and PID namespaces. Nothing that it
//! dials can leave, its ports never clash, and nothing outlives it.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::tools::{self, read, run, shell};

const DIRECTORY: &str = "UNWEDGE_LAB_DIRECTORY";
const CGROUP: &str = "UNWEDGE_LAB_CGROUP";

pub struct Sandbox {
    pub directory: PathBuf,
    /// A cgroup2 that holds only this lab. Without root there is none, and so no BPF.
    pub cgroup: Option<PathBuf>,
}

pub fn is_root() -> bool {
    nix::unistd::geteuid().is_root()
}

/// For a test: `Some` inside the sandbox, and `None` outside once the test has passed in there.
pub fn enter() -> Option<Sandbox> {
    inside().or_else(|| {
        let name = std::thread::current().name().unwrap().to_owned();
        let namespaces = Namespaces::new(tools::scratch());
        let ran = run(namespaces
            .command_for_a_test()
            .args([&name, "--exact", "--nocapture"]));
        assert!(
            ran.code == Some(0) && ran.stdout.contains("1 passed"),
            "{}{}its logs are in {}",
            ran.stdout,
            ran.stderr,
            namespaces.directory.display()
        );
        namespaces.remove_logs();
        None
    })
}

/// Whether a test that needs BPF or a container runtime can go on. In CI it must.
pub fn has_root_for(what: &str) -> bool {
    let has = inside_cgroup().is_some() || !is_inside() && is_root();
    if !has {
        assert!(
            std::env::var_os("CI").is_none(),
            "CI must run as root, for {what}"
        );
        let line = format!(
            "left out: {} needs root, for {what}\n",
            std::thread::current().name().unwrap()
        );
        // Written directly, because the test harness hides what a passing test prints.
        let _ = std::io::stderr().write_all(line.as_bytes());
    }
    has
}

/// For a program: starts it again in a sandbox, with these arguments. `run` says whether that went well.
pub fn run_self(arguments: &[String], run: impl FnOnce(&mut Command) -> bool) -> bool {
    let namespaces = Namespaces::new(tools::scratch());
    let succeeded = run(namespaces.command().args(arguments));
    if succeeded {
        namespaces.remove_logs();
    }
    succeeded
}

pub fn is_inside() -> bool {
    std::env::var_os(DIRECTORY).is_some()
}

fn inside_cgroup() -> Option<PathBuf> {
    std::env::var_os(CGROUP).map(PathBuf::from)
}

pub fn inside() -> Option<Sandbox> {
    let directory = PathBuf::from(std::env::var_os(DIRECTORY)?);
    // Node, pod and outside addresses all live on lo.
    shell(
        "ip link set lo up
         ip addr add 10.5.0.1/24 dev lo
         ip addr add 10.244.0.1/16 dev lo
         if [ -d /proc/sys/net/ipv6 ]; then
           echo 1 > /proc/sys/net/ipv6/ip_nonlocal_bind
           ip addr add fd00:5::1/128 dev lo
           ip -6 route add local fd00:244::/64 dev lo
         fi",
    );
    Some(Sandbox {
        directory,
        cgroup: inside_cgroup(),
    })
}

/// A sandbox, from outside.
pub(crate) struct Namespaces {
    pub directory: PathBuf,
    cgroup: Option<PathBuf>,
}

impl Namespaces {
    pub fn new(directory: PathBuf) -> Self {
        Self {
            directory,
            cgroup: is_root().then(new_cgroup),
        }
    }

    /// Among many clusters, Go's idle threads would only spin and take turns.
    pub fn command_for_a_test(&self) -> Command {
        let mut command = self.command();
        command.env("GOMAXPROCS", "1");
        command
    }

    /// This program, in there.
    fn command(&self) -> Command {
        let mut command = Command::new("unshare");
        command.args([
            "--net",
            "--mount",
            "--pid",
            "--fork",
            "--kill-child",
            "--mount-proc",
        ]);
        match &self.cgroup {
            Some(cgroup) => command.env(CGROUP, cgroup),
            None => command.arg("--map-root-user"),
        };
        // PID 1 ignores Ctrl-C and must reap orphans, so a shell takes that place.
        command.args(["sh", "-c", r#""$@"; exit $?"#, "sh"]);
        command
            .arg(std::env::current_exe().unwrap())
            .env(DIRECTORY, &self.directory)
            .env("UNWEDGE_BIN", tools::unwedge());
        for inherited in [
            "KUBECONFIG",
            "NODE_NAME",
            "HTTPS_PROXY",
            "https_proxy",
            "HTTP_PROXY",
            "http_proxy",
            "ALL_PROXY",
            "all_proxy",
        ] {
            command.env_remove(inherited);
        }
        command
    }

    pub fn remove_logs(&self) {
        let _ = std::fs::remove_dir_all(&self.directory);
    }
}

impl Drop for Namespaces {
    fn drop(&mut self) {
        self.cgroup.iter().for_each(|cgroup| remove_cgroup(cgroup));
    }
}

pub fn cgroup2_mount() -> PathBuf {
    let mounts = read("/proc/self/mounts");
    let line = mounts
        .lines()
        .find(|line| line.contains(" cgroup2 "))
        .expect("the lab needs a mounted cgroup2");
    line.split(' ').nth(1).unwrap().into()
}

fn new_cgroup() -> PathBuf {
    let cgroup = cgroup2_mount().join(format!(
        "unwedge-lab-{}-{:x}",
        std::process::id(),
        fastrand::u32(..)
    ));
    std::fs::create_dir(&cgroup).unwrap();
    cgroup
}

fn remove_cgroup(path: &Path) {
    let Ok(entries) = path.read_dir() else { return };
    entries
        .flatten()
        .filter(|entry| entry.path().is_dir())
        .for_each(|child| remove_cgroup(&child.path()));
    crate::wait::until("the lab's processes to end", || {
        std::fs::remove_dir(path).is_ok()
    });
}
