//! Who usually makes each write of a recovery, where each controller has its own ServiceAccount.

use super::rules::{Request, split};
use crate::model::User;

/// Empty where it could be anyone.
pub fn of(request: &Request, namespace: Option<&str>) -> Vec<User> {
    let user = |name: &str, groups: &[&str]| User {
        name: name.to_owned(),
        groups: groups
            .iter()
            .chain(&["system:authenticated"])
            .map(|group| (*group).to_owned())
            .collect(),
    };
    let controller = |name: &str| {
        let groups = [
            "system:serviceaccounts",
            "system:serviceaccounts:kube-system",
        ];
        user(
            &format!("system:serviceaccount:kube-system:{name}-controller"),
            &groups,
        )
    };
    let node = || user("system:node:any", &["system:nodes"]);
    let scheduler = || user("system:kube-scheduler", &[]);
    match (request.operation, split(request.resource), namespace) {
        (_, ("endpoints" | "endpointslices", _), Some("default")) => {
            vec![user("system:apiserver", &["system:masters"])]
        }
        (_, ("endpointslices", _), _) => vec![controller("endpointslice")],
        (_, ("endpoints", _), _) => vec![controller("endpoint")],
        ("CREATE", ("pods", ""), _) => ["replicaset", "daemon-set", "statefulset"]
            .map(controller)
            .into(),
        (_, ("pods", "binding"), _) => vec![scheduler()],
        (
            _,
            ("pods", "" | "status") | ("serviceaccounts", "token") | ("nodes" | "csinodes", _),
            _,
        ) => vec![node()],
        (_, ("replicasets" | "deployments", _), _) => vec![controller("deployment")],
        (_, ("leases", _), Some("kube-node-lease")) => vec![node()],
        (_, ("leases", _), Some("kube-system")) => {
            vec![user("system:kube-controller-manager", &[]), scheduler()]
        }
        (_, ("certificatesigningrequests", ""), _) => {
            vec![user("system:bootstrap:any", &["system:bootstrappers"])]
        }
        (_, ("certificatesigningrequests", _), _) => vec![controller("certificate")],
        _ => Vec::new(),
    }
}
