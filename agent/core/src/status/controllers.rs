//! Whether the controller manager and the scheduler run, and which webhook keeps them from it.

use super::finding::Finding;
use crate::admission::blockage;
use crate::admission::lacks::NeedState;
use crate::admission::needs::{Need, Requirement};
use crate::admission::rules::Match;
use crate::admission::writes::{self, Scope, Table, VitalWrite};
use crate::model::{CONTROLLER_MANAGER, World};
use crate::plan::event::{ControllersDown, Sign};

pub fn down(findings: &[Finding], world: &World) -> Option<ControllersDown> {
    let lapsed = world.leaders().each().filter(|leader| leader.has_lapsed);
    let names: Vec<&str> = lapsed.map(|leader| leader.name).collect();
    let cause = |(finding, write): (&Finding, VitalWrite)| (finding.id.clone(), write);
    // The controller manager asks for a token for each of its controllers, and exits if it gets none.
    let tokens = blocking(writes::TOKENS, findings, world);
    if !names.is_empty() {
        let tokens = tokens.filter(|_| names.contains(&CONTROLLER_MANAGER));
        let cause = blocking(writes::LEASES, findings, world)
            .or(tokens)
            .map(cause);
        return Some(ControllersDown {
            names,
            sign: Sign::LeaseLapsed,
            cause,
        });
    }
    let (finding, write) = tokens?;
    let mut refusals = finding.failure.iter().flat_map(|failure| &failure.refusals);
    let was_refused = refusals.any(|(refused, _)| {
        refused.by.strip_prefix("system:") == Some(CONTROLLER_MANAGER)
            && refused.resource == write.resource
    });
    Some(ControllersDown {
        names: vec![CONTROLLER_MANAGER],
        sign: if was_refused {
            Sign::TokenRefused
        } else {
            Sign::None
        },
        cause: Some(cause((finding, write))),
    })
}

/// The first webhook that refuses these writes in kube-system now.
fn blocking<'a>(
    table: &'static Table,
    findings: &'a [Finding],
    world: &World,
) -> Option<(&'a Finding, VitalWrite)> {
    let requirement = Requirement::new(
        Need::Controllers,
        NeedState::Missing,
        table,
        Scope::named("kube-system")?,
    );
    let mut closed = findings
        .iter()
        .filter(|one| one.refuses_writes && one.opening.is_none());
    closed.find_map(|finding| {
        let blockage = blockage::find(world.webhook(&finding.id)?.webhook, &requirement, world)?;
        (blockage.certainty >= Match::Likely).then_some((finding, blockage.write))
    })
}
