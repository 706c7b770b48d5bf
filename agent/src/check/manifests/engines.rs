//! Products that register their webhooks as they run, and charts that are not rendered. Kyverno's webhooks are
//! worked out where they can be. The rest is named as not judged.

use std::collections::BTreeSet;

use serde::Serialize;
use serde_json::Value;
use unwedge_core::model::{Configuration, Namespace};
use unwedge_daemon::log::text::some_of;

use super::super::kyverno::{self, Install, Policy};
use crate::json::each;

/// A product, the names of its charts and workloads, and how the name of a configuration that it registers begins.
const AT_RUN_TIME: [(&str, &[&str], &str); 6] = [
    (
        "rancher",
        &["rancher", "rancher-webhook"],
        "rancher.cattle.io",
    ),
    ("capsule", &["capsule"], "capsule-"),
    (
        "longhorn",
        &["longhorn", "longhorn-manager"],
        "longhorn-webhook-",
    ),
    ("kubevirt", &["kubevirt", "virt-operator"], "virt-api-"),
    ("kubewarden", &["kubewarden-controller"], "clusterwide-"),
    ("jspolicy", &["jspolicy"], "jspolicy-"),
];
/// Once rendered, these can be judged.
const POLICY_CHARTS: [&str; 3] = ["kyverno", "kyverno-policies", "gatekeeper"];

#[derive(Serialize)]
pub struct NotJudged {
    pub name: String,
    pub reason: String,
    pub ignored: bool,
}

impl NotJudged {
    pub fn new(name: &str, reason: &str, ignored: bool) -> Self {
        Self {
            name: name.into(),
            reason: reason.into(),
            ignored,
        }
    }
}

/// A chart that a GitOps controller would render.
struct Release {
    /// The kind and name of the object that asks for it.
    by: String,
    chart: String,
    has_values: bool,
}

#[derive(Default)]
pub struct Engines {
    controllers: Vec<Value>,
    config_maps: Vec<Value>,
    releases: Vec<Release>,
    /// The charts that the objects say that they come from.
    rendered: BTreeSet<String>,
    /// The names of the workloads and of their applications.
    running: BTreeSet<String>,
}

#[derive(Default)]
pub struct Outcome {
    pub configurations: Vec<Configuration>,
    pub not_judged: Vec<NotJudged>,
    pub warnings: Vec<String>,
}

impl Engines {
    pub fn note_chart(&mut self, object: &Value) {
        for label in ["helm.sh/chart", "chart"] {
            let Some(chart) = object["metadata"]["labels"][label].as_str() else {
                continue;
            };
            let is_name = |word: &&str| {
                !word
                    .trim_start_matches('v')
                    .starts_with(|first: char| first.is_ascii_digit())
            };
            self.rendered
                .insert(Vec::from_iter(chart.split('-').take_while(is_name)).join("-"));
        }
    }

    pub fn note_workload(&mut self, workload: &Value) {
        let (metadata, labels) = (&workload["metadata"], &workload["metadata"]["labels"]);
        let names = [
            &metadata["name"],
            &labels["app"],
            &labels["app.kubernetes.io/name"],
        ];
        self.running.extend(
            names
                .into_iter()
                .filter_map(Value::as_str)
                .map(String::from),
        );
        let is_the_same =
            |other: &Value| kyverno::qualified_name(other) == kyverno::qualified_name(workload);
        if Install::is_controller(workload) && self.controllers.len() < 2 {
            self.controllers.retain(|other| !is_the_same(other));
            self.controllers.push(workload.clone());
        }
    }

    pub fn note_config_map(&mut self, config_map: Value) {
        let data = &config_map["data"];
        let has_its_keys = ["webhooks", "resourceFilters"]
            .iter()
            .any(|key| data[key].is_string());
        if has_its_keys || config_map["metadata"]["name"] == "kyverno" {
            self.config_maps.push(config_map);
        }
    }

