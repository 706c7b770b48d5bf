//! Our reading of rules, and our match condition, against the real API server's.

use std::collections::BTreeSet;

use fastrand::Rng;
use lab::api::{Api, Reply, text};
use lab::engine::Engine;
use lab::objects::{self, Hook, VALIDATING, configuration, object};
use lab::{Lab, Setup};
use serde_json::{Value, json};
use unwedge::report::exemption::spares;
use unwedge_core::admission::request::Admission;
use unwedge_core::admission::rules::{Match, Place, Request, by_object, may_match};
use unwedge_core::model::{Exemption, Labels, MatchCondition, User, Webhook};

lab::scenarios! {
    Alone:
        rules_and_the_condition_are_right_on_1_34,
        the_condition_is_right_on_1_29;
}

const NODE_WRITER: &str = "system:serviceaccount:red-herring:default";
const NAMESPACES: [&str; 4] = ["plain", "red", "blue", "kube-public"];

/// A request that changes nothing, and how admission sees it.
struct Trial {
    operation: &'static str,
    group: &'static str,
    resource: &'static str,
    namespace: Option<&'static str>,
    method: &'static str,
    path: String,
    body: Value,
}

fn cel_says(expression: &str, admission: &Admission) -> Option<bool> {
    admission.meets(&[MatchCondition {
        name: "any".into(),
        expression: expression.into(),
    }])
}

impl Trial {
    fn admission<'a>(&'a self, user: &'a User) -> Admission<'a> {
        let request = Request {
            operation: self.operation,
            group: self.group,
            version: Some("v1"),
            resource: self.resource,
            place: self
                .namespace
                .map_or(Place::Cluster, |_| Place::AnyNamespace),
        };
        Admission {
            request,
            user: Some(user),
            namespace: self.namespace,
            name: None,
            labels: None,
        }
    }

    fn send(&self, api: &Api) -> Reply {
        let content_type = if self.method == "PATCH" {
            "application/merge-patch+json"
        } else {
            "application/json"
        };
        let query = if self.operation == "CONNECT" {
            ""
        } else {
            "?dryRun=All"
        };
        api.call(
            self.method,
            &format!("{}{query}", self.path),
            content_type,
            &self.body,
        )
    }
}

/// Creates the objects that the trials need. Only they carry the label `trial`, or are subresources.
fn trials(lab: &Lab) -> Vec<Trial> {
    let mut trials = Vec::new();
    let mut existing = |group,
                        resource: &'static str,
                        namespace,
                        mut stored: Value,
                        status: Option<&'static str>| {
        lab.admin.ensure(&stored);
        let (path, touch) = (
            objects::path_of(&stored),
            json!({"metadata": {"annotations": {"touched": "yes"}}}),
        );
        let mut add = |operation, resource, method, path: String, body: &Value| {
            trials.push(Trial {
                operation,
                group,
                resource,
                namespace,
                method,
                path,
                body: body.clone(),
            });
        };
        add("UPDATE", resource, "PATCH", path.clone(), &touch);
        status
            .into_iter()
            .for_each(|status| add("UPDATE", status, "PATCH", format!("{path}/status"), &touch));
        if text(&stored, "/metadata/name") != "kube-public" {
            add("DELETE", resource, "DELETE", path.clone(), &Value::Null);
        }
        if resource == "pods" {
            add(
                "CREATE",
                "pods/eviction",
                "POST",
                format!("{path}/eviction"),
                &object("policy/v1", "Eviction", "one", json!({})),
            );
            add(
                "CONNECT",
                "pods/exec",
                "POST",
                format!("{path}/exec"),
                &Value::Null,
            );
        }
        if resource != "namespaces" {
            stored["metadata"]["name"] = json!("two");
            add(
                "CREATE",
                resource,
                "POST",
                path.rsplit_once('/').unwrap().0.into(),
                &stored,
            );
        }
    };
    for name in NAMESPACES {
        let labels = if ["red", "blue"].contains(&name) {
            json!({"colour": name})
        } else {
            json!({})
        };
        existing(
            "",
            "namespaces",
            Some(name),
            object(
                "v1",
                "Namespace",
                name,
                json!({"metadata": {"labels": labels}}),
            ),
            None,
        );
        let mut pod = objects::pod(&format!("{name}/one"), &json!({}));
        pod["spec"]["schedulerName"] = json!("nobody");
        existing("", "pods", Some(name), pod, Some("pods/status"));
        existing(
            "coordination.k8s.io",
            "leases",
            Some(name),
            object(
                "coordination.k8s.io/v1",
                "Lease",
                &format!("{name}/one"),
                json!({}),
            ),
            None,
        );
    }
    existing(
        "",
        "nodes",
        None,
        object("v1", "Node", "one", json!({})),
        Some("nodes/status"),
    );
    existing(
        "rbac.authorization.k8s.io",
        "clusterroles",
        None,
        object(objects::RBAC, "ClusterRole", "one", json!({})),
        None,
    );
    lab.admin.ensure(&objects::custom_kind("Disk", "Cluster"));
    existing(
        "lab.test",
        "disks",
        None,
        object("lab.test/v1", "Disk", "one", json!({})),
        None,
    );
    trials
}

