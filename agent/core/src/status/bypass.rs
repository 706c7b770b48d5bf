//! The narrowest opening that a person could make for the writes that a failing webhook still refuses.

use super::obstacle::{blocks_itself_in_default, blocks_pods_in};
use crate::admission::lacks::Trouble;
use crate::admission::needs::Writes;
use crate::admission::{blockage, components, writes};
use crate::diagnosis::diagnose::Diagnosis;
use crate::model::{Fault, Namespace, Opening, Power, Situation, World};

#[derive(Clone, Debug, PartialEq)]
pub enum Bypass {
    Exemption,
    /// An exemption with this recovery namespace.
    Namespace(Namespace),
    /// Nothing narrower is known to help.
    Drop,
}

/// For a webhook that is failing with this fault.
pub fn find(diagnosis: &Diagnosis, fault: Option<Fault>, situation: Situation) -> Option<Bypass> {
    let Situation { policy, world, now } = situation;
    if !diagnosis.obstructs(now)
        || diagnosis.is_orphaned()
        || diagnosis.scale_down.is_some()
        || diagnosis.opening().is_some_and(Opening::is_full_bypass)
        || policy.protects(diagnosis.placed)
    {
        return None;
    }
    if blocks_itself_in_default(diagnosis, world) {
        return world
            .backend_namespace_of(diagnosis.address())
            .map(Bypass::Namespace);
    }
    Some(match awaited_namespace(diagnosis, world) {
        Some(namespace) => Bypass::Namespace(namespace.clone()),
        None if !diagnosis.is_open() && exemption_may_help(diagnosis, fault, world) => {
            Bypass::Exemption
        }
        None => Bypass::Drop,
    })
}

/// That of a component which could end the backend's trouble, and in which a write is refused. Only a proved
/// component's counts, so that no tenant can talk its way in.
fn awaited_namespace<'a>(diagnosis: &Diagnosis, world: &'a World) -> Option<&'a Namespace> {
    let power = match diagnosis.symptoms.lacks.trouble? {
        Trouble::PendingClaim => Power::ProvisionsVolumes,
        Trouble::Unschedulable => Power::WritesNodes,
        _ => return None,
    };
    let failure = diagnosis.own_failure.as_ref()?;
    let by_event = failure.event.iter().filter_map(|(_, write)| write.as_ref());
    let refused = failure
        .refusals
        .iter()
        .map(|(write, _)| write)
        .chain(by_event);
    let exemption = diagnosis
        .opening()
        .and_then(Opening::exemption)
        .map(Into::into)
        .or(diagnosis.needed.exemption())?;
    components::accounts(power, world)
        .map(|(namespace, _)| namespace)
        .find(|namespace| {
            let mut places = refused
                .clone()
                .filter_map(|write| write.namespace.as_deref());
            !exemption.namespaces.contains(namespace)
                && places.any(|place| place == namespace.as_str())
        })
}

fn exemption_may_help(diagnosis: &Diagnosis, fault: Option<Fault>, world: &World) -> bool {
    let webhook = diagnosis.placed.webhook;
    let Some(namespace) = &diagnosis.backend_namespace else {
        return !diagnosis.blocked.is_empty();
    };
    match diagnosis.symptoms.lacks.trouble {
        Some(Trouble::ScaledToZero) => {
            let scaling = [writes::SCALE, writes::SCALING].map(Writes::Listed);
            blocks_pods_in(webhook, namespace, world)
                || scaling
                    .into_iter()
                    .any(|writes| blockage::may_block(webhook, writes))
        }
        Some(trouble) => !trouble.is_its_own() && !diagnosis.blocked.is_empty(),
        // Its pod is ready, and may still be waiting for a write of its own before it serves.
        None => {
            let may_be_waiting = matches!(
                fault,
                None | Some(
                    Fault::NotListening | Fault::Hang | Fault::NotTls | Fault::Status(500..)
                )
            );
            let covers_own_writes =
                diagnosis.covers_own_writes || blockage::may_match_custom_cluster_kinds(webhook);
            !diagnosis.blocked.is_empty() || may_be_waiting && covers_own_writes
        }
    }
}
