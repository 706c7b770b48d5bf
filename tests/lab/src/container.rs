//! A pod's one container, as a kubelet runs it: started, probed, and backed off when it exits.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::api::Api;
use crate::objects::now;

pub const FIRST_BACK_OFF: Duration = Duration::from_secs(10);
pub const LONGEST_BACK_OFF: Duration = Duration::from_secs(300);
pub const MISSING_IMAGE: &str = "example.invalid/missing";
const RETRY: Duration = Duration::from_millis(500);

/// What some pods run. Any other pod is ready at once, and does nothing.
pub trait Image: Send + Sync {
    fn is_for(&self, pod: &Value) -> bool;
    /// `None` while the container cannot be created. `node` has the kubelet's identity.
    fn start(&self, pod: &Value, ip: IpAddr, node: &Api) -> Option<Box<dyn Running>>;
    /// Containers that start from now on write nothing.
    fn retire(&self) {}
}

/// Killed when dropped.
pub trait Running: Send {
    /// Asked many times a second.
    fn has_exited(&mut self) -> bool;
    /// The readiness probe of a pod that has none is null.
    fn passes(&mut self, probe: &Value) -> bool;
    /// Asks it to end, and says whether it has.
    fn stop(&mut self) -> bool;
}

pub struct Container {
    pub ip: IpAddr,
    image: Option<Arc<dyn Image>>,
    run: Option<Run>,
    next_start: Instant,
    starts: u32,
    /// The pause after its next exit.
    back_off: Duration,
    last_exit: Value,
    told_to_stop: Option<Instant>,
}

struct Run {
    running: Box<dyn Running>,
    began: String,
    startup: Prober,
    liveness: Prober,
    readiness: Prober,
}

struct Prober {
    probe: Value,
    next: Instant,
    failures: u64,
    is_passing: bool,
}

impl Container {
    pub fn new(ip: IpAddr, image: Option<Arc<dyn Image>>) -> Self {
        Self {
            ip,
            image,
            run: None,
            next_start: Instant::now(),
            starts: 0,
            back_off: Duration::ZERO,
            last_exit: Value::Null,
            told_to_stop: None,
        }
    }

    pub fn sync(&mut self, pod: &Value, node: &Api, first_back_off: Duration) {
        if cannot_pull(pod) {
            return self.kill();
        }
        let Some(image) = &self.image else { return };
        if self.run.is_none() && Instant::now() >= self.next_start {
            self.next_start = Instant::now() + RETRY;
            self.run = image
                .start(pod, self.ip, node)
                .map(|running| Run::new(running, pod));
            self.starts += u32::from(self.run.is_some());
        }
        if self.run.as_mut().is_some_and(|run| !run.goes_on()) {
            self.kill();
            self.next_start = Instant::now() + self.back_off;
            self.back_off = (self.back_off * 2).clamp(first_back_off, LONGEST_BACK_OFF);
        }
    }

    /// A kubelet keeps no back-off across a reboot.
    pub fn reboot(&mut self) {
        self.kill();
        self.next_start = Instant::now();
        self.back_off = Duration::ZERO;
    }

    fn kill(&mut self) {
        if let Some(run) = self.run.take() {
            self.last_exit = json!({"exitCode": 1, "reason": "Error", "startedAt": run.began, "finishedAt": now()});
        }
    }

    /// Says whether it has ended, by itself or at the end of its grace period.
    pub fn stop(&mut self, pod: &Value) -> bool {
        let told = self.told_to_stop.get_or_insert_with(Instant::now);
        let grace = pod["metadata"]["deletionGracePeriodSeconds"]
            .as_u64()
            .unwrap_or(0);
        if self.run.as_mut().is_none_or(|run| run.running.stop())
            || told.elapsed().as_secs() >= grace
        {
            self.run = None;
        }
        self.run.is_none()
    }

    pub fn is_ready(&self) -> bool {
        self.image.is_none()
            || self
                .run
                .as_ref()
                .is_some_and(|run| run.readiness.is_passing)
    }

    /// Its entry in the pod's `containerStatuses`.
    pub fn status(&self, pod: &Value) -> Value {
        let state = match &self.run {
            None if self.image.is_none() => json!({"running": {}}),
            None if cannot_pull(pod) => json!({"waiting": {"reason": "ImagePullBackOff"}}),
            None if self.starts == 0 => json!({"waiting": {"reason": "ContainerCreating"}}),
            None => json!({"waiting": {"reason": "CrashLoopBackOff"}}),
            Some(run) => json!({"running": {"startedAt": run.began}}),
        };
        let spec = &pod["spec"]["containers"][0];
        json!({
            "name": spec["name"], "image": spec["image"], "imageID": "", "ready": self.is_ready(),
            "restartCount": self.starts.saturating_sub(1), "state": state, "lastState": {"terminated": self.last_exit},
        })
    }
}

impl Run {
    fn new(running: Box<dyn Running>, pod: &Value) -> Self {
        let prober = |field: &str| Prober::new(&pod["spec"]["containers"][0][field]);
        Self {
            running,
            began: now(),
            startup: prober("startupProbe"),
            liveness: prober("livenessProbe"),
            readiness: prober("readinessProbe"),
        }
    }

    /// False once it has exited, or its probes call for a restart.
    fn goes_on(&mut self) -> bool {
        if self.running.has_exited() {
            return false;
        }
        let running = &mut *self.running;
        if !self.startup.probe.is_null() && !self.startup.is_passing {
            return self.startup.tolerates(running);
        }
        self.readiness.tolerates(running);
        self.liveness.probe.is_null() || self.liveness.tolerates(running)
    }
}

impl Prober {
    fn new(probe: &Value) -> Self {
        Self {
            probe: probe.clone(),
            next: Instant::now() + seconds(&probe["initialDelaySeconds"]),
            failures: 0,
            is_passing: false,
        }
    }

    /// Probes if that is due. False once it has failed as often in a row as it may.
    fn tolerates(&mut self, running: &mut dyn Running) -> bool {
        if Instant::now() >= self.next {
            self.next = Instant::now() + seconds(&self.probe["periodSeconds"]);
            let has_passed = running.passes(&self.probe);
            self.failures = if has_passed { 0 } else { self.failures + 1 };
            self.is_passing |= has_passed;
        }
        let is_tolerable = self.failures < self.probe["failureThreshold"].as_u64().unwrap_or(1);
        self.is_passing &= is_tolerable;
        is_tolerable
    }
}

fn cannot_pull(pod: &Value) -> bool {
    pod["spec"]["containers"][0]["image"] == MISSING_IMAGE
}

fn seconds(field: &Value) -> Duration {
    Duration::from_secs(field.as_u64().unwrap_or(0))
}
