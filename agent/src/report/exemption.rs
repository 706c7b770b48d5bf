//! Which writes skipped an exempted webhook. The lab holds this to what the API server makes of the condition.

use std::collections::BTreeSet;

use unwedge_core::admission::exemption::{ACCOUNTS, AGENT_USER, API_SERVER_USER, POD_COLLECTOR};
use unwedge_core::admission::request::Admission;
use unwedge_core::admission::rules::split;
use unwedge_core::admission::writes::INFRASTRUCTURE_RESOURCES;
use unwedge_core::model::{Exemption, Namespace, User};

/// Whether a request skips the webhook: the negation of [`Exemption::expression`]. `None` if that depends on
/// a user who is unknown. The API server and the pod garbage collector are not among those.
pub fn spares(exemption: &Exemption, admission: &Admission) -> Option<bool> {
    if let Some(user) = admission.user {
        return Some(spares_user(exemption, user, admission));
    }
    if spares_user(exemption, &User::default(), admission) {
        return Some(true);
    }
    let anyone = User {
        name: exemption.node_writers.first().cloned().unwrap_or_default(),
        groups: vec!["system:masters".into(), "system:nodes".into()],
    };
    (!spares_user(exemption, &anyone, admission)).then_some(false)
}

fn spares_user(exemption: &Exemption, user: &User, admission: &Admission) -> bool {
    let Admission {
        request, namespace, ..
    } = admission;
    let (resource, subresource) = split(request.resource);
    let is_within =
        |names: &BTreeSet<Namespace>| names.iter().any(|name| Some(name.as_str()) == *namespace);
    let is_account_of = |names: &BTreeSet<Namespace>| {
        names
            .iter()
            .any(|name| user.is_in(&format!("{ACCOUNTS}{name}")))
    };
    let is_agent = user.name == AGENT_USER;
    let is_admin = user.is_in("system:masters");
    let is_node = user.is_in("system:nodes");
    let is_component = is_node
        || ["system:kube-controller-manager", "system:kube-scheduler"].contains(&&*user.name);

    if request.operation == "CONNECT" {
        return false;
    }
    if [API_SERVER_USER, POD_COLLECTOR].contains(&&*user.name) || is_within(&exemption.namespaces) {
        return true;
    }
    if is_admin && (namespace.is_none() || resource == "namespaces") {
        return true;
    }
    let builds_the_cluster = is_component
        || is_agent && exemption.uncordon
        || user.is_in("system:bootstrappers")
        || is_account_of(&exemption.reached());
    if builds_the_cluster && INFRASTRUCTURE_RESOURCES.contains(resource) {
        return true;
    }
    if (request.group, resource) == ("", "nodes") && exemption.node_writers.contains(&user.name) {
        return true;
    }
    let ends_a_pod = (is_admin || is_node) && subresource == "eviction"
        || is_node && (request.operation == "DELETE" || subresource == "status");
    if exemption.drain && resource == "pods" && ends_a_pod {
        return true;
    }
    let runs_the_network = is_component
        || is_agent
        || user.is_in("system:serviceaccounts:kube-system")
        || is_account_of(&exemption.network);
    if runs_the_network && is_within(&exemption.network) {
        return true;
    }
    let is_custom = request.group.contains('.') && !request.group.ends_with(".k8s.io");
    namespace.is_none() && is_custom && is_account_of(&exemption.operators)
}
