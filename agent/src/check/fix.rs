//! The change to a webhook's own configuration that would let blocked writes past it.

use unwedge_core::admission::blockage::Blockage;
use unwedge_core::admission::needs::Need;
use unwedge_core::admission::rules::{self, Place};
use unwedge_core::admission::writes::{self, Scope};
use unwedge_core::model::{
    MatchCondition, NAME_LABEL, Namespace, OPEN, Requirement, Selector, Webhook,
};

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
                Scope::In(name) => add(&mut fix.namespaces, name.clone()),
                Scope::AnyNamespace => fix.spares_drains = true,
                Scope::Cluster => fix.add_cluster_resources(webhook),
            }
        }
        fix
    }

    pub fn with(mut self, other: &Self) -> Self {
        for namespace in &other.namespaces {
            add(&mut self.namespaces, namespace.clone());
        }
        for resource in &other.cluster_resources {
            add(&mut self.cluster_resources, resource);
        }
        self.spares_api_server |= other.spares_api_server;
        self.spares_drains |= other.spares_drains;
        self
    }

    /// A blockage names only one write of its need, and manifests seldom show which CNI a node waits for.
    fn add_cluster_resources(&mut self, webhook: &Webhook) {
        for table in [writes::NODES, writes::JOINING, writes::NETWORK_KINDS] {
            for request in writes::requests(table, Place::Cluster) {
                if rules::may_match(webhook, &request) {
                    add(
                        &mut self.cluster_resources,
                        rules::split(request.resource).0,
                    );
                }
            }
        }
    }

    /// The selector, with these namespaces left out too. It has one list of the names that it leaves out.
    pub fn selector(&self, present: &Selector) -> Selector {
        let mut selector = present.clone();
        let is_the_list = |one: &mut Requirement| one.key == NAME_LABEL && one.operator == "NotIn";
        let lists = selector.match_expressions.extract_if(.., is_the_list);
        let new = self.namespaces.iter().map(Namespace::to_string);
        let mut values = Vec::new();
        for name in lists.flat_map(|list| list.values).chain(new) {
            add(&mut values, name);
        }
        if !values.is_empty() {
            selector.match_expressions.push(Requirement {
                key: NAME_LABEL.into(),
                operator: "NotIn".into(),
                values,
            });
        }
        selector
    }

    /// Those that do what no selector can, by name.
    pub fn expressions(&self) -> Vec<(&'static str, String)> {
        let mut all = Vec::new();
        if !self.cluster_resources.is_empty() {
            let resources = self.cluster_resources.join("', '");
            all.push((
                "spare-nodes",
                format!("!(request.resource.resource in ['{resources}'])"),
            ));
        }
        if self.spares_api_server {
            all.push((
                "spare-api-server",
                "request.userInfo.username != 'system:apiserver'".into(),
            ));
        }
        if self.spares_drains {
            let ends_a_pod = "request.resource.resource == 'pods' && (has(request.subResource) && request.subResource == 'eviction' || 'system:nodes' in request.userInfo.groups)";
            all.push(("spare-drains", format!("!({ends_a_pod})")));
        }
        all
    }

    /// What the selector would do, for where none can be set.
    pub fn namespace_expression(&self) -> Option<(&'static str, String)> {
        let names = Vec::from_iter(self.namespaces.iter().map(Namespace::as_str)).join("', '");
        let expression = format!("!(has(request.namespace) && request.namespace in ['{names}'])");
        (!names.is_empty()).then_some(("spare-namespaces", expression))
    }
}

/// The present conditions without ours, and then the new ones, each under a name that is free.
pub fn merged(present: &[MatchCondition], new: Vec<(&str, String)>) -> Vec<MatchCondition> {
    let mut all = present.to_vec();
    all.retain(|one| one.name != OPEN);
    for (stem, expression) in new {
        let numbered = (2..).map(|number| format!("{stem}-{number}"));
        let mut names = std::iter::once(stem.to_owned()).chain(numbered);
        let name = names.find(|name| all.iter().all(|one| one.name != *name));
        if all.iter().all(|one| *one.expression != expression) {
            let expression = expression.into();
            all.extend(name.map(|name| MatchCondition { name, expression }));
        }
    }
    all
}

fn add<T: PartialEq>(list: &mut Vec<T>, item: T) {
    if !list.contains(&item) {
        list.push(item);
    }
}
