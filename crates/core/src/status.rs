use std::time::Duration;

use crate::Token;

/// Whom a holder keeps out.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Mode {
    /// A mutex, a write lock or a leadership: it conflicts with every other holder.
    #[default]
    Exclusive,
    /// A read lock or a permit: it conflicts with an exclusive holder.
    Shared {
        /// For a permit: it is granted only while fewer than this many hold the name.
        limit: Option<u32>,
    },
}

/// A name's holders and waiters at one moment. It may be out of date by the time it is read.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Status {
    /// The lock's name.
    pub name: String,
    /// Empty if the lock is free.
    pub holders: Vec<Holder>,
    /// How many wait at the server, where the backend knows. A process's waiters on one name
    /// count as one.
    pub waiters: Option<u64>,
    /// How long the server still grants nothing, if it is [recovering](crate::ErrorKind::Recovering).
    /// Until then the name may have a holder that is not shown.
    pub recovering: Option<Duration>,
}

impl Status {
    /// A status, as a backend reports it.
    pub fn new(name: impl Into<String>, holders: Vec<Holder>, waiters: Option<u64>) -> Self {
        Self {
            name: name.into(),
            holders,
            waiters,
            recovering: None,
        }
    }

    /// Whether anyone holds the lock.
    pub fn is_held(&self) -> bool {
        !self.holders.is_empty()
    }
}

/// One holder of a lock. What the backend cannot know is `None`, as is most of a holder that is
/// not a fencelock client. A backend fills in the fields of `Holder::default()`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Holder {
    /// How it holds the lock.
    pub mode: Mode,
    /// The label of its handle.
    pub label: Option<String>,
    /// The token of its grant.
    pub token: Option<Token>,
    /// How long it has held the lock.
    pub age: Option<Duration>,
    /// How long its lease lasts unless renewed.
    pub time_left: Option<Duration>,
}
