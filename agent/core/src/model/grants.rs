//! What RBAC says of ServiceAccounts.

use std::collections::BTreeSet;

use serde::Deserialize;

use super::names::Namespace;

/// What ClusterRoleBindings prove, which no tenant can make. Only ServiceAccounts that are bound by name count.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Grants {
    /// The namespaces with a ServiceAccount that may create webhook configurations. Whoever can write a
    /// Deployment there can run as that account, and so is no tenant.
    pub privileged: BTreeSet<Namespace>,
    /// The ServiceAccounts that may write nodes, or a CNI's record of a node.
    pub node_writers: BTreeSet<(Namespace, String)>,
}

/// One rule of a Role or a ClusterRole.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct RoleRule {
    pub api_groups: Vec<String>,
    pub resources: Vec<String>,
    pub resource_names: Vec<String>,
    pub verbs: Vec<String>,
}
