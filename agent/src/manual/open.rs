//! `unwedge open`, and the first half of `bounce`.

use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use unwedge_core::model::{Glob, Namespace, Remedy, User};
use unwedge_daemon::apply;
use unwedge_daemon::environment::Environment;
use unwedge_daemon::resources::yaml::yaml;
use unwedge_kube::text::rfc3339;

use super::command::{Command, Unfinished};
use super::intent::Intent;
use super::intent::open::{self, OpenIntent, Selection, Stopping};
use super::progress::{self, Awaited};
use super::{proposal, text as words};
use crate::args::{self, ConnectionArgs, ReasonArgs};
use crate::exit::{CommandError, Exit, SUCCESS};
use crate::manual::command::COMMAND_LIMIT;
use crate::question;

/// Where no agent would make an opening again, `open` watches this long for a revert. Engines look at their
/// configurations every 10 s.
const REVERT_WATCH: Duration = Duration::from_secs(11);

#[derive(clap::Args)]
pub struct OpenArgs {
    #[command(flatten)]
    opening: OpeningArgs,
    /// Scale the backend's Deployments to 0, saving their replica counts
    #[arg(long)]
    stop_backend: bool,
    /// With --stop-backend, stop every Deployment in the backend's namespace
    #[arg(long, requires = "stop_backend")]
    whole_namespace: bool,
    #[command(flatten)]
    pub connection: ConnectionArgs,
}

/// What `open` and `bounce` both take.
#[derive(clap::Args)]
pub struct OpeningArgs {
    /// Configurations or webhooks; * and ? are wildcards
    #[arg(required = true, value_name = "NAME", value_delimiter = ',', value_parser = args::glob)]
    pub names: Vec<Glob>,
    /// Who skips the webhook
    #[arg(long, default_value = "exempt", value_parser = args::remedy(&[Remedy::Exempt, Remedy::Drop, Remedy::Delete]))]
    remedy: Remedy,
    /// When a running agent is to undo it
    #[arg(long = "for", value_name = "DURATION", default_value = "30m", value_parser = args::duration)]
    length: Duration,
    /// Let writes to this namespace through as well (repeatable)
    #[arg(long = "recovery-namespace", value_name = "NS", value_delimiter = ',', value_parser = args::namespace)]
    recovery_namespaces: Vec<Namespace>,
    /// Where --remedy delete writes its backup file
    #[arg(long, value_name = "DIR", default_value = ".")]
    backup_dir: PathBuf,
    #[command(flatten)]
    reason: ReasonArgs,
    /// Say what would be done, and change nothing
    #[arg(long)]
    pub dry_run: bool,
    /// Do not ask
    #[arg(short, long)]
    yes: bool,
}

pub async fn run<E: Environment>(env: Rc<E>, args: OpenArgs) -> Exit {
    let stopping = match (args.stop_backend, args.whole_namespace) {
        (false, _) => Stopping::Nothing,
        (true, false) => Stopping::Backends,
        (true, true) => Stopping::WholeNamespaces,
    };
    let mut command = args.opening.command(env.clone());
    let request = args.opening.request(stopping)?;
    command
        .session
        .survey(|policy, world| open::sources(&request, policy, world))
        .await?;
    let selection = open::select(&request, command.session.policy(), &command.session.world())
        .map_err(|error| CommandError::of_selection(&error, &command.session))?;
    args.opening.propose(&*env, &command, &selection);
    if args.opening.dry_run {
        return args.opening.dry_run(&*env, &mut command, selection).await;
    }
    let intent = args.opening.confirm(&*env, &command, selection).await?;
    let result = async {
        args.opening.carry_out(&*env, &mut command, &intent).await?;
        report_acknowledgement(&*env, &mut command, intent).await
    };
    let result = result.await;
    command.finish().await;
    result
}

