//! What a backend may write as it starts: what its own ServiceAccount is allowed to, and nothing else.

use super::rules::{self, Place, Request, lists, split};
use super::writes;
use crate::model::{Pod, PodSet, RoleRule, Source, Webhook, World};

/// The pod that has started and is not ready, of those the one that began its present run first.
pub fn starting_pod<'a>(set: &PodSet, world: &'a World) -> Option<&'a Pod> {
    let is_starting = |pod: &&Pod| pod.has_started && !pod.is_ready && !pod.is_ending;
    let starting = world.pods_of(set).each().filter(is_starting);
    starting.min_by_key(|pod| pod.last_start)
}

pub fn source(set: &PodSet, world: &World) -> Option<Source> {
    let account = starting_pod(set, world)?.account.clone();
    Some(Source::Rules(set.namespace.clone(), account))
}

/// The rules of that pod's ServiceAccount. `None` unless all are known, and then it may write anything.
pub fn rules_of<'a>(set: &PodSet, world: &'a World) -> Option<&'a [RoleRule]> {
    let account = &starting_pod(set, world)?.account;
    Some(world.rules_of(&set.namespace, account).complete()?)
}

pub fn allows(role_rules: Option<&[RoleRule]>, request: &Request) -> bool {
    let verbs: &[&str] = match request.operation {
        "CREATE" => &["create"],
        _ => &["update", "patch"],
    };
    let any_such_subresource = format!("*/{}", split(request.resource).1);
    let allows = |rule: &RoleRule| {
        verbs.iter().any(|verb| lists(&rule.verbs, verb))
            && lists(&rule.api_groups, request.group)
            && (lists(&rule.resources, request.resource)
                || rule.resources.contains(&any_such_subresource))
    };
    role_rules.is_none_or(|all| all.iter().any(allows))
}

/// A request that both the webhook's rules and the account's match, in the words of either.
pub fn find<'a>(
    webhook: &'a Webhook,
    role_rules: Option<&'a [RoleRule]>,
    place: Place<'a>,
) -> Option<Request<'a>> {
    let covered = webhook.rules.iter();
    let covered = covered.map(|rule| (&rule.api_groups, &rule.resources));
    let allowed = role_rules.into_iter().flatten();
    let allowed = allowed.map(|rule| (&rule.api_groups, &rule.resources));
    for (groups, resources) in allowed.chain(covered.clone()) {
        // A wildcard on one side takes the other's group.
        let groups = groups
            .iter()
            .chain(covered.clone().flat_map(|(groups, _)| groups));
        for resource in resources.iter().filter(|one| writes::may_be_start_up(one)) {
            for (group, operation) in groups
                .clone()
                .flat_map(|group| writes::SAVE.iter().map(move |operation| (group, operation)))
            {
                let request = Request {
                    operation,
                    group,
                    version: None,
                    resource,
                    place,
                };
                if rules::may_match(webhook, &request) && allows(role_rules, &request) {
                    return Some(request);
                }
            }
        }
    }
    None
}
