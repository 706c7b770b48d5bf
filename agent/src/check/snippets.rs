//! What to paste into a chart's values or a policy. Each holds the fixes of all the webhooks that it sets, and
//! repeats what its lists hold now, since Helm and a merge patch replace a list whole.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::{Value, json};
use unwedge_core::model::{Owner, Placed, Selector, Webhook};

use super::fix::{self, Fix};
use super::fixes::gatekeeper_keys;
use super::kyverno::{self, Policy, Setting};
use super::risk::Forecast;

#[derive(Serialize)]
pub struct Snippet {
    pub kind: Destination,
    pub name: String,
    pub content: Value,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Destination {
    Values,
    Policy,
}

#[derive(Default)]
pub struct Snippets<'a> {
    /// Its classic policies' webhooks all have the same settings.
    kyverno: Option<(&'a Webhook, Fix)>,
    gatekeeper: Value,
    policies: BTreeMap<String, (&'a Policy, &'static str, Fix)>,
}

impl<'a> Snippets<'a> {
    pub fn add_webhook(&mut self, placed: Placed<'a>, forecast: &Forecast) {
        let Some(fix) = forecast.fix() else { return };
        match placed.config.owner {
            Owner::Kyverno if kyverno::setting_of(placed.webhook) == Setting::Chart => {
                let (_, earlier) = self.kyverno.take().unzip();
                self.kyverno = Some((placed.webhook, earlier.unwrap_or_default().with(&fix)));
            }
            Owner::Gatekeeper => self.add_gatekeeper(placed, &fix),
            _ => {}
        }
    }

    pub fn add_policy(&mut self, policy: &'a Policy, webhook: &Webhook, fix: &Fix) {
        if let Setting::Policy(field) = kyverno::setting_of(webhook)
            && policy.passes_conditions_on()
        {
            let entry = self.policies.entry(policy.title());
            let (.., all) = entry.or_insert((policy, field, Fix::default()));
            *all = std::mem::take(all).with(fix);
        }
    }

    /// The chart makes a `NotIn` expression of each label.
    fn add_gatekeeper(
        &mut self,
        Placed {
            webhook, config, ..
        }: Placed,
        fix: &Fix,
    ) {
        let (namespaces, conditions) = gatekeeper_keys(config.id.kind);
        let selector = fix.selector(&webhook.namespace_selector);
        for one in selector
            .match_expressions
            .iter()
            .filter(|one| one.operator == "NotIn")
        {
            self.gatekeeper[namespaces][&one.key] = json!(one.values);
        }
        let all = fix::merged(&webhook.match_conditions, fix.expressions());
        if !all.is_empty() {
            self.gatekeeper[conditions] = json!(all);
        }
    }

    pub fn finish(self) -> Vec<Snippet> {
        let kyverno = self
            .kyverno
            .map(|(webhook, fix)| kyverno_values(webhook, &fix));
        let charts = [
            ("Kyverno", kyverno.unwrap_or_default()),
            ("Gatekeeper", self.gatekeeper),
        ];
        let mut snippets = Vec::new();
        for (name, content) in charts.into_iter().filter(|(_, content)| !content.is_null()) {
            let (kind, name) = (Destination::Values, name.to_owned());
            snippets.push(Snippet {
                kind,
                name,
                content,
            });
        }
        for (name, (policy, field, fix)) in self.policies {
            let new = fix
                .namespace_expression()
                .into_iter()
                .chain(fix.expressions());
            let conditions = json!(fix::merged(&policy.conditions, new.collect()));
            let content = field
                .rsplit('.')
                .fold(conditions, |inner, key| json!({key: inner}));
            snippets.push(Snippet {
                kind: Destination::Policy,
                name,
                content,
            });
        }
        snippets
    }
}

fn kyverno_values(webhook: &Webhook, fix: &Fix) -> Value {
    let mut config = json!({});
    let selectors = [
        (
            "namespaceSelector",
            &fix.selector(&webhook.namespace_selector),
        ),
        ("objectSelector", &webhook.object_selector),
    ];
    for (
        key,
        Selector {
            match_labels,
            match_expressions,
        },
    ) in selectors
    {
        if !match_labels.is_empty() {
            config["webhooks"][key]["matchLabels"] = json!(match_labels);
        }
        if !match_expressions.is_empty() {
            config["webhooks"][key]["matchExpressions"] = json!(match_expressions);
        }
    }
    let mut conditions = fix::merged(&webhook.match_conditions, fix.expressions());
    conditions.retain(|one| one.name != kyverno::BOOTSTRAP_CONDITION);
    if !conditions.is_empty() {
        config["matchConditions"] = json!(conditions);
    }
    json!({"config": config})
}
