//! What the roles and bindings among the manifests give a ServiceAccount.

use std::collections::BTreeMap;

use serde_json::Value;
use unwedge_core::model::{Grants, Namespace, RoleRule};
use unwedge_daemon::observe::rbac::{self, Binding, Reference};

use crate::json::{optional, typed};

/// Every cluster has these roles, and they allow no write that admission stores.
const READ_ONLY: [&str; 3] = [
    "view",
    "system:auth-delegator",
    "extension-apiserver-authentication-reader",
];

/// By kind and name. Charts often leave a Role's namespace out, so namesakes count together.
type RoleId = (String, String);

#[derive(Default)]
pub struct Rbac {
    /// `None` for an aggregated role, to which any other chart can add.
    roles: BTreeMap<RoleId, Option<Vec<RoleRule>>>,
    /// By the account's name: its namespace, which may be empty, and the role.
    of_accounts: BTreeMap<String, Vec<(String, RoleId)>>,
    /// By the group's name.
    of_groups: BTreeMap<String, Vec<(String, RoleId)>>,
    /// The accounts that a ClusterRoleBinding names, with its role.
    cluster_wide: Vec<(Namespace, String, RoleId)>,
}

impl Rbac {
    pub fn add_role(&mut self, kind: &str, role: &Value) -> Result<(), String> {
        let name = role["metadata"]["name"].as_str().unwrap_or_default();
        let all = self
            .roles
            .entry((kind.into(), name.into()))
            .or_insert(Some(Vec::new()));
        let rules: Vec<RoleRule> = optional(&role["rules"])?;
        match all {
            Some(all) if role["aggregationRule"].is_null() => all.extend(rules),
            _ => *all = None,
        }
        Ok(())
    }

    pub fn add_binding(&mut self, kind: &str, binding: &Value) -> Result<(), String> {
        let Binding { role_ref, subjects } = typed(binding)?;
        let role = (role_ref.kind, role_ref.name);
        for subject in subjects.into_iter().flatten() {
            let account = rbac::account(&subject);
            if let Some((namespace, name)) =
                account.clone().filter(|_| kind == "ClusterRoleBinding")
            {
                self.cluster_wide.push((namespace, name, role.clone()));
            }
            let Reference {
                kind,
                name,
                namespace,
            } = subject;
            let (namespace, name) =
                account.map_or((namespace, name), |(own, name)| (own.to_string(), name));
            let bound = if kind == "Group" {
                &mut self.of_groups
            } else {
                &mut self.of_accounts
            };
            bound
                .entry(name)
                .or_default()
                .push((namespace, role.clone()));
        }
        Ok(())
    }

    pub fn grants(&self) -> Grants {
        let any = || vec!["*".to_owned()];
        let everything = [RoleRule {
            api_groups: any(),
            resources: any(),
            verbs: any(),
            ..RoleRule::default()
        }];
        let mut grants = Grants::new();
        for (namespace, account, role) in &self.cluster_wide {
            let rules = match self.roles.get(role) {
                Some(Some(rules)) => rules.as_slice(),
                None if role.1 == "cluster-admin" => &everything,
                _ => &[],
            };
            let powers = rbac::powers(&role.1, rules).into_iter();
            grants.extend(powers.map(|power| (power, namespace.clone(), account.clone())));
        }
        grants
    }

    /// `None` unless the manifests hold them all. One that runs as `default` has asked for no rights.
    pub fn rules_of(&self, namespace: &Namespace, account: &str) -> Option<Vec<RoleRule>> {
        let mut own = Vec::from_iter(self.of_accounts.get(account).into_iter().flatten());
        own.retain(|(its, _)| its.is_empty() || its == namespace.as_str());
        if own.is_empty() && account != "default" {
            return None;
        }
        let groups = rbac::groups_in(namespace);
        own.extend(
            groups
                .iter()
                .filter_map(|group| self.of_groups.get(group))
                .flatten(),
        );
        let mut rules = Vec::new();
        for (_, role) in own
            .into_iter()
            .filter(|(_, (_, name))| !READ_ONLY.contains(&name.as_str()))
        {
            rules.extend(self.roles.get(role)?.clone()?);
        }
        Some(rules)
    }
}
