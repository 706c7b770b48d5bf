//! Controllers that are stuck without looking so. A back-off of minutes is too long to wait for, so these
//! read the requeues from the audit log.

use lab::api::text;
use lab::cluster::SHOP;
use lab::incident::KYVERNO;
use lab::{Lab, objects, wait};

use crate::outage::Outage;

lab::scenarios! {
    Pooled:
        a_stale_slice_is_requeued_and_a_sound_one_is_left_alone,
        a_workload_that_cannot_report_its_lost_pods_is_requeued;
}

fn requeued(lab: &Lab, path: &str) -> bool {
    lab.agent_writes()
        .iter()
        .any(|call| call.uri.contains(path))
}

fn a_stale_slice_is_requeued_and_a_sound_one_is_left_alone(lab: &mut Lab) {
    lab.admin.ensure(&objects::namespace("calm"));
    lab.admin.ensure(&objects::service("calm/calm", "calm", 80));
    lab.admin
        .ensure(&objects::workload("Deployment", "calm/calm", "calm", 1));
    lab.wait_for_services(&["calm/calm"]);
    lab.install_kyverno(&["endpointslices"]);
    lab.restore_without(&["endpointslices/kyverno"]);
    lab.plane.start();
    lab.assert_stuck(KYVERNO);
    lab.kill_pods("tenant");
    let listed = |path: &str| lab.admin.get(path).unwrap().to_string();
    wait::until("a failed update", || {
        listed("/api/v1/namespaces/tenant/events").contains("FailedToUpdateEndpointSlices")
    });
    let pod = wait::some("a new pod", || lab.pods("tenant").pop());
    let is_published = || {
        listed("/apis/discovery.k8s.io/v1/namespaces/tenant/endpointslices")
            .contains(text(&pod, "/metadata/name"))
    };
    assert!(lab.endpoints(SHOP) == 1 && !is_published());
    for name in ["../../calm/services/calm", "calm"] {
        let mut forged = objects::warning("forged");
        (forged["reason"], forged["involvedObject"]["name"]) =
            ("FailedToUpdateEndpointSlices".into(), name.into());
        lab.tenant().ensure(&forged);
    }

    let _agent = lab.agent(&[]);
    wait::until("the requeue", || {
        requeued(lab, "/tenant/services/shop/") && is_published()
    });
    assert!(
        !requeued(lab, "namespaces/calm/") && !requeued(lab, ".."),
        "{:?}",
        lab.agent_writes()
    );
}

fn a_workload_that_cannot_report_its_lost_pods_is_requeued(lab: &mut Lab) {
    let (engine, original) = lab.install_kyverno(&["pods", "replicasets/status"]);
    let sets = || lab.admin.list("/apis/apps/v1/replicasets").unwrap();
    let all_look_well = || {
        sets()
            .iter()
            .all(|set| set["status"]["readyReplicas"] == set["spec"]["replicas"])
    };
    wait::until("every ReplicaSet to be ready", all_look_well);
    let outage = Outage::begin(lab, &engine);
    lab.kill_pods("tenant");
    assert!(all_look_well());

    let _agent = lab.agent(&[]);
    wait::until("the backend's requeue", || {
        requeued(lab, "/kyverno/replicasets/")
    });
    outage.end();
    wait::until("the tenant's requeue", || {
        requeued(lab, "/tenant/replicasets/") && requeued(lab, "/tenant/services/")
    });
    lab.assert_healed(&[&original]);
}
