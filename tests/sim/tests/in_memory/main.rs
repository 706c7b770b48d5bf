//! The real agent and commands on the in-memory cluster: our own logic and timers.

mod agents;
mod budget;
mod commands;
mod compatibility;
mod crowds;
mod deleting;
mod guarding;
mod history;
mod needs;
mod pausing;
mod presence;
mod reporting;
mod restarting;
mod seeded;
mod stopping;
mod structure;
mod sweeping;
mod tenants;
mod timers;
