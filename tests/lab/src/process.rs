//! Long-running programs.

use std::ffi::OsString;
use std::fs::File;
use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use time::OffsetDateTime;
use time::format_description::well_known::Rfc3339;

use crate::wait::{Repeating, every};

#[derive(Clone)]
pub struct Program {
    pub path: PathBuf,
    pub arguments: Vec<OsString>,
    pub cgroup: Option<PathBuf>,
}

impl Program {
    pub fn new(
        path: impl Into<PathBuf>,
        arguments: impl IntoIterator<Item = impl Into<OsString>>,
    ) -> Self {
        Self {
            path: path.into(),
            arguments: arguments.into_iter().map(Into::into).collect(),
            cgroup: None,
        }
    }

    pub fn command(&self) -> Command {
        let mut command = Command::new(&self.path);
        if let Some(cgroup) = &self.cgroup {
            command = Command::new("sh");
            command
                .args(["-ec", r#"echo $$ > "$0/cgroup.procs"; exec "$@""#])
                .arg(cgroup)
                .arg(&self.path);
        }
        // Go's programs collect less garbage so, which is a tenth of their CPU time.
        command
            .args(&self.arguments)
            .env("GOGC", "400")
            .stdin(Stdio::null());
        command
    }

    /// Appends its output to a file.
    pub fn spawn(&self, log: &Path) -> Process {
        let file = File::options().create(true).append(true).open(log).unwrap();
        Process(
            self.command()
                .stdout(file.try_clone().unwrap())
                .stderr(file)
                .spawn()
                .unwrap(),
        )
    }

    /// Writes its standard error as a container runtime does.
    pub fn spawn_as_container(&self, log: &Path) -> Process {
        const LONGEST_PIECE: usize = 16 << 10;
        // Appending lets a shared lab empty it between scenarios.
        let mut file = File::options()
            .append(true)
            .open(crate::tools::write(log, ""))
            .unwrap();
        let mut process = Process(
            self.command()
                .stdout(Stdio::null())
                .stderr(Stdio::piped())
                .spawn()
                .unwrap(),
        );
        let lines = BufReader::new(process.0.stderr.take().unwrap()).split(b'\n');
        std::thread::spawn(move || {
            for line in lines.map_while(Result::ok) {
                let time = OffsetDateTime::now_utc().format(&Rfc3339).unwrap();
                let mut pieces = line.chunks(LONGEST_PIECE).peekable();
                while let Some(piece) = pieces.next() {
                    let head = format!(
                        "{time} stderr {} ",
                        if pieces.peek().is_some() { "P" } else { "F" }
                    );
                    file.write_all(&[head.as_bytes(), piece, b"\n"].concat())
                        .unwrap();
                }
            }
        });
        process
    }
}

/// Killed when dropped.
pub struct Process(pub Child);

impl Process {
    pub fn is_running(&mut self) -> bool {
        self.0.try_wait().unwrap().is_none()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// Started again whenever it exits, as a static pod is.
pub struct Supervised {
    _restarter: Repeating,
    _process: Arc<Mutex<Process>>,
    restarts: Arc<AtomicUsize>,
}

impl Supervised {
    /// `start` is told how often the program has exited.
    pub fn new(start: impl Fn(usize) -> Process + Send + 'static) -> Self {
        let (process, restarts) = (
            Arc::new(Mutex::new(start(0))),
            Arc::new(AtomicUsize::new(0)),
        );
        let (watched, counted) = (process.clone(), restarts.clone());
        let restarter = every(1000, move || {
            let mut process = watched.lock().unwrap();
            if !process.is_running() {
                *process = start(counted.fetch_add(1, Ordering::Relaxed) + 1);
            }
        });
        Self {
            _restarter: restarter,
            _process: process,
            restarts,
        }
    }

    pub fn restarts(&self) -> usize {
        self.restarts.load(Ordering::Relaxed)
    }
}

/// A line of `/proc/PID/status`, such as `VmHWM`, in MiB. `None` once the process has ended.
pub fn memory(pid: u32, field: &str) -> Option<f64> {
    let status = crate::tools::read(format!("/proc/{pid}/status"));
    let line = status.lines().find_map(|line| line.strip_prefix(field))?;
    Some(line.split_whitespace().nth(1)?.parse::<f64>().ok()? / 1024.0)
}
