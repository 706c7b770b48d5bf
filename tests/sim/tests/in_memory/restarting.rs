//! Replacing crash-looping pods, by the agent and by `bounce`.

use std::rc::Rc;

use serde_json::{Value, json};
use sim::backend::Backend;
use sim::objects::{self, VALIDATING, configuration, except_in, hook};
use sim::process::{Fault, rules_in};
use sim::{Cluster, pass, throughout, within};

/// The backend exits without the API, whose endpoints its webhook blocks. It is at its longest back-off.
pub async fn crash_loop(cluster: &Cluster) -> (Rc<Backend>, Value) {
    let backend = cluster.deploy("policy").await;
    let usual = except_in(
        hook("policy.test", "policy", &["pods", "endpointslices"]),
        &["policy", "kube-system"],
    );
    let original = cluster
        .register(configuration(VALIDATING, "policy", &[usual]))
        .await;
    *backend.pods.starts_if.borrow_mut() = Box::new(Cluster::has_api);
    backend.pods.exit(cluster);
    pass(1).await;
    cluster.put(objects::slice("default/kubernetes", 0));
    throughout(330, "stuck", || !backend.is_serving()).await;
    (backend, original)
}

#[test]
fn crashed_pods_are_replaced_once_the_api_is_back_and_no_sooner() {
    sim::run(async |cluster| {
        let (backend, original) = crash_loop(&cluster).await;
        let agent = cluster.agent("--hold=1h");
        within(12, "the API", || {
            assert!(cluster.has_api() || agent.writes("pods").is_empty());
            cluster.has_api()
        })
        .await;
        within(4, "the backend", || backend.is_serving()).await;
        within(10, "the end", || cluster.is_as_before(&[&original])).await;
        assert_eq!(
            (agent.count("deleted pod"), cluster.intrusions.get()),
            (2, 0)
        );
    });
}

#[test]
fn no_restart_and_remedy_none_leave_them_to_the_kubelet() {
    sim::run(async |cluster| {
        let (backend, original) = crash_loop(&cluster).await;
        let agents = [
            cluster.agent("--no-restart"),
            cluster.on_node(1).agent("--remedy=none"),
        ];
        assert!(within(300, "the backend", || backend.is_serving()).await > 200.0);
        within(30, "the end", || cluster.is_as_before(&[&original])).await;
        assert!(agents.iter().all(|agent| agent.writes("pods").is_empty()));
    });
}

#[test]
fn a_replacement_that_crashes_too_is_left_alone_even_by_the_next_agent() {
    sim::run(async |cluster| {
        let (backend, _) = crash_loop(&cluster).await;
        *backend.pods.starts_if.borrow_mut() = Box::new(|_| false);
        let first = cluster.agent("");
        pass(900).await;
        assert_eq!(first.writes("pods").len(), 2);
        drop(first);
        let second = cluster.agent("");
        pass(900).await;
        assert_eq!(second.writes("pods"), []);
    });
}

#[test]
fn a_pod_without_a_controller_or_whose_replacement_would_be_refused_stays() {
    for is_orphan in [true, false] {
        sim::run(async |cluster| {
            let (vault, _) = cluster.install("vault", &["pods"]).await;
            let (backend, _) = crash_loop(&cluster).await;
            if is_orphan {
                for name in backend.pods.names(&cluster) {
                    cluster.edit("Pod", &name, |pod| {
                        pod["metadata"]["ownerReferences"] = json!([])
                    });
                }
            } else {
                vault.crash(&cluster);
            }
            let agent = cluster.agent("--protect=vault");
            within(12, "the API", || cluster.has_api()).await;
            pass(100).await;
            assert_eq!(agent.writes("pods"), []);
        });
    }
}

