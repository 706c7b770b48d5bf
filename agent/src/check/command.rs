//! `unwedge check`: the agent's own step, without its writes, and the risks that lie ahead.

use crate::report::lapses;
use std::path::PathBuf;
use std::rc::Rc;
use unwedge_core::history::Lapse;

use serde_json::json;
use unwedge_core::admission::namespaces;
use unwedge_core::model::{Glob, Guard, Namespace, Policy, Stored};
use unwedge_core::outage::proof;
use unwedge_daemon::environment::Environment;
use unwedge_daemon::log::{conditions, problems};
use unwedge_daemon::resources::yaml::yaml;
use unwedge_kube::Api;
use unwedge_kube::text::rfc3339;

use super::assessment::{self, Kyverno, Report, Row, Stopped};
use super::confirmation::Means;
use super::examination::Examination;
use super::examined::Examined;
use super::manifests::{ManifestError, Manifests};
use super::prevention::{self, Choice};
use super::risk;
use super::text::{self, View};
use crate::args::{self, ConnectionArgs, NodeArgs, PolicyArgs};
use crate::exit::{CommandError, Exit, print_document, print_json};
use crate::manual::text as words;
use crate::{inputs, output};

#[derive(clap::Args)]
pub struct CheckArgs {
    /// Only these configurations or webhooks; * and ? are wildcards
    #[arg(value_name = "NAME", value_delimiter = ',', value_parser = args::glob)]
    names: Vec<Glob>,
    /// Judge manifests instead of a cluster: a file, a folder, or - for standard input (repeatable)
    #[arg(short, long = "filename", value_name = "FILE", conflicts_with_all = ["audit_logs", "probe"])]
    filenames: Vec<PathBuf>,
    /// With -f, the namespace of objects that name none [default: that of their webhook's Service]
    #[arg(short, long, value_name = "NS", value_parser = args::namespace, requires = "filenames")]
    namespace: Option<Namespace>,
    /// Accept the findings of whatever has this name (repeatable)
    #[arg(long, value_name = "GLOB", value_delimiter = ',', value_parser = args::glob)]
    ignore: Vec<Glob>,
    /// How to print
    #[arg(short, long, value_enum, default_value = "table")]
    output: Format,
    /// Exit 1 on any known risk too, and 3 if the manifests hold something that is not judged
    #[arg(long)]
    strict: bool,
    /// Whether to dial the backends; auto does so only on a control-plane node, and never sends no dry run either
    #[arg(long, value_enum, default_value = "auto", value_name = "WHEN")]
    probe: Probing,
    /// An API server's audit log, to name each refused write and who made it (repeatable)
    #[arg(long = "audit-log", value_name = "FILE")]
    audit_logs: Vec<PathBuf>,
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

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    Table,
    Wide,
    Json,
    Yaml,
}

pub async fn run<E: Environment>(env: Rc<E>, args: CheckArgs) -> Exit {
    let policy = args.policy.clone().for_node(&args.node, &*env);
    let is_live = args.filenames.is_empty();
    let mut report = Report::default();
    let examined = if is_live {
        examine(&env, &args, &policy, &mut report).await?
    } else {
        read_manifests(&args, &policy, &mut report).map_err(CommandError::cannot_tell)?
    };
    let is_used = |glob: &&Glob| {
        examined
            .world
            .webhooks()
            .any(|placed| placed.is_named(glob))
    };
    if let Some(unknown) = args.names.iter().find(|glob| !is_used(glob)) {
        return Err(CommandError::Usage(words::no_such_name(
            unknown,
            &examined.world,
        )));
    }
    let choice = Choice {
        names: &args.names,
        ignored: &args.ignore,
        is_live,
    };
    prevention::add_rows(&mut report, &examined, &choice, &policy, env.now());

    match args.output {
        Format::Json => print_json(&*env, &report)?,
        Format::Yaml => print_document(
            &*env,
            &output::yaml(&yaml(&[json!(report)]).map_err(CommandError::failed)?),
        )?,
        Format::Table | Format::Wide => {
            let view = View {
                is_wide: args.output == Format::Wide,
                is_narrowed: !args.names.is_empty(),
                is_live,
                has_colour: env.takes_colour(),
            };
            print_document(&*env, &text::page(&report, &examined, view))?
        }
    }
    let any = |test: fn(&Row) -> bool| report.webhooks.iter().any(|row| !row.ignored && test(row));
    let is_troubled = any(|row| row.state.is_trouble())
        || !report.stopped.is_empty()
        || !report.unenforced.is_empty()
        || report.other_failures.iter().any(|failure| !failure.ignored);
    let is_at_risk = any(Row::is_at_risk)
        || report
            .kyverno
            .as_ref()
            .is_some_and(|kyverno| kyverno.not_ready > 0);
    // Manifests have no state, so there a deadlock is what fails.
    if is_troubled || !is_live && any(Row::would_deadlock) || args.strict && is_at_risk {
        return Ok(1);
    }
    let cannot_tell = args.strict && report.not_judged.iter().any(|one| !one.ignored);
    Ok(if cannot_tell { 3 } else { 0 })
}

