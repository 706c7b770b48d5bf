//! Control planes that take one scenario after another, since starting one costs more than most scenarios do.
//!
//! Each is this program again, in a sandbox. It reads scenarios' names from its standard input.

use std::io::{BufRead, BufReader, PipeReader, Write};
use std::process::{Child, Stdio};
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};

use crate::sandbox::{self, Namespaces};
use crate::{Lab, Setup, tools};

const MEMBER: &str = "UNWEDGE_LAB_POOL";
const PASSED: &str = "the scenario has passed";

/// It grows to as many control planes as there are scenarios at once.
#[derive(Default)]
pub struct Pool {
    idle: Mutex<Vec<Member>>,
    started: AtomicUsize,
}

struct Member {
    process: Child,
    output: BufReader<PipeReader>,
    namespaces: Namespaces,
}

impl Pool {
    /// After a failure the control plane ends, and its logs stay.
    pub fn run(&self, scenario: &str) -> Result<(), String> {
        let idle = self.idle.lock().unwrap().pop();
        let mut member =
            idle.unwrap_or_else(|| Member::start(self.started.fetch_add(1, Ordering::Relaxed)));
        member.run(scenario)?;
        self.idle.lock().unwrap().push(member);
        Ok(())
    }
}

impl Member {
    fn start(number: usize) -> Self {
        let namespaces = Namespaces::new(tools::scratch_for(&format!("pool-{number}")));
        let (reader, writer) = std::io::pipe().unwrap();
        let process = namespaces
            .command_for_a_test()
            .env(MEMBER, "")
            .stdin(Stdio::piped())
            .stdout(writer.try_clone().unwrap())
            .stderr(writer)
            .spawn()
            .unwrap();
        Self {
            process,
            output: BufReader::new(reader),
            namespaces,
        }
    }

    fn run(&mut self, scenario: &str) -> Result<(), String> {
        // If it has ended, its output says why.
        let _ = writeln!(self.process.stdin.as_ref().unwrap(), "{scenario}");
        let mut printed = String::new();
        while self.output.read_line(&mut printed).unwrap() > 0 {
            if printed.trim_end().ends_with(PASSED) {
                return Ok(());
            }
        }
        Err(format!(
            "{printed}its logs are in {}",
            self.namespaces.directory.display()
        ))
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        // Waiting closes its input, which ends it.
        if self.process.wait().unwrap().success() {
            self.namespaces.remove_logs();
        }
    }
}

pub fn is_member() -> bool {
    std::env::var_os(MEMBER).is_some()
}

pub fn serve(find: impl Fn(&str) -> fn(&mut Lab)) {
    let sandbox = sandbox::inside().unwrap();
    let mut lab = Lab::inside(&sandbox, &Setup::default());
    let new = lab.as_new();
    let mut earlier = Vec::new();
    for name in std::io::stdin().lines().map(Result::unwrap) {
        if !earlier.is_empty() {
            println!("this control plane has already run: {}", earlier.join(" "));
            lab.reset(&new);
        }
        lab.directory = sandbox.directory.join(name.replace("::", "."));
        std::fs::create_dir(&lab.directory).unwrap();
        find(&name)(&mut lab);
        println!("{PASSED}");
        earlier.push(name);
    }
}
