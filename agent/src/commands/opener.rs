//! Opening by hand, for `open` and `bounce`.

use std::{
    collections::BTreeSet, io::Write, os::unix::fs::OpenOptionsExt, path::PathBuf, rc::Rc,
    time::Duration,
};

use clap::builder::TypedValueParser;

use super::{
    Stop,
    manual::{self, Writer},
    stop_backend::Backends,
};
use crate::{
    apply::backup,
    decide::{
        self, Action, Change, Glob, Openings, Transition,
        expression::{DROP, Exemption},
    },
    kube::{Api, Client, configurations},
    model::*,
    observe::cluster,
    report::output,
    run::clock,
    text::{parse_duration, rfc3339, span},
};

/// What `open` and `bounce` both take.
#[derive(clap::Args)]
pub struct Wish {
    /// Configurations or webhooks; * and ? are wildcards
    #[arg(required = true, value_name = "NAME", value_delimiter = ',')]
    pub names: Vec<Glob>,
    /// Who skips the webhook: recovery writes (exempt), or everyone (drop, delete)
    #[arg(long, default_value = "exempt", value_parser = acting_remedy())]
    pub remedy: Remedy,
    /// When a running agent is to undo it
    #[arg(long = "for", value_name = "DURATION", default_value = "30m", value_parser = parse_duration)]
    pub length: Duration,
    /// Let writes to this namespace through as well (repeatable)
    #[arg(long = "recovery-namespace", value_name = "NS", value_delimiter = ',')]
    pub recovery_namespaces: Vec<Namespace>,
    /// Where --remedy delete writes its backup file
    #[arg(long, value_name = "DIR", default_value = ".")]
    pub backup_dir: PathBuf,
    /// Do not ask
    #[arg(short, long)]
    pub yes: bool,
}

fn acting_remedy() -> impl TypedValueParser<Value = Remedy> {
    let words = [Remedy::Exempt, Remedy::Drop, Remedy::Delete].map(Remedy::word);
    clap::builder::PossibleValuesParser::new(words)
        .try_map(|word| <Remedy as clap::ValueEnum>::from_str(&word, false))
}

pub struct Opener<'a> {
    wish: &'a Wish,
    /// Fixed at the start, so that what was confirmed is what is done.
    chosen: BTreeSet<WebhookId>,
    backends: Option<Backends>,
    namespaces: World,
    since: i64,
    pub until: i64,
}

impl<'a> Opener<'a> {
    /// Finds what is meant, and says what will go unenforced. `stop` holds whether to stop whole namespaces.
    pub async fn prepare(
        client: &Client,
        wish: &'a Wish,
        stop: Option<bool>,
    ) -> Result<Self, Stop> {
        if wish.length.as_secs() == 0 {
            return Err(Stop::Usage("--for must be at least 1s".into()));
        }
        let world = manual::read(client).await?;
        manual::require_matches(&wish.names, &world)?;
        let named = |config: &Configuration, webhook: &Webhook| {
            wish.names.iter().any(|glob| glob.names(config, webhook))
        };
        let addresses: BTreeSet<Address> = world
            .all_webhooks()
            .filter(|(c, w)| named(c, w))
            .map(|(_, w)| w.target.address.clone())
            .collect();
        let backends = match stop {
            Some(whole_namespace) => Some(
                Backends::find(client, &world, &addresses, &wish.names, whole_namespace).await?,
            ),
            None => None,
        };
        // Stopping a backend fails all its webhooks, named or not.
        let stopped_too = |webhook: &Webhook| {
            backends
                .as_ref()
                .is_some_and(|b| b.addresses.contains(&webhook.target.address))
        };
        let hit: Vec<_> = world
            .all_webhooks()
            .filter(|(config, webhook)| named(config, webhook) || stopped_too(webhook))
            .collect();
        let deleted_too = |config| {
            wish.remedy == Remedy::Delete && hit.iter().any(|(other, _)| Rc::ptr_eq(other, config))
        };
        let chosen: Vec<_> = world
            .all_webhooks()
            .filter(|(c, w)| named(c, w) || stopped_too(w) || deleted_too(c))
            .collect();
        for (config, _) in &chosen {
            if config.forbids_opening {
                return Err(Stop::Failed(format!(
                    "{} has the annotation {REMEDY_ANNOTATION}, which forbids opening it",
                    config.reference()
                )));
            }
            if config.record == Stored::Newer {
                return Err(Stop::Failed(format!(
                    "{} was opened by a later release of unwedge; use that one",
                    config.reference()
                )));
            }
        }

        let mut namespaces = World::default();
        let addresses = chosen.iter().map(|(_, webhook)| &webhook.target.address);
        for name in decide::namespaces_to_read(&wish.recovery_namespaces, addresses) {
            let labels = cluster::namespace_labels(client, &name).await?;
            namespaces.namespaces.insert(name, labels);
        }
        let since = clock::now();
        let ids = chosen
            .iter()
            .map(|(config, webhook)| config.id(webhook))
            .collect();
        let opener = Self {
            wish,
            chosen: ids,
            backends,
            namespaces,
            since: since.unix,
            until: since.plus(wish.length).unix,
        };
        opener.describe(&chosen);
        Ok(opener)
    }