fn read_manifests(
    args: &CheckArgs,
    policy: &Policy,
    report: &mut Report,
) -> Result<Examined, ManifestError> {
    let mut manifests = Manifests::default();
    for path in inputs::expand(&args.filenames, Manifests::is_manifest)? {
        manifests.read_file(&path)?;
    }
    let described = manifests.describe(args.namespace.as_ref(), &policy.recovery_namespaces)?;
    (report.not_judged, report.warnings) = (described.not_judged, described.warnings);
    Ok(Examined {
        world: described.world,
        policies: described.policies,
        ..Examined::default()
    })
}

/// Fills in all of the report but its webhooks.
async fn examine<E: Environment>(
    env: &Rc<E>,
    args: &CheckArgs,
    policy: &Policy,
    report: &mut Report,
) -> Result<Examined, CommandError> {
    let is_on_node = env.scan_log().is_ok();
    let mut examination = Examination {
        policy: policy.clone(),
        means: Means {
            dials: args.probe == Probing::Always || args.probe == Probing::Auto && is_on_node,
            tries: args.probe != Probing::Never,
        },
        audit_logs: inputs::expand(&args.audit_logs, |_| true)
            .map_err(CommandError::cannot_tell)?,
        unread: Vec::new(),
    };
    let (mut examined, kyverno) = examination
        .carry_out(env)
        .await
        .map_err(CommandError::cannot_tell)?;
    for mut failure in std::mem::take(&mut examined.other_failures) {
        failure.ignored =
            !args.names.is_empty() || args.ignore.iter().any(|glob| glob.matches(&failure.name));
        report.other_failures.push(failure);
    }
    let (world, flagged) = (&examined.world, &policy.recovery_namespaces);

    report.probed = examination.means.dials;
    report.warnings.extend(
        env.api()
            .skipped()
            .take()
            .iter()
            .map(|what| problems::skipped(what).text),
    );
    report.warnings.extend(
        examination
            .unread
            .iter()
            .map(|(what, error)| assessment::cannot_read(what, error)),
    );
    report
        .warnings
        .extend(namespaces::absent(flagged, world).map(conditions::absent));
    report.warnings.extend(
        world
            .ledger()
            .pause_at(env.now().unix)
            .map(|pause| conditions::paused(pause.until)),
    );
    if world.unreadable_ledger() == Some(&Stored::Damaged) {
        report.warnings.push(conditions::damaged_ledger());
    }
    let scale_downs = proof::proven_scale_downs(policy, world);
    let unproven = proof::unproven(&scale_downs, world);
    if !unproven.is_empty() {
        report.warnings.push(conditions::unproven(&unproven));
    }
    let is_named = |name: &String| args.names.iter().any(|glob| glob.matches(name));
    for scale_down in scale_downs
        .iter()
        .filter(|scale_down| args.names.is_empty() || scale_down.names.iter().any(is_named))
    {
        let mark = world
            .deployment(&scale_down.deployment)
            .and_then(|deployment| proof::mark_of(scale_down, deployment));
        report.stopped.extend(mark.map(|mark| Stopped {
            deployment: scale_down.deployment.to_string(),
            replicas: scale_down.replicas,
            until: rfc3339(mark.until),
        }));
    }
    report
        .guarded
        .extend(world.guard().into_iter().flat_map(Guard::in_force));
    match lapses::standing(env.api(), world).await {
        Ok(all) => report.unenforced = all,
        Err(error) => report.warnings.push(assessment::cannot_read(
            "the history, which knows what is not enforced",
            &error,
        )),
    }
    report.unenforced.retain(|Lapse { configuration, .. }| {
        let is_ignored = args
            .ignore
            .iter()
            .any(|glob| glob.matches(&configuration.name));
        !is_ignored && (args.names.is_empty() || is_named(&configuration.name))
    });
    report.recovery_namespaces.extend(
        risk::suggestions(flagged, world, &examined.findings)
            .into_iter()
            .map(Into::into),
    );
    report.kyverno = kyverno.map(|found| Kyverno {
        policies: found.policies,
        not_ready: found.not_ready,
        not_ready_names: found.not_ready_names,
    });
    Ok(examined)
}
