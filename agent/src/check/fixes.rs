//! A fix in three forms: in words, as a patch, and in the terms of whatever generates the configuration.

use serde_json::{Value, json};
use unwedge_core::model::{Kind, NAME_LABEL, Namespace, Owner, Placed};

use super::fix::{self, Fix};
use super::kyverno::{self, Setting};
use super::risk::MOST_AWAITED;

fn namespaces(fix: &Fix) -> String {
    let names: Vec<&str> = fix.namespaces.iter().map(Namespace::as_str).collect();
    format!("[{}]", names.join(", "))
}

pub fn words(fix: &Fix) -> String {
    let mut steps = Vec::new();
    if !fix.namespaces.is_empty() {
        let shared = fix.namespaces.iter().any(Namespace::is_default);
        let remark = if shared {
            " (better: move its backend out of default, which tenants share)"
        } else {
            ""
        };
        steps.push(format!(
            "add {NAME_LABEL} NotIn {} to its namespaceSelector{remark}",
            namespaces(fix)
        ));
    }
    steps.extend(
        fix.expressions()
            .iter()
            .map(|(_, expression)| format!("add the match condition {expression}")),
    );
    let mut words = steps.join(", and ");
    if fix.namespaces.len() >= MOST_AWAITED {
        words += ". It may block more backends than these: check again afterwards";
    }
    words
}

/// A strategic merge patch. That replaces a selector whole, so it repeats what the selector has.
pub fn patch(fix: &Fix, placed: Placed) -> Value {
    let mut webhook = json!({"name": placed.webhook.name});
    if !fix.namespaces.is_empty() {
        webhook["namespaceSelector"] = json!(fix.selector(&placed.webhook.namespace_selector));
    }
    if !fix.expressions().is_empty() {
        let present = &placed.webhook.match_conditions;
        webhook["matchConditions"] = json!(fix::merged(present, fix.expressions()));
    }
    json!({"webhooks": [webhook]})
}

/// `None` where a patch would last.
pub fn for_owner(fix: &Fix, placed: Placed) -> Option<String> {
    let keys = |for_namespaces: &str, for_conditions: &str| {
        let namespaces = (!fix.namespaces.is_empty()).then_some(for_namespaces);
        let conditions = (!fix.expressions().is_empty()).then_some(for_conditions);
        Vec::from_iter(namespaces.into_iter().chain(conditions)).join(" and ")
    };
    Some(match &placed.config.owner {
        Owner::Unknown => return None,
        Owner::Kyverno => match kyverno::setting_of(placed.webhook) {
            Setting::Chart => format!(
                "in Kyverno's Helm values, under {}",
                keys("config.webhooks.namespaceSelector", "config.matchConditions")
            ),
            Setting::Policy(field) => format!(
                "in each policy behind it, under {field}. The chart's config.matchConditions does not reach this webhook"
            ),
        },
        Owner::Gatekeeper => {
            let (namespaces, conditions) = gatekeeper_keys(placed.config.id.kind);
            format!("in Gatekeeper's Helm values, under {}", keys(namespaces, conditions))
        }
        Owner::Rancher => "Rancher's webhook writes this configuration anew whenever it starts, so no edit lasts. Keep an agent armed".into(),
        Owner::Helm(release) => {
            let chart = release.as_ref().map_or("its chart".into(), |name| format!("the Helm release {name}"));
            format!("an upgrade undoes a patch, so make the change in the values of {chart}, or with a post-renderer")
        }
    })
}

/// The chart's values for namespaces and for conditions.
pub fn gatekeeper_keys(kind: Kind) -> (&'static str, &'static str) {
    match kind {
        Kind::Mutating => (
            "mutatingWebhookExemptNamespacesLabels",
            "mutatingWebhookMatchConditions",
        ),
        Kind::Validating => (
            "validatingWebhookExemptNamespacesLabels",
            "validatingWebhookMatchConditions",
        ),
    }
}
