//! Kyverno's own settings, from its admission controller's Deployment and its ConfigMap.

use serde::de::DeserializeOwned;
use serde_json::Value;
use unwedge_core::model::{Address, MatchCondition, NAME_LABEL, Requirement, Selector, Webhook};

use crate::json::{each, typed, without_nulls};

pub struct Install {
    /// What the webhook of a classic policy starts from.
    pub(super) template: Webhook,
    pub(super) ignores_failures: bool,
    pub(super) spares_bootstrap: bool,
}

impl Install {
    pub fn is_controller(deployment: &Value) -> bool {
        let labels = &deployment["metadata"]["labels"];
        labels["app.kubernetes.io/component"] == "admission-controller"
            && labels.to_string().contains("kyverno")
    }

    pub fn of_chart_defaults() -> Self {
        let mut template = Webhook::default();
        template.client.target.address = Address::Service {
            namespace: "kyverno".into(),
            name: "kyverno-svc".into(),
            port: 443,
        };
        template.namespace_selector = Selector {
            match_expressions: vec![Requirement {
                key: NAME_LABEL.into(),
                operator: "NotIn".into(),
                values: vec!["kube-system".into(), "kyverno".into()],
            }],
            ..Selector::default()
        };
        Self {
            template,
            ignores_failures: false,
            spares_bootstrap: false,
        }
    }

    /// The error says why its webhooks cannot be worked out.
    pub fn read(deployment: &Value, fallback: &str, config_maps: &[Value]) -> Result<Self, String> {
        let containers = &deployment["spec"]["template"]["spec"]["containers"];
        let all = |list: &'static str| each(containers).flat_map(move |one| each(&one[list]));
        let variable = |name: &str| all("env").find(|one| one["name"] == name)?["value"].as_str();
        let flag = |name: &str| {
            let value = |argument: &Value| match argument
                .as_str()?
                .trim_start_matches('-')
                .strip_prefix(name)?
            {
                "" => Some("true".to_owned()),
                rest => rest.strip_prefix('=').map(String::from),
            };
            all("args").filter_map(value).next_back()
        };
        if flag("autoUpdateWebhooks").is_some_and(|value| value != "true") {
            return Err("without --autoUpdateWebhooks it has every write sent to it, in any namespace, so it would block its own start".into());
        }
        if flag("serverIP").is_some() {
            return Err("with --serverIP, no Service is known to be behind its webhooks".into());
        }

        let namespace_of = |object: &Value| {
            object["metadata"]["namespace"]
                .as_str()
                .unwrap_or(fallback)
                .to_owned()
        };
        let (namespace, name) = (
            namespace_of(deployment),
            variable("INIT_CONFIG").unwrap_or("kyverno"),
        );
        let is_its_own =
            |one: &&Value| one["metadata"]["name"] == name && namespace_of(one) == namespace;
        let Some(config) = config_maps.iter().rfind(is_its_own) else {
            return Err(format!(
                "its ConfigMap {namespace}/{name} is not in the input"
            ));
        };
        // That key holds the two selectors, under the names that a webhook has for them.
        let mut template: Webhook = setting(config, "webhooks", Value::is_object)?;
        template.match_conditions =
            setting::<Vec<MatchCondition>>(config, "matchConditions", Value::is_array)?;
        template.timeout_seconds = flag("webhookTimeout").and_then(|value| value.parse().ok());
        template.client.target.address = Address::Service {
            namespace,
            name: variable("KYVERNO_SVC").unwrap_or("kyverno-svc").into(),
            port: flag("servicePort")
                .and_then(|value| value.parse().ok())
                .unwrap_or(443),
        };
        Ok(Self {
            template,
            ignores_failures: flag("forceFailurePolicyIgnore").is_some_and(|value| value == "true"),
            spares_bootstrap: flag("excludeBootstrapResources")
                .is_some_and(|value| value == "true"),
        })
    }
}

fn setting<T: DeserializeOwned + Default>(
    config: &Value,
    key: &str,
    fits: fn(&Value) -> bool,
) -> Result<T, String> {
    let Some(text) = config["data"][key].as_str() else {
        return Ok(T::default());
    };
    let value = serde_json::from_slice(text.as_bytes()).ok().filter(fits);
    value
        .and_then(|value| typed(&without_nulls(value)).ok())
        .ok_or_else(|| {
            format!(
                "the key {key} of its ConfigMap is not in the form that Kyverno 1.13 and later read"
            )
        })
}