#[test]
fn a_deletion_whose_reply_is_lost_is_logged_once_and_not_claimed() {
    sim::run(async |cluster| {
        let (_, original) = crash_loop(&cluster).await;
        let lossy = cluster
            .on_node(0)
            .with_faults(|call| match call.resource().as_str() {
                "pods" if call.is_write() => Fault::LoseReply,
                _ => Fault::None,
            });
        let agent = lossy.agent("");
        agent.says(30, "recovered").await;
        assert!(cluster.is_as_before(&[&original]));
        assert_eq!(
            (
                agent.count("asked to delete pod"),
                agent.count("deleted pod")
            ),
            (2, 0)
        );
    });
}

#[test]
fn bounce_refuses_when_a_new_pod_could_not_start_unless_forced() {
    sim::run(async |cluster| {
        let (backend, original) = cluster.install("policy", &["pods"]).await;
        backend.owns.replace(Some(original.clone()));
        let before = backend.pods.names(&cluster);
        cluster.edit("Node", "cp1", |node| {
            node["spec"]["unschedulable"] = json!(true)
        });
        let printed = cluster.unwedge("bounce policy --yes", 1).await;
        assert!(
            printed.contains("no node is ready and schedulable. Nothing was changed"),
            "{printed}"
        );
        assert!(backend.pods.names(&cluster) == before && cluster.is_as_before(&[&original]));

        let printed = cluster.unwedge("bounce policy --yes --force", 0).await;
        assert!(
            printed.contains("Warning: a new pod may not start"),
            "{printed}"
        );
        assert!(
            backend
                .pods
                .names(&cluster)
                .iter()
                .all(|name| !before.contains(name))
        );
        assert!(cluster.is_as_before(&[&original]) && cluster.intrusions.get() == 0);
    });
}

#[test]
fn a_pod_that_crashes_for_a_reason_of_its_own_is_left_alone() {
    sim::run(async |cluster| {
        let (backend, _) = cluster.install("policy", &["pods", "endpointslices"]).await;
        let agent = cluster.agent("");
        *backend.pods.starts_if.borrow_mut() = Box::new(|_| false);
        backend.pods.exit(&cluster);
        agent.says(40, "WARN  opened").await;
        pass(900).await;
        assert_eq!(agent.writes("pods"), []);
    });
}

#[test]
fn a_pod_whose_replacement_fails_its_dry_run_is_kept_and_the_log_says_why() {
    sim::run(async |cluster| {
        let (backend, _) = crash_loop(&cluster).await;
        backend.is_over_quota.set(true);
        let before = backend.pods.names(&cluster);
        let agent = cluster.agent("");
        agent.says(20, "exceeded quota").await;
        within(300, "the kubelet's restart", || backend.is_serving()).await;
        assert_eq!(backend.pods.names(&cluster), before);
    });
}

#[test]
fn without_the_right_to_a_dry_run_pods_are_left_to_the_kubelet_which_is_said_once() {
    sim::run(async |cluster| {
        let (backend, _) = crash_loop(&cluster).await;
        let before = backend.pods.names(&cluster);
        let mut rules = rules_in(include_str!("../../../../manifests/rbac.yaml"));
        rules.retain(|rule| {
            (&rule["resources"], &rule["verbs"]) != (&json!(["pods"]), &json!(["create"]))
        });
        let agent = cluster.on_node(0).with_rules(rules).agent("");
        within(300, "the kubelet's restart", || backend.is_serving()).await;
        assert_eq!(backend.pods.names(&cluster), before);
        assert_eq!(agent.count("kept pod"), 1, "{}", agent.log());
    });
}

#[test]
fn a_pod_that_someone_else_deletes_after_our_refused_try_is_not_claimed() {
    sim::run(async |cluster| {
        let (backend, original) = crash_loop(&cluster).await;
        let refused = cluster.on_node(0).with_faults(|call| match call.verb {
            "delete" if call.key.resource == "pods" => Fault::Status(503, "not now"),
            _ => Fault::None,
        });
        let agent = refused.agent("");
        within(20, "a try", || !agent.writes("pods").is_empty()).await;
        backend.lose_pods(&cluster);
        within(60, "the end", || cluster.is_as_before(&[&original])).await;
        assert_eq!(agent.count("deleted pod"), 0);
    });
}
