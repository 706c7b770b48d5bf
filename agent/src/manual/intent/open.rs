//! Opening by hand, for `open` and `bounce`.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use unwedge_core::model::{
    Address, Attribution, ConfigurationId, Deployment, DeploymentId, Gather, Glob, Now, Opening,
    Placed, Pod, PodSet, Policy, Remedy, Source, Stored, Timers, WebhookId, World, picks,
};
use unwedge_core::outage::proof;

use super::selection::{SelectError, require_deployments, require_matches, was_stopped_for};

#[derive(Clone, Debug)]
pub struct OpenIntent {
    pub selection: Selection,
    pub remedy: Remedy,
    /// When the person said yes.
    pub began: Now,
    pub length: Duration,
    pub attribution: Attribution,
    /// Also wait for an agent to sign.
    pub awaits_agent: bool,
}

impl OpenIntent {
    pub fn until(&self) -> i64 {
        self.began.plus(self.length).unix
    }

    pub fn is_met_by(&self, opening: &Opening) -> bool {
        opening.remedy() == self.remedy && opening.until() == Some(self.until())
    }

    /// From then on an agent may end it, and the command must not undo that.
    pub fn has_run_out(&self, now: &Timers) -> bool {
        now.has_reached_unix(self.until())
    }
}

#[derive(Clone, Debug, Default)]
pub struct Selection {
    pub webhooks: BTreeSet<WebhookId>,
    /// To be scaled to 0.
    pub deployments: BTreeSet<DeploymentId>,
    /// The `uid` of each pod to be restarted.
    pub pods: BTreeMap<PodSet, BTreeSet<String>>,
}

impl Selection {
    pub fn reaches(&self, config: &ConfigurationId) -> bool {
        self.webhooks.iter().any(|id| id.parent() == *config)
    }

    /// The pods to be restarted, as far as they are seen to exist.
    pub fn pods_in<'a>(&'a self, world: &'a World) -> impl Iterator<Item = &'a Pod> {
        self.pods.iter().flat_map(|(pods, chosen)| {
            let all = world.pods_of(pods).each();
            all.filter(|pod| chosen.contains(&pod.uid))
        })
    }

    /// The sets that have not been seen to be rid of those.
    pub fn old_pods(&self, world: &World) -> Vec<&PodSet> {
        let has_old = |(pods, chosen): &(&PodSet, &BTreeSet<String>)| {
            let is_old = |pod: &Pod| chosen.contains(&pod.uid);
            let listed = world.pods_of(pods).found();
            listed.is_none_or(|all| all.iter().any(is_old))
        };
        self.pods
            .iter()
            .filter(has_old)
            .map(|(pods, _)| pods)
            .collect()
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stopping {
    Nothing,
    Backends,
    WholeNamespaces,
}

pub struct Request<'a> {
    pub names: &'a [Glob],
    pub remedy: Remedy,
    pub stopping: Stopping,
}

impl Request<'_> {
    pub(super) fn names(&self, placed: Placed) -> bool {
        self.names.iter().any(|glob| placed.is_named(glob))
    }
}

/// What [`select`] needs read.
pub fn sources(request: &Request, policy: &Policy, world: &World) -> BTreeSet<Source> {
    if request.stopping == Stopping::Nothing {
        return BTreeSet::new();
    }
    let mut sources = proof::sources(policy, world);
    // To tell whether the backend may delete its own configurations.
    sources.insert(Source::Grants);
    let named = world.webhooks().filter(|placed| request.names(*placed));
    sources.extend(
        named
            .filter_map(|placed| placed.webhook.address().namespace())
            .map(Source::Deployments),
    );
    // A Deployment may serve other webhooks of its namespace too.
    for placed in world.webhooks() {
        let address = placed.webhook.address();
        if address
            .namespace()
            .is_some_and(|namespace| sources.contains(&Source::Deployments(namespace)))
        {
            sources.insert(Source::Backend(address.clone()));
        }
    }
    sources
}

pub fn select(request: &Request, policy: &Policy, world: &World) -> Result<Selection, SelectError> {
    let scale_downs = proof::proven_scale_downs(policy, world);
    require_matches(request.names, world, &scale_downs)?;
    let mut deployments: Vec<&Deployment> = Vec::new();
    if request.stopping != Stopping::Nothing {
        for scale_down in &scale_downs {
            if request
                .names
                .iter()
                .any(|glob| was_stopped_for(&scale_down.names, glob))
            {
                require_deployments(world, &scale_down.deployment.namespace)?;
                deployments.extend(world.deployment(&scale_down.deployment));
            }
        }
        for placed in world.webhooks().filter(|placed| request.names(*placed)) {
            deployments.extend(deployments_of(
                placed.webhook.address(),
                request.stopping,
                world,
            )?);
        }
    }
    if let Some(newer) = deployments
        .iter()
        .find(|one| matches!(one.mark, Stored::Newer | Stored::Damaged))
    {
        return Err(SelectError::UnreadableMark(newer.id.clone()));
    }

    Ok(Selection {
        webhooks: webhooks(
            request,
            |address| is_served_by(address, &deployments, world),
            world,
        )?,
        deployments: deployments.iter().map(|one| one.id.clone()).gather(),
        pods: BTreeMap::new(),
    })
}

/// Those that are named, and those whose backend is taken down.
pub(super) fn webhooks(
    request: &Request,
    is_taken_down: impl Fn(&Address) -> Result<bool, SelectError>,
    world: &World,
) -> Result<BTreeSet<WebhookId>, SelectError> {
    let mut webhooks = BTreeSet::new();
    for placed in world.webhooks() {
        if !request.names(placed) && !is_taken_down(placed.webhook.address())? {
            continue;
        }
        if placed.config.forbids_opening {
            return Err(SelectError::ForbiddenByAnnotation(placed.config.id.clone()));
        }
        if placed.annotated_object().record == Stored::Newer {
            return Err(SelectError::LaterRelease(
                placed.annotated_object().id.clone(),
            ));
        }
        webhooks.insert(placed.id());
        if request.remedy == Remedy::Delete {
            webhooks.extend(placed.neighbours().map(Placed::id));
        }
    }
    Ok(webhooks)
}

fn deployments_of<'a>(
    address: &Address,
    stopping: Stopping,
    world: &'a World,
) -> Result<Vec<&'a Deployment>, SelectError> {
    let namespace = address
        .namespace()
        .ok_or_else(|| SelectError::NotAService(address.clone()))?;
    let whole = stopping == Stopping::WholeNamespaces;
    if whole && (namespace.is_default() || namespace.as_str() == "kube-system") {
        return Err(SelectError::SharedNamespace(namespace));
    }
    let all = require_deployments(world, &namespace)?;
    let mut serving = Vec::new();
    for deployment in all {
        if is_served_by(address, &[deployment], world)? {
            serving.push(deployment);
        }
    }
    if serving.is_empty() {
        return Err(SelectError::NoDeployment(address.clone()));
    }
    Ok(if whole { all.iter().collect() } else { serving })
}

fn is_served_by(
    address: &Address,
    deployments: &[&Deployment],
    world: &World,
) -> Result<bool, SelectError> {
    let namespace = address.namespace();
    for deployment in deployments
        .iter()
        .filter(|one| Some(&one.id.namespace) == namespace.as_ref())
    {
        let unread = || SelectError::Unread(Source::Backend(address.clone()));
        let backend = world.backend(address).ok_or_else(unread)?;
        if backend
            .pods
            .as_ref()
            .is_some_and(|pods| picks(&pods.selector, &deployment.pod_labels))
        {
            return Ok(true);
        }
    }
    Ok(false)
}
