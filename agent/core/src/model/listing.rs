//! How much of something has been read. Only a complete listing can show that an object is absent.

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Listing<T> {
    #[default]
    Unread,
    /// The credential may not read it.
    Forbidden,
    /// Some objects were left out, for their number or because they could not be parsed.
    Partial(T),
    Complete(T),
}

impl<T> Listing<T> {
    pub fn of(items: T, is_complete: bool) -> Self {
        if is_complete {
            Self::Complete(items)
        } else {
            Self::Partial(items)
        }
    }

    pub fn complete(self) -> Option<T> {
        match self {
            Self::Complete(items) => Some(items),
            _ => None,
        }
    }

    /// What is known to exist. There may be more.
    pub fn found(self) -> Option<T> {
        match self {
            Self::Partial(items) | Self::Complete(items) => Some(items),
            Self::Unread | Self::Forbidden => None,
        }
    }

    pub fn is_complete(&self) -> bool {
        matches!(self, Self::Complete(_))
    }

    pub fn is_unread(&self) -> bool {
        matches!(self, Self::Unread)
    }

    pub fn as_ref(&self) -> Listing<&T> {
        match self {
            Self::Unread => Listing::Unread,
            Self::Forbidden => Listing::Forbidden,
            Self::Partial(items) => Listing::Partial(items),
            Self::Complete(items) => Listing::Complete(items),
        }
    }

    pub fn map<U>(self, change: impl FnOnce(T) -> U) -> Listing<U> {
        match self {
            Self::Unread => Listing::Unread,
            Self::Forbidden => Listing::Forbidden,
            Self::Partial(items) => Listing::Partial(change(items)),
            Self::Complete(items) => Listing::Complete(change(items)),
        }
    }
}

impl<T: IntoIterator> Listing<T> {
    /// Each that is known to exist.
    pub fn each(self) -> std::iter::Flatten<std::option::IntoIter<T>> {
        self.found().into_iter().flatten()
    }
}
