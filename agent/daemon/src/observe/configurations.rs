//! Listing webhook configurations, with our backups and the ledger.

use std::collections::BTreeSet;
use std::rc::Rc;

use unwedge_core::model::{Configuration, Kind, Tick, World};
use unwedge_kube::{Api, ApiError, Request};

use crate::resources::configurations::{LEDGER_KIND, Listed, Wire, list_path, resource};

const PAGE: usize = 20;
/// Of one kind. It is above any real cluster's, and is there to bound memory.
const MOST_WEBHOOKS: usize = 10_000;

/// All configurations of one kind at one moment.
pub struct Listing {
    kind: Kind,
    items: Vec<Listed>,
}

impl Listing {
    pub async fn read(api: &impl Api, kind: Kind) -> Result<Self, ApiError> {
        let mut items = Vec::new();
        let (mut webhooks, mut texts) = (0, BTreeSet::new());
        api.each(Request::get(list_path(kind)), PAGE, |mut wire: Wire| {
            wire.share(&mut texts);
            let item = wire.classify(kind);
            if let Listed::Configuration(config) = &item {
                webhooks += config.webhooks.len();
            }
            items.push(item);
            while webhooks > MOST_WEBHOOKS
                && let Some(largest) = take_largest(&mut items)
            {
                webhooks -= largest.webhooks.len();
                api.skipped().note(&format!(
                    "{} with its {} webhooks, since the {} have more than {MOST_WEBHOOKS}",
                    largest.id.name,
                    largest.webhooks.len(),
                    resource(kind)
                ));
            }
        })
        .await?;
        Ok(Self { kind, items })
    }

    pub fn store(self, world: &mut World, now: Tick) {
        world
            .configurations
            .retain(|config| config.id.kind != self.kind);
        world
            .backups
            .retain(|backup| backup.object.id.kind != self.kind);
        if self.kind == LEDGER_KIND {
            world.ledger = None;
        }
        for item in self.items {
            match item {
                Listed::Configuration(config) => world.configurations.push(config),
                Listed::Backup(backup) => world.backups.push(backup),
                Listed::Ledger(ledger) => world.ledger = Some(ledger),
            }
        }
        // Mutating ones come first, as admission calls them.
        world.configurations.sort_by_key(|config| config.id.kind);
        world.listed = now;
    }
}

/// The configuration with the most webhooks, of those with nothing of ours to undo.
fn take_largest(items: &mut Vec<Listed>) -> Option<Rc<Configuration>> {
    let untouched = items
        .iter()
        .enumerate()
        .filter_map(|(index, item)| match item {
            Listed::Configuration(config)
                if config.webhooks.iter().all(|one| one.condition().is_none()) =>
            {
                Some((index, config.clone()))
            }
            _ => None,
        });
    let (index, largest) = untouched.max_by_key(|(_, config)| config.webhooks.len())?;
    items.remove(index);
    Some(largest)
}
