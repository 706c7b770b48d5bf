//! The exemption as data, and as the match condition that enforces it. The webhook is called when the
//! condition is true.

use std::collections::BTreeSet;

use super::vital::infrastructure_resources;
use crate::model::Namespace;

pub const DROP: &str = "false";
/// The user name in the agent's minted certificate.
pub const AGENT_USER: &str = "unwedge";

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Exemption {
    pub namespaces: BTreeSet<Namespace>,
    /// Let an administrator's drain finish.
    pub drain: bool,
    /// Let the agent uncordon its node.
    pub uncordon: bool,
}

impl Exemption {
    /// Reads an expression back. `None` for one that this release would not have written.
    pub fn parse(expression: &str) -> Option<Self> {
        let (_, rest) = expression.split_once("request.namespace in [")?;
        let (names, _) = rest.split_once(']')?;
        let namespaces = names
            .split(", ")
            .map(|quoted| quoted.trim_matches('\'').parse().ok());
        let exemption = Self {
            namespaces: namespaces.collect::<Option<_>>()?,
            drain: expression.contains(DRAIN),
            uncordon: expression.contains(&format!("'system:kube-scheduler', '{AGENT_USER}'")),
        };
        (exemption.expression() == expression).then_some(exemption)
    }

    /// Lets through whatever either does.
    pub fn union(&self, other: &Self) -> Self {
        Self {
            namespaces: &self.namespaces | &other.namespaces,
            drain: self.drain || other.drain,
            uncordon: self.uncordon || other.uncordon,
        }
    }

    /// Fields that may be absent are guarded by `has()`: an error would refuse the request, or skip a
    /// fail-open webhook.
    pub fn expression(&self) -> String {
        let namespaces = list(&self.namespaces);
        let resources = list(infrastructure_resources());
        let agent = self.uncordon.then_some(AGENT_USER);
        let users = list(
            ["system:kube-controller-manager", "system:kube-scheduler"]
                .into_iter()
                .chain(agent),
        );
        let accounts = self
            .namespaces
            .iter()
            .map(|name| format!("system:serviceaccounts:{name}"));
        let groups = list(
            ["system:nodes".to_owned(), "system:bootstrappers".to_owned()]
                .into_iter()
                .chain(accounts),
        );
        let drain = if self.drain { DRAIN } else { "" };
        format!(
            "request.operation == 'CONNECT' || !(\
             request.userInfo.username in ['system:apiserver', 'system:serviceaccount:kube-system:pod-garbage-collector'] \
             || has(request.namespace) && request.namespace in {namespaces} \
             || has(request.userInfo.groups) && (\
             'system:masters' in request.userInfo.groups \
             && (!has(request.namespace) || request.resource.resource == 'namespaces') \
             || request.resource.resource in {resources} \
             && (request.userInfo.username in {users} || request.userInfo.groups.exists(g, g in {groups})){drain}))"
        )
    }
}

/// An eviction ends only when the kubelet has reported the pod's end and deleted it.
const DRAIN: &str = " || request.resource.resource == 'pods' && (\
    'system:masters' in request.userInfo.groups && has(request.subResource) && request.subResource == 'eviction' \
    || 'system:nodes' in request.userInfo.groups \
    && (request.operation == 'DELETE' || has(request.subResource) && request.subResource == 'status'))";

fn list<T: std::fmt::Display>(items: impl IntoIterator<Item = T>) -> String {
    let quoted: Vec<String> = items.into_iter().map(|item| format!("'{item}'")).collect();
    format!("[{}]", quoted.join(", "))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_expression_reads_back_unless_it_was_altered() {
        for (drain, uncordon) in [(false, false), (true, false), (false, true), (true, true)] {
            let namespaces = ["kube-system", "unwedge"]
                .map(|name| name.parse().unwrap())
                .into();
            let exemption = Exemption {
                namespaces,
                drain,
                uncordon,
            };
            let expression = exemption.expression();
            assert_eq!(Exemption::parse(&expression), Some(exemption));
            assert_eq!(Exemption::parse(&format!("{expression} && false")), None);
        }
        assert_eq!(Exemption::parse(DROP), None);
    }
}
