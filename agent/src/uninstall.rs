//! `unwedge uninstall`

use std::rc::Rc;

use serde_json::json;
use unwedge_core::model::{BACKUP_PREFIX, GUARD_NAME, LEDGER_NAME, Stored};
use unwedge_core::outage::drill;
use unwedge_daemon::environment::Environment;
use unwedge_daemon::log::text::some_of;
use unwedge_daemon::resources::objects::Object;
use unwedge_daemon::resources::{guard, lease};
use unwedge_kube::{Api, ApiError, Request, collection, encode};

use crate::args::ConnectionArgs;
use crate::exit::{CommandError, Exit, SUCCESS};
use crate::install::rbac;
use crate::manual::close::{self, CloseArgs};
use crate::question;
use crate::status::posts;

const SYSTEM: Option<&str> = Some("kube-system");
const ADMISSION: &str = "admissionregistration.k8s.io";
const CONFIGURATIONS: &str = "validatingwebhookconfigurations";

#[derive(clap::Args)]
pub struct UninstallArgs {
    /// Do not ask
    #[arg(short, long)]
    yes: bool,
    /// Say what would be done, and change nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    pub connection: ConnectionArgs,
}

/// Something that an install, an agent or a command may have made.
struct Made {
    title: String,
    path: String,
}

pub async fn run<E: Environment>(env: Rc<E>, args: UninstallArgs) -> Exit {
    let api = env.api();
    refuse_while_in_use(&*env).await?;
    let present = find(api).await?;
    if args.dry_run {
        env.lines(
            present
                .iter()
                .map(|one| format!("would delete {}", one.title)),
        );
        return close::run(env.clone(), CloseArgs::everything(true)).await;
    }
    env.line("This closes whatever is open, and deletes:");
    env.lines(present.iter().map(|one| format!("  {}", one.title)));
    env.lines(present.is_empty().then(|| "  nothing".into()));
    question::confirm(&*env, args.yes).await?;
    close::run(env.clone(), CloseArgs::everything(false)).await?;

    let mut refused = Vec::new();
    for Made { title, path } in find(api).await? {
        match api.call(Request::delete(&path, &json!({}))).await {
            Ok(_) | Err(ApiError::NotFound(_)) => {}
            Err(error) => {
                env.line(&format!("cannot delete {title}: {error}"));
                refused.push(title);
            }
        }
    }
    if !refused.is_empty() {
        return Err(CommandError::Failed(format!(
            "not deleted: {}. It is safe to run this again",
            some_of(refused)
        )));
    }
    env.line("Uninstalled. Any history stays, in the ConfigMap kube-system/unwedge-history.");
    SUCCESS
}

/// An agent would make it all again. A ledger that cannot be read may hold the replicas of a stopped backend.
async fn refuse_while_in_use(env: &impl Environment) -> Result<(), CommandError> {
    // The first reply sets our clock to the server's.
    let ledger = posts::ledger(env.api()).await?;
    let now = env.now().unix;
    let mut alive = posts::read(env.api(), now).await?;
    alive.retain(|post| post.is_alive(now));
    if !alive.is_empty() {
        return Err(CommandError::Failed(format!(
            "an agent is alive on {}, so nothing was changed. Next: take it out of that node's config with unwedge talos-patch --remove, or delete the DaemonSet kube-system/unwedge, and wait for its pod to go",
            some_of(alive.iter().map(|post| &post.node))
        )));
    }
    if matches!(ledger, Stored::Damaged | Stored::Newer) {
        return Err(CommandError::Failed(format!(
            "the ledger is damaged, or of a later release, so nothing was changed. Next: use that release, or read it and then run kubectl delete validatingwebhookconfiguration {LEDGER_NAME}"
        )));
    }
    Ok(())
}

/// Those that exist. What could start an agent comes first.
async fn find(api: &impl Api) -> Result<Vec<Made>, ApiError> {
    let mut all = Vec::new();
    let mut add = |group: &str, namespace: Option<&str>, resource: &str, name: &str| {
        let place = namespace.map(|namespace| format!(" in {namespace}"));
        all.push(Made {
            title: format!("{resource}/{name}{}", place.unwrap_or_default()),
            path: format!(
                "{}/{}",
                collection(group, namespace, resource),
                encode(name)
            ),
        });
    };
    for (group, resource) in [
        ("apps", "daemonsets"),
        ("", "secrets"),
        ("", "serviceaccounts"),
        ("monitoring.coreos.com", "podmonitors"),
        ("monitoring.coreos.com", "prometheusrules"),
    ] {
        add(group, SYSTEM, resource, "unwedge");
    }
    for role in rbac::every_role() {
        let (name, namespace) = (
            role["metadata"]["name"].as_str().unwrap_or_default(),
            role["metadata"]["namespace"].as_str(),
        );
        let scope = if namespace.is_some() { "" } else { "cluster" };
        for binding in [name, &format!("{name}{}", rbac::DAEMON_SET_SUFFIX)] {
            add(
                rbac::GROUP,
                namespace,
                &format!("{scope}rolebindings"),
                binding,
            );
        }
        add(rbac::GROUP, namespace, &format!("{scope}roles"), name);
    }
    add(
        "flowcontrol.apiserver.k8s.io",
        None,
        "flowschemas",
        "unwedge",
    );
    for resource in [guard::BINDINGS, guard::POLICIES] {
        add(ADMISSION, None, resource, GUARD_NAME);
    }
    for name in [
        drill::NAME,
        &format!("{BACKUP_PREFIX}{}", drill::NAME),
        LEDGER_NAME,
    ] {
        add(ADMISSION, None, CONFIGURATIONS, name);
    }
    for (group, resource) in [("", "services"), ("discovery.k8s.io", "endpointslices")] {
        add(group, Some(drill::NAMESPACE), resource, drill::NAME);
    }
    api.each(
        posts::ours(lease::list_path()),
        posts::PAGE,
        |Object { metadata }| add("coordination.k8s.io", SYSTEM, "leases", &metadata.name),
    )
    .await?;

    let mut present = Vec::new();
    for made in all {
        if api.find::<Object>(&made.path).await?.is_some() {
            present.push(made);
        }
    }
    Ok(present)
}
