//! Listing webhook configurations, with our backups and the ledger.

use unwedge_core::model::{Kind, LEDGER_NAME, Pause, Tick, World};
use unwedge_kube::{Api, ApiError, Request};

use crate::resources::configurations::{LEDGER_KIND, Listed, Wire, list_path, resource};

const PAGE: usize = 20;
/// Above any real cluster's; the cap is there to bound memory.
const MOST_WEBHOOKS: usize = 10_000;

/// All configurations of one kind at one moment.
pub struct Listing {
    kind: Kind,
    items: Vec<Listed>,
}

impl Listing {
    pub async fn read(api: &impl Api, kind: Kind) -> Result<Self, ApiError> {
        let mut items = Vec::new();
        let mut webhooks = 0;
        api.each(Request::get(list_path(kind)), PAGE, |wire: Wire| {
            let item = wire.classify(kind);
            webhooks += match &item {
                Listed::Configuration(config) => config.webhooks.len().max(1),
                Listed::Backup(backup) => backup.original.webhooks.len().max(1),
                Listed::Ledger(_) => 0,
            };
            if webhooks <= MOST_WEBHOOKS {
                items.push(item);
            }
        })
        .await?;
        if webhooks > MOST_WEBHOOKS {
            return Err(ApiError::Reply(format!(
                "there are more than {MOST_WEBHOOKS} webhooks in {}",
                resource(kind)
            )));
        }
        Ok(Self { kind, items })
    }

    pub fn store(self, world: &mut World, now: Tick) {
        world
            .configurations
            .retain(|config| config.id.kind != self.kind);
        world
            .backups
            .retain(|backup| backup.vault.id.kind != self.kind);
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
        world.configurations.sort_by_key(|config| config.id.kind);
        world.listed = now;
    }
}

/// The pause that is in force at this Unix time.
pub async fn pause(api: &impl Api, now: i64) -> Result<Option<Pause>, ApiError> {
    let found = api
        .find::<Wire>(&format!("{}/{LEDGER_NAME}", list_path(LEDGER_KIND)))
        .await?;
    let Some(Listed::Ledger(ledger)) = found.map(|wire| wire.classify(LEDGER_KIND)) else {
        return Ok(None);
    };
    Ok(ledger
        .contents
        .valid()
        .and_then(|ledger| ledger.pause_at(now))
        .cloned())
}
