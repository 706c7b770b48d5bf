//! The real agent and commands on the in-memory cluster: our own logic and timers.

mod agents;
mod budget;
mod commands;
mod compatibility;
mod crowds;
mod deleting;
mod evidence;
mod guarding;
mod history;
mod needs;
mod outages;
mod pausing;
mod presence;
mod reporting;
mod restarting;
mod restraint;
mod resync;
mod scale_down;
mod seeded;
mod structure;
mod tenants;
mod timers;
