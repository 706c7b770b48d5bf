//! What the agent may do. The shipped RBAC and the self-test both come from this table.

use unwedge_core::model::{CONTROLLER_MANAGER, GUARD_NAME, Policy};

#[derive(Clone, Copy)]
pub struct Grant {
    pub group: &'static str,
    pub resources: &'static [&'static str],
    pub verbs: &'static [&'static str],
    /// The only objects that it applies to. Empty for all.
    pub names: &'static [&'static str],
    /// The only namespace that it applies in.
    pub namespace: Option<&'static str>,
}

pub fn is_read(verb: &str) -> bool {
    matches!(verb, "get" | "list" | "watch")
}

/// What an agent's flags call for.
#[derive(Clone, Copy, Debug)]
pub struct Powers {
    pub opens: bool,
    pub restarts: bool,
    pub uncordons: bool,
}

impl Powers {
    pub const USUAL: Self = Self {
        opens: true,
        restarts: true,
        uncordons: false,
    };

    pub fn of(policy: &Policy) -> Self {
        Self {
            opens: policy.may_open(),
            restarts: policy.restarts,
            uncordons: policy.uncordon,
        }
    }

    pub fn includes(self, ability: Ability) -> bool {
        match ability {
            Ability::ReadRbac
            | Ability::ReadPods
            | Ability::ReadNeeds
            | Ability::ReadCauses
            | Ability::Report => true,
            Ability::RequeueDeployments | Ability::Guard | Ability::History => self.opens,
            Ability::RestartPods | Ability::TryPods => self.opens && self.restarts,
        }
    }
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
        names: &[],
        namespace: None,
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

/// What the agent can do beyond opening and closing. Commit f9d99e9's role has none of it, and heals all
/// the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Ability {
    /// To prove a CNI, and a scale-down by commit f9d99e9.
    ReadRbac,
    ReadPods,
    /// To see what a backend may write, and whether the controllers run.
    ReadNeeds,
    /// To name a pending claim, or an APIService that is unavailable.
    ReadCauses,
    RequeueDeployments,
    RestartPods,
    /// RBAC cannot allow a dry run alone.
    TryPods,
    Guard,
    /// To show `status` that it runs.
    Report,
    History,
}

pub const LEADERS: &[&str] = &[CONTROLLER_MANAGER, "kube-scheduler"];

const GUARD: &[&str] = &[
    "validatingadmissionpolicies",
    "validatingadmissionpolicybindings",
];

/// RBAC can limit `create` to a name only for an apply, as the history is made with.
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
        Ability::RequeueDeployments,
        grant("apps", &["deployments/status"], &["patch"]),
    ),
    (Ability::ReadPods, grant("", &["pods"], &["list"])),
    (
        Ability::ReadNeeds,
        grant(
            "rbac.authorization.k8s.io",
            &["roles", "rolebindings"],
            &["list"],
        ),
    ),
    (
        Ability::ReadNeeds,
        Grant {
            names: LEADERS,
            ..grant("coordination.k8s.io", &["leases"], &["get"])
        },
    ),
    (
        Ability::ReadCauses,
        grant("", &["persistentvolumeclaims"], &["get"]),
    ),
    (
        Ability::ReadCauses,
        grant("apiregistration.k8s.io", &["apiservices"], &["list"]),
    ),
    (Ability::RestartPods, grant("", &["pods"], &["delete"])),
    (Ability::TryPods, grant("", &["pods"], &["create"])),
    (
        Ability::Report,
        Grant {
            namespace: Some("kube-system"),
            ..grant("coordination.k8s.io", &["leases"], &["create", "patch"])
        },
    ),
    (
        Ability::History,
        Grant {
            names: &["unwedge-history"],
            namespace: Some("kube-system"),
            ..grant("", &["configmaps"], &["get", "create", "patch"])
        },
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
        names: &[GUARD_NAME],
        ..grant("admissionregistration.k8s.io", resources, verbs)
    }
}

/// Permissions that a credential lacks, as `verb resource`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Missing {
    pub essential: Vec<String>,
    pub optional: Vec<(Ability, String)>,
    /// It opens nothing, and may not undo what others have opened either.
    pub is_read_only: bool,
}
