//! Writes to Deployments and Nodes. They pass through admission, where a hanging webhook can hold them, and a
//! tenant can cause them by labelling its own Deployments. So the main loop never waits for them.

use std::{cell::RefCell, rc::Rc};

use tokio::task::{JoinHandle, spawn_local};

use super::shared::Shared;
use crate::{
    apply,
    decide::{Action, Outcome},
};

#[derive(Default)]
pub struct Errands {
    running: Option<JoinHandle<()>>,
    finished: Rc<RefCell<Vec<(Action, Outcome)>>>,
}

impl Errands {
    /// Does nothing while earlier ones are under way; the core asks again in its next pass.
    pub fn begin(&mut self, shared: &Rc<Shared>, actions: Vec<Action>) {
        let busy = self
            .running
            .as_ref()
            .is_some_and(|task| !task.is_finished())
            || !self.finished.borrow().is_empty();
        if busy || actions.is_empty() {
            return;
        }
        let (shared, finished) = (shared.clone(), self.finished.clone());
        self.running = Some(spawn_local(async move {
            for action in actions {
                let outcome = apply::perform(&shared.client, &action).await;
                finished.borrow_mut().push((action, outcome));
                shared.wake.notify_one();
            }
        }));
    }

    pub fn finished(&self) -> Vec<(Action, Outcome)> {
        self.finished.take()
    }
}
