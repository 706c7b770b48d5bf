//! Which writes skip an exempted webhook, as data.

use std::collections::BTreeSet;
use std::rc::Rc;

use serde::{Deserialize, Serialize};

use super::Namespace;

/// The match condition that every write skips.
pub const DROP: &str = "false";

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Exemption {
    /// Anyone may write there.
    pub namespaces: Rc<BTreeSet<Namespace>>,
    /// Those of a CNI or the Service proxy. Only system components and their own ServiceAccounts may write there.
    pub network: BTreeSet<Namespace>,
    /// Their ServiceAccounts may write custom kinds that have no namespace.
    pub operators: BTreeSet<Namespace>,
    /// The users who may write nodes, while the backend lacks one.
    #[serde(rename = "nodeWriters", skip_serializing_if = "BTreeSet::is_empty")]
    pub node_writers: BTreeSet<String>,
    /// Let a drain by an administrator, or by the node itself, finish.
    pub drain: bool,
    /// Let the agent uncordon its node.
    pub uncordon: bool,
}

impl Exemption {
    /// The namespaces in which controllers can work.
    pub fn reached(&self) -> BTreeSet<Namespace> {
        &*self.namespaces | &self.network
    }

    pub fn reaches(&self, namespace: &Namespace) -> bool {
        self.namespaces.contains(namespace) || self.network.contains(namespace)
    }

    /// Lets through whatever either does.
    pub fn union(&self, other: &Self) -> Self {
        Self {
            namespaces: Rc::new(&*self.namespaces | &other.namespaces),
            network: &self.network | &other.network,
            operators: &self.operators | &other.operators,
            node_writers: &self.node_writers | &other.node_writers,
            drain: self.drain || other.drain,
            uncordon: self.uncordon || other.uncordon,
        }
    }

    /// For an opening whose record is lost, or is from before records held the exemption. These markers are from the
    /// released texts, and must not follow later ones.
    pub fn of_released_text(expression: &str) -> Option<Self> {
        const IN_NAMESPACES: &str = "request.namespace in ";
        const OPERATORS: &str = "endsWith('.k8s.io') && request.userInfo.groups.exists(g, g in ";
        let text = expression
            .strip_prefix("request.operation == 'CONNECT' || !(")?
            .strip_suffix("))")?;
        Some(Self {
            namespaces: listed_after(IN_NAMESPACES, 1, "", text)?.into(),
            network: listed_after(IN_NAMESPACES, 2, "", text)?,
            operators: listed_after(OPERATORS, 1, "system:serviceaccounts:", text)?,
            node_writers: BTreeSet::new(),
            drain: text.contains("request.subResource == 'eviction'"),
            uncordon: text.contains("'system:kube-scheduler', 'unwedge'"),
        })
    }
}

/// An exemption as it stands on a webhook.
#[derive(Clone, Debug)]
pub struct Compiled {
    pub expression: Rc<str>,
    /// From the record. `None` where that does not say.
    pub recorded: Option<Rc<Exemption>>,
}

/// An older agent drops the exemption from a record that it rewrites, which changes nothing.
impl PartialEq for Compiled {
    fn eq(&self, other: &Self) -> bool {
        self.expression == other.expression
    }
}

impl Compiled {
    /// `None` for an unrecorded expression that no release has written.
    pub fn exemption(&self) -> Option<Rc<Exemption>> {
        let by_text = || Exemption::of_released_text(&self.expression).map(Rc::new);
        self.recorded.clone().or_else(by_text)
    }
}

/// The namespaces in the list that follows the nth `marker`, each after a prefix. Empty without the marker.
fn listed_after(
    marker: &str,
    nth: usize,
    prefix: &str,
    expression: &str,
) -> Option<BTreeSet<Namespace>> {
    let Some(rest) = expression.split(marker).nth(nth) else {
        return Some(BTreeSet::new());
    };
    let (names, _) = rest.strip_prefix('[')?.split_once(']')?;
    let mut namespaces = BTreeSet::new();
    for quoted in names.split(", ") {
        namespaces.insert(
            quoted
                .trim_matches('\'')
                .strip_prefix(prefix)?
                .parse()
                .ok()?,
        );
    }
    Some(namespaces)
}
