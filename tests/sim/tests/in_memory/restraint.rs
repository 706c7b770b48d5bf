//! Harmless outages change nothing, whatever the webhook's shape. Any mix of outages is acted on only as the
//! simulated truth allows.

use std::rc::Rc;

use fastrand::Rng;
use serde_json::{Value, json};
use sim::admission::Write;
use sim::backend::Backend;
use sim::objects::{self, MUTATING, VALIDATING, configuration, except_in, hook, object};
use sim::{Cluster, pass, within};

/// What a kind of product's webhook covers, and the namespaces that it spares.
const SHAPES: [(&[&str], &[&str]); 8] = [
    // A certificate manager, an ingress controller, a database operator, and a load balancer's controller.
    (&["certificates", "issuers"], &[]),
    (&["ingresses"], &[]),
    (&["clusters", "backups"], &[]),
    (&["services", "targetgroups"], &[]),
    // A sidecar injector, and policy engines as their charts install them.
    (&["pods"], &["kube-system", "own"]),
    (
        &["pods", "deployments", "clusterpolicies"],
        &["kube-system", "own"],
    ),
    (
        &["pods", "endpointslices", "configmaps"],
        &["kube-system", "own"],
    ),
    (&["secrets", "configmaps"], &["kube-system"]),
];

#[derive(Clone, Copy, Debug)]
enum Outage {
    Restart,
    Rollout,
    ScaleToZero,
    UnpullableImage,
    OwnCrash,
    BrokenRoute,
}

const OUTAGES: [Outage; 6] = [
    Outage::Restart,
    Outage::Rollout,
    Outage::ScaleToZero,
    Outage::UnpullableImage,
    Outage::OwnCrash,
    Outage::BrokenRoute,
];

impl Outage {
    fn set(self, is_on: bool, backend: &Backend, cluster: &Cluster) {
        match self {
            Self::Restart => backend.is_crashing.set(is_on),
            Self::Rollout if is_on => backend.crash(cluster),
            Self::Rollout => backend.is_crashing.set(false),
            Self::ScaleToZero => {
                let scale =
                    |one: &mut Value| one["spec"]["replicas"] = json!(if is_on { 0 } else { 2 });
                cluster.edit("Deployment", &backend.deployment(), scale);
            }
            Self::UnpullableImage => {
                backend.pods.cannot_pull.set(is_on);
                backend.pods.reboot();
            }
            Self::OwnCrash => {
                *backend.pods.starts_if.borrow_mut() = Box::new(move |_| !is_on);
                is_on.then(|| backend.pods.exit(cluster));
            }
            Self::BrokenRoute => cluster.nodes[0].is_cut_off.set(is_on),
        }
    }

    fn seconds(self) -> u64 {
        match self {
            Self::Restart | Self::Rollout => 8,
            _ => 150,
        }
    }
}

/// Its ServiceAccount may write leases, and nothing that the webhook covers.
async fn install(
    cluster: &Cluster,
    kind: &str,
    resources: &[&str],
    spared: &[&str],
) -> (Rc<Backend>, Value) {
    let backend = cluster.deploy("own").await;
    let rules =
        json!([{"apiGroups": ["coordination.k8s.io"], "resources": ["leases"], "verbs": ["*"]}]);
    cluster.put(object("Role", "own/leader", json!({"rules": rules})));
    let subjects = json!([{"kind": "ServiceAccount", "namespace": "own", "name": "default"}]);
    let binding = json!({"roleRef": {"kind": "Role", "name": "leader"}, "subjects": subjects});
    cluster.put(object("RoleBinding", "own/leader", binding));
    let mut webhook = hook(&objects::webhook_of("own"), "own", resources);
    if !spared.is_empty() {
        webhook = except_in(webhook, spared);
    }
    let original = cluster
        .register(configuration(kind, "own", &[webhook]))
        .await;
    (backend, original)
}

async fn let_a_tenant_work(cluster: &Cluster, resource: &str, seconds: u64) {
    for _ in 0..seconds {
        let write = Write {
            by: "tenant",
            ..Write::create(resource, "tenant")
        };
        let _ = cluster.admit(0, &write);
        pass(1).await;
    }
}

