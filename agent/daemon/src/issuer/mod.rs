//! The pod's second container. It signs the agent's certificate with the node's CA, and can open no socket.

pub mod keeper;
pub mod mint;
pub mod renewal;
pub mod text;
