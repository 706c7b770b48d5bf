//! Load that is real: backends that are dead, and Services that are stuck.

use std::thread::sleep;
use std::time::{Duration, Instant};

use lab::api::items;
use lab::incident::GUARDED;
use lab::{Lab, objects, wait};
use serde_json::{Value, json};

use crate::trials::{LIMIT, cpu_seconds};

/// Each has four webhooks.
pub fn dead_backends(lab: &Lab, count: usize) -> Value {
    const SETTLING: Duration = Duration::from_secs(150);
    const HELD: Duration = Duration::from_secs(150);
    lab.install_dead_backends(count, 4);
    wait::until("a failed call", || !lab.failed_calls().is_empty());
    let (began, agent) = (Instant::now(), lab.agent(&[]));
    let open = |kind: &str| {
        let all = lab.admin.list(&format!(
            "/apis/admissionregistration.k8s.io/v1/{kind}webhookconfigurations"
        ));
        let all = all.unwrap_or_default();
        all.iter()
            .flat_map(|one| items(one, "/webhooks"))
            .filter(|one| one["matchConditions"].is_array())
            .count()
    };
    wait::within(LIMIT, "every webhook to be open", || {
        // So that looking takes little from the API server, however many there are.
        sleep(Duration::from_millis(5 * count as u64));
        (open("mutating") + open("validating") == count * 4).then_some(())
    });
    let seconds = began.elapsed().as_secs_f64();
    sleep(SETTLING);
    let (cpu, requests) = (cpu_seconds(&agent), lab.agent_calls().len());
    sleep(HELD);
    json!({
        "seconds": seconds,
        "cpu": (cpu_seconds(&agent) - cpu) / HELD.as_secs_f64() * 100.0,
        "requests": (lab.agent_calls().len() - requests) as f64 / HELD.as_secs_f64(),
        "memory": agent.memory("VmHWM"),
    })
}

/// Their selectors match no pod, so each stays stuck until the resync reaches it.
pub fn stuck_services(lab: &mut Lab, count: usize) -> Value {
    lab.install_kyverno(&GUARDED);
    lab.deadlock();
    lab.create_many(count, |number| {
        let mut service = objects::service(&format!("tenant/stuck-{number}"), "stuck", 80);
        service["spec"]["clusterIP"] = json!("None");
        service
    });
    let (began, agent) = (Instant::now(), lab.agent(&[]));
    // Each wait lasts one round of the controller, which gets through about 17 Services a second.
    let limit = LIMIT + Duration::from_millis(60 * count as u64);
    let answering = wait::within(limit, "an answer", || {
        sleep(Duration::from_millis(count as u64 / 10));
        lab.policy_answers().then(|| began.elapsed().as_secs_f64())
    });
    wait::within(limit, "every Service to be requeued", || {
        // Reading the audit log takes longer the more there are.
        sleep(Duration::from_millis(count as u64));
        let mut requeued: Vec<String> = lab
            .agent_writes()
            .into_iter()
            .map(|call| call.uri)
            .collect();
        requeued.retain(|uri| uri.contains("/services/stuck-"));
        requeued.sort();
        requeued.dedup();
        (requeued.len() == count).then_some(())
    });
    json!({
        "answering": answering,
        "resync": began.elapsed().as_secs_f64() - answering,
        "cpu": cpu_seconds(&agent),
        "memory": agent.memory("VmHWM"),
    })
}
