//! The agent under test. It always runs as the user `unwedge`, with only the shipped RBAC.

use std::path::{Path, PathBuf};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::json;

use crate::api::text;
use crate::process::{Process, Program};
use crate::tools::{self, read, repository};
use crate::{Lab, wait};

pub struct Agent {
    pub process: Process,
    log: PathBuf,
}

/// A line of its log. One that is not JSON has only a message.
pub struct Line {
    pub level: String,
    pub event: String,
    pub message: String,
}

impl Line {
    fn as_text(&self) -> String {
        format!("{:5} {}\n", self.level.to_uppercase(), self.message)
    }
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
            "--log-format=json".to_owned(),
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

    /// Its whole lines, as written. Without the lab's directory, whose name is the test's and could match what
    /// a test looks for.
    pub fn output(&self) -> String {
        let mut text = read(&self.log);
        text.truncate(text.rfind('\n').map_or(0, |end| end + 1));
        text.replace(self.log.parent().unwrap().to_str().unwrap(), "LAB")
    }

    pub fn lines(&self) -> Vec<Line> {
        let line = |raw: &str| {
            let object = raw.parse().unwrap_or_else(|_| json!({"message": raw}));
            let [level, event, message] =
                ["/level", "/event", "/message"].map(|field| text(&object, field).to_owned());
            Line {
                level,
                event,
                message,
            }
        };
        self.output().lines().map(line).collect()
    }

    /// For a person.
    pub fn log(&self) -> String {
        self.lines().iter().map(Line::as_text).collect()
    }

    /// Waits for an event whose level and message hold these details, and returns the message.
    #[track_caller]
    pub fn logs(&self, event: &str, details: &[&str]) -> String {
        let is_it = |line: &Line| {
            line.event == event && details.iter().all(|detail| line.as_text().contains(detail))
        };
        let what = format!("the agent to log {event} {details:?}");
        wait::some(&what, || self.lines().into_iter().find(is_it)).message
    }

    /// For a log in text, which has no events, and where any event will do.
    #[track_caller]
    pub fn prints(&self, text: &str) {
        wait::until(text, || self.output().contains(text));
    }

    pub fn count(&self, event: &str) -> usize {
        self.count_where(|line| line.event == event)
    }

    /// How many lines hold this text, whatever their event.
    pub fn mentions(&self, text: &str) -> usize {
        self.count_where(|line| line.message.contains(text))
    }

    pub fn errors(&self) -> usize {
        self.count_where(|line| line.level == "error")
    }

    /// Reminders do not count.
    fn count_where(&self, counts: impl Fn(&Line) -> bool) -> usize {
        let lines = self.lines().into_iter();
        lines
            .filter(|line| line.event != "still" && counts(line))
            .count()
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
