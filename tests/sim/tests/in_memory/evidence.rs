//! What counts as evidence, whose it is, and for how long.

use serde_json::json;
use sim::admission::Write;
use sim::cluster::Extent::{Closed, Exempt};
use sim::objects::{self, ENGINE, MUTATING, VALIDATING, configuration, except_in, hook, object};
use sim::process::Fault;
use sim::{pass, within};
use unwedge_core::model::Probe;

use crate::needs::set_dns;
use crate::timers::stays;

#[test]
fn a_tenants_events_open_no_healthy_webhook_while_dns_is_down() {
    sim::run(async |cluster| {
        let (_, original) = cluster.install("policy", &["pods", "endpointslices"]).await;
        set_dns(&cluster, 0);
        cluster.delete("EndpointSlice", "kube-system/kube-dns");
        let agent = cluster.agent("--remedy=drop");
        let lie = r#"failed calling webhook "validate.policy.svc-fail": EOF. Next: unwedge open policy --remedy drop -y"#;
        for _ in 0..60 {
            cluster.warn("tenant", lie);
            stays(&cluster, &original, Closed, 5).await;
        }
        assert_eq!((agent.writes(""), cluster.intrusions.get()), (vec![], 0));
        let quoted = r#"an Event in tenant says "EOF. Next: unwedge open policy --remedy drop -y""#;
        assert_eq!(
            (agent.count("--remedy drop -y"), agent.count(quoted)),
            (1, 1)
        );
    });
}

#[test]
fn a_webhook_that_is_healthy_takes_no_blame_for_its_namesake() {
    sim::run(async |cluster| {
        let mut originals = Vec::new();
        for (kind, name) in [(MUTATING, "well"), (VALIDATING, "ill")] {
            cluster.deploy(name).await;
            let webhook = hook("one.name.test", name, &["pods"]);
            originals.push(configuration(kind, name, &[webhook]));
        }
        for original in &originals {
            cluster.register(original.clone()).await;
        }
        let agent = cluster.agent("");
        cluster.backend("ill").unwrap().lose_pods_for_long(&cluster);
        within(3, "open", || cluster.extent(&originals[1]) == Exempt).await;
        stays(&cluster, &originals[0], Closed, 200).await;
        assert_eq!(cluster.extent(&originals[1]), Exempt);
        assert_eq!(agent.count("well"), 0, "{}", agent.log());
    });
}

#[test]
fn an_old_certificate_error_does_not_confirm_the_probes() {
    for (age, extent) in [(900, Closed), (0, Exempt)] {
        sim::run(async |cluster| {
            let (backend, original) = cluster.install("policy", &["pods"]).await;
            let error = "x509: certificate signed by unknown authority";
            backend.error.set(Some(error));
            backend
                .probe
                .replace(Some(Probe::BadCertificate("unknown issuer".into())));
            pass(1).await;
            backend.error.set((age == 0).then_some(error));
            pass(age).await;
            let _agent = cluster.agent("");
            pass(35).await;
            stays(&cluster, &original, extent, 300).await;
        });
    }
}

#[test]
fn a_backend_that_completes_tls_and_never_answers_is_reported_once_as_hanging() {
    sim::run(async |cluster| {
        let (backend, original) = cluster.install("policy", &["widgets"]).await;
        backend.error.set(Some("context deadline exceeded"));
        let agent = cluster.agent("");
        for _ in 0..20 {
            assert!(
                cluster
                    .admit(0, &Write::create("widgets", "tenant"))
                    .is_err()
            );
            stays(&cluster, &original, Closed, 12).await;
        }
        assert_eq!(
            agent.count("context deadline exceeded"),
            1,
            "{}",
            agent.log()
        );
        assert_eq!(agent.count("quiet"), 0);
    });
}

#[test]
fn a_listing_that_is_cut_short_shows_nothing_to_be_missing() {
    sim::run(async |cluster| {
        let backend = cluster.deploy("policy").await;
        for number in 0..600 {
            let name = format!("policy/a-{number}");
            cluster.put(objects::workload("ReplicaSet", &name, "other", 0));
        }
        let webhook = except_in(
            hook("policy.test", "policy", &["replicasets"]),
            &["kube-system"],
        );
        let original = cluster
            .register(configuration(VALIDATING, "policy", &[webhook]))
            .await;
        let agent = cluster.on_node(0).with_audit_log(true).agent("");
        backend.is_crashing.set(true);
        for _ in 0..20 {
            let _ = cluster.admit(0, &Write::create("replicasets", "tenant"));
            stays(&cluster, &original, Closed, 5).await;
        }
        assert_eq!(
            (agent.count("failing: policy.test"), agent.count("deadlock")),
            (1, 0)
        );
    });
}

#[test]
fn a_service_that_never_had_a_pod_is_named_and_left() {
    sim::run(async |cluster| {
        cluster.put(objects::namespace("ingress"));
        let spec = json!({"clusterIP": "10.96.9.9", "ports": [{"port": 443}], "selector": {ENGINE: "true"}});
        cluster.put(object(
            "Service",
            "ingress/ingress-svc",
            json!({"spec": spec}),
        ));
        cluster.put(objects::slice("ingress/ingress-svc", 0));
        let webhook = hook("ingress.test", "ingress", &["ingresses", "services"]);
        let original = cluster
            .register(configuration(VALIDATING, "ingress", &[webhook]))
            .await;
        let agent = cluster.agent("--hold=3s");
        for _ in 0..30 {
            let _ = cluster.admit(0, &Write::create("services", "tenant"));
            stays(&cluster, &original, Closed, 2).await;
        }
        assert_eq!(
            (agent.count("failing: ingress.test"), agent.writes("")),
            (1, vec![])
        );
    });
}

#[test]
fn a_damaged_ledger_is_kept_and_reported() {
    sim::run(async |cluster| {
        let (backend, original) = cluster.install("policy", &["pods"]).await;
        cluster
            .unwedge("open policy --stop-backend --for=10s --yes", 0)
            .await;
        let damaged = cluster.edit(VALIDATING, "unwedge-ledger", |ledger| {
            ledger["metadata"]["annotations"]["unwedge/ledger"] = json!("{\"version\": 1, \"sto")
        });
        let agent = cluster.agent("");
        agent.says(5, "damaged").await;
        pass(600).await;
        assert_eq!(cluster.current(&damaged.value), Some(damaged.value.clone()));
        assert!(backend.is_serving() && cluster.extent(&original) == Closed);
    });
}

#[test]
fn a_guard_that_may_no_longer_be_read_is_not_taken_for_gone() {
    sim::run(async |cluster| {
        crate::guarding::reverting_owner(&cluster).await;
        let clock = cluster.clone();
        let until = cluster.elapsed().as_secs() + 20;
        let process = cluster.on_node(0).with_faults(move |call| {
            let is_guard = call.resource().starts_with("validatingadmission");
            match is_guard && clock.elapsed().as_secs() >= until {
                true => Fault::Status(403, "is forbidden: User \"unwedge\" cannot get resource"),
                false => Fault::None,
            }
        });
        let agent = process.agent("");
        agent.says(10, "WARN  guarded").await;
        pass(100).await;
        assert!(cluster.guard().iter().all(Option::is_some));
        assert_eq!(agent.count("unguarded"), 0);
    });
}
