//! Crashes: nothing is lost, and a crash loop writes no faster than a long life.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use sim::cluster::Extent;
use sim::objects::VALIDATING;
use sim::process::Fault;
use sim::within;

use crate::agents::guard;

#[test]
fn a_crash_loop_against_an_owner_stays_within_the_budget() {
    for remedy in ["exempt", "drop", "delete"] {
        for life in [700, 1500, 2100, 5000] {
            sim::run(async |cluster| {
                let (backend, original) = cluster.install("policy", &["pods"]).await;
                backend.crash(&cluster);
                let _owner = guard(&cluster, &original);
                let mut writes = Vec::new();
                for _ in 0..60_000 / life {
                    let agent = cluster.agent(&format!("--remedy={remedy}"));
                    tokio::time::sleep(Duration::from_millis(life)).await;
                    writes.extend(agent.writes(""));
                }
                let count = |name: &str| writes.iter().filter(|(_, object)| object == name).count();
                // One for every 2 s, and the two that an outage may borrow.
                assert!(
                    (1..=32).contains(&count("policy")),
                    "{remedy}, {life} ms: {}",
                    count("policy")
                );
                assert!(count("unwedge-ledger") <= 2, "{remedy}, {life} ms");
                // A requeue of a Service is two requests.
                assert!(
                    count("policy-svc") <= 2 * 32,
                    "{remedy}, {life} ms: {}",
                    count("policy-svc")
                );
            });
        }
    }
}

#[test]
fn a_new_agent_opens_at_once_even_what_has_been_edited_before() {
    sim::run(async |cluster| {
        let (backend, mut original) = cluster.install("policy", &["pods"]).await;
        original["webhooks"][0]["timeoutSeconds"] = 5.into();
        cluster.put(original.clone());
        for _ in 0..2 {
            backend.lose_pods(&cluster);
            sim::pass(5).await;
            let _agent = cluster.agent("");
            within(1, "open", || cluster.extent(&original) == Extent::Exempt).await;
            within(15, "the end", || cluster.is_as_before(&[&original])).await;
        }
    });
}

#[test]
fn a_ledger_that_cannot_be_written_stops_no_recovery() {
    for remedy in ["exempt", "drop", "delete"] {
        sim::run(async |cluster| {
            let (backend, mut original) = cluster.install("policy", &["pods"]).await;
            original["webhooks"][0]["timeoutSeconds"] = 5.into();
            cluster.put(original.clone());
            backend.lose_pods(&cluster);
            let mut is_first = true;
            let refusing = cluster.on_node(0).with_faults(move |call| {
                let is_ledger =
                    call.is_write() && call.verb == "create" && std::mem::take(&mut is_first);
                if is_ledger {
                    Fault::Status(400, "a policy says no")
                } else {
                    Fault::None
                }
            });
            let agent = refusing.agent(&format!("--remedy={remedy}"));
            within(3, "open", || cluster.extent(&original) != Extent::Closed).await;
            assert!(cluster.find(VALIDATING, "unwedge-ledger").is_none());
            agent.says(15, "recovered").await;
        });
    }
}

#[test]
fn a_crash_after_any_one_write_loses_nothing() {
    for remedy in ["exempt", "drop", "delete"] {
        for fatal in 1.. {
            let sent = Rc::new(Cell::new(0));
            sim::run(async |cluster| {
                let (backend, original) = cluster.install("policy", &["pods"]).await;
                backend.lose_pods(&cluster);
                let counted = sent.clone();
                let doomed = cluster.on_node(0).with_faults(move |call| {
                    counted.set(counted.get() + usize::from(call.is_write()));
                    if call.is_write() && counted.get() == fatal {
                        Fault::Crash
                    } else {
                        Fault::None
                    }
                });
                let flags = format!("--remedy={remedy}");
                let mut agent = doomed.agent(&flags);
                within(30, &format!("{remedy}, write {fatal}"), || {
                    assert!(
                        cluster.current(&original).is_some()
                            || cluster.find(VALIDATING, "unwedge-backup-policy").is_some()
                    );
                    if agent.has_ended() {
                        agent = cluster.agent(&flags);
                    }
                    cluster.is_as_before(&[&original])
                })
                .await;
            });
            if sent.get() < fatal {
                assert!(fatal > 5);
                break;
            }
        }
    }
}

#[test]
fn a_long_retry_after_defers_only_the_source_that_got_it() {
    const RETRY_AFTER: Duration = Duration::from_secs(40);
    sim::run(async |cluster| {
        let (backend, original) = cluster.install("policy", &["pods"]).await;
        let reads = std::rc::Rc::new(std::cell::RefCell::new(Vec::new()));
        let (noted, clock) = (reads.clone(), cluster.clone());
        let process = cluster.on_node(0).with_faults(move |call| {
            if (call.verb, &*call.key.resource) != ("list", "clusterrolebindings") {
                return Fault::None;
            }
            noted.borrow_mut().push(clock.elapsed());
            Fault::Busy(RETRY_AFTER)
        });
        backend.lose_pods_for_long(&cluster);
        let _agent = process.agent("");
        within(2, "the 429", || !reads.borrow().is_empty()).await;
        // It waits five seconds for any read, and then goes by what it has.
        within(7, "the opening", || cluster.opening(&original).is_object()).await;
        // The self-test and the source have each asked once.
        within(45, "the next try", || reads.borrow().len() > 2).await;
        assert!(reads.borrow()[2] - reads.borrow()[0] >= RETRY_AFTER);
    });
}