    fn describe(&self, chosen: &[(&Rc<Configuration>, &Webhook)]) {
        let length = span(self.wish.length);
        output::line(&match self.wish.remedy {
            Remedy::Delete => format!(
                "For {length}, these webhooks will be deleted, after a backup, and enforce nothing for anyone:"
            ),
            Remedy::Drop => {
                format!("For {length}, these webhooks will enforce nothing for anyone:")
            }
            _ => format!(
                "For {length}, these webhooks will not see system and recovery writes, or an administrator's evictions:"
            ),
        });
        for (config, webhook) in chosen {
            let resources: BTreeSet<&String> = webhook
                .rules
                .iter()
                .flat_map(|rule| &rule.resources)
                .collect();
            output::line(&format!(
                "  {} {}: {} (on {})",
                config.kind.word(),
                config.name,
                webhook.name,
                crate::text::some_of(resources)
            ));
        }
        if let Some(backends) = &self.backends {
            backends.describe();
            if !self.wish.remedy.is_wide() {
                output::line(
                    "While they are stopped, tenants' writes that fail-closed webhooks cover will be refused.",
                );
            }
        }
    }

    pub async fn open(&self, writer: &mut Writer<'_>) -> Result<(), Stop> {
        let client = writer.client;
        let hint = |stop: Stop| match stop.to_string() {
            message if message.contains("match conditions") => {
                Stop::Failed(format!("{message}. Next: --remedy delete"))
            }
            _ => stop,
        };
        if self.wish.remedy == Remedy::Delete {
            // A backup must hold the owner's object, without an earlier opening of ours.
            writer
                .write(async |world| {
                    Ok(self
                        .of_chosen(world)
                        .filter(|config| config.is_marked())
                        .map(strip)
                        .collect())
                })
                .await?;
            self.write_backup_file(client).await?;
        } else {
            writer
                .write(async |world| Ok(self.restorations(world)))
                .await?;
        }
        // One attempt covers both, since an owner that reverts an opening can block the scaling that would stop it.
        let names: BTreeSet<&String> = self
            .chosen
            .iter()
            .flat_map(|id| [&id.configuration, &id.name])
            .collect();
        let saved = Saved {
            version: FORMAT_VERSION,
            replicas: 0,
            since: self.since,
            until: self.until,
            holder: String::new(),
            names: names.into_iter().cloned().collect(),
        };
        let plan = async |world: &World| {
            let mut actions = self.openings(world);
            if let Some(backends) = &self.backends {
                actions.extend(backends.stops(client, &saved).await?);
            }
            Ok(actions)
        };
        writer.write(plan).await.map_err(hint)?;
        if let Some(backends) = &self.backends {
            let still_running = backends.wait_until_stopped(client).await;
            // Its last act may have been to revert the opening.
            writer.write(async |world| Ok(self.openings(world))).await?;
            still_running?;
        }
        Ok(())
    }

