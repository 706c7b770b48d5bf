//! Runs each scenario as a test of its own, the longest first, so that none is left to run alone at the end.

use std::process::ExitCode;
use std::sync::Arc;
use std::time::Instant;

use libtest_mimic::{Arguments, Failed, Trial};
use nix::sys::prctl;

use crate::pool::{self, Pool};
use crate::{Lab, sandbox, tools};

/// How late the kernel may fire a timer, to fire it together with others.
const TIMER_SLACK_NANOSECONDS: u64 = 2_000_000;

pub struct Scenario {
    /// With the crate's name in front.
    pub path: &'static str,
    pub body: Body,
}

#[derive(Clone, Copy)]
pub enum Body {
    /// Any default control plane will do.
    Pooled(fn(&mut Lab)),
    /// It starts what it needs.
    Alone(fn()),
}

/// Lists a module's scenarios.
#[macro_export]
macro_rules! scenarios {
    ($($kind:ident: $($name:ident),+;)+) => {
        pub const SCENARIOS: &[$crate::harness::Scenario] = &[$($($crate::harness::Scenario {
            path: concat!(module_path!(), "::", stringify!($name)),
            body: $crate::harness::Body::$kind($name),
        }),+),+];
    };
}

impl Scenario {
    fn name(&self) -> &'static str {
        self.path.split_once("::").unwrap().1
    }
}

/// `longest` names scenarios, one on each line. The others follow them.
pub fn main(modules: &[&'static [Scenario]], longest: &str) -> ExitCode {
    // Children inherit this. Go's runtime wakes every 20 µs while it is busy, which costs a sixth of the lab's CPU.
    prctl::set_timerslack(TIMER_SLACK_NANOSECONDS).unwrap();
    let mut all: Vec<&Scenario> = modules.iter().copied().flatten().collect();
    let find = |name: &str| {
        let found = all.iter().find(|one| one.name() == name);
        found
            .unwrap_or_else(|| panic!("no scenario is named {name}"))
            .body
    };
    if pool::is_member() {
        pool::serve(|name| match find(name) {
            Body::Pooled(body) => body,
            Body::Alone(_) => panic!("{name} needs a lab of its own"),
        });
        return ExitCode::SUCCESS;
    }
    longest.lines().for_each(|name| _ = find(name));
    // The pool starts last, since its control planes cost CPU while they wait. None of its scenarios is very long.
    all.sort_by_key(|one| {
        let rank = longest
            .lines()
            .take_while(|name| *name != one.name())
            .count();
        (matches!(one.body, Body::Pooled(_)), rank)
    });

    let (pool, (timer, times)) = (Arc::new(Pool::default()), std::sync::mpsc::channel());
    let trial = |scenario: &Scenario| {
        let (name, body, pool, timer) =
            (scenario.name(), scenario.body, pool.clone(), timer.clone());
        Trial::test(name, move || {
            let began = Instant::now();
            let outcome = run(name, body, &pool);
            timer.send((began.elapsed().as_secs(), name)).unwrap();
            outcome
        })
    };
    let mut arguments = Arguments::from_args();
    arguments.test_threads.get_or_insert_with(threads);
    let conclusion = libtest_mimic::run(&arguments, all.into_iter().map(trial).collect());
    if !sandbox::is_inside() {
        record(times.try_iter().collect());
    }
    conclusion.exit_code()
}

/// Scenarios mostly wait, so several share a core.
fn threads() -> usize {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    std::env::var("TEST_THREADS").map_or((4 * cores).min(12), |count| count.parse().unwrap())
}

fn run(name: &'static str, body: Body, pool: &Pool) -> Result<(), Failed> {
    match body {
        Body::Pooled(_) => Ok(pool.run(name)?),
        // The sandbox finds the test by its thread's name.
        Body::Alone(body) => {
            let thread = std::thread::Builder::new().name(name.into()).spawn(body)?;
            thread
                .join()
                .map_err(|_| "it panicked, as shown above".into())
        }
    }
}

fn record(mut times: Vec<(u64, &str)>) {
    times.sort_by(|one, other| other.cmp(one));
    let lines = times
        .iter()
        .map(|(seconds, name)| format!("{seconds} {name}\n"));
    tools::write(
        tools::repository().join("target/lab/times.txt"),
        lines.collect::<String>(),
    );
}