/// Leaves only the trials' own requests to reach the engine.
fn quieten(lab: &mut Lab) -> Engine {
    lab.kubelets.clear();
    lab.plane.controllers.clear();
    Engine::new("outside", "policy")
}

fn by_url(name: &str, engine: &Engine) -> Hook {
    let client =
        json!({"url": format!("https://10.5.0.200:9443/{name}"), "caBundle": engine.ca.base64()});
    let only_trials = json!({"name": "trial", "expression": "has(request.dryRun) && request.dryRun || request.operation == 'CONNECT'"});
    Hook::on_everything(name, engine)
        .with("clientConfig", client)
        .with("matchConditions", json!([only_trials]))
}

fn called(engine: &Engine) -> BTreeSet<String> {
    engine
        .behaviour()
        .calls
        .drain(..)
        .map(|path| path[1..].to_owned())
        .collect()
}

fn generate(rng: &mut Rng, name: &str, engine: &Engine) -> Hook {
    let some = |rng: &mut Rng, all: &[&'static str]| match rng.bool() {
        true => vec!["*"],
        false => (0..rng.usize(1..4))
            .map(|_| all[rng.usize(..all.len())])
            .collect::<BTreeSet<_>>()
            .into_iter()
            .collect(),
    };
    let resources = [
        "*",
        "*/*",
        "*/status",
        "pods",
        "pods/*",
        "pods/status",
        "pods/eviction",
        "pods/exec",
        "nodes",
        "nodes/*",
        "namespaces",
        "leases",
    ];
    let rule = |rng: &mut Rng| {
        json!({
            "operations": some(rng, &["CREATE", "UPDATE", "DELETE", "CONNECT"]),
            "apiGroups": some(rng, &["", "coordination.k8s.io", "rbac.authorization.k8s.io", "apps"]),
            "apiVersions": some(rng, &["v1", "v1beta1"]),
            "resources": [rng.choice(resources)],
            "scope": rng.choice(["*", "*", "Cluster", "Namespaced"]),
        })
    };
    let requirement = |rng: &mut Rng| {
        let (key, operator) = (
            rng.choice(["colour", "kubernetes.io/metadata.name"]),
            rng.choice(["In", "NotIn", "Exists", "DoesNotExist"])
                .unwrap(),
        );
        json!({"key": key, "operator": operator, "values": operator.ends_with("In").then(|| rng.choose_multiple(NAMESPACES, 2))})
    };
    let labels = if rng.usize(..6) == 0 {
        json!({"colour": "red"})
    } else {
        json!({})
    };
    let selector = json!({"matchLabels": labels, "matchExpressions": (0..rng.usize(..3)).map(|_| requirement(rng)).collect::<Value>()});
    by_url(name, engine)
        .with("rules", (0..rng.usize(1..4)).map(|_| rule(rng)).collect())
        .with("namespaceSelector", selector)
        .with("objectSelector", json!({"matchExpressions": (0..rng.usize(..5) / 3).map(|_| requirement(rng)).collect::<Value>()})) .with("matchPolicy", json!(rng.choice(["Exact", "Equivalent"])))
}

