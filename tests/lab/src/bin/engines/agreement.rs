//! What `check -f` works out from a policy as it is written is held against what Kyverno registers for it.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use lab::objects::{object, path_of};
use lab::tools::{read, write};
use lab::{Lab, wait};
use serde_json::{Value, json};
use unwedge::check::kyverno::is_registered;
use unwedge::check::manifests::Manifests;
use unwedge::inputs;
use unwedge_core::admission::request::Admission;
use unwedge_core::admission::rules::{self, Match, Place};
use unwedge_core::admission::writes::{self, Table};
use unwedge_core::model::{Labels, NAME_LABEL, Webhook};

use crate::trial::Trial;

pub const NAME: &str = "the webhooks that are worked out from its policies";

const NAMESPACED: [&Table; 10] = [
    writes::ENDPOINTS,
    writes::NEW_PODS,
    writes::BINDINGS,
    writes::POD_REMOVAL,
    writes::TOKENS,
    writes::EVICTIONS,
    writes::LEASES_AND_SECRETS,
    writes::CONFIG_MAPS,
    writes::SERVICES,
    writes::ROLES,
];
const CLUSTER_WIDE: [&Table; 2] = [writes::NODES, writes::JOINING];

fn with(mut base: Value, more: Value) -> Value {
    base.as_object_mut()
        .unwrap()
        .extend(more.as_object().unwrap().clone());
    base
}

fn of_rule(name: &str, resources: Value, rule: Value, spec: Value) -> Value {
    let rule = with(
        json!({"name": "only", "match": {"any": [{"resources": resources}]}}),
        rule,
    );
    let spec = with(json!({"background": false, "rules": [rule]}), spec);
    let kind = if name.contains('/') {
        "Policy"
    } else {
        "ClusterPolicy"
    };
    object("kyverno.io/v1", kind, name, json!({"spec": spec}))
}

fn validate() -> Value {
    json!({"validate": {"failureAction": "Enforce", "pattern": {"metadata": {"=(nothing)": "*"}}}})
}

/// It denies nothing.
pub fn classic(name: &str, resources: Value, spec: Value) -> Value {
    of_rule(name, resources, validate(), spec)
}

pub fn on(group: &str, resource: &str) -> Value {
    json!({"resourceRules": [{"apiGroups": [group], "apiVersions": ["v1"], "operations": ["CREATE", "UPDATE"], "resources": [resource]}]})
}

pub fn cel(kind: &str, name: &str, constraints: Value, spec: Value) -> Value {
    let work = match kind {
        "MutatingPolicy" => {
            json!({"mutations": [{"patchType": "JSONPatch", "jsonPatch": {"expression": "[JSONPatch{op: 'add', path: '/metadata/labels', value: {'a': 'b'}}]"}}]})
        }
        "GeneratingPolicy" => json!({"generate": [{"expression": "true"}]}),
        _ => json!({"validationActions": ["Deny"], "validations": [{"expression": "true"}]}),
    };
    let spec = with(with(json!({"matchConstraints": constraints}), work), spec);
    object("policies.kyverno.io/v1", kind, name, json!({"spec": spec}))
}

/// Each stays while the next is added, so the narrow ones come first.
fn policies() -> Vec<Value> {
    let (none, kinds) = (|| json!({}), |kinds: &[&str]| json!({"kinds": kinds}));
    let not_nodes =
        json!([{"name": "mine", "expression": "!('system:nodes' in request.userInfo.groups)"}]);
    let label =
        json!({"mutate": {"patchStrategicMerge": {"metadata": {"labels": {"seen": "yes"}}}}});
    let generate = json!({"generate": {"apiVersion": "v1", "kind": "ConfigMap", "name": "made", "namespace": "tenant", "data": {"data": {"a": "b"}}}});
    let not_creations = json!({"exclude": {"any": [{"resources": {"operations": ["CREATE"]}}]}});
    let selected = with(
        on("", "secrets"),
        json!({"namespaceSelector": {"matchLabels": {NAME_LABEL: "tenant"}}}),
    );
    vec![
        classic(
            "off",
            kinds(&["Node"]),
            json!({"admission": false, "background": true}),
        ),
        classic(
            "updates",
            json!({"kinds": ["v1/Secret"], "operations": ["UPDATE"]}),
            none(),
        ),
        of_rule("mutates", kinds(&["Service", "Endpoints"]), label, none()),
        of_rule("generates", kinds(&["Namespace"]), generate, none()),
        of_rule(
            "excludes",
            kinds(&["RoleBinding"]),
            with(validate(), not_creations),
            none(),
        ),
        classic("subresources", kinds(&["Pod/eviction", "Node/*"]), none()),
        classic(
            "fails-open",
            kinds(&["Lease"]),
            json!({"webhookConfiguration": {"failurePolicy": "Ignore", "timeoutSeconds": 25}}),
        ),
        classic(
            "conditional",
            kinds(&["Node"]),
            json!({"webhookConfiguration": {"matchConditions": not_nodes}}),
        ),
        classic("tenant/own", kinds(&["Role"]), none()),
        cel("ValidatingPolicy", "pods", on("", "pods"), none()),
        cel("ValidatingPolicy", "selects", selected, none()),
        cel(
            "ValidatingPolicy",
            "conditional",
            on("", "pods"),
            json!({"matchConditions": not_nodes}),
        ),
        cel(
            "ValidatingPolicy",
            "slow",
            on("", "nodes"),
            json!({"failurePolicy": "Ignore", "webhookConfiguration": {"timeoutSeconds": 20}}),
        ),
        cel(
            "NamespacedValidatingPolicy",
            "tenant/own",
            on("", "configmaps"),
            none(),
        ),
        cel("MutatingPolicy", "mutates", on("", "services"), none()),
        cel(
            "GeneratingPolicy",
            "generates",
            on("", "configmaps"),
            json!({"matchConditions": not_nodes, "evaluation": {"synchronize": {"enabled": true}}}),
        ),
        classic("everything", kinds(&["*"]), none()),
        cel("ValidatingPolicy", "everything", on("*", "*"), none()),
    ]
}