    fn of_chosen<'w>(&self, world: &'w World) -> impl Iterator<Item = &'w Rc<Configuration>> {
        world
            .configurations
            .iter()
            .filter(|config| self.covers(config))
    }

    fn covers(&self, config: &Configuration) -> bool {
        config
            .webhooks
            .iter()
            .any(|webhook| self.chosen.contains(&config.id(webhook)))
    }

    /// Going from `delete` to a narrower remedy brings the configuration back, already open.
    fn restorations(&self, world: &World) -> Vec<Action> {
        let restore = |backup: &Backup| {
            let (openings, changes) = self.wanted(&backup.original, &backup.vault);
            Action::Restore {
                backup: backup.clone(),
                openings,
                changes,
            }
        };
        world
            .backups
            .iter()
            .filter(|backup| self.covers(&backup.original))
            .map(restore)
            .collect()
    }

    /// The openings that `config` should have; `holder` carries its present record.
    fn wanted(&self, config: &Configuration, holder: &Configuration) -> (Openings, Vec<Change>) {
        let (mut openings, mut changes) = (manual::present_openings(config), Vec::new());
        for webhook in config
            .webhooks
            .iter()
            .filter(|webhook| self.chosen.contains(&config.id(webhook)))
        {
            let earlier = holder.opening(webhook);
            if earlier.is_some_and(|earlier| {
                earlier.until == Some(self.until) && earlier.remedy == self.wish.remedy
            }) && webhook.condition().is_some()
            {
                continue;
            }
            let namespaces = decide::recovery_namespaces(
                &self.wish.recovery_namespaces,
                &self.namespaces,
                &webhook.target.address,
            );
            let expression = match self.wish.remedy {
                Remedy::Drop => DROP.to_owned(),
                _ => Exemption {
                    namespaces,
                    drain: true,
                    uncordon: false,
                }
                .expression(),
            };
            let since = earlier.map_or(self.since, |earlier| earlier.since.min(self.since));
            let opening = Opening {
                since,
                until: Some(self.until),
                ..Opening::new(self.wish.remedy, "", clock::now())
            };
            openings.insert(webhook.name.clone(), (expression, opening));
            changes.push(Change {
                id: config.id(webhook),
                what: Transition::Opened(self.wish.remedy),
            });
        }
        (openings, changes)
    }

    /// The writes that are still needed.
    pub fn openings(&self, world: &World) -> Vec<Action> {
        let mut actions = Vec::new();
        for backup in world
            .backups
            .iter()
            .filter(|backup| self.covers(&backup.original))
        {
            let record = decide::record_of(&self.wanted(&backup.original, &backup.vault).0);
            let is_current = |webhook| {
                backup
                    .vault
                    .opening(webhook)
                    .is_some_and(|opening| opening.until == Some(self.until))
            };
            if world.has_original(backup) {
                // The owner has re-created it, so the backup is out of date.
                actions.push(Action::Restore {
                    backup: backup.clone(),
                    openings: Openings::new(),
                    changes: Vec::new(),
                });
            } else if !backup.original.webhooks.iter().all(is_current) {
                actions.push(Action::Renew {
                    backup: backup.clone(),
                    record,
                });
            }
        }
        for config in self.of_chosen(world).cloned() {
            let (openings, changes) = self.wanted(&config, &config);
            if self.wish.remedy == Remedy::Delete {
                actions.push(Action::Delete {
                    config,
                    record: decide::record_of(&openings),
                    changes,
                });
            } else if !decide::is_as_wanted(&config, &openings) {
                actions.push(Action::Edit {
                    config,
                    openings,
                    changes,
                });
            }
        }
        actions
    }

    /// A second copy, for someone who has only kubectl.
    async fn write_backup_file(&self, client: &Client) -> Result<(), Stop> {
        let mut documents = Vec::new();
        for config in self.of_chosen(&manual::read(client).await?) {
            documents.extend(
                client
                    .find(&configurations::path(config.kind, &config.name))
                    .await?
                    .map(backup::portable),
            );
        }
        if documents.is_empty() {
            return Ok(());
        }
        let text =
            serde_saphyr::to_string_multiple(&documents).map_err(|error| error.to_string())?;
        let stamp = rfc3339(self.since).replace([':', '-'], "");
        let path = self.wish.backup_dir.join(format!(
            "unwedge-backup-{stamp}-{}.yaml",
            std::process::id()
        ));
        let created = std::fs::OpenOptions::new()
            .write(true)
            .create_new(true)
            .mode(0o600)
            .open(&path);
        let written = created.and_then(|mut file| {
            file.write_all(text.as_bytes())
                .and_then(|()| file.sync_all())
        });
        written.map_err(|error| {
            format!(
                "cannot write {}: {error}; nothing was deleted",
                path.display()
            )
        })?;
        output::line(&format!(
            "wrote a backup; to restore it without unwedge: kubectl apply -f {}",
            path.display()
        ));
        Ok(())
    }

    pub fn names(&self) -> Vec<Glob> {
        let exact = self.chosen.iter().filter_map(|id| id.name.parse().ok());
        self.wish.names.iter().cloned().chain(exact).collect()
    }
}

fn strip(config: &Rc<Configuration>) -> Action {
    Action::Edit {
        config: config.clone(),
        openings: Openings::new(),
        changes: Vec::new(),
    }
}
