//! Sorted collections that keep the binary small, since nearly all of it is resident.

/// A sorted vector, for maps that lose entries. Each kind of `BTreeMap` that does costs 5 KB of binary.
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