pub fn run(trial: &mut Trial) -> Duration {
    let (lab, began, before) = (&trial.lab, Instant::now(), trial.configuration());
    let mut written = lab
        .kubectl(&["get", "clusterpolicies", "-o=json"])
        .exits(0)
        .stdout;
    for policy in policies() {
        lab.admin.ensure(&policy);
        written += &policy.to_string();
        let mut manifests = Manifests::default();
        for path in inputs::expand(
            std::slice::from_ref(&trial.files.manifests),
            Manifests::is_manifest,
        )
        .unwrap()
        {
            manifests.read_file(&path).unwrap();
        }
        let worked_out = summary(manifests, &written);
        write(lab.directory.join("worked-out.txt"), &worked_out);
        wait::until(
            &format!(
                "registered.txt to be worked-out.txt, with {}",
                path_of(&policy)
            ),
            || read(write(lab.directory.join("registered.txt"), registered(lab))) == worked_out,
        );
    }
    for policy in policies() {
        lab.admin.delete(&path_of(&policy)).unwrap();
    }
    wait::until("their webhooks to go", || {
        trial.configuration()["webhooks"] == before["webhooks"]
    });
    began.elapsed()
}

fn registered(lab: &Lab) -> String {
    let kinds = "mutatingwebhookconfigurations,validatingwebhookconfigurations";
    summary(
        Manifests::default(),
        &lab.kubectl(&["get", kinds, "-o=json"]).exits(0).stdout,
    )
}

/// One line for each resource webhook.
fn summary(mut manifests: Manifests, more: &str) -> String {
    manifests
        .read("policies", more.as_bytes())
        .unwrap()
        .unwrap();
    let world = manifests.describe(None, &[]).unwrap().world;
    let resource_webhooks = world
        .webhooks()
        .filter(|placed| is_registered(placed.config));
    let lines = resource_webhooks.map(|placed| {
        let webhook = placed.webhook;
        // What tells namesakes apart is a hash there, and a number here.
        let name = match webhook.name.rsplit_once('-') {
            Some((stem, last)) if last.chars().all(|one| one.is_ascii_hexdigit()) => stem,
            _ => &webhook.name,
        };
        let settings = (
            webhook.address(),
            &webhook.failure_policy,
            webhook.timeout(),
        );
        let selectors = (&webhook.namespace_selector, &webhook.object_selector);
        format!(
            "{:?} {name} {settings:?} {selectors:?} {:?}",
            placed.config.id.kind,
            blocked(webhook)
        )
    });
    Vec::from_iter(BTreeSet::from_iter(lines)).join("\n")
}

/// The writes of a recovery that reach it, and how surely.
fn blocked(webhook: &Webhook) -> Vec<String> {
    let mut blocked = Vec::new();
    for namespace in [
        "",
        "default",
        "kube-system",
        "kube-node-lease",
        "kyverno",
        "tenant",
    ] {
        let labels = Labels::from([(NAME_LABEL.into(), namespace.into())]);
        let namespace = Some(namespace).filter(|name| !name.is_empty());
        let (tables, place) = match namespace {
            Some(_) => (&NAMESPACED[..], Place::In(&labels)),
            None => (&CLUSTER_WIDE[..], Place::Cluster),
        };
        for request in tables
            .iter()
            .flat_map(|table| writes::requests(table, place))
        {
            let admission = Admission {
                request,
                user: None,
                namespace,
                name: None,
                labels: None,
            };
            let certainty = admission.certainty(webhook);
            if rules::may_match(webhook, &request) && certainty > Match::No {
                blocked.push(format!(
                    "{} {} {namespace:?} {certainty:?}",
                    request.operation, request.resource
                ));
            }
        }
    }
    blocked
}
