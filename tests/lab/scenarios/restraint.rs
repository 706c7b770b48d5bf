//! Harmless outages change nothing. Backends of several kinds of product go through each outage together,
//! watched by an agent with the audit log and by one without.

use lab::api::text;
use lab::container::MISSING_IMAGE;
use lab::engine::Engine;
use lab::objects::{self, Hook, MUTATING, VALIDATING, configuration, object};
use lab::wait::{self, every};
use lab::{Lab, Setup};
use serde_json::{Value, json};

lab::scenarios! {
    Alone:
        no_harmless_outage_changes_anything_or_is_called_a_deadlock;
}

/// A product, what its webhook covers, and whether that spares the product's namespace and kube-system.
const SHAPES: [(&str, &[&str], bool); 5] = [
    ("operator", &["widgets"], false),
    ("balancer", &["services"], false),
    ("budgets", &["resourcequotas", "ingresses"], false),
    ("injector", &["pods"], true),
    ("policy", &["configmaps", "deployments", "widgets"], true),
];

fn tenants_objects() -> Vec<Value> {
    vec![
        object("lab.test/v1", "Widget", "tenant/one", json!({})),
        objects::service("tenant/one", "one", 80),
        object("v1", "ResourceQuota", "tenant/one", json!({})),
        objects::pod("tenant/one", &json!({})),
        object("v1", "ConfigMap", "tenant/one", json!({})),
    ]
}

fn install(lab: &Lab) -> Vec<Engine> {
    lab.admin
        .ensure(&objects::custom_kind("Widget", "Namespaced"));
    let engines = SHAPES.map(|(name, ..)| lab.deploy(name, "webhook", "Deployment"));
    for ((name, resources, spares), engine) in SHAPES.into_iter().zip(&engines) {
        // Each stands for a cluster of its own, so none covers another's namespace.
        let others = SHAPES
            .iter()
            .map(|(other, ..)| *other)
            .filter(|other| *other != name);
        let own = [name, "kube-system"].into_iter().filter(|_| spares);
        let hook = Hook::new(&format!("{name}.lab.test"), engine, resources)
            .except_in(&others.chain(own).collect::<Vec<_>>());
        let kind = if name == "injector" {
            MUTATING
        } else {
            VALIDATING
        };
        lab.register(&configuration(kind, name, &[hook]));
    }
    engines.into()
}

/// Begins or ends an outage of one backend.
type Outage = fn(&Lab, &Engine, bool);

const OUTAGES: [(&str, Outage); 6] = [
    ("a restart", |lab, engine, is_on| {
        engine.behaviour().starts_if = std::sync::Arc::new(move || !is_on);
        // A pod that is still reported as ready would go on as it was.
        engine.exits_unless(|| true);
        is_on.then(|| lab.restart_containers());
    }),
    ("a rollout", |lab, engine, is_on| {
        engine.behaviour().starts_if = std::sync::Arc::new(move || !is_on);
        let recreate = json!({"type": "Recreate", "rollingUpdate": null});
        let template = json!({"metadata": {"annotations": {"revision": "2"}}});
        edit(
            lab,
            engine,
            &json!({"strategy": recreate, "template": template}),
        );
    }),
    ("a scale to 0", |lab, engine, is_on| {
        edit(lab, engine, &json!({"replicas": u8::from(!is_on)}))
    }),
    ("an image that cannot be pulled", |lab, engine, is_on| {
        let image = if is_on {
            MISSING_IMAGE
        } else {
            "example.invalid/simulated"
        };
        let pod = json!({"containers": [{"name": "main", "image": image}]});
        edit(lab, engine, &json!({"template": {"spec": pod}}));
    }),
    ("a crash of its own", |lab, engine, is_on| {
        engine.exits_unless(move || !is_on);
        lab.restart_containers();
    }),
    ("a broken route", |lab, engine, is_on| {
        lab.datapaths[0].set_blind(is_on);
        // This ends the API server's connections.
        engine.behaviour().crashed = is_on;
    }),
];

fn edit(lab: &Lab, engine: &Engine, spec: &Value) {
    let path = format!(
        "/apis/apps/v1/namespaces/{}/deployments/engine",
        engine.namespace
    );
    lab.admin.merge(&path, &json!({"spec": spec})).unwrap();
}

fn no_harmless_outage_changes_anything_or_is_called_a_deadlock() {
    let Some(lab) = Lab::start(Setup {
        audits_everyone: true,
        ..Setup::default()
    }) else {
        return;
    };
    let engines = install(&lab);
    let audited = lab.audit_flag();
    let agents = [
        lab.agent(&["--hold=1s"]),
        lab.agent(&["--hold=1s", &audited]),
    ];
    let tenant = lab.tenant();
    let _work = every(500, move || {
        for object in tenants_objects() {
            let path = objects::path_of(&object);
            let all = path.strip_suffix(text(&object, "/metadata/name")).unwrap();
            let _ = tenant.post(
                &format!("{}?dryRun=All", all.trim_end_matches('/')),
                &object,
            );
        }
    });
    for (round, (name, outage)) in OUTAGES.into_iter().enumerate() {
        println!("{name}");
        let lengths = agents.each_ref().map(|agent| agent.log().len());
        engines.iter().for_each(|engine| outage(&lab, engine, true));
        for (agent, before) in agents.iter().zip(lengths) {
            let has_said = |words: &str| agent.log()[before..].contains(words);
            let is_left = |engine: &Engine| {
                has_said(&format!(
                    "leaving: {}.lab.test: {} is down",
                    engine.namespace,
                    engine.name()
                )) || name == "a broken route"
                    && has_said(&format!("failing: {}.lab.test", engine.namespace))
                    && has_said("points at the network")
            };
            wait::until("each backend to be left alone", || {
                engines.iter().all(is_left)
            });
        }
        engines
            .iter()
            .for_each(|engine| outage(&lab, engine, false));
        for (agent, engine) in agents
            .iter()
            .flat_map(|one| engines.iter().map(move |engine| (one, engine)))
        {
            let words = format!("{} answers again, with nothing opened", engine.name());
            wait::until(&words, || agent.mentions(&words) > round);
        }
    }
    lab.assert_agent_wrote_nothing();
    assert!(agents.iter().all(|agent| agent.mentions("deadlock") == 0));
    print!("{}", agents[1].log());
}
