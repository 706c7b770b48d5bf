//! What the agent may do. The shipped RBAC and the self-test both come from this table.

use unwedge_core::model::GUARD_NAME;

pub struct Grant {
    pub group: &'static str,
    pub resources: &'static [&'static str],
    pub verbs: &'static [&'static str],
    /// The only object that it applies to.
    pub name: Option<&'static str>,
}

const fn grant(
    group: &'static str,
    resources: &'static [&'static str],
    verbs: &'static [&'static str],
) -> Grant {
    Grant {
        group,
        resources,
        verbs,
        name: None,
    }
}

/// Any agent may have to restore a backup or a replica count, whatever its own remedy.
pub const ALWAYS: &[Grant] = &[
    grant(
        "admissionregistration.k8s.io",
        &[
            "mutatingwebhookconfigurations",
            "validatingwebhookconfigurations",
        ],
        &["get", "list", "watch", "patch", "create", "delete"],
    ),
    grant("", &["events"], &["list", "watch", "create"]),
    grant("", &["namespaces"], &["get"]),
    grant("", &["nodes"], &["list"]),
    grant("", &["services"], &["get", "list"]),
    grant("", &["services/status"], &["patch"]),
    grant("discovery.k8s.io", &["endpointslices"], &["list"]),
    grant(
        "apps",
        &["replicasets", "daemonsets", "statefulsets"],
        &["list"],
    ),
    grant(
        "apps",
        &[
            "replicasets/status",
            "daemonsets/status",
            "statefulsets/status",
        ],
        &["patch"],
    ),
    grant("apps", &["deployments"], &["list", "watch", "patch"]),
];
pub const UNCORDON: &[Grant] = &[
    grant("", &["nodes"], &["patch"]),
    grant("", &["pods"], &["list"]),
];

/// What the agent can do beyond opening and closing. The first release's role has none of it, and heals all
/// the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Ability {
    /// To prove a CNI, and a stop by the first release.
    ReadRbac,
    WakeDeployments,
    RestartPods,
    Guard,
}

const GUARD: &[&str] = &[
    "validatingadmissionpolicies",
    "validatingadmissionpolicybindings",
];

/// RBAC cannot limit `create` to a name.
pub const OPTIONAL: &[(Ability, Grant)] = &[
    (
        Ability::ReadRbac,
        grant(
            "rbac.authorization.k8s.io",
            &["clusterroles", "clusterrolebindings"],
            &["list"],
        ),
    ),
    (
        Ability::WakeDeployments,
        grant("apps", &["deployments/status"], &["patch"]),
    ),
    (
        Ability::RestartPods,
        grant("", &["pods"], &["list", "delete"]),
    ),
    (
        Ability::Guard,
        grant("admissionregistration.k8s.io", GUARD, &["create"]),
    ),
    (Ability::Guard, for_the_guard(GUARD, &["get", "delete"])),
    (
        Ability::Guard,
        for_the_guard(&["validatingadmissionpolicies"], &["patch"]),
    ),
];

const fn for_the_guard(
    resources: &'static [&'static str],
    verbs: &'static [&'static str],
) -> Grant {
    Grant {
        name: Some(GUARD_NAME),
        ..grant("admissionregistration.k8s.io", resources, verbs)
    }
}

/// Permissions that a credential lacks, as `verb resource`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Missing {
    pub essential: Vec<String>,
    pub optional: Vec<(Ability, String)>,
}
