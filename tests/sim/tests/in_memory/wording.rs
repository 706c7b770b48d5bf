//! Whole logs and printouts, word for word. `UPDATE_EXPECT=1` rewrites the files in `snapshots`.

use std::rc::Rc;

use expect_test::expect_file;
use sim::backend::Backend;
use sim::{Cluster, pass};

use crate::guarding::reverting_owner;

macro_rules! snapshots {
    ($($story:ident),+) => {
        mod snapshot {$(
            #[test]
            fn $story() {
                sim::run(async |cluster| super::compare(stringify!($story), &super::$story(&cluster).await));
            }
        )+}
    };
}

snapshots!(
    lost_pods,
    restart,
    no_new_pod_fits,
    remedy_none,
    drop_after,
    revert_loop,
    check_in_a_deadlock,
    open_and_close
);

fn compare(name: &str, printed: &str) {
    expect_file![format!(
        "{}/snapshots/{name}.txt",
        env!("CARGO_MANIFEST_DIR")
    )]
    .assert_eq(printed);
}

/// The log of an agent, in the three minutes after its backend goes down.
async fn outage(cluster: &Rc<Cluster>, flags: &str, take_down: fn(&Backend, &Cluster)) -> String {
    let (backend, _) = cluster.install("policy", &["pods"]).await;
    let agent = cluster.agent(flags);
    pass(5).await;
    take_down(&backend, cluster);
    pass(180).await;
    agent.log()
}

async fn lost_pods(cluster: &Rc<Cluster>) -> String {
    outage(cluster, "", Backend::lose_pods).await
}

async fn no_new_pod_fits(cluster: &Rc<Cluster>) -> String {
    outage(cluster, "", Backend::lose_pods_for_long).await
}

async fn remedy_none(cluster: &Rc<Cluster>) -> String {
    outage(cluster, "--remedy=none", Backend::lose_pods).await
}

async fn drop_after(cluster: &Rc<Cluster>) -> String {
    outage(
        cluster,
        "--drop-after=20s --max-drop=40s",
        Backend::lose_pods_for_long,
    )
    .await
}

async fn restart(cluster: &Rc<Cluster>) -> String {
    outage(cluster, "", |backend, cluster| backend.pods.exit(cluster)).await
}

async fn revert_loop(cluster: &Rc<Cluster>) -> String {
    let (backend, ..) = reverting_owner(cluster).await;
    let agent = cluster.agent("");
    pass(20).await;
    backend.is_crashing.set(false);
    pass(60).await;
    agent.log()
}

async fn check_in_a_deadlock(cluster: &Rc<Cluster>) -> String {
    let (backend, _) = cluster.install("policy", &["pods"]).await;
    cluster.put(sim::objects::object(
        "ClusterRole",
        "unwedge",
        serde_json::json!({}),
    ));
    backend.lose_pods(cluster);
    pass(5).await;
    cluster.unwedge("check", 1).await
}

async fn open_and_close(cluster: &Rc<Cluster>) -> String {
    cluster.install("policy", &["pods"]).await;
    let _agent = cluster.agent("");
    pass(5).await;
    let opened = cluster.unwedge("open policy --for=10m --yes", 0).await;
    pass(60).await;
    opened + &cluster.unwedge("close policy", 0).await
}
