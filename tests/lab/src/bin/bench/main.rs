//! The benchmark. Each trial is a cluster of its own; docs/measurements.md has the method.
//!
//! Arguments choose the parts to run: `restore`, `recovery`, `idle`, `load`, `dead`, `stuck`, `report` and `manifests`. With none, all run.
//! `dead` and `stuck` run at a usual size and at ten times that, or at the one size that follows, as in `dead 5`.

mod crowd;
mod manifests;
mod plot;
mod report;
mod trials;

use std::thread;
use std::time::Duration;

use lab::hard_engine::START_UP;
use lab::incident::OUTAGES;
use lab::sandbox;
use lab::tools::{self, table};
use serde_json::Value;

const RUNS: usize = 3;
/// A remedy, and whether the webhook has its chart's exclusions. Without them, deleting never heals: the
/// engine creates its configuration again before it is ready.
const CASES: [(&str, &str); 3] = [
    ("delete", "usual"),
    ("unwedge", "usual"),
    ("unwedge", "none"),
];

fn main() {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    if let Some(sandbox) = sandbox::inside() {
        return println!("{}", trials::run(&sandbox, &arguments));
    }
    let wanted =
        |part: &str| arguments.is_empty() || arguments.iter().any(|argument| argument == part);
    println!(
        "{} cores, median (least to most) of {RUNS} runs, in seconds unless stated",
        thread::available_parallelism().unwrap()
    );
    if !sandbox::is_root() {
        println!("Left out without root: the BPF maps.");
    }
    let idle = wanted("idle").then(|| start(&["idle"], Duration::ZERO));
    if wanted("restore") {
        restore();
    }
    if wanted("recovery") {
        recovery();
    }
    if let Some(idle) = idle.map(|idle| idle.join().unwrap()) {
        println!(
            "\nStatic binary: {:.2} MB",
            tools::unwedge().metadata().unwrap().len() as f64 / 1e6
        );
        let [memory, cpu, requests] =
            ["memory", "cpu", "requests"].map(|field| idle[field].as_f64().unwrap());
        println!(
            "Idle: {memory:.1} MiB resident, {cpu:.3} % of a core, {requests:.1} API requests a minute"
        );
        let [memory, cpu] =
            ["issuerMemory", "issuerCpu"].map(|field| idle[field].as_f64().unwrap());
        println!("The issuer: {memory:.1} MiB resident, {cpu:.3} % of a core");
    }
    if wanted("load") {
        load();
    }
    let sizes = |usual: usize| match arguments.iter().find_map(|word| word.parse().ok()) {
        Some(size) => vec![size],
        None => vec![usual, usual * 10],
    };
    if wanted("dead") {
        let heading = [
            "DEAD BACKENDS",
            "ALL OPEN",
            "HELD: % OF A CORE",
            "REQUESTS A SECOND",
            "PEAK MiB",
        ];
        at_sizes(
            "dead",
            &sizes(50),
            heading,
            ["size", "seconds", "cpu", "requests", "memory"],
        );
    }
    if wanted("stuck") {
        let heading = [
            "STUCK SERVICES",
            "WEBHOOK ANSWERING",
            "THEN ALL REQUEUED",
            "CPU TIME",
            "PEAK MiB",
        ];
        at_sizes(
            "stuck",
            &sizes(2000),
            heading,
            ["size", "answering", "resync", "cpu", "memory"],
        );
    }
    if wanted("manifests") {
        let row = |shape: &str, size: usize| {
            let result = start(&["manifests", shape, &size.to_string()], Duration::ZERO)
                .join()
                .unwrap();
            let [seconds, memory] =
                ["seconds", "memory"].map(|field| result[field].as_f64().unwrap());
            [
                format!("{size} {shape}"),
                format!("{seconds:.2}"),
                format!("{memory:.1}"),
            ]
        };
        let rows = manifests::SHAPES
            .iter()
            .flat_map(|(shape, usual)| [row(shape, *usual), row(shape, usual * 10)]);
        println!();
        table(["CHECK -F ON", "SECONDS", "PEAK MiB"], rows);
    }
    if wanted("report") {
        let result = start(&["report"], Duration::ZERO).join().unwrap();
        let [seconds, memory, listed] =
            ["seconds", "memory", "listed"].map(|field| result[field].as_f64().unwrap());
        println!(
            "\nA report from 1 GB of audit log: {seconds:.1} s, {memory:.1} MiB at peak, {listed} writes listed"
        );
    }
}

fn start(arguments: &[&str], after: Duration) -> thread::JoinHandle<Value> {
    let arguments: Vec<String> = arguments.iter().map(ToString::to_string).collect();
    let trial = thread::Builder::new().name(format!("bench.{}", arguments.join("-")));
    let work = move || {
        thread::sleep(after);
        let mut result = Value::Null;
        sandbox::run_self(&arguments, |command| {
            result = tools::run(command).exits(0).json();
            true
        });
        result
    };
    trial.spawn(work).unwrap()
}

