//! Whether a person has paused the agents. The pause is in the ledger, which no webhook can block.

use crate::{
    intent::Intent,
    model::{Now, Pause, Tick, World},
    stops::has_ended,
};

/// The ledger's pause, and since when it has been seen.
#[derive(Debug, Default)]
pub struct PauseTrack(Option<(Pause, Tick)>);

impl PauseTrack {
    pub fn observe(&mut self, world: &World, now: Now) {
        let stored = world.ledger().pause.as_ref();
        if stored != self.0.as_ref().map(|(pause, _)| pause) {
            self.0 = stored.map(|pause| (pause.clone(), now.tick));
        }
    }

    pub fn in_force(&self, now: Now) -> Option<&Pause> {
        let (pause, seen) = self.0.as_ref()?;
        (!has_ended(pause.since, pause.until, *seen, now)).then_some(pause)
    }

    /// What the ledger should hold. Any agent removes one that has ended.
    pub fn wanted(&self, intent: &Intent, now: Now) -> Option<Pause> {
        match intent {
            Intent::Pause(pause) => pause.clone(),
            Intent::Open(_) => self.0.as_ref().map(|(pause, _)| pause.clone()),
            Intent::Heal | Intent::Close(_) => self.in_force(now).cloned(),
        }
    }
}
