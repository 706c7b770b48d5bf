//! `unwedge check`: the agent's own step, without its writes, and the risks that lie ahead.

use std::{
    collections::{BTreeMap, BTreeSet},
    rc::Rc,
};

use unwedge_core::{
    blocking::{namespaces, risk},
    causes,
    finding::Finding,
    model::{Namespace, Now, Placed, Probe, Source, Wiring, World, seconds_between},
    policy::Policy,
    predict::predict,
    proof,
    timing::EXPIRES_SOON,
};
use unwedge_kube::{ApiError, file::from_base64, text::rfc3339, tls};

use super::{
    args::{ConnectionArgs, NodeArgs, PolicyArgs},
    exit::{CommandError, Exit, print_document},
};
use crate::{
    driver::command::Command,
    environment::Environment,
    observe::{
        events,
        evidence::{self, Origin},
        extras,
    },
    render::{
        self,
        assessment::{self, Denials, Kyverno, Report, Row, Stopped},
        conditions, findings,
        output::{self, Format},
    },
};

#[derive(clap::Args)]
pub struct CheckArgs {
    /// How to print
    #[arg(short, long, value_enum, default_value = "table")]
    output: Format,
    /// Exit 1 on a latent risk too
    #[arg(long)]
    strict: bool,
    /// Whether to dial the backends; auto does so only where the API server's log is, on a control-plane node
    #[arg(long, value_enum, default_value = "auto", value_name = "WHEN")]
    probe: Probing,
    #[command(
        flatten,
        next_help_heading = "The agent's settings, to predict what it would do"
    )]
    policy: PolicyArgs,
    #[command(flatten)]
    pub connection: ConnectionArgs,
    #[command(flatten)]
    pub node: NodeArgs,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Probing {
    Auto,
    Always,
    Never,
}

pub async fn run<E: Environment>(env: Rc<E>, args: CheckArgs) -> Exit {
    let policy = args.policy.for_node(&args.node, &*env);
    let is_on_node = env.scan_log().is_ok();
    let probed = args.probe == Probing::Always || args.probe == Probing::Auto && is_on_node;
    let report = examine(&env, policy, probed)
        .await
        .map_err(CommandError::cannot_tell)?;
    match args.output {
        Format::Json => print_document(
            &*env,
            &output::pretty_json(&report).map_err(CommandError::failed)?,
        )?,
        Format::Table => env.lines(render::check::lines(&report)),
    }
    let is_troubled =
        report.webhooks.iter().any(|row| row.state.is_trouble()) || !report.stopped.is_empty();
    let is_at_risk = report
        .webhooks
        .iter()
        .any(|row| row.cold_start.is_some() || row.drain.is_some() || row.expires_soon)
        || report
            .kyverno
            .as_ref()
            .is_some_and(|kyverno| kyverno.not_ready > 0);
    Ok(u8::from(is_troubled || args.strict && is_at_risk))
}

/// What `check` reads beyond the agent's own sources.
struct Extras {
    /// Where the CNI and DNS run.
    network: Vec<Namespace>,
    /// Denials since the API server started, by webhook name.
    rejections: BTreeMap<String, usize>,
}

async fn examine<E: Environment>(
    env: &Rc<E>,
    policy: Policy,
    probed: bool,
) -> Result<Report, ApiError> {
    let api = env.api();
    let mut warnings = Vec::new();
    let network = match extras::network_namespaces(api).await {
        Err(error) if error.is_disconnection() => return Err(error),
        read => optional("DaemonSets", read, &mut warnings),
    };
    let mut command = Command::new(env.clone(), policy.clone(), probed);
    command
        .survey(|policy, world| sources(policy, world, &network, probed))
        .await?;
    let is_essential = |source: &Source| {
        matches!(
            source,
            Source::Cluster | Source::Backend(_) | Source::Namespace(_)
        )
    };
    if let Some((_, error)) = command.errors().find(|(source, _)| is_essential(source)) {
        return Err(error.clone());
    }
    let mut world = command.driver.world().clone();
    let now = env.now();
    while env.read_log(|seen, at| _ = evidence::note(&mut world, seen, Origin::Log, at, now)) {}
    let stored = events::backlog(api, |seen, count, last| {
        evidence::note(
            &mut world,
            seen,
            Origin::Event(count),
            now.tick_at(last),
            now,
        );
    });
    optional("Events", stored.await, &mut warnings);
    let rejections = optional(
        "the API server's metrics",
        extras::rejections(api).await,
        &mut warnings,
    );
    let kyverno = optional(
        "Kyverno's policies",
        extras::kyverno(api).await,
        &mut warnings,
    );

    let now = env.now();
    let findings = predict(&policy, &mut world, now);
    let extras = Extras {
        network,
        rejections,
    };
    let stops = proof::proven_stops(&policy, &world);
    let unproven = proof::unproven(&stops, &world);
    if !unproven.is_empty() {
        warnings.push(conditions::unproven(&unproven));
    }
    warnings
        .extend(namespaces::absent(&policy.recovery_namespaces, &world).map(conditions::absent));
    let row = |placed: Placed| {
        let finding = findings.iter().find(|finding| finding.id == placed.id())?;
        row(placed, finding, &extras, &policy, &world, now)
    };
    let stopped = stops.iter().filter_map(|stop| {
        let mark = proof::mark_of(stop, world.deployment(&stop.deployment)?)?;
        Some(Stopped {
            deployment: stop.deployment.to_string(),
            replicas: stop.replicas,
            until: rfc3339(mark.until),
        })
    });
    let suggestions = risk::suggestions(&policy.recovery_namespaces, &world, &extras.network);
    Ok(Report {
        webhooks: world.webhooks().filter_map(row).collect(),
        probed,
        stopped: stopped.collect(),
        recovery_namespaces: suggestions.into_iter().map(Into::into).collect(),
        kyverno: kyverno.map(|found| Kyverno {
            policies: found.policies,
            not_ready: found.not_ready,
            not_ready_names: found.not_ready_names,
        }),
        warnings,
    })
}

