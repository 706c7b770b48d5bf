//! Which Deployments we have scaled down.
//!
//! A mark on a Deployment proves nothing, because a tenant can write one on its own. A scale-down is ours if
//! the ledger lists it. Commit f9d99e9 kept no ledger, so a mark of its making is taken into the ledger
//! where something else that no tenant can write vouches for it: the manual opening that was made with
//! it, or a namespace that only administrators can write to.

use std::collections::BTreeSet;

use crate::model::{
    Deployment, DeploymentId, Gather, Mark, Namespace, Opening, Placed, Policy, Power, ScaleDown,
    Source, World,
};

/// What a Deployment's mark says, true or not.
pub fn claim(deployment: &Deployment) -> Option<ScaleDown> {
    let mark = deployment.mark.valid()?;
    Some(ScaleDown {
        deployment: deployment.id.clone(),
        uid: deployment.uid.clone(),
        replicas: mark.replicas,
        since: mark.since,
        names: mark.names.clone(),
    })
}

/// The mark that a scale-down vouches for, if the Deployment still has it.
pub fn mark_of<'a>(scale_down: &ScaleDown, deployment: &'a Deployment) -> Option<&'a Mark> {
    let mark = deployment.mark.valid()?;
    (deployment.uid == scale_down.uid && mark.since == scale_down.since).then_some(mark)
}

/// The ledger's scale-downs, and those that belong in it.
pub fn proven_scale_downs(policy: &Policy, world: &World) -> Vec<ScaleDown> {
    let mut scale_downs = world.ledger().scale_downs.clone();
    for deployment in world
        .deployments
        .values()
        .flat_map(|read| read.value.as_ref().each())
    {
        if scale_downs
            .iter()
            .any(|scale_down| mark_of(scale_down, deployment).is_some())
        {
            continue;
        }
        if is_vouched_for(deployment, policy, world) {
            scale_downs.retain(|scale_down| scale_down.deployment != deployment.id);
            scale_downs.extend(claim(deployment));
        }
    }
    scale_downs
}

fn is_vouched_for(deployment: &Deployment, policy: &Policy, world: &World) -> bool {
    let Some(mark) = deployment.mark.valid() else {
        return false;
    };
    let namespace = &deployment.id.namespace;
    let was_opened_with_it = |placed: Placed| {
        placed.is_among(&mark.names)
            && manual_opening(placed, policy) == Some((namespace.clone(), mark.until))
    };
    world.is_privileged(namespace) || world.webhooks().any(was_opened_with_it)
}

/// The namespace in which a person's opening can vouch for a scale-down, and its end time.
pub fn manual_opening(placed: Placed, policy: &Policy) -> Option<(Namespace, i64)> {
    let until = Opening::of(placed)?.until()?;
    let namespace = placed.webhook.address().namespace()?;
    let is_shared = namespace.is_default() && !policy.recovery_namespaces.contains(&namespace);
    (!is_shared).then_some((namespace, until))
}

/// Labelled Deployments that no stop vouches for.
pub fn unproven(scale_downs: &[ScaleDown], world: &World) -> Vec<DeploymentId> {
    let labelled = world.labelled.iter().flat_map(|read| &read.value.first);
    labelled
        .filter(|id| {
            !scale_downs
                .iter()
                .any(|scale_down| scale_down.deployment == **id)
        })
        .cloned()
        .collect()
}

/// What [`proven_scale_downs`] needs read. However many Deployments a tenant labels, none of its own are.
pub fn sources(policy: &Policy, world: &World) -> BTreeSet<Source> {
    let listed = &world.ledger().scale_downs;
    let mut namespaces: BTreeSet<Namespace> = listed
        .iter()
        .map(|scale_down| scale_down.deployment.namespace.clone())
        .gather();
    namespaces.extend(
        world
            .webhooks()
            .filter_map(|placed| Some(manual_opening(placed, policy)?.0)),
    );

    let unlisted = unproven(listed, world);
    let has_more = world
        .labelled
        .as_ref()
        .is_some_and(|read| read.value.has_more);
    for (namespace, _) in world.holders(Power::CreatesWebhooks) {
        if has_more || unlisted.iter().any(|id| id.namespace == *namespace) {
            namespaces.insert(namespace.clone());
        }
    }
    let mut sources: BTreeSet<Source> = namespaces.into_iter().map(Source::Deployments).gather();
    if has_more || !unlisted.is_empty() {
        sources.insert(Source::Grants);
    }
    sources
}