    /// Flux's HelmRelease, Argo CD's Application or ApplicationSet, or k3s's HelmChart.
    pub fn note_release(&mut self, kind: &str, release: &Value) {
        let spec = release
            .pointer("/spec/template/spec")
            .unwrap_or(&release["spec"]);
        for source in each(&spec["sources"]).chain([&spec["source"], spec]) {
            let places = [
                "/chart/spec/chart",
                "/chartRef/name",
                "/chart",
                "/path",
                "/repoURL",
            ];
            let is_named = |path: &&str| !matches!(*path, "" | ".");
            let path = places
                .iter()
                .filter_map(|place| source.pointer(place)?.as_str())
                .find(is_named);
            let Some(chart) = path.and_then(|path| path.trim_end_matches('/').rsplit('/').next())
            else {
                continue;
            };
            let keys = [
                "values",
                "valuesFrom",
                "valuesContent",
                "set",
                "postRenderers",
                "helm",
                "path",
            ];
            self.releases.push(Release {
                by: format!("{kind} {}", kyverno::qualified_name(release)),
                chart: chart.into(),
                has_values: keys.iter().any(|key| !source[key].is_null()),
            });
        }
    }

    /// `given` are the configurations among the manifests.
    pub fn resolve(
        &mut self,
        given: &[Configuration],
        policies: &[Policy],
        fallback: Option<&Namespace>,
    ) -> Outcome {
        let mut outcome = Outcome::default();
        let mut name =
            |name: &str, reason: &str| outcome.not_judged.push(NotJudged::new(name, reason, false));
        if !self.controllers.is_empty() {
            self.rendered.insert("kyverno".into());
        }
        self.releases
            .retain(|release| !self.rendered.contains(&release.chart));
        for (product, names, registered) in AT_RUN_TIME {
            let is_installed = names.iter().any(|name| self.running.contains(*name))
                || self
                    .releases
                    .iter()
                    .any(|release| names.contains(&&*release.chart));
            if is_installed
                && !given
                    .iter()
                    .any(|config| config.id.name.starts_with(registered))
            {
                name(
                    product,
                    "it registers its webhooks as it runs. Run check on a cluster that has it",
                );
            }
        }
        let mut others = Vec::new();
        for Release { by, chart, .. } in &self.releases {
            if POLICY_CHARTS.contains(&&**chart) {
                name(
                    chart,
                    &format!("{by} installs it. Add what helm template prints for its values"),
                );
            } else if !AT_RUN_TIME
                .iter()
                .any(|(_, names, _)| names.contains(&&**chart))
            {
                others.push(by);
            }
        }
        if !others.is_empty() {
            outcome.warnings.push(format!(
                "what these would install is not in the input: {}",
                some_of(others)
            ));
        }
        if let Err(reason) = self.add_kyverno(given, policies, fallback, &mut outcome) {
            outcome
                .not_judged
                .push(NotJudged::new("kyverno", &reason, false));
        }
        outcome
    }

    fn add_kyverno(
        &self,
        given: &[Configuration],
        policies: &[Policy],
        fallback: Option<&Namespace>,
        outcome: &mut Outcome,
    ) -> Result<(), String> {
        if given.iter().any(kyverno::is_registered) {
            if !policies.is_empty() {
                outcome.warnings.push("Kyverno's configurations are in the input, and are judged as they stand, whatever the policies say".into());
            }
            return Ok(());
        }
        let has_unseen_values = self
            .releases
            .iter()
            .any(|release| release.chart == "kyverno" && release.has_values);
        let install = match &self.controllers[..] {
            [] if policies.is_empty() || has_unseen_values => return Ok(()),
            [] => {
                outcome.warnings.push("Kyverno's chart is not in the input, so its policies are judged under the chart's defaults".into());
                Install::of_chart_defaults()
            }
            [controller] => Install::read(
                controller,
                fallback.map_or("kyverno", Namespace::as_str),
                &self.config_maps,
            )?,
            _ => return Err("the input installs it more than once".into()),
        };
        if policies.is_empty() {
            return Err("its webhooks come from its policies, and the input has none that takes part in admission".into());
        }
        outcome
            .configurations
            .extend(kyverno::register(&install, policies));
        Ok(())
    }
}
