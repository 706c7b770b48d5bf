//! An outage that lasts as long as a scenario wants, and its end.

use std::net::{IpAddr, TcpStream};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use lab::Lab;
use lab::api::text;
use lab::engine::{Engine, PORT};
use lab::objects::Hook;
use serde_json::{Value, json};

/// Whatever is opened under this flag was seen to be in a deadlock.
pub const NO_HOLD_ENDS: &str = "--hold=1h";

/// Until it ends, the engine's pods do not become ready.
pub struct Outage(Arc<AtomicBool>);

impl Outage {
    /// The engine's webhook must cover its own pods, so that nothing would bring it back.
    #[track_caller]
    pub fn begin(lab: &Lab, engine: &Engine) -> Self {
        let over = Arc::new(AtomicBool::new(false));
        let may_start = over.clone();
        engine.behaviour().starts_if = Arc::new(move || may_start.load(Relaxed));
        lose_pods(lab, engine);
        lab.assert_stuck_while(|| lab.pods(&engine.namespace).is_empty());
        Self(over)
    }

    pub fn end(&self) {
        self.0.store(true, Relaxed);
    }
}

/// The engine stops answering first, so that it cannot approve its own replacement on the way down.
pub fn lose_pods(lab: &Lab, engine: &Engine) {
    engine.behaviour().works_if = Arc::new(|| false);
    let pods = lab.pods(&engine.namespace);
    lab.kill_pods(&engine.namespace);
    // The API server keeps its connections until the kubelet has ended the containers.
    let listens = |pod: &Value| {
        text(pod, "/status/podIP")
            .parse()
            .is_ok_and(|ip: IpAddr| TcpStream::connect((ip, PORT)).is_ok())
    };
    lab::wait::until("the engine's pods to go", || {
        lab.backends(&engine.name()) == 0 && !pods.iter().any(listens)
    });
    engine.behaviour().works_if = Arc::new(|| true);
}

/// The first node knows the Services, and none of their backends.
pub fn cut_the_route(lab: &Lab, engines: &[&Engine]) {
    lab.datapaths[0].set_blind(true);
    // The API server keeps its connections until their other end goes.
    for engine in engines {
        let address = text(&lab.pods(&engine.namespace)[0], "/status/podIP").to_owned();
        for is_listening in [false, true] {
            engine.behaviour().crashed = !is_listening;
            lab::wait::until("the engine's listener", || {
                TcpStream::connect((&*address, PORT)).is_ok() == is_listening
            });
        }
    }
}

/// Ends the engine's pods, and makes new ones with this merged into their spec.
pub fn edit_engine(lab: &Lab, engine: &Engine, pod: &Value) {
    let spec =
        json!({"strategy": {"type": "Recreate", "rollingUpdate": null}, "template": {"spec": pod}});
    let path = format!(
        "/apis/apps/v1/namespaces/{}/deployments/engine",
        engine.namespace
    );
    lab.admin.merge(&path, &json!({"spec": spec})).unwrap();
}

/// Guards the tenant's pods, in scenarios whose deadlock is about something else.
pub fn tenant_guard(engine: &Engine) -> Hook {
    Hook::new("tenants.policy.test", engine, &["pods"])
        .only_in(&["tenant"])
        .with("timeoutSeconds", json!(1))
}

/// Returns the agent's log.
#[track_caller]
pub fn agent_heals(lab: &Lab, flags: &[&str], originals: &[&Value]) -> String {
    let (intruder, agent) = (lab.intruder(), lab.agent(flags));
    agent.logs("recovered", &[]);
    lab.assert_healed(originals);
    intruder.assert_kept_out();
    agent.log()
}
