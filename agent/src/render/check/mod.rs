//! What `check` prints. [`assessment`] is the report as data, and [`text`] the same for people.

pub mod assessment;
pub mod fixes;
mod paragraph;
mod table;
pub mod text;