/// One run at each size, in turn.
fn at_sizes<const N: usize>(trial: &str, sizes: &[usize], heading: [&str; N], fields: [&str; N]) {
    let rows = sizes.iter().map(|size| {
        let result = start(&[trial, &size.to_string()], Duration::ZERO)
            .join()
            .unwrap();
        fields.map(|field| match field {
            "size" => size.to_string(),
            _ => format!("{:.2}", result[field].as_f64().unwrap()),
        })
    });
    println!();
    table(heading, rows);
}

fn sorted(runs: &[Value], field: &str) -> Vec<f64> {
    let mut values: Vec<f64> = runs
        .iter()
        .map(|run| run[field].as_f64().unwrap())
        .collect();
    values.sort_by(f64::total_cmp);
    values
}

fn median(runs: &[Value], field: &str) -> f64 {
    sorted(runs, field)[runs.len() / 2]
}

fn spread(runs: &[Value], field: &str, digits: usize) -> String {
    let values = sorted(runs, field);
    format!(
        "{:.digits$} ({:.digits$} to {:.digits$})",
        median(runs, field),
        values[0],
        values[runs.len() - 1]
    )
}

/// Every run of every case. A cluster that starts takes the CPU from one that measures, so runs overlap only
/// if all can start within the first one's outage.
fn recoveries(outage: Duration) -> Vec<Value> {
    const STAGGER: Duration = Duration::from_secs(30);
    let seconds = outage.as_secs().to_string();
    let begin = |number: usize, after: Duration| {
        let ((remedy, exclusions), run) = (CASES[number / RUNS], number % RUNS);
        start(
            &["recovery", remedy, exclusions, &seconds, &run.to_string()],
            after,
        )
    };
    let count = CASES.len() * RUNS;
    if outage < STAGGER * count as u32 {
        return (0..count)
            .map(|number| begin(number, Duration::ZERO).join().unwrap())
            .collect();
    }
    let trials: Vec<_> = (0..count)
        .map(|number| begin(number, STAGGER * number as u32))
        .collect();
    trials
        .into_iter()
        .map(|trial| trial.join().unwrap())
        .collect()
}

fn restore() {
    let row = |address: &str| {
        let runs = start(&["restore", address], Duration::ZERO).join().unwrap();
        let cell = |(field, digits)| spread(runs.as_array().unwrap(), field, digits);
        let [published, all, admitted] = [("published", 1), ("all", 1), ("admitted", 0)].map(cell);
        [address.to_owned(), published, all, admitted]
    };
    println!(
        "\nAn untouched snapshot, from the first failed call, with the agent running from boot."
    );
    table(
        [
            "ADDRESS",
            "STALE SERVICE PUBLISHED",
            "ENFORCED, ALL BACK",
            "FORBIDDEN PODS",
        ],
        ["same", "new"].map(row),
    );
}

fn recovery() {
    let mut results = Vec::new();
    for outage in OUTAGES {
        for (case, runs) in CASES.into_iter().zip(recoveries(outage).chunks(RUNS)) {
            results.push((outage.as_secs(), case, runs.to_vec()));
        }
    }
    let row = |(outage, (remedy, exclusions), runs): &(u64, (&str, &str), Vec<Value>)| {
        let [api, all, after, admitted] =
            [("api", 1), ("all", 1), ("afterApi", 1), ("admitted", 0)]
                .map(|(field, digits)| spread(runs, field, digits));
        [
            outage.to_string(),
            remedy.to_string(),
            exclusions.to_string(),
            api,
            all,
            after,
            admitted,
        ]
    };
    println!();
    table(
        [
            "OUTAGE",
            "REMEDY",
            "EXCLUSIONS",
            "API PUBLISHED",
            "ENFORCED, ALL BACK",
            "BETWEEN THE TWO",
            "FORBIDDEN PODS",
        ],
        results.iter().map(row),
    );
    println!(
        "\nThe floor: the engine's start-up of {} s, after the API server's 10 s timer",
        START_UP.as_secs()
    );

    let usual = results
        .iter()
        .filter(|(_, (_, exclusions), _)| *exclusions == "usual");
    let bars: Vec<_> = usual
        .map(|(outage, (remedy, _), runs)| {
            (
                *outage,
                *remedy,
                ["api", "all", "admitted"].map(|field| median(runs, field)),
            )
        })
        .collect();
    let plot = tools::write(
        tools::repository().join("target/recovery.svg"),
        plot::svg(&bars),
    );
    println!("Plot: {}", plot.display());
}

fn load() {
    let row = |percent: &str| {
        let runs = start(&["load", percent], Duration::ZERO).join().unwrap();
        let cell = |(field, digits)| spread(runs.as_array().unwrap(), field, digits);
        let [answering, all, cpu, memory] =
            [("answering", 1), ("all", 1), ("cpu", 2), ("memory", 1)].map(cell);
        [format!("{percent} %"), answering, all, cpu, memory]
    };
    println!(
        "\n100 % is 500 webhooks, 5,000 Services, 50,000 Events, 65,000 BPF entries and a 100 MB log."
    );
    table(
        [
            "LOAD",
            "WEBHOOK ANSWERING",
            "EVERY SERVICE BACK",
            "AGENT'S CPU TIME",
            "PEAK MiB",
        ],
        ["0", "10", "100"].map(row),
    );
}
