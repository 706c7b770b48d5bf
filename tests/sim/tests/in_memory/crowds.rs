//! Many dead backends at once, and more webhooks than the agent keeps.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::Duration;

use serde_json::{Value, json};
use sim::backend::Backend;
use sim::cluster::Extent::{Closed, Exempt};
use sim::objects::{self, MUTATING, VALIDATING, configuration, except_in, hook, webhook_of};
use sim::process::Fault;
use sim::{Cluster, pass, within};

fn name(number: usize) -> String {
    format!("dead-{number}")
}

/// Each backend's webhook blocks the pods of the backends that `blocks` says. None starts until it is told to.
async fn crowd(
    cluster: &Cluster,
    kinds: &[&str],
    blocks: impl Fn(usize, usize) -> bool,
) -> Vec<(Rc<Backend>, Value)> {
    let mut all = Vec::new();
    for (own, kind) in kinds.iter().enumerate() {
        let spared: Vec<String> = (0..kinds.len())
            .filter(|other| !blocks(own, *other))
            .map(name)
            .collect();
        let spared: Vec<&str> = spared.iter().map(String::as_str).collect();
        let own = name(own);
        let webhook = except_in(hook(&webhook_of(&own), &own, &["pods"]), &spared);
        let backend = cluster.deploy(&own).await;
        all.push((backend, configuration(kind, &own, &[webhook])));
    }
    for (_, original) in &all {
        cluster.put(original.clone());
    }
    pass(3).await;
    all.iter().for_each(|(backend, _)| backend.crash(cluster));
    all
}

fn fail_a_call_to_each(cluster: &Cluster, all: &[(Rc<Backend>, Value)]) {
    for (backend, _) in all {
        let webhook = webhook_of(&backend.namespace);
        cluster.warn(
            &backend.namespace,
            &format!("failed calling webhook \"{webhook}\": EOF"),
        );
    }
}

#[test]
fn each_exemption_has_exactly_the_backends_that_its_own_waits_for() {
    const COUNT: usize = 7;
    for seed in 0..12 {
        sim::run(async |cluster| {
            let mut rng = fastrand::Rng::with_seed(seed);
            let blocks: Vec<Vec<bool>> = (0..COUNT)
                .map(|own| {
                    (0..COUNT)
                        .map(|other| other == own || rng.u8(..5) == 0)
                        .collect()
                })
                .collect();
            let all = crowd(&cluster, &[VALIDATING; COUNT], |own, other| {
                blocks[own][other]
            })
            .await;
            fail_a_call_to_each(&cluster, &all);
            let _agent = cluster.agent("");
            pass(20).await;
            for (own, (_, original)) in all.iter().enumerate() {
                let mut awaited = BTreeSet::from([own]);
                for _ in 0..COUNT {
                    let blocks_one = |other: &usize| awaited.iter().any(|one| blocks[*other][*one]);
                    awaited = (0..COUNT).filter(blocks_one).collect();
                }
                let mut exempted = cluster.exempted(original);
                exempted.retain(|namespace| namespace.starts_with("dead-"));
                let expected: Vec<String> = awaited.into_iter().map(name).collect();
                assert_eq!(exempted, expected, "seed {seed}, backend {own}");
            }
        });
    }
}

#[test]
fn fifty_that_stay_dead_cost_few_requests_and_close_on_time() {
    sim::run(async |cluster| {
        let all = crowd(&cluster, &[VALIDATING; 50], |_, _| true).await;
        fail_a_call_to_each(&cluster, &all);
        let requests = Rc::new(Cell::new(0));
        let counted = requests.clone();
        let process = cluster.on_node(0).with_faults(move |_| {
            counted.set(counted.get() + 1);
            Fault::None
        });
        let _agent = process.agent("");
        let are_all = |extent| {
            all.iter()
                .all(|(_, original)| cluster.extent(original) == extent)
        };
        within(10, "every opening", || are_all(Exempt)).await;
        pass(150).await;
        requests.set(0);
        pass(150).await;
        assert!(requests.get() <= 5 * 150, "{} requests", requests.get());

        pass(1200).await;
        all.iter()
            .for_each(|(backend, _)| backend.is_crashing.set(false));
        within(30, "every closing", || are_all(Closed)).await;
    });
}

