//! The inputs of one step.

use crate::{
    intent::Intent,
    model::{Now, World},
    policy::Policy,
};

#[derive(Clone, Copy)]
pub struct Situation<'a> {
    pub policy: &'a Policy,
    pub intent: &'a Intent,
    pub world: &'a World,
    pub now: Now,
}
