//! A row for each chosen webhook, with the policies behind its risks, and what to paste against them.

use unwedge_core::model::{Glob, Now, Owner, Placed, Policy, Webhook};

use super::assessment::{Report, Row};
use super::examined::Examined;
use super::kyverno;
use super::manifests::NotJudged;
use super::risk::{self, Forecast};
use super::snippets::Snippets;

pub struct Choice<'a> {
    /// Empty for all.
    pub names: &'a [Glob],
    pub ignored: &'a [Glob],
    pub is_live: bool,
}

/// A policy, and the webhook that it is behind as it would be with no other policy.
type Share<'a> = (&'a kyverno::Policy, Webhook);

pub fn add_rows(
    report: &mut Report,
    examined: &Examined,
    choice: &Choice,
    policy: &Policy,
    now: Now,
) {
    let is_among = |placed: Placed, globs: &[Glob]| globs.iter().any(|glob| placed.is_named(glob));
    let is_chosen = |placed: &Placed| choice.names.is_empty() || is_among(*placed, choice.names);
    let (world, flagged) = (&examined.world, &policy.recovery_namespaces);
    let chosen = Vec::from_iter(world.webhooks().filter(is_chosen));
    let forecasts = risk::forecast(
        &Vec::from_iter(chosen.iter().map(|one| one.webhook)),
        flagged,
        world,
    );

    let at_risk = chosen.iter().zip(&forecasts);
    let shares: Vec<Vec<Share>> = at_risk
        .map(|(placed, forecast)| match forecast.fix() {
            Some(_) if placed.config.owner == Owner::Kyverno => {
                let share = |one| Some((one, kyverno::share_of(one, *placed)?));
                examined.policies.iter().filter_map(share).collect()
            }
            _ => Vec::new(),
        })
        .collect();
    let parts = Vec::from_iter(shares.iter().flatten().map(|(_, webhook)| webhook));
    let mut of_parts = risk::forecast(&parts, flagged, world).into_iter();

    let mut snippets = Snippets::default();
    for ((placed, forecast), shares) in chosen.iter().zip(&forecasts).zip(&shares) {
        let mut row = Row::of(*placed, forecast, examined, policy, now);
        row.ignored = is_among(*placed, choice.ignored);
        if !row.ignored {
            snippets.add_webhook(*placed, forecast);
        }
        if !choice.is_live && placed.webhook.rules.is_empty() {
            let reason = "it has no rules, so its backend may add them as it runs";
            row.cold_start_unknown = Some(reason.into());
            report
                .not_judged
                .push(NotJudged::new(&row.id.name, reason, row.ignored));
        }
        for ((culprit, _), own) in shares.iter().zip(&mut of_parts) {
            let Some(fix) = own.fix() else { continue };
            blame(&mut row, culprit, &own);
            if let Some(doubt) = culprit.doubt.filter(|_| !choice.is_live) {
                report
                    .not_judged
                    .push(NotJudged::new(&culprit.name, doubt, row.ignored));
            }
            if !row.ignored {
                snippets.add_policy(culprit, placed.webhook, &fix);
            }
        }
        report.webhooks.push(row);
    }
    report.fixes = snippets.finish();
    for one in &mut report.not_judged {
        one.ignored |= choice.ignored.iter().any(|glob| glob.matches(&one.name));
    }
}

fn blame(row: &mut Row, culprit: &kyverno::Policy, own: &Forecast) {
    for (risk, its_own) in [
        (&mut row.cold_start, &own.cold_start),
        (&mut row.drain, &own.drain),
    ] {
        if let (Some(risk), Some(_)) = (risk, its_own) {
            risk.policies.push(culprit.title());
            if !culprit.passes_conditions_on() {
                risk.owner_fix = Some(format!(
                    "narrow the resourceRules of {}, since Kyverno would not pass a match condition on as it is written",
                    culprit.title()
                ));
            }
        }
    }
}
