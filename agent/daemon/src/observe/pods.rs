//! The pods of a backend, the CNI or DNS.

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;
use unwedge_core::model::{Labels, Listing, Namespace, Pod, PodId, PodPhase, PodSet};
use unwedge_kube::text::parse_rfc3339;
use unwedge_kube::{Api, ApiError, collection, encode};

use super::listing;
use super::pod_status::{Container, Detail, quoted};
use crate::resources::objects::{StatusCondition, pod_list};

const PAGE: usize = 20;
/// Of those that are ready, and again of the others, so that the many hide none of the few.
const MOST_PODS: usize = 200;

const MOST_CLAIMS: usize = 5;

#[derive(Default, Deserialize)]
#[serde(default)]
struct Wire {
    metadata: Meta,
    spec: Spec,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    node_name: Option<String>,
    service_account_name: Option<String>,
    volumes: Vec<Volume>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Volume {
    secret: Option<IgnoredAny>,
    persistent_volume_claim: Option<Value>,
}

#[derive(Deserialize)]
struct PodIp {
    ip: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Meta {
    name: String,
    uid: String,
    resource_version: String,
    labels: Labels,
    creation_timestamp: Option<String>,
    deletion_timestamp: Option<String>,
    owner_references: Vec<Owner>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Owner {
    uid: String,
    controller: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    phase: String,
    #[serde(rename = "podIPs")]
    pod_ips: Vec<PodIp>,
    conditions: Vec<StatusCondition>,
    init_container_statuses: Vec<Container>,
    container_statuses: Vec<Container>,
}

pub async fn read(api: &impl Api, set: &PodSet) -> Result<Listing<Vec<Pod>>, ApiError> {
    let (mut ready, mut others) = (Vec::new(), Vec::new());
    let mut claims = Vec::new();
    let is_complete = listing::visit(api, pod_list(set), PAGE, |wire: Wire| {
        let awaited = wire.awaited_claims();
        let Some(pod) = pod(wire, &set.namespace) else {
            return true;
        };
        claims.extend(awaited.into_iter().map(|claim| (pod.uid.clone(), claim)));
        claims.truncate(MOST_CLAIMS);
        let list = if pod.is_ready {
            &mut ready
        } else {
            &mut others
        };
        let has_room = list.len() < MOST_PODS;
        if has_room {
            list.push(pod);
        } else if !pod.is_ready {
            api.skipped().note(&format!(
                "the unready pods of a workload in {} after the first {MOST_PODS}",
                set.namespace
            ));
        }
        has_room
    })
    .await?;
    for (uid, claim) in claims {
        if let Some(pod) = others.iter_mut().find(|pod| pod.uid == uid) {
            add_claim(api, pod, claim).await;
        }
    }
    others.append(&mut ready);
    Ok(Listing::of(others, is_complete))
}

/// It only explains the pod's state, so a claim that cannot be read is no error.
async fn add_claim(api: &impl Api, pod: &mut Pod, name: String) {
    let list = collection(
        "",
        Some(pod.id.namespace.as_str()),
        "persistentvolumeclaims",
    );
    let state = match api
        .find::<Value>(&format!("{list}/{}", encode(&name)))
        .await
    {
        Ok(Some(claim)) if claim["status"]["phase"] == "Bound" => return,
        Ok(Some(_)) => {
            pod.pending_claim.get_or_insert_with(|| name.clone());
            "is Pending"
        }
        Ok(None) => "does not exist",
        Err(_) => "cannot be read",
    };
    pod.status += &format!(", its claim {} {state}", quoted(&name));
}

impl Wire {
    fn scheduling_failure(&self) -> Option<&str> {
        let is_it = |one: &&StatusCondition| one.r#type == "PodScheduled" && one.status == "False";
        Some(&self.status.conditions.iter().find(is_it)?.message)
    }

    /// A claim may in turn wait for the pod to be placed, so it counts only where nothing else keeps the pod
    /// from a node.
    fn awaited_claims(&self) -> Vec<String> {
        let is_about_volumes = |message: &str| message.to_ascii_lowercase().contains("volume");
        if self.spec.node_name.is_some() || !self.scheduling_failure().is_none_or(is_about_volumes)
        {
            return Vec::new();
        }
        let name = |volume: &Volume| {
            Some(
                volume.persistent_volume_claim.as_ref()?["claimName"]
                    .as_str()?
                    .to_owned(),
            )
        };
        self.spec.volumes.iter().filter_map(name).collect()
    }
}

fn pod(wire: Wire, namespace: &Namespace) -> Option<Pod> {
    let pending = match wire.scheduling_failure() {
        Some(message) => format!("Pending, the scheduler says {}", quoted(message)),
        None => "Pending".into(),
    };
    let Wire {
        metadata,
        spec,
        status,
    } = wire;
    let phase = match status.phase.as_str() {
        "Succeeded" | "Failed" => return None,
        "Running" => PodPhase::Running,
        _ => PodPhase::Pending,
    };
    let condition = |name: &str| status.conditions.iter().find(|one| one.r#type == name);
    let containers = status
        .init_container_statuses
        .iter()
        .chain(&status.container_statuses);
    let crashes: Vec<_> = containers.clone().filter_map(Container::crash).collect();
    let is_backing_off = !crashes.is_empty();
    let mut runs: Vec<&Detail> = crashes.into_iter().flatten().collect();
    if !is_backing_off {
        runs.extend(containers.clone().filter_map(Container::running));
    }
    let latest = |time: fn(&Detail) -> &Option<String>| {
        runs.iter()
            .filter_map(|run| parse_rfc3339(time(run).as_deref()?))
            .max()
    };
    // Init containers come first, and count as ready once they have ended well.
    let unready = || containers.clone().filter(|one| !one.ready);
    let has_failed =
        |one: &&Container| one.cannot_pull() || one.cannot_start() || one.crash().is_some();
    let telling = unready().find(has_failed).or(unready().next());
    let controller = metadata
        .owner_references
        .into_iter()
        .find(|owner| owner.controller);
    Some(Pod {
        id: PodId {
            namespace: namespace.clone(),
            name: metadata.name,
        },
        uid: metadata.uid,
        resource_version: metadata.resource_version,
        labels: metadata.labels,
        created: metadata
            .creation_timestamp
            .as_deref()
            .and_then(parse_rfc3339),
        controller: controller.map(|owner| owner.uid),
        phase,
        is_ready: condition("Ready").is_some_and(|ready| ready.status == "True"),
        is_ending: metadata.deletion_timestamp.is_some(),
        is_unschedulable: condition("PodScheduled")
            .is_some_and(|one| one.reason == "Unschedulable"),
        node: spec.node_name,
        addresses: status
            .pod_ips
            .iter()
            .filter_map(|one| one.ip.parse().ok())
            .collect(),
        account: spec
            .service_account_name
            .unwrap_or_else(|| "default".into()),
        mounts_secret: spec.volumes.iter().any(|volume| volume.secret.is_some()),
        cannot_pull: containers.clone().any(Container::cannot_pull),
        cannot_start: containers.clone().any(Container::cannot_start),
        pending_claim: None,
        container: telling.map(|one| one.name.clone()).unwrap_or_default(),
        status: match telling {
            Some(container) => container.describe(),
            None if phase == PodPhase::Pending => pending,
            None => "Running".into(),
        },
        has_started: containers.clone().any(Container::has_started),
        is_backing_off,
        exits: containers
            .map(Container::exits)
            .fold(0, u32::saturating_add),
        last_start: latest(|run| &run.started_at),
        last_exit: latest(|run| &run.finished_at),
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use unwedge_core::admission::lacks::Trouble;

    use super::*;

    #[test]
    fn the_container_that_fails_is_shown_as_kubectl_would() {
        let waiting = |reason: &str, message: &str| json!({"name": "main", "state": {"waiting": {"reason": reason, "message": message}}});
        let mut killed = waiting("CrashLoopBackOff", "back-off 5m0s");
        killed["name"] = json!("setup");
        killed["lastState"] = json!({"terminated": {"reason": "OOMKilled", "exitCode": 137, "message": "\"no room\"\n"}});
        let sidecar = json!({"name": "sidecar", "state": {"running": {}}});
        for (status, trouble, shown) in [
            (
                json!({"initContainerStatuses": [killed], "containerStatuses": [waiting("PodInitializing", "")]}),
                Trouble::Crashing,
                r#"CrashLoopBackOff, container setup last ended with OOMKilled, exit code 137: "'no room'""#,
            ),
            (
                json!({"containerStatuses": [sidecar, waiting("CreateContainerConfigError", "secret tls not found")]}),
                Trouble::CannotStart,
                r#"CreateContainerConfigError: "secret tls not found""#,
            ),
            (
                json!({"containerStatuses": [waiting("ContainerCreating", "")]}),
                Trouble::NotReady,
                "ContainerCreating",
            ),
        ] {
            let wire = serde_json::from_value(json!({"status": status})).unwrap();
            let pod = pod(wire, &"any".parse().unwrap()).unwrap();
            assert_eq!((Trouble::of(&pod), pod.status.as_str()), (trouble, shown));
        }
    }
}
