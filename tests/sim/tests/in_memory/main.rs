//! The real agent and commands on the in-memory cluster: our own logic and timers.

mod advice;
mod agents;
mod budget;
mod commands;
mod crowds;
mod deleting;
mod evidence;
mod first_release;
mod guarding;
mod history;
mod holding;
mod lookalikes;
mod needs;
mod outages;
mod pausing;
mod presence;
mod releases;
mod reporting;
mod restarting;
mod restraint;
mod resync;
mod scale_down;
mod second_release;
mod seeded;
mod structure;
mod tenants;
mod timers;
mod wording;

/// With the system allocator, these tests spend a sixth of their time in it.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;
