//! What a step asks for and says: writes, events and conditions.

pub mod event;
pub mod write;
