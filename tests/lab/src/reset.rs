//! Makes a used lab as good as new. It writes to etcd itself, so no kind, finalizer or webhook escapes it.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use unwedge_kube::file::{from_base64, to_base64};

use crate::api::{items, text};
use crate::cluster::{API, DNS, SHOP};
use crate::control_plane::ETCD;
use crate::objects::{MUTATING, VALIDATING};
use crate::{Lab, wait};

/// The controllers and the kubelet keep these right by themselves, under any name that starts so.
const SELF_MENDING: [&str; 16] = [
    "endpointslices/default/kubernetes",
    "endpointslices/kube-system/kube-dns-",
    "endpointslices/tenant/shop-",
    "events/",
    "leases/kube-node-lease/cp1",
    "leases/kube-system/apiserver-",
    "masterleases/",
    "peerserverleases/",
    "pods/kube-system/coredns-",
    "pods/tenant/shop-",
    "ranges/",
    "replicasets/kube-system/coredns-",
    "replicasets/tenant/shop-",
    "services/endpoints/default/kubernetes",
    "services/endpoints/kube-system/kube-dns",
    "services/endpoints/tenant/shop",
];

/// What etcd holds under `/registry/`, but for what mends itself. The values are in base64.
pub struct Contents(BTreeMap<String, String>);

impl Lab {
    /// Waits until a new lab has settled, and notes what it holds.
    pub(crate) fn as_new(&self) -> Contents {
        self.wait_for_services(&[API, DNS, SHOP]);
        contents(true)
    }

    pub(crate) fn reset(&mut self, new: &Contents) {
        // An owner creates its configuration again for as long as it runs.
        for image in &self.runtime.settings().images {
            image.retire();
        }
        self.restart_containers();
        self.kubelets.retain(|name, _| name == "cp1");
        if self.plane.controllers.is_empty() {
            self.plane.start_controllers();
        }
        put_back(new);
        [MUTATING, VALIDATING]
            .into_iter()
            .for_each(|kind| self.settle(kind));
        let images = std::mem::take(&mut *self.runtime.settings()).images;
        let has_program = |pod: &Value| images.iter().any(|image| image.is_for(pod));
        if self.pods("kube-system").iter().any(has_program) {
            self.kill_pods("kube-system");
        }
        self.requeue_all();
        self.wait_for_services(&[API, DNS, SHOP]);
        // A controller may have made something for an object that it did not yet know to be gone.
        wait::until("the last scenario's objects to go", || {
            remove_all_but(new) == 0
        });
        self.forget_the_past();
    }

    /// Their controllers may still be backing off. The last agent may have been killed between setting its
    /// annotation and removing it, which the next would do.
    fn requeue_all(&self) {
        for (root, resource) in [("/apis/apps/v1", "replicasets"), ("/api/v1", "services")] {
            for object in self.admin.list(&format!("{root}/{resource}")).unwrap() {
                let [namespace, name] =
                    ["/metadata/namespace", "/metadata/name"].map(|field| text(&object, field));
                let annotations = json!({
                    "lab/reset": fastrand::u64(..).to_string(),
                    unwedge_daemon::resources::objects::REQUEUE_ANNOTATION: null,
                });
                let _ = self.admin.merge(
                    &format!("{root}/namespaces/{namespace}/{resource}/{name}"),
                    &json!({"metadata": {"annotations": annotations}}),
                );
            }
        }
    }

    /// Leaves the next agent no evidence, and the next scenario none of this one's requests.
    fn forget_the_past(&mut self) {
        etcd("deleterange", &range("events/"));
        let logs = unwedge_daemon::observe::log_files::discover(&self.plane.hosts[0].pod_logs());
        for (log, _) in logs.unwrap_or_default() {
            std::fs::write(log, "").unwrap();
        }
        self.forecasts.get_mut().unwrap().clear();
        self.forget_calls();
    }
}

fn put_back(new: &Contents) {
    remove_all_but(new);
    etcd("deleterange", &range("events/"));
    let now = contents(true);
    for (key, value) in &new.0 {
        if now.0.get(key) != Some(value) {
            etcd("put", &json!({"key": encode(key), "value": value}));
        }
    }
}

/// Returns how many it removed.
fn remove_all_but(new: &Contents) -> usize {
    let now = contents(false);
    let mut added = Vec::from_iter(now.0.keys().filter(|key| !new.0.contains_key(*key)));
    // Owners first, lest their controllers replace what goes.
    added.sort_by_key(|key| !key.starts_with("namespaces/") && !key.starts_with("deployments/"));
    for key in &added {
        etcd("deleterange", &json!({"key": encode(key)}));
    }
    added.len()
}

/// etcd's replies are limited to 4 MB, which a scenario's own objects can exceed.
fn contents(has_values: bool) -> Contents {
    let mut request = range("");
    request["keys_only"] = json!(!has_values);
    let reply = etcd("range", &request);
    let entry = |pair: &Value| {
        let key = String::from_utf8(from_base64(text(pair, "/key")).unwrap()).unwrap();
        (
            key["/registry/".len()..].to_owned(),
            text(pair, "/value").to_owned(),
        )
    };
    let all = items(&reply, "/kvs").iter().map(entry);
    Contents(all.filter(|(key, _)| !mends_itself(key)).collect())
}

fn mends_itself(key: &str) -> bool {
    // A controller's ServiceAccount is made when it first needs one.
    let is_a_controllers = key.starts_with("serviceaccounts/kube-system/")
        && (key.ends_with("-controller") || key.ends_with("-collector"));
    is_a_controllers || SELF_MENDING.iter().any(|prefix| key.starts_with(prefix))
}

fn range(prefix: &str) -> Value {
    json!({"key": encode(prefix), "range_end": encode(&format!("{prefix}\u{10ffff}"))})
}

fn encode(key: &str) -> String {
    to_base64(format!("/registry/{key}").as_bytes())
}

fn etcd(method: &str, request: &Value) -> Value {
    let reply = ureq::post(format!("{ETCD}/v3/kv/{method}")).send(request.to_string());
    let text = std::io::read_to_string(reply.unwrap().into_body().into_reader());
    text.unwrap().parse().unwrap()
}
