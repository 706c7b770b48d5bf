//! The change to a webhook's own configuration that would let blocked writes past it.

use unwedge_core::admission::blockage::Blockage;
use unwedge_core::admission::needs::Need;
use unwedge_core::admission::rules::{self, Place};
use unwedge_core::admission::writes::{self, Scope};
use unwedge_core::model::{Namespace, Webhook};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Fix {
    /// To be left out by its `namespaceSelector`.
    pub namespaces: Vec<Namespace>,
    /// No selector reaches these, which have no namespace. They take a match condition, as the rest do.
    pub cluster_resources: Vec<&'static str>,
    /// Leaving `default` out would exempt the tenants in it.
    pub spares_api_server: bool,
    pub spares_drains: bool,
}

impl Fix {
    pub fn of(webhook: &Webhook, blockages: &[Blockage]) -> Self {
        let mut fix = Self::default();
        for Blockage { need, write, .. } in blockages {
            match &write.scope {
                Scope::In(_) if *need == Need::Api => fix.spares_api_server = true,
                Scope::In(name) if !fix.namespaces.contains(name) => {
                    fix.namespaces.push(name.clone())
                }
                Scope::In(_) => {}
                Scope::AnyNamespace => fix.spares_drains = true,
                Scope::Cluster => fix.add_cluster_resources(webhook, *need),
            }
        }
        fix
    }

    /// A blockage names only one write of its need.
    fn add_cluster_resources(&mut self, webhook: &Webhook, need: Need) {
        let other = if need == Need::Network {
            writes::NETWORK_KINDS
        } else {
            writes::JOINING
        };
        for table in [writes::NODES, other] {
            for request in writes::requests(table, Place::Cluster) {
                let (main, _) = rules::split(request.resource);
                if rules::may_match(webhook, &request) && !self.cluster_resources.contains(&main) {
                    self.cluster_resources.push(main);
                }
            }
        }
    }
}
