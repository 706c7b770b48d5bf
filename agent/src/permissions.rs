//! What the agent may do. The shipped RBAC and the self-test both come from this table.

pub struct Grant {
    pub group: &'static str,
    pub resources: &'static [&'static str],
    pub verbs: &'static [&'static str],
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

/// To recognise a stop by the first release whose backend has deleted its own configurations. That release's
/// role lacks it and heals all the same, so the self-test leaves it out.
pub const OPTIONAL: &[Grant] = &[grant(
    "rbac.authorization.k8s.io",
    &["clusterroles", "clusterrolebindings"],
    &["list"],
)];
