//! What ships: generated files, patches, alert rules, the image and the archives.

mod releasing;
mod resolving;
mod shipping;
mod upgrading;
