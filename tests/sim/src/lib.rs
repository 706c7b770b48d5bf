//! An in-memory cluster on a paused clock. The real agent and commands run on it unchanged.
//!
//! This library is internal to the tests. [`store`] and [`server`] stand for the API server, and a contract
//! test in the lab holds them to the real one. [`admission`] calls the webhooks, [`backend`] and [`pods`] stand
//! for the controllers, the kubelet and the datapath, and [`process`] is what one `unwedge` process sees.
//! [`truth`] holds an agent to what is really so. Time moves
//! only when everything waits, so an hour takes a moment and a seed always gives the same run.

pub mod admission;
pub mod advice;
pub mod backend;
pub mod cluster;
mod deadline;
pub mod objects;
pub mod pods;
pub mod process;
pub mod server;
pub mod store;
pub mod truth;

use std::rc::Rc;
use std::time::Duration;

pub use cluster::Cluster;

/// Runs a test on a healthy cluster with no webhooks.
pub fn run(test: impl AsyncFnOnce(Rc<Cluster>)) {
    let mut builder = tokio::runtime::Builder::new_current_thread();
    let runtime = builder.enable_time().start_paused(true).build().unwrap();
    tokio::task::LocalSet::new().block_on(&runtime, async {
        let cluster = Cluster::start();
        test(cluster.clone()).await;
        let violations = cluster.truth.violations.take();
        assert!(
            violations.is_empty(),
            "not justified: {}",
            violations.join("\n")
        );
    });
}

/// Lets time go by.
pub async fn pass(seconds: u64) {
    tokio::time::sleep(Duration::from_secs(seconds)).await;
}

/// Waits for a condition, and returns the seconds that it took.
pub async fn within(seconds: u64, what: &str, mut condition: impl FnMut() -> bool) -> f64 {
    let began = tokio::time::Instant::now();
    while !condition() {
        assert!(
            began.elapsed().as_secs() < seconds,
            "not within {seconds} s: {what}"
        );
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    began.elapsed().as_secs_f64()
}

/// Lets time go by, while a condition must hold.
pub async fn throughout(seconds: u64, what: &str, mut condition: impl FnMut() -> bool) {
    for tenth in 0..seconds * 10 {
        assert!(condition(), "no longer so after {} s: {what}", tenth / 10);
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}
