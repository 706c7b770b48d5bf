//! The agent under test. It always runs as the user `unwedge`, with only the shipped RBAC.

use std::path::{Path, PathBuf};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::process::{Process, Program};
use crate::tools::{self, read, repository};
use crate::{Lab, wait};

pub struct Agent {
    pub process: Process,
    log: PathBuf,
}

impl Lab {
    /// Starts an agent on the first node. Later flags override the lab's own.
    pub fn agent(&self, flags: &[&str]) -> Agent {
        self.agent_on(0, flags)
    }

    pub fn agent_on(&self, node: usize, flags: &[&str]) -> Agent {
        Agent::start(
            &self.agent_program(tools::unwedge(), node, flags),
            &self.directory,
        )
    }

    pub fn agent_program(&self, binary: &Path, node: usize, flags: &[&str]) -> Program {
        let host = &self.plane.hosts[node];
        let own = [
            "run".to_owned(),
            format!(
                "--kubeconfig={}",
                self.kubeconfig("unwedge", None, &host.admin.server)
                    .display()
            ),
            format!("--node-name={}", host.name),
            format!("--pod-logs={}", host.pod_logs().display()),
            format!("--bpffs={}", host.bpffs().display()),
            format!(
                "--bpftool={}",
                repository().join("target/tools/bpftool").display()
            ),
        ];
        Program {
            cgroup: host.cgroup.clone(),
            ..Program::new(
                binary,
                own.into_iter().chain(flags.iter().map(ToString::to_string)),
            )
        }
    }
}

impl Agent {
    pub fn start(program: &Program, directory: &Path) -> Self {
        let log = (1..)
            .map(|number| directory.join(format!("agent-{number}.log")))
            .find(|log| !log.exists())
            .unwrap();
        Self {
            process: program.spawn(&log),
            log,
        }
    }

    /// Without the lab's directory, whose name is the test's and could match what a test looks for.
    pub fn log(&self) -> String {
        read(&self.log).replace(self.log.parent().unwrap().to_str().unwrap(), "LAB")
    }

    pub fn count(&self, text: &str) -> usize {
        self.log()
            .lines()
            .filter(|line| line.contains(text) && !line.contains("still: "))
            .count()
    }

    /// Waits for a line that holds all these pieces, and returns it.
    #[track_caller]
    pub fn says(&self, pieces: &[&str]) -> String {
        let find = || {
            self.log()
                .lines()
                .find(|line| pieces.iter().all(|piece| line.contains(piece)))
                .map(String::from)
        };
        wait::some(&format!("the agent to say {pieces:?}"), find)
    }

    pub fn pid(&self) -> Pid {
        Pid::from_raw(self.process.0.id().try_into().unwrap())
    }

    /// Sends SIGTERM, and returns the exit code.
    pub fn terminate(&mut self) -> Option<i32> {
        kill(self.pid(), Signal::SIGTERM).unwrap();
        self.process.0.wait().unwrap().code()
    }

    pub fn memory(&self, field: &str) -> f64 {
        crate::process::memory(self.process.0.id(), field).unwrap()
    }
}

impl Drop for Agent {
    fn drop(&mut self) {
        if std::thread::panicking() {
            println!("--- {}\n{}", self.log.display(), self.log());
        }
    }
}

/// `unwedge issue`, as a process of its own.
pub fn issuer(authority: &Path, out: &Path, flags: &[&str]) -> Agent {
    std::fs::create_dir_all(out).unwrap();
    let own = [
        "issue".to_owned(),
        format!("--authority={}", authority.display()),
        format!("--out={}", out.display()),
    ];
    let arguments = own.into_iter().chain(flags.iter().map(ToString::to_string));
    Agent::start(
        &Program::new(tools::unwedge(), arguments),
        out.parent().unwrap(),
    )
}