#[test]
fn fifty_whose_pods_stay_missing_are_all_requeued_in_turn() {
    sim::run(async |cluster| {
        let all = crowd(&cluster, &[VALIDATING; 50], |_, _| true).await;
        all.iter()
            .for_each(|(backend, _)| backend.is_over_quota.set(true));
        fail_a_call_to_each(&cluster, &all);
        let agent = cluster.agent("");
        pass(150).await;
        let requeues = agent.writes("services").len();
        pass(600).await;
        let later = agent.writes("services").into_iter().skip(requeues);
        assert_eq!(
            later.map(|(_, name)| name).collect::<BTreeSet<_>>().len(),
            50
        );
    });
}

#[test]
fn on_a_server_too_slow_for_their_renewals_hidden_ones_are_all_opened_reported_and_closed() {
    sim::run(async |cluster| {
        let all = crowd(&cluster, &[MUTATING, VALIDATING].repeat(40), |_, _| true).await;
        let slow = cluster.on_node(0).with_faults(|call| {
            let is_opening = call.verb == "patch" && call.key.resource.ends_with("configurations");
            Fault::SlowReply(Duration::from_millis(if is_opening { 1000 } else { 100 }))
        });
        let agent = slow.agent("");
        let widest = Cell::new(0);
        within(300, "every whole exemption", || {
            let first = cluster.exempted(&all[0].1).len();
            assert!(first >= widest.replace(first), "the first one shrank");
            all.iter()
                .all(|(_, original)| cluster.exempted(original).len() > all.len())
        })
        .await;
        agent.says(180, "needs you").await;

        let (last, others) = all.split_last().unwrap();
        // Its requeue waits in line with those of all the others.
        within(120, "its pods", || !last.0.pods.names(&cluster).is_empty()).await;
        last.0.is_crashing.set(false);
        within(30, "the closing of one", || {
            cluster.extent(&last.1) == Closed
        })
        .await;
        others
            .iter()
            .for_each(|(backend, _)| backend.is_crashing.set(false));
        within(120, "every closing", || {
            all.iter()
                .all(|(_, original)| cluster.extent(original) == Closed)
        })
        .await;
    });
}

#[test]
fn a_history_that_cannot_hold_them_all_says_so_and_stays_in_bounds() {
    sim::run(async |cluster| {
        let backend = cluster.deploy("policy").await;
        let spared: Vec<String> = (0..400).map(|number| format!("{number:060}")).collect();
        let spared: Vec<&str> = spared.iter().map(String::as_str).collect();
        let large = |number| {
            except_in(
                hook(&format!("{number}.a.test"), "policy", &["pods"]),
                &spared,
            )
        };
        let mut hooks: Vec<Value> = (0..40).map(large).collect();
        hooks.push(hook(&webhook_of("policy"), "policy", &["pods"]));
        let original = cluster
            .register(configuration(VALIDATING, "policy", &hooks))
            .await;
        backend.crash(&cluster);
        let agent = cluster.agent("");
        agent
            .says(
                60,
                "skipped: some openings, which do not fit in the history",
            )
            .await;
        backend.is_crashing.set(false);
        within(30, "the end", || cluster.is_as_before(&[&original])).await;
        pass(30).await;

        let stored = cluster
            .find("ConfigMap", "kube-system/unwedge-history")
            .unwrap();
        let entries = stored.value["data"].as_object().unwrap().values();
        let bytes: usize = entries.map(|text| text.as_str().unwrap().len()).sum();
        assert!((600 << 10..=768 << 10).contains(&bytes), "{bytes}");
    });
}

#[test]
fn configurations_with_thousands_of_webhooks_are_named_and_hide_no_other() {
    sim::run(async |cluster| {
        let (backend, original) = cluster.install("policy", &["pods"]).await;
        for (name, count) in [("a-large", 5_000), ("a-larger", 5_001)] {
            let bare = |number| json!({"name": format!("{number}.{name}.test"), "rules": []});
            cluster.put(objects::configuration(
                VALIDATING,
                name,
                &Vec::from_iter((0..count).map(bare)),
            ));
        }
        backend.crash(&cluster);
        let agent = cluster.agent("");
        within(10, "the opening", || cluster.extent(&original) == Exempt).await;
        assert_eq!(agent.count("skipped: a-larger with its 5001 webhooks"), 1);
    });
}
