//! What cluster-wide RBAC proves of a namespace. No tenant can make a ClusterRoleBinding.

use std::collections::BTreeSet;

use super::names::Namespace;

/// Only ServiceAccounts that are bound by name count.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Grants {
    /// The namespaces with a ServiceAccount that may create webhook configurations. Whoever can write a
    /// Deployment there can run as that account, and so is no tenant.
    pub privileged: BTreeSet<Namespace>,
    /// The ServiceAccounts that may write nodes, or a CNI's record of a node.
    pub node_writers: BTreeSet<(Namespace, String)>,
}
