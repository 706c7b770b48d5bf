//! The match condition that enforces an exemption. The webhook is called when the condition is true.
//!
//! The text may change in any release, since nothing reads it back.

use std::collections::BTreeSet;

use super::request::Admission;
use super::rules::split;
use super::writes::infrastructure_resources;
use crate::model::{Exemption, Namespace, User};

pub const API_SERVER_USER: &str = "system:apiserver";
/// The user name in the agent's minted certificate.
pub const AGENT_USER: &str = "unwedge";

impl Exemption {
    /// Whether a request skips the webhook: the negation of [`Self::expression`]. `None` if that depends on
    /// a user who is unknown. The API server and the pod garbage collector are not among those.
    pub fn spares(&self, admission: &Admission) -> Option<bool> {
        if let Some(user) = admission.user {
            return Some(self.spares_user(user, admission));
        }
        if self.spares_user(&User::default(), admission) {
            return Some(true);
        }
        let anyone = User {
            name: self.node_writers.first().cloned().unwrap_or_default(),
            groups: vec!["system:masters".into(), "system:nodes".into()],
        };
        (!self.spares_user(&anyone, admission)).then_some(false)
    }

    fn spares_user(&self, user: &User, admission: &Admission) -> bool {
        let Admission {
            request, namespace, ..
        } = admission;
        let (resource, subresource) = split(request.resource);
        let is_within = |names: &BTreeSet<Namespace>| {
            names.iter().any(|name| Some(name.as_str()) == *namespace)
        };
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
        if [API_SERVER_USER, POD_COLLECTOR].contains(&&*user.name) || is_within(&self.namespaces) {
            return true;
        }
        if is_admin && (namespace.is_none() || resource == "namespaces") {
            return true;
        }
        let builds_the_cluster = is_component
            || is_agent && self.uncordon
            || user.is_in("system:bootstrappers")
            || is_account_of(&self.reached());
        if builds_the_cluster && infrastructure_resources().contains(resource) {
            return true;
        }
        if (request.group, resource) == ("", "nodes") && self.node_writers.contains(&user.name) {
            return true;
        }
        let ends_a_pod = (is_admin || is_node) && subresource == "eviction"
            || is_node && (request.operation == "DELETE" || subresource == "status");
        if self.drain && resource == "pods" && ends_a_pod {
            return true;
        }
        let runs_the_network = is_component
            || is_agent
            || user.is_in("system:serviceaccounts:kube-system")
            || is_account_of(&self.network);
        if runs_the_network && is_within(&self.network) {
            return true;
        }
        let is_custom = request.group.contains('.') && !request.group.ends_with(".k8s.io");
        namespace.is_none() && is_custom && is_account_of(&self.operators)
    }

    /// Fields that may be absent are guarded by `has()`: an error would refuse the request, or skip a
    /// fail-open webhook.
    pub fn expression(&self) -> String {
        let namespaces = list(&*self.namespaces);
        let resources = list(infrastructure_resources());
        let agent = self.uncordon.then_some(AGENT_USER);
        let users = list(
            ["system:kube-controller-manager", "system:kube-scheduler"]
                .into_iter()
                .chain(agent),
        );
        let groups = groups(&["system:nodes", "system:bootstrappers"], &self.reached());
        let drain = if self.drain { DRAIN } else { "" };
        let network = self.network_clause();
        let operators = self.operators_clause();
        let node_writers = self.node_writers_clause();
        format!(
            "request.operation == 'CONNECT' || !(\
             request.userInfo.username in ['system:apiserver', '{POD_COLLECTOR}'] \
             || has(request.namespace) && request.namespace in {namespaces} \
             || has(request.userInfo.groups) && (\
             'system:masters' in request.userInfo.groups \
             && (!has(request.namespace) || request.resource.resource == 'namespaces') \
             || request.resource.resource in {resources} \
             && (request.userInfo.username in {users} || request.userInfo.groups.exists(g, g in {groups}))\
             {drain}{network}{operators}{node_writers}))"
        )
    }

    fn network_clause(&self) -> String {
        if self.network.is_empty() {
            return String::new();
        }
        let namespaces = list(&self.network);
        let groups = groups(
            &["system:nodes", "system:serviceaccounts:kube-system"],
            &self.network,
        );
        format!(
            " || has(request.namespace) && request.namespace in {namespaces} \
             && (request.userInfo.username in ['{AGENT_USER}', 'system:kube-controller-manager', 'system:kube-scheduler'] \
             || request.userInfo.groups.exists(g, g in {groups}))"
        )
    }

    fn node_writers_clause(&self) -> String {
        if self.node_writers.is_empty() {
            return String::new();
        }
        format!(
            " || request.resource.group == '' && request.resource.resource == 'nodes' && request.userInfo.username in {}",
            list(&self.node_writers)
        )
    }

    fn operators_clause(&self) -> String {
        if self.operators.is_empty() {
            return String::new();
        }
        format!("{CUSTOM_KINDS_BY}{})", groups(&[], &self.operators))
    }
}

const POD_COLLECTOR: &str = "system:serviceaccount:kube-system:pod-garbage-collector";
const ACCOUNTS: &str = "system:serviceaccounts:";
const CUSTOM_KINDS_BY: &str = " || !has(request.namespace) \
    && request.resource.group.contains('.') && !request.resource.group.endsWith('.k8s.io') \
    && request.userInfo.groups.exists(g, g in ";

/// An eviction ends only when the kubelet has reported the pod's end and deleted it.
const DRAIN: &str = " || request.resource.resource == 'pods' && (\
    'system:masters' in request.userInfo.groups && has(request.subResource) && request.subResource == 'eviction' \
    || 'system:nodes' in request.userInfo.groups \
    && (request.operation == 'DELETE' || has(request.subResource) && request.subResource in ['status', 'eviction']))";

/// These groups, and those of the ServiceAccounts of these namespaces.
fn groups(fixed: &[&str], namespaces: &BTreeSet<Namespace>) -> String {
    let accounts = namespaces.iter().map(|name| format!("{ACCOUNTS}{name}"));
    list(fixed.iter().map(ToString::to_string).chain(accounts))
}

fn list<T: std::fmt::Display>(items: impl IntoIterator<Item = T>) -> String {
    let quoted: Vec<String> = items.into_iter().map(|item| format!("'{item}'")).collect();
    format!("[{}]", quoted.join(", "))
}
