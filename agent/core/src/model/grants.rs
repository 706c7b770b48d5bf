//! What RBAC says of ServiceAccounts.

use std::collections::BTreeSet;

use serde::Deserialize;

use super::names::Namespace;

/// What only a ClusterRoleBinding can give, which no tenant can make.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Power {
    /// Whoever can write a Deployment beside such an account can run as it, and so is no tenant.
    CreatesWebhooks,
    /// It may write nodes, or a CNI's record of a node.
    ConfiguresNetwork,
    ProxiesServices,
    WritesNodes,
    ProvisionsVolumes,
}

/// Each power, with the namespace and the name of a ServiceAccount that is bound to it by name.
pub type Grants = BTreeSet<(Power, Namespace, String)>;

/// One rule of a Role or a ClusterRole.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct RoleRule {
    pub api_groups: Vec<String>,
    pub resources: Vec<String>,
    pub resource_names: Vec<String>,
    pub verbs: Vec<String>,
}
