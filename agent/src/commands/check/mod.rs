//! `unwedge check`: the agent's own `step`, without applying the plan, and the risks that lie ahead.

mod extras;
mod gather;
mod print;

use std::{collections::BTreeMap, process::ExitCode, time::Duration};

use serde::Serialize;

use super::{Exit, Stop};
use crate::{
    decide::{
        self, Finding, Memory, Policy, State, Transition,
        risk::{self, Risk},
    },
    input::from_base64,
    kube::{Client, kubeconfig::Source, tls},
    model::*,
    report::output::{self, Format},
    run::{Node, clock},
    text::rfc3339,
};

const EXPIRES_SOON_SECONDS: i64 = 30 * 86_400;

#[derive(clap::Args)]
pub struct Options {
    /// How to print
    #[arg(short, long, value_enum, default_value = "table")]
    output: Format,
    /// Exit 1 on a latent risk too
    #[arg(long)]
    strict: bool,
    /// Whether to dial the backends; auto does so only where the API server's log is, on a control-plane node
    #[arg(long, value_enum, default_value = "auto", value_name = "WHEN")]
    probe: gather::Probing,
    #[command(
        flatten,
        next_help_heading = "The agent's settings, to predict what it would do"
    )]
    policy: Policy,
    #[command(flatten)]
    source: Source,
    #[command(flatten)]
    node: Node,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Report {
    webhooks: Vec<Row>,
    probed: bool,
    stopped: Vec<StoppedRow>,
    recovery_namespaces: Vec<extras::Suggestion>,
    kyverno: Option<extras::Kyverno>,
    /// What could not be read.
    warnings: Vec<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Row {
    #[serde(flatten)]
    id: WebhookId,
    state: State,
    reason: String,
    failure_policy: String,
    backend: String,
    /// The remedy that an agent with these settings would apply now, or `close`.
    agent_would: Option<&'static str>,
    opening: Option<Opening>,
    ready_replicas: Option<usize>,
    /// The node that all ready replicas share.
    shared_node: Option<String>,
    certificate_expiry: Option<String>,
    ca_bundle_expiry: Option<String>,
    expires_soon: bool,
    cold_start: Option<Risk>,
    drain: Option<Risk>,
    denials: Option<Denials>,
}

#[derive(Serialize)]
struct Denials {
    count: usize,
    latest: Option<String>,
}

#[derive(Serialize)]
struct StoppedRow {
    deployment: String,
    replicas: u32,
    until: String,
}

pub async fn run(options: Options) -> Exit {
    let (client, policy) = (
        Client::new(options.source),
        options.node.adopt(options.policy),
    );
    let read = gather::gather(&client, &policy, &options.node, options.probe).await;
    let report = report(
        &policy,
        read.map_err(|error| Stop::CannotTell(error.to_string()))?,
    );
    match options.output {
        Format::Json => output::pretty_json(&report)?,
        Format::Table => print::print(&report),
    }
    let trouble =
        report.webhooks.iter().any(|row| row.state.is_trouble()) || !report.stopped.is_empty();
    let at_risk = report
        .webhooks
        .iter()
        .any(|row| row.cold_start.is_some() || row.drain.is_some() || row.expires_soon)
        || report
            .kyverno
            .as_ref()
            .is_some_and(|kyverno| kyverno.not_ready > 0);
    Ok(ExitCode::from(u8::from(
        trouble || options.strict && at_risk,
    )))
}

fn report(policy: &Policy, mut gathered: gather::Gathered) -> Report {
    let now = clock::now();
    let (findings, intentions) = predict(policy, &mut gathered.world, now);
    let world = &gathered.world;
    let row = |(config, webhook): (&std::rc::Rc<Configuration>, &Webhook)| {
        let finding = findings
            .iter()
            .find(|finding| finding.id == config.id(webhook))?;
        let backend = world.backends.get(&webhook.target.address)?;
        let in_cluster = !matches!(backend.wiring, Wiring::Host { .. });
        let shared_node = backend
            .ready
            .first()
            .filter(|first| backend.ready.iter().all(|node| node == *first));
        let certificate = backend
            .probes
            .get(&webhook.target.ca_bundle)
            .and_then(|probe| probe.certificate_expiry);
        // During a rotation a bundle holds the old CA and the new, and the later one counts.
        let bundle = tls::certificates(&from_base64(&webhook.target.ca_bundle).unwrap_or_default())
            .iter()
            .filter_map(tls::expiry)
            .max();
        let seen = world.denials.get(&webhook.name);
        let count = seen
            .map(|seen| seen.count)
            .max(gathered.rejections.get(&webhook.name).copied());
        Some(Row {
            id: finding.id.clone(),
            state: finding.state,
            reason: finding.reason.clone(),
            failure_policy: webhook.failure_policy.clone(),
            backend: webhook.target.address.to_string(),
            agent_would: intentions.get(&finding.id).copied(),
            opening: finding.opening.clone(),
            ready_replicas: in_cluster.then_some(backend.ready.len()),
            shared_node: shared_node.filter(|node| !node.is_empty()).cloned(),
            certificate_expiry: certificate.map(rfc3339),
            ca_bundle_expiry: bundle.map(rfc3339),
            expires_soon: [certificate, bundle]
                .into_iter()
                .flatten()
                .any(|expiry| expiry < now.unix + EXPIRES_SOON_SECONDS),
            cold_start: risk::cold_start(webhook, world, &gathered.network).filter(|_| in_cluster),
            drain: risk::drain(webhook, world)
                .filter(|_| in_cluster && (shared_node.is_some() || backend.ready.is_empty())),
            denials: count.map(|count| Denials {
                count,
                latest: seen.map(|seen| seen.text.clone()),
            }),
        })
    };
    let stopped = |stopped: &Stopped| StoppedRow {
        deployment: stopped.to_string(),
        replicas: stopped.saved.replicas,
        until: rfc3339(stopped.saved.until),
    };
    Report {
        webhooks: world.all_webhooks().filter_map(row).collect(),
        probed: gathered.probed,
        stopped: world.stopped.iter().map(stopped).collect(),
        recovery_namespaces: extras::suggestions(policy, world, &gathered.network),
        kyverno: gathered.kyverno,
        warnings: gathered.warnings,
    }
}

/// Steps the core on a virtual clock, as if nothing changed for the length of the hold.
fn predict(
    policy: &Policy,
    world: &mut World,
    now: Now,
) -> (Vec<Finding>, BTreeMap<WebhookId, &'static str>) {
    const STEPS: u32 = 3;
    let policy = Policy {
        hold: Duration::ZERO,
        ..policy.clone()
    };
    let (mut memory, mut plan) = (Memory::default(), decide::Plan::default());
    for step in 0..STEPS {
        let at = Now {
            unix: now.unix,
            ..now.plus(Duration::from_secs(3) * step)
        };
        world
            .backends
            .values_mut()
            .flat_map(|backend| backend.probes.values_mut())
            .for_each(|probe| probe.at = at.tick);
        plan = decide::step(&policy, &mut memory, world, at);
    }
    let intention = |change: &decide::Change| match change.what {
        Transition::Opened(remedy) => Some((change.id.clone(), remedy.word())),
        Transition::Closed { .. } => Some((change.id.clone(), "close")),
        _ => None,
    };
    (
        plan.findings,
        plan.actions
            .iter()
            .flat_map(decide::Action::changes)
            .filter_map(intention)
            .collect(),
    )
}
