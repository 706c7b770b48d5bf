//! The objects that bear on a webhook. As with an apply, a later one replaces an earlier.

use std::collections::BTreeMap;

use serde_json::Value;
use unwedge_core::model::{Address, Configuration, Kind, Labels, Rule, Webhook, WorkloadKind};
use unwedge_daemon::resources::configurations::{API_VERSION, Listed, Wire};
use unwedge_daemon::resources::objects::{Object, Service, Workload};

use super::super::kyverno::{self, Policy};
use super::engines::Engines;
use super::rbac::Rbac;
use crate::json::typed;

/// Each kind that is read, after its group. Other groups have kinds of the same names.
const KINDS: [(&str, &[&str]); 8] = [
    ("v1", &["Namespace", "Service", "ConfigMap"]),
    ("apps", &["Deployment", "DaemonSet", "StatefulSet"]),
    (
        "rbac.authorization.k8s.io",
        &["Role", "ClusterRole", "RoleBinding", "ClusterRoleBinding"],
    ),
    ("helm.toolkit.fluxcd.io", &["HelmRelease"]),
    ("helm.cattle.io", &["HelmChart"]),
    ("argoproj.io", &["Application", "ApplicationSet"]),
    ("kyverno.io", &["ClusterPolicy", "Policy"]),
    ("policies.kyverno.io", &kyverno::CEL_KINDS),
];

#[derive(Default)]
pub struct Manifests {
    /// By kind and name.
    pub(super) configurations: BTreeMap<String, Configuration>,
    pub(super) namespaces: BTreeMap<String, Labels>,
    /// By namespace, which may be empty, and name.
    pub(super) services: BTreeMap<(String, String), Service>,
    /// By namespace, which may be empty.
    pub(super) workloads: BTreeMap<String, Vec<(WorkloadKind, Workload)>>,
    /// By kind and name.
    pub(super) policies: BTreeMap<String, Option<Policy>>,
    pub(super) rbac: Rbac,
    pub(super) engines: Engines,
    /// Of any kind.
    pub(super) objects: usize,
}

impl Manifests {
    /// The items of a typed list have no `api_version`.
    pub(super) fn is_read(kind: &str, api_version: Option<&str>) -> bool {
        let group = api_version.and_then(|version| version.split('/').next());
        matches!(
            kind,
            "MutatingWebhookConfiguration" | "ValidatingWebhookConfiguration"
        ) || KINDS
            .iter()
            .any(|(own, kinds)| kinds.contains(&kind) && group.is_none_or(|group| group == *own))
    }

    pub(super) fn add(&mut self, kind: &str, value: Value) -> Result<(), String> {
        self.engines.note_chart(&value);
        match kind {
            "MutatingWebhookConfiguration" => self.add_configuration(Kind::Mutating, &value)?,
            "ValidatingWebhookConfiguration" => self.add_configuration(Kind::Validating, &value)?,
            "Namespace" => {
                let Object { metadata } = typed(&value)?;
                self.namespaces.insert(metadata.name, metadata.labels);
            }
            "Service" => {
                let service: Service = typed(&value)?;
                let key = (
                    service.metadata.namespace.clone(),
                    service.metadata.name.clone(),
                );
                self.services.insert(key, service);
            }
            "ConfigMap" => self.engines.note_config_map(value),
            "Deployment" => self.add_workload(WorkloadKind::ReplicaSet, &value)?,
            "DaemonSet" => self.add_workload(WorkloadKind::DaemonSet, &value)?,
            "StatefulSet" => self.add_workload(WorkloadKind::StatefulSet, &value)?,
            "Role" | "ClusterRole" => self.rbac.add_role(kind, &value)?,
            "RoleBinding" | "ClusterRoleBinding" => self.rbac.add_binding(kind, &value)?,
            "HelmRelease" | "HelmChart" | "Application" | "ApplicationSet" => {
                self.engines.note_release(kind, &value)
            }
            _ => {
                let key = format!("{kind} {}", kyverno::qualified_name(&value));
                self.policies.insert(key, Policy::read(kind, &value)?);
            }
        }
        Ok(())
    }

    fn add_workload(&mut self, kind: WorkloadKind, value: &Value) -> Result<(), String> {
        self.engines.note_workload(value);
        let workload: Workload = typed(value)?;
        let here = self.workloads.entry(workload.metadata.namespace.clone());
        here.or_default().push((kind, workload));
        Ok(())
    }

    fn add_configuration(&mut self, kind: Kind, value: &Value) -> Result<(), String> {
        if value["apiVersion"]
            .as_str()
            .is_some_and(|own| own != API_VERSION)
        {
            return Err(format!("its apiVersion is not {API_VERSION}"));
        }
        let Listed::Configuration(config) = typed::<Wire>(value)?.classify(kind) else {
            return Ok(());
        };
        let mut config = Configuration::clone(&config);
        for webhook in &mut config.webhooks {
            if webhook.failure_policy.is_empty() {
                webhook.failure_policy = "Fail".into();
            }
            if let Some(flaw) = flaw(webhook) {
                return Err(format!("the webhook {:?} {flaw}", webhook.name));
            }
        }
        self.configurations
            .insert(format!("{kind:?} {}", config.id.name), config);
        Ok(())
    }
}

/// What the API server would refuse, and we would misread.
fn flaw(webhook: &Webhook) -> Option<&'static str> {
    let selectors = [&webhook.namespace_selector, &webhook.object_selector];
    let mut requirements = selectors
        .into_iter()
        .flat_map(|selector| &selector.match_expressions);
    let is_incomplete = |rule: &Rule| {
        [
            &rule.operations,
            &rule.api_groups,
            &rule.api_versions,
            &rule.resources,
        ]
        .iter()
        .any(|list| list.is_empty())
    };
    if webhook.name.is_empty() {
        Some("has no name")
    } else if *webhook.address() == Address::default() {
        Some("has neither a service nor a url")
    } else if !["Fail", "Ignore"].contains(&&*webhook.failure_policy) {
        Some("has a failurePolicy that is neither Fail nor Ignore")
    } else if webhook.rules.iter().any(is_incomplete) {
        Some("has a rule that lacks operations, apiGroups, apiVersions or resources")
    } else if requirements
        .any(|one| !["In", "NotIn", "Exists", "DoesNotExist"].contains(&&*one.operator))
    {
        Some("has a selector with an unknown operator")
    } else {
        None
    }
}