fn rules_and_selectors_match_as_on_the_real_server(lab: &Lab, trials: &[Trial], engine: &Engine) {
    let mut rng = Rng::with_seed(7);
    let hooks: Vec<Hook> = (0..150)
        .map(|number| generate(&mut rng, &format!("h{number}.lab.test"), engine))
        .collect();
    let stored = lab.register(&configuration(VALIDATING, "generated", &hooks));
    let webhooks: Vec<Webhook> = serde_json::from_value(stored["webhooks"].clone()).unwrap();

    let mut matches = 0;
    for trial in trials {
        let labels = trial.namespace.map(|name| {
            lab.admin.current(&objects::namespace(name)).unwrap()["metadata"]["labels"].clone()
        });
        let labels: Option<Labels> = labels.map(|labels| serde_json::from_value(labels).unwrap());
        let place = labels.as_ref().map_or(Place::Cluster, Place::In);
        // Only namespaces have labels here.
        let own_labels = labels
            .clone()
            .filter(|_| trial.resource == "namespaces")
            .unwrap_or_default();
        let write = Request {
            operation: trial.operation,
            group: trial.group,
            version: Some("v1"),
            resource: trial.resource,
            place,
        };
        let expected: BTreeSet<String> = webhooks
            .iter()
            .filter(|webhook| {
                may_match(webhook, &write) && by_object(webhook, Some(&own_labels)) != Match::No
            })
            // The options of a connection have no metadata, so no selector picks them.
            .filter(|webhook| trial.operation != "CONNECT" || !webhook.selects_objects())
            .map(|webhook| webhook.name.clone())
            .collect();
        called(engine);
        let reply = trial.send(&lab.admin);
        assert_eq!(called(engine), expected, "{write:?}: {reply:?}");
        matches += expected.len();
    }
    assert!(
        (trials.len()..trials.len() * 75).contains(&matches),
        "the generated rules tell nothing: {matches} matches"
    );
    lab.admin.delete(&objects::path_of(&stored)).unwrap();
}