/// Says who will end the opening, and fails if it has not held meanwhile.
async fn report_acknowledgement<E: Environment>(
    env: &E,
    command: &mut Command<E>,
    intent: OpenIntent,
) -> Exit {
    let awaiting = OpenIntent {
        awaits_agent: true,
        ..intent.clone()
    };
    let awaiting = Intent::Open(awaiting);
    loop {
        let openings = command.openings;
        match command
            .pursue(&awaiting, REVERT_WATCH.min(intent.length))
            .await
        {
            Ok(()) => break,
            // It was reverted and made again, and must now last as long.
            Err(Unfinished::TimedOut(_)) if command.openings > openings => {}
            Err(Unfinished::TimedOut(pending)) if pending.contains(&Awaited::Agent) => break,
            Err(unfinished) => {
                return Err(CommandError::of_unfinished(
                    unfinished,
                    words::gave_up_opening,
                ));
            }
        }
    }
    let world = command.session.world();
    let acknowledged_by = progress::acknowledged_by(&intent, &world);
    env.line(&words::who_will_undo(
        acknowledged_by.as_deref(),
        intent.until(),
    ));
    if !progress::is_kept_by_an_agent(&intent, &world) {
        env.line(words::NOT_KEPT);
    }
    SUCCESS
}

impl OpeningArgs {
    pub fn command<E: Environment>(&self, env: Rc<E>) -> Command<E> {
        let mut command = Command::new(env, self.recovery_namespaces.clone());
        command.identify();
        command
    }

    pub fn request(&self, stopping: Stopping) -> Result<open::Request<'_>, CommandError> {
        if self.length.as_secs() == 0 {
            return Err(CommandError::Usage(words::TOO_SHORT.into()));
        }
        Ok(open::Request {
            names: &self.names,
            remedy: self.remedy,
            stopping,
        })
    }

    /// Says what will go unenforced.
    pub fn propose<E: Environment>(&self, env: &E, command: &Command<E>, selection: &Selection) {
        let world = command.session.world();
        env.lines(proposal::lines(
            selection,
            self.remedy,
            self.length,
            command.user().as_ref(),
            &world,
        ));
    }

    pub async fn dry_run<E: Environment>(
        &self,
        env: &E,
        command: &mut Command<E>,
        selection: Selection,
    ) -> Exit {
        let intent = Intent::Open(self.intent(env, None, selection));
        env.lines(
            command
                .dry_run(&intent)
                .await
                .iter()
                .filter_map(words::would_open),
        );
        env.line(&words::dry_run(&question::cluster(env)));
        SUCCESS
    }

    /// The opening's time starts at the answer.
    pub async fn confirm<E: Environment>(
        &self,
        env: &E,
        command: &Command<E>,
        selection: Selection,
    ) -> Result<OpenIntent, CommandError> {
        question::confirm(env, self.yes).await?;
        Ok(self.intent(env, command.user(), selection))
    }

    fn intent(
        &self,
        env: &impl Environment,
        user: Option<User>,
        selection: Selection,
    ) -> OpenIntent {
        OpenIntent {
            selection,
            remedy: self.remedy,
            began: env.now(),
            length: self.length,
            attribution: self.reason.by(user),
            awaits_agent: false,
        }
    }

    pub async fn carry_out<E: Environment>(
        &self,
        env: &E,
        command: &mut Command<E>,
        intent: &OpenIntent,
    ) -> Result<(), CommandError> {
        if self.remedy == Remedy::Delete {
            self.write_backup_file(env, command, intent).await?;
        }
        let pursued = command
            .pursue(&Intent::Open(intent.clone()), COMMAND_LIMIT)
            .await;
        pursued
            .map_err(|unfinished| CommandError::of_unfinished(unfinished, words::gave_up_opening))
    }

    /// A second copy, for someone who has only kubectl.
    async fn write_backup_file<E: Environment>(
        &self,
        env: &E,
        command: &Command<E>,
        intent: &OpenIntent,
    ) -> Result<(), CommandError> {
        let mut chosen = command.session.world().configurations.clone();
        chosen.retain(|config| intent.selection.reaches(&config.id));
        let mut documents = Vec::new();
        for config in &chosen {
            documents.extend(apply::export(env.api(), config).await?);
        }
        if documents.is_empty() {
            return Ok(());
        }
        let text = yaml(&documents).map_err(CommandError::failed)?;
        let stamp = rfc3339(intent.began.unix).replace([':', '-'], "");
        let path = self.backup_dir.join(format!(
            "unwedge-backup-{stamp}-{}.yaml",
            std::process::id()
        ));
        let write = || {
            let mut file = std::fs::OpenOptions::new()
                .write(true)
                .create_new(true)
                .mode(0o600)
                .open(&path)?;
            file.write_all(text.as_bytes())?;
            file.sync_all()
        };
        write().map_err(|error| CommandError::Failed(words::cannot_back_up(&path, &error)))?;
        env.line(&words::wrote_backup(&path));
        Ok(())
    }
}
