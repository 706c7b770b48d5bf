//! What the commands share in resolving names.

use unwedge_core::model::{
    Address, ConfigurationId, Deployment, DeploymentId, Glob, Namespace, ScaleDown, Source, World,
};

#[derive(Debug)]
pub enum SelectError {
    NoSuchName(Glob),
    /// It cannot be told without this.
    Unread(Source),
    ForbiddenByAnnotation(ConfigurationId),
    LaterRelease(ConfigurationId),
    NotAService(Address),
    NoDeployment(Address),
    NoPods(Address),
    SharedNamespace(Namespace),
    UnreadableMark(DeploymentId),
}

pub fn was_stopped_for(names: &[String], glob: &Glob) -> bool {
    names.iter().any(|name| glob.matches(name))
}

/// Each name must mean something. A backend that was stopped may have deleted its own configurations.
pub fn require_matches(
    globs: &[Glob],
    world: &World,
    scale_downs: &[ScaleDown],
) -> Result<(), SelectError> {
    for glob in globs {
        let matches = world
            .all_configurations()
            .any(|(config, _)| glob.matches(&config.id.name))
            || world.webhooks().any(|placed| placed.is_named(glob))
            || scale_downs
                .iter()
                .any(|scale_down| was_stopped_for(&scale_down.names, glob));
        if !matches {
            return Err(SelectError::NoSuchName(glob.clone()));
        }
    }
    Ok(())
}

pub fn require_deployments<'a>(
    world: &'a World,
    namespace: &Namespace,
) -> Result<&'a Vec<Deployment>, SelectError> {
    let unread = || SelectError::Unread(Source::Deployments(namespace.clone()));
    world.deployments_in(namespace).found().ok_or_else(unread)
}