fn the_condition_spares_recovery_writes_and_never_errors(
    lab: &Lab,
    trials: &[Trial],
    engine: &Engine,
) {
    for group in ["system:authenticated", "system:unauthenticated"] {
        lab.admin
            .ensure(&objects::binding("cluster-admin", "Group", group, None));
    }
    let names =
        |names: &[&str]| BTreeSet::from_iter(names.iter().map(|name| name.parse().unwrap()));
    let usual = Exemption {
        namespaces: names(&["kube-system", "kube-public", "red"]).into(),
        ..Exemption::default()
    };
    let draining = Exemption {
        drain: true,
        uncordon: true,
        ..usual.clone()
    };
    let networked = Exemption {
        network: names(&["blue"]),
        operators: names(&["blue", "red"]),
        node_writers: [NODE_WRITER.to_owned()].into(),
        ..usual.clone()
    };
    let hook = |name: &str, exemption: &Exemption| {
        let mut hook = by_url(name, engine);
        let expression = exemption.expression();
        hook.0["matchConditions"]
            .as_array_mut()
            .unwrap()
            .push(json!({"name": "unwedge/open", "expression": expression}));
        hook
    };
    lab.register(&configuration(
        VALIDATING,
        "exempted",
        &[
            hook("usual.lab.test", &usual),
            hook("draining.lab.test", &draining),
            hook("networked.lab.test", &networked),
            by_url("all.lab.test", engine),
        ],
    ));

    let exemptions = [usual, draining, networked];
    let identities: [(&str, &[&str], &str); 11] = [
        ("tenant", &[], "nobody"),
        ("system:anonymous", &[], "nobody"),
        ("system:serviceaccount:blue:default", &[], "cni"),
        (NODE_WRITER, &[], "nobody"),
        ("system:serviceaccount:red:default", &[], "component"),
        (
            "system:serviceaccount:kube-system:replicaset-controller",
            &[],
            "component",
        ),
        ("system:kube-scheduler", &[], "component"),
        ("kubelet", &["system:nodes"], "node"),
        ("unwedge", &[], "agent"),
        ("admin", &["system:masters"], "admin"),
        (
            "system:serviceaccount:kube-system:pod-garbage-collector",
            &[],
            "always",
        ),
    ];
    for ((user, groups, role), trial) in identities
        .iter()
        .flat_map(|identity| trials.iter().map(move |trial| (identity, trial)))
    {
        let on_nodes = trial.resource.starts_with("nodes");
        let usual = trial.operation != "CONNECT"
            && (matches!(trial.namespace, Some("red" | "kube-public"))
                || *role == "always"
                || *role == "admin"
                    && (trial.namespace.is_none() || trial.resource == "namespaces")
                || matches!(*role, "component" | "node") && on_nodes);
        let draining = usual
            || *role == "admin" && trial.resource == "pods/eviction"
            || *role == "node"
                && (matches!(trial.resource, "pods/status" | "pods/eviction")
                    || (trial.operation, trial.resource) == ("DELETE", "pods"))
            || *role == "agent" && on_nodes;
        let is_red = *user == "system:serviceaccount:red:default";
        let runs_pods =
            matches!(*role, "cni" | "node" | "agent") || *role == "component" && !is_red;
        let networked = usual
            || trial.operation != "CONNECT" && trial.namespace == Some("blue") && runs_pods
            || *role == "cni" && on_nodes
            || *user == NODE_WRITER && on_nodes
            || (*role == "cni" || is_red) && trial.resource == "disks";
        let expected = [
            ("all", false),
            ("usual", usual),
            ("draining", draining),
            ("networked", networked),
        ];
        let account = user
            .strip_prefix("system:serviceaccount:")
            .and_then(|rest| rest.split_once(':'));
        let implied = account.map(|(namespace, _)| format!("system:serviceaccounts:{namespace}"));
        let user_info = User {
            name: user.to_string(),
            groups: groups
                .iter()
                .map(ToString::to_string)
                .chain(implied)
                .collect(),
        };
        let admission = trial.admission(&user_info);
        let ours = exemptions
            .each_ref()
            .map(|exemption| spares(exemption, &admission));
        assert_eq!(
            ours,
            [usual, draining, networked].map(Some),
            "{admission:?}"
        );
        for (exemption, is_spared) in exemptions.iter().zip(ours) {
            let is_called = cel_says(&exemption.expression(), &admission);
            assert_eq!(
                is_called,
                is_spared.map(|is_spared| !is_spared),
                "{admission:?}"
            );
            let for_anyone = spares(
                exemption,
                &Admission {
                    user: None,
                    ..admission
                },
            );
            assert!(
                for_anyone.is_none() || for_anyone == is_spared || *role == "always",
                "{admission:?}"
            );
        }
        let expected = expected
            .iter()
            .filter(|(_, spared)| !spared)
            .map(|(name, _)| format!("{name}.lab.test"))
            .collect();
        called(engine);
        // An error in a condition would refuse the request before any webhook is called.
        let reply = trial.send(&lab.admin.as_user(user, groups));
        assert_eq!(
            called(engine),
            expected,
            "{user}: {} {}: {reply:?}",
            trial.method,
            trial.path
        );
    }
}

type Check = fn(&Lab, &[Trial], &Engine);

fn on_version(version: &'static str, checks: &[Check]) {
    let Some(mut lab) = Lab::start(Setup {
        version,
        ..Setup::default()
    }) else {
        return;
    };
    let trials = trials(&lab);
    let engine = quieten(&mut lab);
    let _server = engine.listen("10.5.0.200:9443".parse().unwrap());
    checks
        .iter()
        .for_each(|check| check(&lab, &trials, &engine));
}

fn rules_and_the_condition_are_right_on_1_34() {
    on_version(
        "1.34",
        &[
            rules_and_selectors_match_as_on_the_real_server,
            the_condition_spares_recovery_writes_and_never_errors,
        ],
    );
}

fn the_condition_is_right_on_1_29() {
    on_version(
        "1.29",
        &[the_condition_spares_recovery_writes_and_never_errors],
    );
}
