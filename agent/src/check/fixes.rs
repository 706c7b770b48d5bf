//! A fix in three forms: in words, as a patch, and in the terms of whatever generates the configuration.

use serde_json::{Value, json};
use unwedge_core::model::{Kind, NAME_LABEL, Namespace, Owner, Placed};

use super::fix::Fix;

fn namespaces(fix: &Fix) -> String {
    let names: Vec<&str> = fix.namespaces.iter().map(Namespace::as_str).collect();
    format!("[{}]", names.join(", "))
}

/// By name.
fn conditions(fix: &Fix) -> Vec<(&'static str, String)> {
    let mut conditions = Vec::new();
    if !fix.cluster_resources.is_empty() {
        let resources = fix.cluster_resources.join("', '");
        conditions.push((
            "spare-nodes",
            format!("!(request.resource.resource in ['{resources}'])"),
        ));
    }
    if fix.spares_api_server {
        conditions.push((
            "spare-api-server",
            "request.userInfo.username != 'system:apiserver'".into(),
        ));
    }
    if fix.spares_drains {
        let ends_a_pod = "request.resource.resource == 'pods' && (has(request.subResource) && request.subResource == 'eviction' || 'system:nodes' in request.userInfo.groups)";
        conditions.push(("spare-drains", format!("!({ends_a_pod})")));
    }
    conditions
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
        conditions(fix)
            .iter()
            .map(|(_, expression)| format!("add the match condition {expression}")),
    );
    steps.join(", and ")
}

/// A strategic merge patch. That replaces a selector whole, so it repeats what the selector has.
pub fn patch(fix: &Fix, placed: Placed) -> Value {
    let mut webhook = json!({"name": placed.webhook.name});
    if !fix.namespaces.is_empty() {
        let mut selector = json!(placed.webhook.namespace_selector);
        if let Some(expressions) = selector["matchExpressions"].as_array_mut() {
            expressions
                .push(json!({"key": NAME_LABEL, "operator": "NotIn", "values": fix.namespaces}));
        }
        webhook["namespaceSelector"] = selector;
    }
    let conditions = conditions(fix);
    if !conditions.is_empty() {
        let condition =
            |(name, expression): &(&str, String)| json!({"name": name, "expression": expression});
        webhook["matchConditions"] = conditions.iter().map(condition).collect();
    }
    json!({"webhooks": [webhook]})
}

/// `None` where a patch would last.
pub fn for_owner(fix: &Fix, placed: Placed) -> Option<String> {
    let values = |for_namespaces: String, for_conditions: &str| {
        let mut steps = Vec::from_iter((!fix.namespaces.is_empty()).then_some(for_namespaces));
        steps.extend(
            (!conditions(fix).is_empty())
                .then(|| format!("add each condition, with a name, to {for_conditions}")),
        );
        steps.join(", and ")
    };
    Some(match &placed.config.owner {
        Owner::Unknown => return None,
        Owner::Kyverno => format!(
            "Kyverno rewrites this configuration. In its Helm values, {}; they become the keys webhooks and matchConditions of its ConfigMap",
            values("add that expression to config.webhooks.namespaceSelector.matchExpressions".into(), "config.matchConditions")
        ),
        Owner::Gatekeeper => {
            let kind = if placed.config.id.kind == Kind::Mutating { "mutating" } else { "validating" };
            let exempt = format!("set {kind}WebhookExemptNamespacesLabels to {{{NAME_LABEL}: {}}}", namespaces(fix));
            format!("in Gatekeeper's Helm values, {}", values(exempt, &format!("{kind}WebhookMatchConditions")))
        }
        Owner::Rancher => "Rancher's webhook writes this configuration anew whenever it starts, so no edit lasts. Keep an agent armed".into(),
        Owner::Helm(release) => {
            let chart = release.as_ref().map_or("its chart".into(), |name| format!("the Helm release {name}"));
            format!("an upgrade undoes a patch, so make the change in the values of {chart}, or with a post-renderer")
        }
    })
}
