//! Closing waits for the needs that a webhook blocks, and for no others.

use serde_json::json;
use sim::cluster::Extent::{Closed, Exempt};
use sim::objects::{self, object};
use sim::process::Fault;
use sim::{Cluster, within};
use unwedge_core::model::Probe;

use crate::timers::{becomes, stays};

pub fn set_dns(cluster: &Cluster, ready: usize) {
    let spec = json!({"clusterIP": "10.96.0.10", "ports": [{"port": 53, "protocol": "UDP"}]});
    let metadata = json!({"labels": {"k8s-app": "kube-dns"}});
    cluster.put(object(
        "Service",
        "kube-system/kube-dns",
        json!({"metadata": metadata, "spec": spec}),
    ));
    cluster.put(objects::slice("kube-system/kube-dns", ready));
}

#[test]
fn it_stays_open_until_dns_is_published() {
    sim::run(async |cluster| {
        let (backend, original) = cluster.install("policy", &["pods", "endpointslices"]).await;
        set_dns(&cluster, 0);
        backend.lose_pods(&cluster);
        let _agent = cluster.agent("");
        becomes(&cluster, &original, Exempt, 1).await;
        stays(&cluster, &original, Exempt, 100).await;
        set_dns(&cluster, 1);
        within(16, "closed", || cluster.extent(&original) == Closed).await;
    });
}

#[test]
fn a_need_that_it_does_not_block_keeps_nothing_open() {
    sim::run(async |cluster| {
        let backend = cluster.deploy("policy").await;
        let hook = objects::except_in(
            objects::hook("policy.test", "policy", &["pods"]),
            &["kube-system"],
        );
        let original = cluster
            .register(objects::configuration(
                objects::VALIDATING,
                "policy",
                &[hook],
            ))
            .await;
        set_dns(&cluster, 0);
        backend.lose_pods(&cluster);
        let agent = cluster.agent("");
        agent.says(10, "closed policy.test").await;
        stays(&cluster, &original, Closed, 100).await;
    });
}

#[test]
fn one_that_stays_unmet_is_reported_and_calls_that_fail_again_reopen_it_after_the_hold() {
    sim::run(async |cluster| {
        let (backend, original) = cluster.install("policy", &["pods", "endpointslices"]).await;
        set_dns(&cluster, 0);
        backend.lose_pods(&cluster);
        let agent = cluster.agent("");
        assert!(agent.says(130, "its backend answers, although").await >= 120.0);
        stays(&cluster, &original, Closed, 60).await;

        backend.probe.replace(Some(Probe::Passed {
            certificate_expiry: None,
        }));
        cluster.delete("EndpointSlice", "kube-system/kube-dns");
        backend.is_deaf.set(true);
        assert!(within(50, "open again", || cluster.extent(&original) == Exempt).await >= 30.0);
        stays(&cluster, &original, Exempt, 600).await;
        backend.is_deaf.set(false);
        set_dns(&cluster, 1);
        within(20, "the end", || cluster.is_as_before(&[&original])).await;
    });
}

#[test]
fn an_admission_policys_refusal_costs_seconds() {
    sim::run(async |cluster| {
        let (backend, original) = cluster.install("policy", &["pods"]).await;
        backend.lose_pods(&cluster);
        let (clock, until) = (cluster.clone(), cluster.elapsed().as_secs() + 30);
        let refusing = cluster.on_node(0).with_faults(move |call| match call.is_write() && clock.elapsed().as_secs() < until {
            true => Fault::Status(422, "ValidatingAdmissionPolicy 'generated' denied request: failed to configure policy"),
            false => Fault::None,
        });
        let agent = refusing.agent("");
        becomes(&cluster, &original, Exempt, 30).await;
        assert_eq!(agent.count("the admission policy generated refuses"), 1);
    });
}

#[test]
fn a_fail_open_webhook_in_a_deadlock_needs_no_hold_if_it_hangs_and_no_opening_if_not() {
    for (probe, extent) in [
        (Probe::Hangs, Exempt),
        (Probe::Failed("refused".into()), Closed),
    ] {
        sim::run(async |cluster| {
            let backend = cluster.deploy("policy").await;
            let mut hook = objects::hook("policy.test", "policy", &["pods"]);
            hook["failurePolicy"] = json!("Ignore");
            let original = cluster
                .register(objects::configuration(
                    objects::VALIDATING,
                    "policy",
                    &[hook],
                ))
                .await;
            backend.crash(&cluster);
            backend.probe.replace(Some(probe));
            cluster.warn(
                "policy",
                "failed calling webhook \"policy.test\": context deadline exceeded",
            );
            let _agent = cluster.agent("--hold=1h");
            sim::pass(3).await;
            stays(&cluster, &original, extent, 60).await;
        });
    }
}
