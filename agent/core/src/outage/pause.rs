//! Whether a person has paused the agents. The pause is in the ledger, which no webhook can block.

use super::scale_down::has_ended;
use crate::model::{Pause, Tick, Timers, World};

/// The ledger's pause, and since when it has been seen.
#[derive(Debug, Default)]
pub struct PauseTrack(Option<(Pause, Tick)>);

impl PauseTrack {
    pub fn observe(&mut self, world: &World, now: &Timers) {
        let stored = world.ledger().pause.as_ref();
        if stored != self.0.as_ref().map(|(pause, _)| pause) {
            self.0 = stored.map(|pause| (pause.clone(), now.tick));
        }
    }

    pub fn in_force(&self, now: &Timers) -> Option<&Pause> {
        let (pause, seen) = self.0.as_ref()?;
        (!has_ended(pause.since, pause.until, *seen, now)).then_some(pause)
    }
}
