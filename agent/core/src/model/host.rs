//! Which Service is behind the host of a `url` or an ExternalName.

use super::names::{Namespace, is_dns_label};

/// A Service that answers to a host.
#[derive(Clone, Debug, PartialEq)]
pub struct Claim {
    pub namespace: Namespace,
    pub name: String,
    /// The host is its ClusterIP or its name in the cluster's DNS, which nothing else can have. Any Service
    /// can list an external address.
    pub is_exclusive: bool,
}

impl Claim {
    /// Reads `NAME.NAMESPACE.svc`. With a domain other than the default it could be a host outside.
    pub fn of_name(host: &str) -> Option<Self> {
        let mut labels = host.trim_end_matches('.').splitn(4, '.');
        let name = labels.next().filter(|name| is_dns_label(name))?;
        let namespace = labels.next()?.parse().ok()?;
        (labels.next()? == "svc").then(|| Self {
            namespace,
            name: name.to_owned(),
            is_exclusive: labels.next().is_none_or(|domain| domain == "cluster.local"),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_clusters_own_names_are_exclusive() {
        for (host, is_exclusive) in [
            ("hook.policy.svc", Some(true)),
            ("hook.policy.svc.cluster.local.", Some(true)),
            ("hook.policy.svc.example.com", Some(false)),
            ("hook.policy", None),
            ("hook.example.com", None),
            ("10.96.0.7", None),
        ] {
            let claim = Claim::of_name(host);
            assert_eq!(
                claim.map(|claim| claim.is_exclusive),
                is_exclusive,
                "{host}"
            );
        }
    }
}
