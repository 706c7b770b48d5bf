//! Waiting on conditions, and work that repeats in the background.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

/// Generous, because several clusters share a small machine. No test depends on it to pass.
pub const PATIENCE: Duration = Duration::from_secs(150);

#[track_caller]
pub fn until(what: &str, mut condition: impl FnMut() -> bool) {
    some(what, || condition().then_some(()));
}

#[track_caller]
pub fn some<T>(what: &str, find: impl FnMut() -> Option<T>) -> T {
    within(PATIENCE, what, find)
}

#[track_caller]
pub fn within<T>(limit: Duration, what: &str, mut find: impl FnMut() -> Option<T>) -> T {
    let began = Instant::now();
    loop {
        let asked = Instant::now();
        if let Some(found) = find() {
            return found;
        }
        assert!(began.elapsed() < limit, "gave up waiting for: {what}");
        // Most conditions ask the API server, which has other clusters to share its cores with.
        let pause = (began.elapsed() / 50).max(asked.elapsed() * 20);
        thread::sleep(pause.clamp(Duration::from_millis(20), Duration::from_millis(250)));
    }
}

/// Repeats some work until dropped.
pub struct Repeating {
    stop: Arc<AtomicBool>,
    thread: Option<JoinHandle<()>>,
}

pub fn every(millis: u64, mut work: impl FnMut() + Send + 'static) -> Repeating {
    let stop = Arc::new(AtomicBool::new(false));
    let stopped = stop.clone();
    let thread = thread::spawn(move || {
        while !stopped.load(Ordering::Relaxed) {
            work();
            thread::park_timeout(Duration::from_millis(millis));
        }
    });
    Repeating {
        stop,
        thread: Some(thread),
    }
}

impl Drop for Repeating {
    fn drop(&mut self) {
        self.stop.store(true, Ordering::Relaxed);
        if let Some(thread) = self.thread.take() {
            thread.thread().unpark();
            assert!(
                thread.join().is_ok() || thread::panicking(),
                "background work failed"
            );
        }
    }
}
