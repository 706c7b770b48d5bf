//! The inputs of one step.

use super::{Policy, Timers, World};

#[derive(Clone, Copy)]
pub struct Situation<'a> {
    pub policy: &'a Policy,

    pub world: &'a World,
    pub now: &'a Timers,
}
