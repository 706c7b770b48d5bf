//! Which webhook each policy is behind.

use std::collections::{BTreeMap, BTreeSet};

use unwedge_core::model::{Configuration, Kind, MatchCondition, Placed, Selector, Webhook};
use unwedge_daemon::resources::configurations::Wire;
use unwedge_daemon::resources::objects::Meta;

use super::install::Install;
use super::policy::Policy;

/// What `--excludeBootstrapResources` adds.
pub const BOOTSTRAP_CONDITION: &str = "kyverno-exclude-bootstrap-resources";
const FINE_GRAINED: &str = "-finegrained-";

/// Where a webhook's match conditions come from.
#[derive(PartialEq)]
pub enum Setting {
    Chart,
    /// This field of each policy behind it.
    Policy(&'static str),
}

pub fn setting_of(webhook: &Webhook) -> Setting {
    if webhook
        .name
        .split('.')
        .next()
        .is_some_and(|first| first.ends_with("pol"))
    {
        Setting::Policy("spec.matchConditions")
    } else if webhook.name.contains(FINE_GRAINED) {
        Setting::Policy("spec.webhookConfiguration.matchConditions")
    } else {
        Setting::Chart
    }
}

fn configuration_name(kind: Kind) -> &'static str {
    match kind {
        Kind::Mutating => "kyverno-resource-mutating-webhook-cfg",
        Kind::Validating => "kyverno-resource-validating-webhook-cfg",
    }
}

/// Whether it is one of those that [`register`] works out.
pub fn is_registered(config: &Configuration) -> bool {
    config.id.name == configuration_name(config.id.kind)
}

pub fn register(install: &Install, policies: &[Policy]) -> [Configuration; 2] {
    [Kind::Mutating, Kind::Validating].map(|kind| {
        // Policies share a webhook if they have the same name for it, and the same selectors.
        let mut shared: BTreeMap<String, BTreeMap<String, Webhook>> = BTreeMap::new();
        for policy in policies {
            for (_, stem, rules) in policy.parts.iter().filter(|(own, ..)| *own == kind) {
                let own = without_rules(install, policy, stem);
                let selectors = format!("{:?}", [&own.namespace_selector, &own.object_selector]);
                let timeout = own.timeout_seconds;
                let named = shared.entry(own.name.clone()).or_default();
                let webhook = named.entry(selectors).or_insert(own);
                webhook.rules.extend(rules.iter().cloned());
                webhook.timeout_seconds = webhook.timeout_seconds.max(timeout);
            }
        }
        let mut webhooks = Vec::new();
        for namesakes in shared.into_values() {
            let is_alone = namesakes.len() == 1;
            for (number, mut webhook) in (1..).zip(namesakes.into_values()) {
                let mut seen = BTreeSet::new();
                webhook
                    .rules
                    .retain(|rule| seen.insert(format!("{rule:?}")));
                // Kyverno tells them apart by a hash.
                if !is_alone {
                    webhook.name += &format!("-{number}");
                }
                webhooks.push(webhook);
            }
        }
        let mut metadata = Meta {
            name: configuration_name(kind).into(),
            ..Meta::default()
        };
        metadata
            .labels
            .insert("webhook.kyverno.io/managed-by".into(), "kyverno".into());
        Wire {
            metadata,
            webhooks: Some(webhooks),
        }
        .read(kind)
    })
}

/// The webhook with this policy's rules alone, if the policy is behind it.
pub fn share_of(
    policy: &Policy,
    Placed {
        webhook, config, ..
    }: Placed,
) -> Option<Webhook> {
    let (_, stem, rules) = policy
        .parts
        .iter()
        .find(|(kind, ..)| *kind == config.id.kind)?;
    let rest = webhook
        .name
        .strip_prefix(&name(policy, stem, webhook.fails_closed()))?;
    let has_its_selectors = policy.cel.as_ref().is_some_and(|cel| {
        includes(&webhook.namespace_selector, &cel.namespace_selector)
            && includes(&webhook.object_selector, &cel.object_selector)
    });
    let is_shared = !webhook.name.contains(FINE_GRAINED);
    let is_behind = rest.is_empty() || is_shared && has_its_selectors;
    (is_behind && (policy.fails_closed || !webhook.fails_closed())).then(|| Webhook {
        rules: rules.clone(),
        ..webhook.clone()
    })
}

fn includes(whole: &Selector, part: &Selector) -> bool {
    whole.match_expressions.starts_with(&part.match_expressions)
        && part
            .match_labels
            .keys()
            .all(|key| whole.match_labels.contains_key(key))
}

fn name(policy: &Policy, stem: &str, fails_closed: bool) -> String {
    let failure_policy = if fails_closed { "fail" } else { "ignore" };
    let has_own_settings = policy
        .cel
        .as_ref()
        .is_some_and(|cel| cel.is_exact || policy.timeout_seconds.is_some());
    let mut name = format!("{stem}.kyverno.svc-{failure_policy}");
    if has_own_settings || !policy.conditions.is_empty() || policy.doubt.is_some() {
        name += &format!("{FINE_GRAINED}{}", policy.name.replace('/', "-"));
    }
    name
}

fn without_rules(install: &Install, policy: &Policy, stem: &str) -> Webhook {
    let fails_closed = policy.fails_closed && !install.ignores_failures;
    let mut webhook = install.template.clone();
    webhook.name = name(policy, stem, fails_closed);
    webhook.failure_policy = if fails_closed { "Fail" } else { "Ignore" }.into();
    let condition = |name: &str, expression: String| MatchCondition {
        name: name.into(),
        expression: expression.into(),
    };
    match &policy.cel {
        None => {
            let usual = webhook.timeout_seconds.or(Some(10));
            webhook.timeout_seconds = usual.max(policy.timeout_seconds);
            if !policy.conditions.is_empty() {
                webhook.match_conditions = policy.conditions.clone();
            }
        }
        Some(cel) => {
            webhook.timeout_seconds = policy.timeout_seconds;
            webhook.namespace_selector = both(&cel.namespace_selector, &webhook.namespace_selector);
            webhook.object_selector = both(&cel.object_selector, &webhook.object_selector);
            let is_passed_on = |one: &&MatchCondition| {
                cel.has_standard_conditions && !one.expression.contains("namespaceObject")
            };
            let as_passed = |one: &MatchCondition| match cel.unspared {
                Some(unspared) => {
                    condition(&one.name, format!("{unspared} || ({})", one.expression))
                }
                None => one.clone(),
            };
            webhook.match_conditions = policy
                .conditions
                .iter()
                .filter(is_passed_on)
                .map(as_passed)
                .collect();
        }
    }
    if install.spares_bootstrap && fails_closed {
        let expression = "!(request.resource.resource in ['nodes', 'certificatesigningrequests'])";
        webhook
            .match_conditions
            .push(condition(BOOTSTRAP_CONDITION, expression.into()));
    }
    if policy.doubt.is_some() {
        webhook
            .match_conditions
            .push(condition("in-doubt", "unknown".into()));
    }
    webhook
}

fn both(first: &Selector, second: &Selector) -> Selector {
    let mut both = first.clone();
    both.match_labels.extend(second.match_labels.clone());
    both.match_expressions
        .extend(second.match_expressions.clone());
    both
}