#[test]
fn no_harmless_outage_changes_anything_or_is_called_a_deadlock() {
    for (number, (resources, spared)) in SHAPES.into_iter().enumerate() {
        for (outage, has_audit_log) in OUTAGES
            .into_iter()
            .flat_map(|one| [(one, false), (one, true)])
        {
            println!("{outage:?} of a webhook on {resources:?}, audit log: {has_audit_log}");
            sim::run(async |cluster| {
                let kind = [VALIDATING, MUTATING][number % 2];
                let (backend, original) = install(&cluster, kind, resources, spared).await;
                let agent = cluster.on_node(0).with_audit_log(has_audit_log).agent("");
                pass(2).await;
                outage.set(true, &backend, &cluster);
                let_a_tenant_work(&cluster, resources[0], outage.seconds()).await;
                outage.set(false, &backend, &cluster);
                within(320, "its return", || cluster.is_as_before(&[&original])).await;
                agent
                    .says(20, "answers again, with nothing opened by this agent")
                    .await;
                assert_eq!(agent.writes(""), []);
                assert_eq!((agent.count("failing: "), agent.count("deadlock")), (1, 0));
            });
        }
    }
}

#[test]
fn a_webhook_on_its_own_pods_is_left_through_a_restart_and_opened_for_a_lost_pod() {
    sim::run(async |cluster| {
        let (backend, _) = install(&cluster, VALIDATING, &["pods"], &[]).await;
        let agent = cluster.agent("");
        Outage::Restart.set(true, &backend, &cluster);
        pass(8).await;
        Outage::Restart.set(false, &backend, &cluster);
        agent.says(15, "recovered").await;
        assert_eq!(agent.writes(""), []);
        backend.lose_pods(&cluster);
        agent.says(2, "WARN  opened").await;
    });
}

#[test]
fn a_backend_that_may_write_what_it_covers_is_opened_only_if_it_is_seen_to_or_nothing_can_tell() {
    // Whether there is an audit log, whether the backend writes, and after how long it is opened.
    for (has_audit_log, writes, opened) in [
        (true, true, Some(0.0..3.0)),
        (true, false, None),
        (false, true, Some(29.0..33.0)),
    ] {
        sim::run(async |cluster| {
            let (backend, _) = install(
                &cluster,
                VALIDATING,
                &["leases"],
                &["kube-system", "kube-node-lease"],
            )
            .await;
            let agent = cluster.on_node(0).with_audit_log(has_audit_log).agent("");
            backend.is_crashing.set(true);
            let began = cluster.elapsed();
            let write = match writes {
                true => Write {
                    by: "system:serviceaccount:own:default",
                    ..Write::update("leases", "own")
                },
                false => Write::update("leases", "tenant"),
            };
            while agent.count("WARN  opened") == 0 && (cluster.elapsed() - began).as_secs() < 100 {
                let _ = cluster.admit(0, &write);
                pass(1).await;
            }
            let took = (cluster.elapsed() - began).as_secs_f64();
            assert!(opened.unwrap_or(100.0..101.0).contains(&took), "{took}");
            assert_eq!(
                agent.count("deadlock"),
                usize::from(has_audit_log && writes)
            );
        });
    }
}

#[test]
fn any_run_of_outages_is_acted_on_only_as_the_truth_allows_and_ends() {
    const HARMFUL: [(&[&str], &[&str]); 3] = [
        (&["pods"], &["kube-system"]),
        (&["pods", "endpointslices"], &[]),
        (&["pods", "endpointslices"], &["kube-system", "own"]),
    ];
    let mut checked = [0; 3];
    for seed in 0..30 {
        println!("seed {seed}");
        let mut rng = Rng::with_seed(seed);
        sim::run(async |cluster| {
            cluster.truth.is_checked.set(true);
            let (resources, spared) = HARMFUL[rng.usize(..HARMFUL.len())];
            let (backend, original) = install(&cluster, VALIDATING, resources, spared).await;
            let _agent = cluster.on_node(0).with_audit_log(rng.bool()).agent("");
            for round in 0..5 {
                *backend.pods.starts_if.borrow_mut() = Box::new(Cluster::has_api);
                if let Some(outage) = OUTAGES.get(rng.usize(..OUTAGES.len() + 2)) {
                    outage.set(true, &backend, &cluster);
                    pass(rng.u64(1..60)).await;
                    outage.set(false, &backend, &cluster);
                } else {
                    cluster.address.set(["10.5.0.8", "10.5.0.9"][round % 2]);
                    backend.pods.reboot();
                    cluster.restore(cluster.snapshot(), rng.u64(1..30)).await;
                }
                pass(2).await;
                let is_over = || cluster.is_as_before(&[&original]) && cluster.has_api();
                within(400, "the end", is_over).await;
                pass(rng.u64(..30)).await;
            }
            assert_eq!(cluster.intrusions.get(), 0);
            checked = std::array::from_fn(|kind| checked[kind] + cluster.truth.checked.get()[kind]);
        });
    }
    assert!(checked.iter().all(|count| *count >= 10), "{checked:?}");
}
