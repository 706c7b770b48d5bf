//! The match condition that enforces an exemption. The webhook is called when the condition is true.
//!
//! The text may change in any release, since nothing reads it back. `report` has the same logic in Rust.

use std::collections::BTreeSet;

use super::writes::INFRASTRUCTURE_RESOURCES;
use crate::model::{Exemption, Namespace};

pub const API_SERVER_USER: &str = "system:apiserver";
/// The user name in the agent's minted certificate.
pub const AGENT_USER: &str = "unwedge";

impl Exemption {
    /// Fields that may be absent are guarded by `has()`: an error would refuse the request, or skip a
    /// fail-open webhook.
    pub fn expression(&self) -> String {
        let namespaces = list(&*self.namespaces);
        let resources = list(&*INFRASTRUCTURE_RESOURCES);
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

pub const POD_COLLECTOR: &str = "system:serviceaccount:kube-system:pod-garbage-collector";
pub const ACCOUNTS: &str = "system:serviceaccounts:";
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
