//! Whether the agents would act: `unwedge status`, [`drill`] and [`services`].

mod bypasses;
pub mod command;
pub mod drill;
pub mod posts;
pub mod presence;
pub mod services;
pub mod text;
