//! The rules of a ClusterPolicy or a Policy, which names kinds. Its other filters never reach the API server.

use std::collections::BTreeMap;

use serde_json::Value;
use unwedge_core::model::{Kind, Rule};

use crate::json::{each, optional};

pub const MAY_BE_NATIVE: &str =
    "Kyverno may turn it into an admission policy, which needs no webhook";

const OPERATIONS: [&str; 4] = ["CREATE", "UPDATE", "DELETE", "CONNECT"];
/// All that a recovery writes.
const SUBRESOURCES: [&str; 6] = [
    "status", "binding", "eviction", "token", "approval", "scale",
];

/// Operations, by the kind as the policy writes it.
type Matched = BTreeMap<String, Vec<String>>;
/// For each webhook that a policy is behind: its kind, the start of its name, and the rules.
pub type Parts = Vec<(Kind, &'static str, Vec<Rule>)>;

/// With the reason, if they are in doubt.
pub fn parts(spec: &Value, is_namespaced: bool) -> Result<(Parts, Option<&'static str>), String> {
    let (mut mutating, mut validating, mut doubt) = (Vec::new(), Vec::new(), None);
    for rule in each(&spec["rules"]) {
        let has = |field: &str| !rule[field].is_null();
        let mutates_others = !rule["mutate"]["targets"].is_null();
        let checks_images = each(&rule["verifyImages"])
            .any(|one| one["verifyDigest"] != false || one["required"] != false);
        if has("mutate") && !mutates_others || has("verifyImages") {
            mutating.extend(matched(rule, &OPERATIONS[..2])?);
        }
        if has("validate") || has("generate") || mutates_others || checks_images {
            validating.extend(matched(rule, &OPERATIONS)?);
        }
        for generated in each(&rule["generate"]["foreach"]).chain([&rule["generate"]]) {
            let kinds = each(&generated["cloneList"]["kinds"]).chain([&generated["kind"]]);
            let operations = Vec::from_iter(OPERATIONS[..3].iter().map(ToString::to_string));
            validating.extend(
                kinds
                    .filter_map(Value::as_str)
                    .map(|kind| (kind.to_owned(), operations.clone())),
            );
        }
        if rule["validate"]["cel"]["generate"] == true {
            doubt = Some(MAY_BE_NATIVE);
        }
    }
    let mut rules = |matched: Vec<(String, Vec<String>)>| {
        let wanted = matched
            .into_iter()
            .filter(|(_, operations)| !operations.is_empty());
        Vec::from_iter(wanted.map(|(kind, operations)| {
            let scope = if is_namespaced { "Namespaced" } else { "*" }.to_owned();
            let rule = resources_of(&kind).unwrap_or_else(|| {
                doubt = Some("only a cluster can tell which kinds one of its patterns stands for");
                rule_of("*", "*", vec!["*/*".into()])
            });
            Rule {
                operations,
                scope,
                ..rule
            }
        }))
    };
    let parts = vec![
        (Kind::Mutating, "mutate", rules(mutating)),
        (Kind::Validating, "validate", rules(validating)),
    ];
    Ok((parts, doubt))
}

fn matched(rule: &Value, usual: &[&str]) -> Result<Matched, String> {
    let lists = |filter: &Value, usual: &[&str]| {
        let kinds: Vec<String> = optional(&filter["resources"]["kinds"])?;
        let mut operations: Vec<String> = optional(&filter["resources"]["operations"])?;
        if operations.is_empty() {
            operations.extend(usual.iter().map(ToString::to_string));
        }
        Ok::<_, String>((kinds, operations))
    };
    let (mut matched, filters) = (Matched::new(), &rule["match"]);
    for filter in each(&filters["any"])
        .chain(each(&filters["all"]))
        .chain([filters])
    {
        let (kinds, operations) = lists(filter, usual)?;
        for kind in kinds {
            matched.entry(kind).or_default().extend(operations.clone());
        }
    }
    for filter in each(&rule["exclude"]["any"]) {
        let has_only = |value: &Value, keys: &[&str]| {
            value
                .as_object()
                .is_none_or(|fields| fields.keys().all(|key| keys.contains(&key.as_str())))
        };
        if has_only(filter, &["resources"])
            && has_only(&filter["resources"], &["kinds", "operations"])
        {
            let (kinds, excluded) = lists(filter, &OPERATIONS)?;
            for (_, operations) in matched
                .iter_mut()
                .filter(|(kind, _)| kinds.is_empty() || kinds.contains(kind))
            {
                operations.retain(|one| !excluded.contains(one));
            }
        }
    }
    Ok(matched)
}

/// From `[[group/]version/]kind[/subresource]`. `None` for a pattern that takes discovery.
fn resources_of(selector: &str) -> Option<Rule> {
    let mut parts = Vec::from_iter(selector.split('/'));
    let last = parts.pop()?;
    parts.extend(last.split('.'));
    let is_version = |text: &str| {
        text == "*"
            || text
                .strip_prefix('v')
                .is_some_and(|rest| rest.starts_with(|first: char| first.is_ascii_digit()))
    };
    let (group, version, kind, subresource) = match parts[..] {
        [kind] => ("*", "*", kind, ""),
        ["*", subresource] if subresource == subresource.to_lowercase() => {
            ("*", "*", "*", subresource)
        }
        [version, kind] if is_version(version) => ("*", version, kind, ""),
        [kind, subresource] => ("*", "*", kind, subresource),
        [version, kind, subresource] if is_version(version) => ("*", version, kind, subresource),
        [group, version, kind] => (group, version, kind, ""),
        [group, version, kind, subresource] => (group, version, kind, subresource),
        _ => return None,
    };
    let is_pattern = |text: &&str| *text != "*" && text.contains(['*', '?', '{']);
    if [group, version, kind, subresource].iter().any(is_pattern) {
        return None;
    }
    let resource = plural(kind);
    let resources = match subresource {
        "" => vec![resource],
        // To a webhook, that would be the object too.
        "*" if kind != "*" => SUBRESOURCES.map(|one| format!("{resource}/{one}")).into(),
        _ => vec![format!("{resource}/{subresource}")],
    };
    Some(rule_of(group, version, resources))
}

fn rule_of(group: &str, version: &str, resources: Vec<String>) -> Rule {
    Rule {
        api_groups: vec![group.into()],
        api_versions: vec![version.into()],
        resources,
        ..Rule::default()
    }
}

/// Right for every kind that a recovery writes.
fn plural(kind: &str) -> String {
    let kind = kind.to_lowercase();
    match kind.strip_suffix('y') {
        _ if kind == "*" || kind == "endpoints" => kind,
        Some(stem) if !stem.ends_with(['a', 'e', 'o', 'u']) => format!("{stem}ies"),
        _ if kind.ends_with('s') => format!("{kind}es"),
        _ => format!("{kind}s"),
    }
}
