//! Collecting into a tree without sorting first.

/// `collect` compiles a whole sort for each kind of `BTreeSet` and `BTreeMap`, at 4 KB of binary apiece.
pub trait Gather: Iterator + Sized {
    fn gather<C: Default + Extend<Self::Item>>(self) -> C {
        let mut collection = C::default();
        collection.extend(self);
        collection
    }
}

impl<I: Iterator> Gather for I {}
