//! Sorted collections that keep the binary small, since nearly all of it is resident.

/// A sorted vector. It takes 5 KB less of binary than each kind of `BTreeMap` that loses entries, but inserts
/// in linear time.
pub use litemap::LiteMap;

/// `collect` compiles a whole sort for each kind of `BTreeSet` and `BTreeMap`, at 4 KB of binary apiece.
pub trait Gather: Iterator + Sized {
    fn gather<C: Default + Extend<Self::Item>>(self) -> C {
        let mut collection = C::default();
        collection.extend(self);
        collection
    }
}

impl<I: Iterator> Gather for I {}
