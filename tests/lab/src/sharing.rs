//! Runs several scenarios on one control plane, since starting one costs more than most scenarios do.

use serde_json::json;
use unwedge_daemon::resources::objects::REQUEUE_ANNOTATION;

use crate::api::text;
use crate::cluster::{API, DNS, SHOP};
use crate::objects::{MUTATING, VALIDATING};
use crate::{Lab, Setup, sandbox, wait};

pub type Scenario = (&'static str, fn(&mut Lab));

/// A test that runs these functions in turn, each on a lab that is as good as new.
#[macro_export]
macro_rules! share_a_lab {
    ($name:ident: $($scenario:ident),+ $(,)?) => {
        #[test]
        fn $name() {
            $crate::sharing::run(&[$((stringify!($scenario), $scenario)),+]);
        }
    };
}

/// `SCENARIO` picks those whose names hold its value.
pub fn run(scenarios: &[Scenario]) {
    let filter = std::env::var("SCENARIO").unwrap_or_default();
    let chosen: Vec<&Scenario> = scenarios
        .iter()
        .filter(|(name, _)| name.contains(&filter))
        .collect();
    if chosen.is_empty() {
        return;
    }
    let Some(sandbox) = sandbox::enter() else {
        return;
    };
    let mut lab = Lab::inside(&sandbox, &Setup::default());
    for (index, (name, scenario)) in chosen.into_iter().enumerate() {
        if index > 0 {
            lab.reset();
        }
        println!("scenario {name}");
        scenario(&mut lab);
    }
}

/// What a new lab has, of the kinds that are cleared.
const KEPT: [&str; 4] = ["kubernetes", "kube-dns", "coredns", "shop"];

impl Lab {
    /// Removes webhooks, backends, workloads, Events and logs. Namespaces and RBAC stay.
    fn reset(&mut self) {
        // An owner creates its configuration again for as long as it runs.
        for image in &self.runtime.settings().images {
            image.retire();
        }
        self.restart_containers();
        for resource in [
            "mutatingwebhookconfigurations",
            "validatingwebhookconfigurations",
            "validatingadmissionpolicybindings",
            "validatingadmissionpolicies",
        ] {
            self.admin
                .delete(&format!("/apis/admissionregistration.k8s.io/v1/{resource}"))
                .unwrap();
        }
        [MUTATING, VALIDATING]
            .into_iter()
            .for_each(|kind| self.settle(kind));
        let schedulable = json!({"spec": {"unschedulable": null, "taints": null}});
        self.admin.merge("/api/v1/nodes/cp1", &schedulable).unwrap();
        wait::until("the last scenario's workloads to go", || {
            let workloads = ["deployments", "replicasets", "statefulsets", "daemonsets"];
            let removed: usize = workloads
                .iter()
                .map(|resource| self.clear("/apis/apps/v1", resource))
                .sum();
            removed + self.clear("/api/v1", "pods") + self.clear("/api/v1", "services") == 0
        });
        let images = std::mem::take(&mut *self.runtime.settings()).images;
        let has_program = |pod: &serde_json::Value| images.iter().any(|image| image.is_for(pod));
        if self.pods("kube-system").iter().any(has_program) {
            self.kill_pods("kube-system");
        }
        // Their controllers may still be backing off, and the last agent may have been killed in the middle of
        // a nudge, which the next would clean up.
        for (root, resource) in [("/apis/apps/v1", "replicasets"), ("/api/v1", "services")] {
            for object in self.admin.list(&format!("{root}/{resource}")).unwrap() {
                let annotations =
                    json!({"lab/reset": fastrand::u64(..).to_string(), REQUEUE_ANNOTATION: null});
                let touch = json!({"metadata": {"annotations": annotations}});
                let _ = self.admin.merge(&path(root, resource, &object), &touch);
            }
        }
        self.wait_for_services(&[API, DNS, SHOP]);
        self.clear("/apis/discovery.k8s.io/v1", "endpointslices");
        self.forget_the_past();
    }

    /// Deletes all but what a new lab has, and returns how many there were.
    fn clear(&self, root: &str, resource: &str) -> usize {
        let mut objects = self.admin.list(&format!("{root}/{resource}")).unwrap();
        objects.retain(|object| {
            !KEPT
                .iter()
                .any(|kept| text(object, "/metadata/name").starts_with(kept))
        });
        for object in &objects {
            let _ = self.admin.delete(&path(root, resource, object));
        }
        objects.len()
    }

    /// Leaves the next agent no evidence, and the next scenario none of this one's requests.
    fn forget_the_past(&mut self) {
        self.admin.delete("/apis/coordination.k8s.io/v1/namespaces/kube-system/leases?labelSelector=app.kubernetes.io/name").unwrap();
        let _ = self
            .admin
            .delete(&unwedge_daemon::resources::history::path());
        for namespace in self.admin.list("/api/v1/namespaces").unwrap() {
            self.admin
                .delete(&format!(
                    "/api/v1/namespaces/{}/events",
                    text(&namespace, "/metadata/name")
                ))
                .unwrap();
        }
        let logs =
            unwedge_daemon::observe::log_files::discover(&self.plane.hosts[0].pod_logs()).unwrap();
        logs.iter()
            .for_each(|(log, _)| std::fs::write(log, "").unwrap());
        self.forecasts.get_mut().unwrap().clear();
        let calls = self.audit_entries();
        self.earlier_calls.extend(calls.into_keys());
    }
}

fn path(root: &str, resource: &str, object: &serde_json::Value) -> String {
    let [namespace, name] =
        ["/metadata/namespace", "/metadata/name"].map(|field| text(object, field));
    format!("{root}/namespaces/{namespace}/{resource}/{name}")
}
