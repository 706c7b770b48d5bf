//! Reading webhook configurations and their backups.

use std::rc::Rc;

use serde::Deserialize;

use super::{Api, ApiError, Request, collection, encode, objects::Meta};
use crate::model::*;

const PAGE: usize = 20;
/// Above any real cluster's; the cap is there to bound memory.
const MOST_WEBHOOKS: usize = 10_000;

pub fn list_path(kind: Kind) -> String {
    collection("admissionregistration.k8s.io", None, &kind.resource())
}

pub fn path(kind: Kind, name: &str) -> String {
    format!("{}/{}", list_path(kind), encode(name))
}

#[derive(Deserialize)]
pub struct Wire {
    metadata: Meta,
    webhooks: Option<Vec<Webhook>>,
}

impl Wire {
    pub fn read(self, kind: Kind) -> Configuration {
        let Meta {
            name,
            uid,
            resource_version,
            labels,
            annotations,
            ..
        } = self.metadata;
        Configuration {
            kind,
            name,
            uid,
            resource_version,
            has_labels: !labels.is_empty(),
            has_annotations: !annotations.is_empty(),
            labelled_open: labels.contains_key(OPEN),
            // Any value forbids: a misspelt `none` must not read as permission.
            forbids_opening: annotations.contains_key(REMEDY_ANNOTATION),
            record: annotations
                .get(RECORD_ANNOTATION)
                .map_or(Stored::Nothing, |text| Stored::parse(text)),
            webhooks: self.webhooks.unwrap_or_default(),
        }
    }

    fn original(&self) -> Option<Self> {
        let is_vault = self.metadata.name.starts_with(BACKUP_PREFIX)
            && self.webhooks.as_ref().is_none_or(Vec::is_empty);
        serde_json::from_str(
            self.metadata
                .annotations
                .get(BACKUP_ANNOTATION)
                .filter(|_| is_vault)?,
        )
        .ok()
    }
}

/// All configurations of one kind at one moment.
pub struct Listing {
    kind: Kind,
    configurations: Vec<Rc<Configuration>>,
    backups: Vec<Backup>,
}

impl Listing {
    pub async fn read(api: &impl Api, kind: Kind) -> Result<Self, ApiError> {
        let mut listing = Self {
            kind,
            configurations: Vec::new(),
            backups: Vec::new(),
        };
        let mut webhooks = 0;
        api.each(Request::get(list_path(kind)), PAGE, |wire: Wire| {
            let original = wire.original().map(|original| Rc::new(original.read(kind)));
            let config = Rc::new(wire.read(kind));
            webhooks += original.as_ref().unwrap_or(&config).webhooks.len().max(1);
            match original {
                _ if webhooks > MOST_WEBHOOKS => {}
                Some(original) => listing.backups.push(Backup {
                    vault: config,
                    original,
                }),
                None => listing.configurations.push(config),
            }
        })
        .await?;
        if webhooks > MOST_WEBHOOKS {
            return Err(ApiError::Reply(format!(
                "there are more than {MOST_WEBHOOKS} {} webhooks",
                kind.word()
            )));
        }
        Ok(listing)
    }

    pub fn store(self, world: &mut World) {
        world
            .configurations
            .retain(|config| config.kind != self.kind);
        world.configurations.extend(self.configurations);
        world.configurations.sort_by_key(|config| config.kind);
        world
            .backups
            .retain(|backup| backup.vault.kind != self.kind);
        world.backups.extend(self.backups);
    }
}
