//! The agent's roles and their bindings.
//!
//! Each power that a flag can add or remove has a role of its own, because Talos creates the objects of a
//! manifest, but does not update them at boot.

use serde_json::{Value, json};
use unwedge_core::admission::exemption::AGENT_USER;
use unwedge_daemon::permissions::{ALWAYS, Ability, Grant, OPTIONAL, Powers, UNCORDON, is_read};
use unwedge_daemon::resources::guard::{BINDINGS, POLICIES};

pub const GROUP: &str = "rbac.authorization.k8s.io";

/// No agent opens anything without it, but for the rescue pod.
pub const MAIN_ROLE: &str = "unwedge";

/// Ends the names of the bindings for the DaemonSet's ServiceAccount.
pub const DAEMON_SET_SUFFIX: &str = "-daemonset";

/// The subject of the agent's certificate.
pub fn user() -> Value {
    json!({"apiGroup": GROUP, "kind": "User", "name": AGENT_USER})
}

/// The roles that these powers take, each followed by its binding.
pub fn for_user(powers: Powers) -> Vec<Value> {
    roles(powers).into_iter().flat_map(with_binding).collect()
}

pub fn for_uncordon() -> [Value; 2] {
    with_binding(uncordon_role())
}

fn uncordon_role() -> Value {
    role("unwedge-uncordon", UNCORDON.iter())
}

pub fn roles(powers: Powers) -> Vec<Value> {
    let mut roles = Vec::new();
    if powers.opens {
        roles.push(role(MAIN_ROLE, main_grants()));
        roles.push(role("unwedge-needs", grants_for(Ability::ReadNeeds)));
    } else {
        roles.push(trial_role());
    }
    if powers.includes(Ability::RestartPods) {
        roles.push(role("unwedge-restart", grants_for(Ability::RestartPods)));
        roles.push(role("unwedge-dry-run", grants_for(Ability::TryPods)));
    }
    roles.push(role("unwedge-causes", grants_for(Ability::ReadCauses)));
    roles.push(role("unwedge-heartbeat", grants_for(Ability::Report)));
    if powers.includes(Ability::History) {
        roles.push(role("unwedge-history", grants_for(Ability::History)));
    }
    if powers.opens && powers.uncordons {
        roles.push(uncordon_role());
    }
    roles
}

/// Those of any flags, and the viewers'.
pub fn every_role() -> Vec<Value> {
    let mut all = roles(Powers {
        uncordons: true,
        ..Powers::USUAL
    });
    all.extend([trial_role(), for_viewers()]);
    all
}

fn trial_role() -> Value {
    cluster_role("unwedge-trial", reads())
}

/// For people who run `check`, `status` and `history`. It is bound to nobody.
pub fn for_viewers() -> Value {
    let mut rules = reads();
    rules.extend(grants_for(Ability::ReadCauses).map(|grant| rule(grant, grant.verbs)));
    rules.extend([
        json!({"apiGroups": ["coordination.k8s.io"], "resources": ["leases"], "verbs": ["list"]}),
        json!({"apiGroups": [""], "resources": ["configmaps"], "resourceNames": ["unwedge-history"], "verbs": ["get"]}),
        json!({"apiGroups": ["apiextensions.k8s.io"], "resources": ["customresourcedefinitions"], "verbs": ["list"]}),
        json!({"apiGroups": ["admissionregistration.k8s.io"], "resources": [POLICIES, BINDINGS], "verbs": ["list"]}),
        json!({"apiGroups": ["kyverno.io", "policies.kyverno.io"], "resources": ["*"], "verbs": ["list"]}),
        json!({"nonResourceURLs": ["/metrics"], "verbs": ["get"]}),
    ]);
    cluster_role("unwedge-view", rules)
}

fn main_grants() -> impl Iterator<Item = &'static Grant> + Clone {
    let is_apart = |ability: &Ability| {
        matches!(
            ability,
            Ability::ReadNeeds
                | Ability::ReadCauses
                | Ability::RestartPods
                | Ability::TryPods
                | Ability::Report
                | Ability::History
        )
    };
    let optional = OPTIONAL
        .iter()
        .filter(move |(ability, _)| !is_apart(ability));
    ALWAYS.iter().chain(optional.map(|(_, grant)| grant))
}

fn grants_for(wanted: Ability) -> impl Iterator<Item = &'static Grant> + Clone {
    OPTIONAL
        .iter()
        .filter(move |(ability, _)| *ability == wanted)
        .map(|(_, grant)| grant)
}

fn reads() -> Vec<Value> {
    let mut rules = Vec::new();
    for grant in main_grants().chain(grants_for(Ability::ReadNeeds)) {
        let verbs: Vec<&str> = grant
            .verbs
            .iter()
            .copied()
            .filter(|verb| is_read(verb))
            .collect();
        if !verbs.is_empty() {
            rules.push(rule(grant, &verbs));
        }
    }
    rules
}

fn rule(grant: &Grant, verbs: &[&str]) -> Value {
    let mut rule =
        json!({"apiGroups": [grant.group], "resources": grant.resources, "verbs": verbs});
    if !grant.names.is_empty() {
        rule["resourceNames"] = json!(grant.names);
    }
    rule
}

/// A Role if its grants are for one namespace.
fn role(name: &str, mut grants: impl Iterator<Item = &'static Grant> + Clone) -> Value {
    let mut role = cluster_role(
        name,
        grants
            .clone()
            .map(|grant| rule(grant, grant.verbs))
            .collect(),
    );
    if let Some(namespace) = grants.find_map(|grant| grant.namespace) {
        role["kind"] = json!("Role");
        role["metadata"]["namespace"] = json!(namespace);
    }
    role
}

fn cluster_role(name: &str, rules: Vec<Value>) -> Value {
    json!({"apiVersion": format!("{GROUP}/v1"), "kind": "ClusterRole", "metadata": {"name": name}, "rules": rules})
}

fn with_binding(role: Value) -> [Value; 2] {
    let binding = binding(&role, "", &user());
    [role, binding]
}

/// It has the role's name, and then the suffix.
pub fn binding(role: &Value, suffix: &str, subject: &Value) -> Value {
    let [kind, name] =
        [&role["kind"], &role["metadata"]["name"]].map(|field| field.as_str().unwrap_or_default());
    let mut metadata = role["metadata"].clone();
    metadata["name"] = json!(format!("{name}{suffix}"));
    json!({
        "apiVersion": format!("{GROUP}/v1"),
        "kind": format!("{kind}Binding"),
        "metadata": metadata,
        "roleRef": {"apiGroup": GROUP, "kind": kind, "name": name},
        "subjects": [subject],
    })
}
