//! The pods of a backend, the CNI or DNS.

use serde::Deserialize;
use serde::de::IgnoredAny;
use unwedge_core::model::{Labels, Listing, Namespace, Pod, PodId, PodPhase, PodSet};
use unwedge_kube::text::parse_rfc3339;
use unwedge_kube::{Api, ApiError};

use super::listing;
use crate::resources::objects::{StatusCondition, pod_list};

const PAGE: usize = 20;
/// Of those that are ready, and again of the others, so that the many hide none of the few.
const MOST_PODS: usize = 200;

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
struct Volume {
    secret: Option<IgnoredAny>,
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

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Container {
    restart_count: u32,
    state: State,
    last_state: State,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct State {
    waiting: Option<Detail>,
    running: Option<Detail>,
    terminated: Option<Detail>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Detail {
    reason: String,
    exit_code: i32,
    started_at: Option<String>,
    finished_at: Option<String>,
}

pub async fn read(api: &impl Api, set: &PodSet) -> Result<Listing<Vec<Pod>>, ApiError> {
    let (mut ready, mut others) = (Vec::new(), Vec::new());
    let is_complete = listing::visit(api, pod_list(set), PAGE, |wire| {
        let Some(pod) = pod(wire, &set.namespace) else {
            return true;
        };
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
    others.append(&mut ready);
    Ok(Listing::of(others, is_complete))
}

impl Container {
    /// The run that it is waiting to repeat. A kubelet shows the exit itself for a while before it says
    /// CrashLoopBackOff.
    fn crash(&self) -> Option<Option<&Detail>> {
        if let Some(waiting) = &self.state.waiting {
            let last = self.last_state.terminated.as_ref();
            return (waiting.reason == "CrashLoopBackOff").then_some(last);
        }
        let exit = self.state.terminated.as_ref()?;
        (exit.exit_code != 0 && self.restart_count > 0).then_some(Some(exit))
    }

    fn has_started(&self) -> bool {
        self.state.running.is_some() || self.state.terminated.is_some() || self.exits() > 0
    }

    fn cannot_pull(&self) -> bool {
        let waiting = self.state.waiting.as_ref();
        waiting.is_some_and(|waiting| waiting.reason.contains("Image"))
    }

    fn exits(&self) -> u32 {
        let has_failed = self
            .state
            .terminated
            .as_ref()
            .is_some_and(|exit| exit.exit_code != 0);
        self.restart_count
            .saturating_add((has_failed || self.crash().is_some()).into())
    }
}

fn pod(
    Wire {
        metadata,
        spec,
        status,
    }: Wire,
    namespace: &Namespace,
) -> Option<Pod> {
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
        runs.extend(
            containers
                .clone()
                .filter_map(|one| one.state.running.as_ref()),
        );
    }
    let latest = |time: fn(&Detail) -> &Option<String>| {
        runs.iter()
            .filter_map(|run| parse_rfc3339(time(run).as_deref()?))
            .max()
    };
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
        has_started: containers.clone().any(Container::has_started),
        is_backing_off,
        exits: containers
            .map(Container::exits)
            .fold(0, u32::saturating_add),
        last_start: latest(|run| &run.started_at),
        last_exit: latest(|run| &run.finished_at),
    })
}