fn optional<T: Default>(what: &str, result: Result<T, ApiError>, warnings: &mut Vec<String>) -> T {
    result
        .inspect_err(|error| warnings.push(assessment::cannot_read(what, error)))
        .unwrap_or_default()
}

/// All that the agent would read if every webhook were named.
fn sources(
    policy: &Policy,
    world: &World,
    network: &[Namespace],
    probed: bool,
) -> BTreeSet<Source> {
    let mut sources = proof::sources(policy, world);
    sources.insert(Source::Cluster);
    sources.extend(network.iter().cloned().map(Source::Namespace));
    for Placed { webhook, .. } in world.webhooks() {
        sources.extend(causes::basics(webhook, policy, world));
        sources.extend(causes::needs(webhook, policy, world));
        let Some(backend) = world.serving(&webhook.target.address) else {
            continue;
        };
        if probed {
            sources.extend(backend.cluster_ip().map(Source::Route));
        }
        if backend.lacks_endpoints() {
            sources.extend(backend.pods.clone().map(Source::Pods));
        }
    }
    sources
}

fn row(
    placed: Placed,
    finding: &Finding,
    extras: &Extras,
    policy: &Policy,
    world: &World,
    now: Now,
) -> Option<Row> {
    let webhook = placed.webhook;
    let backend = world.serving(&finding.backend)?;
    let is_in_cluster = !matches!(backend.wiring, Wiring::Host { .. });
    let shared_node = backend
        .ready
        .first()
        .filter(|first| backend.ready.iter().all(|node| node == *first));
    let certificate = match finding.probe {
        Some(Probe::Passed { certificate_expiry }) => certificate_expiry,
        _ => None,
    };
    // During a rotation a bundle holds the old CA and the new, and the later one counts.
    let authorities =
        tls::certificates(&from_base64(&webhook.target.ca_bundle).unwrap_or_default());
    let bundle = authorities.iter().filter_map(tls::expiry).max();
    let is_soon = |expiry: i64| seconds_between(now.unix, expiry) < EXPIRES_SOON;
    let denials = world.denials.get(&webhook.name);
    let count = denials
        .map(|seen| seen.count)
        .max(extras.rejections.get(&webhook.name).copied());
    let can_be_drained = is_in_cluster && (shared_node.is_some() || backend.ready.is_empty());
    let reason: Vec<String> = std::iter::once(findings::reason(finding, policy))
        .chain(findings::obstacle(finding))
        .collect();
    Some(Row {
        id: finding.id.clone(),
        state: finding.state,
        reason: reason.join("; "),
        failure_policy: webhook.failure_policy.clone(),
        backend: finding.backend.to_string(),
        agent_would: assessment::agent_would(finding),
        opening: finding
            .opening
            .as_ref()
            .map(|opening| opening.entry(now.unix)),
        ready_replicas: is_in_cluster.then_some(backend.ready.len()),
        shared_node: shared_node.filter(|node| !node.is_empty()).cloned(),
        certificate_expiry: certificate.map(rfc3339),
        ca_bundle_expiry: bundle.map(rfc3339),
        expires_soon: certificate.is_some_and(is_soon) || bundle.is_some_and(is_soon),
        cold_start: risk::cold_start(webhook, &policy.recovery_namespaces, &extras.network, world)
            .filter(|_| is_in_cluster)
            .map(Into::into),
        drain: risk::drain(webhook, world)
            .filter(|_| can_be_drained)
            .map(Into::into),
        denials: count.map(|count| Denials {
            count,
            latest: denials.map(|seen| seen.text.clone()),
        }),
    })
}
