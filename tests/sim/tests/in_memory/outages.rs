//! Each outage is one story, which neither an earlier one nor another backend's is part of.

use sim::cluster::Extent::Exempt;
use sim::objects::{self, VALIDATING, configuration, except_in, hook};
use sim::{Cluster, pass, within};

/// The first word of each line but those about the agent itself.
fn story(log: &str) -> Vec<&str> {
    let words = log
        .lines()
        .filter_map(|line| line.split_whitespace().nth(1));
    words
        .filter(|word| !matches!(*word, "unwedge" | "API" | "bpf:" | "status:"))
        .collect()
}

async fn restore_onto(cluster: &Cluster, address: &'static str) {
    cluster.address.set(address);
    cluster.backends().iter().for_each(|one| one.pods.reboot());
    cluster.restore(cluster.snapshot(), 12).await;
}

#[test]
fn an_untouched_snapshot_on_a_new_address_is_opened_at_once_each_time() {
    sim::run(async |cluster| {
        cluster.truth.is_checked.set(true);
        let backend = cluster.deploy("policy").await;
        *backend.pods.starts_if.borrow_mut() = Box::new(Cluster::has_api);
        let hooks = ["one.test", "two.test"].map(|name| {
            except_in(
                hook(name, "policy", &["pods", "endpointslices"]),
                &["policy", "kube-system"],
            )
        });
        let original = cluster
            .register(configuration(VALIDATING, "policy", &hooks))
            .await;
        let agent = cluster.agent("--hold=1h");
        for (earlier, address) in ["10.5.0.8", "10.5.0.9"].into_iter().enumerate() {
            pass(20).await;
            let before = agent.log().len();
            restore_onto(&cluster, address).await;
            within(5, "open", || cluster.extent(&original) == Exempt).await;
            within(40, "the recovery", || agent.count("recovered") > earlier).await;
            assert!(backend.is_serving() && cluster.is_as_before(&[&original]));

            let log = &agent.log()[before..];
            assert!(
                log.contains("deadlock: default/kubernetes has out-of-date endpoints"),
                "{log}"
            );
            let mut story = story(log);
            assert!(story.len() <= 9, "{log}");
            story.retain(|word| !matches!(*word, "waiting" | "deleted"));
            assert_eq!(
                story,
                ["failing:", "deadlock:", "opened", "closed", "recovered"]
            );
            let (_, calls) = log
                .split(" call")
                .next()
                .unwrap()
                .rsplit_once(", ")
                .unwrap();
            assert!(calls.parse::<u32>().unwrap() < 10, "{log}");
        }
        assert_eq!(cluster.intrusions.get(), 0);
    });
}

#[test]
fn one_that_stays_open_for_good_does_not_keep_another_from_its_end() {
    sim::run(async |cluster| {
        let mut backends = Vec::new();
        for (own, other) in [("lost", "policy"), ("policy", "lost")] {
            backends.push(cluster.deploy(own).await);
            let webhook = except_in(
                hook(&objects::webhook_of(own), own, &["pods"]),
                &[other, "tenant"],
            );
            cluster
                .register(configuration(VALIDATING, own, &[webhook]))
                .await;
        }
        let agent = cluster.agent("");
        backends[0].lose_pods_for_long(&cluster);
        agent.says(5, "opened validate.lost").await;
        pass(600).await;

        cluster.put(objects::workload("ReplicaSet", "tenant/shop", "shop", 1));
        backends[1].lose_pods(&cluster);
        agent.says(30, "policy-svc 2. Still open: 1 webhook").await;
        within(5, "the tenant's requeue", || {
            agent
                .writes("replicasets")
                .iter()
                .any(|(_, name)| name == "shop")
        })
        .await;
    });
}

#[test]
fn each_json_line_names_its_event() {
    sim::run(async |cluster| {
        let (backend, _) = cluster.install("policy", &["pods"]).await;
        let agent = cluster.agent("--log-format=json");
        backend.lose_pods(&cluster);
        agent.says(20, "recovered in").await;
        let log = agent.log();
        let lines = log
            .lines()
            .map(|line| line.parse::<serde_json::Value>().unwrap());
        let mut events: Vec<String> = lines
            .map(|line| line["event"].as_str().unwrap().into())
            .collect();
        events.retain(|event| event != "problem");
        assert_eq!(
            events,
            [
                "started",
                "ready",
                "failing",
                "deadlock",
                "opened",
                "closed",
                "recovered"
            ]
        );
    });
}
