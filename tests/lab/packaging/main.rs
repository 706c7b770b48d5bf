//! What ships: generated files, patches, alert rules, the image, the archives and `cargo install`.

mod installing;
mod releasing;
mod shipping;
mod upgrading;
