//! What the ledger can do to one owner's row, and what it then learns.

use std::sync::Arc;
use std::time::Duration;

use fencelock_core::Token;

use crate::dialect::{Key, Terms};
use crate::queue::LAST_PLACE;
use crate::{OwnerId, Queue};

/// What to do to one owner's row.
#[derive(Debug)]
pub(crate) struct Call {
    pub(crate) name: Arc<str>,
    pub(crate) owner: OwnerId,
    pub(crate) action: Action,
}

/// Most are described at the dialect's statement of that name.
#[derive(Debug)]
pub(crate) enum Action {
    /// Reads the queue, at least up to this place.
    Poll {
        place: u64,
    },
    /// Reads the queue and the epoch, after a first request that was not granted.
    Explain,
    Acquire {
        terms: Terms,
        kept: Option<Token>,
    },
    /// Releases, and in the same commit passes the lock on.
    HandOver {
        /// Whether the first waiter at the server is promoted.
        promotes: bool,
        /// The first request of the next local waiter, which comes after that.
        next: Option<Terms>,
    },
    CarryOver {
        terms: Terms,
        token: Token,
        confirmed: u64,
    },
    Restore {
        terms: Terms,
        token: Token,
    },
    Renew {
        token: Token,
        ttl: Duration,
        serial: u64,
    },
    Release,
    Evict {
        oldest_epoch: u64,
    },
    Delete,
}

/// The result of a [`Call`].
#[derive(Debug, Default)]
pub(crate) struct Answer {
    /// Whether a renewal, a release or a delete found its row.
    pub(crate) found: bool,
    /// The token that an owner's first request was granted.
    pub(crate) token: Option<Token>,
    /// The name's rows afterwards, for a call that [reads them](Action::reads_queue).
    pub(crate) queue: Option<Queue>,
    /// The current epoch, if the call [reads it](Action::reads_epoch) and the record is valid.
    pub(crate) epoch: Option<u64>,
}

impl Call {
    pub(crate) fn key(&self) -> Key<'_> {
        let (name, owner) = (self.name.as_bytes(), self.owner);
        Key { name, owner }
    }
}

impl Action {
    /// The request for the lock that it makes, with the token that its row may keep.
    pub(crate) fn request(&self) -> Option<(&Terms, Option<Token>)> {
        match self {
            Self::Acquire { terms, kept } => Some((terms, *kept)),
            Self::HandOver { next, .. } => next.as_ref().map(|terms| (terms, None)),
            _ => None,
        }
    }

    pub(crate) fn releases(&self) -> bool {
        matches!(self, Self::Release | Self::HandOver { .. })
    }

    pub(crate) fn deletes(&self) -> bool {
        self.releases() || matches!(self, Self::Evict { .. } | Self::Delete)
    }

    pub(crate) fn promotes(&self) -> bool {
        matches!(self, Self::HandOver { promotes: true, .. })
    }

    /// Most first requests are granted, and then the queue is of no interest.
    pub(crate) fn reads_queue(&self) -> bool {
        match self {
            Self::Acquire { terms, .. } => !terms.is_first(),
            Self::Poll { .. } | Self::Explain | Self::CarryOver { .. } | Self::Restore { .. } => {
                true
            }
            _ => false,
        }
    }

    /// How far back it reads the queue. Those behind a waiter do not matter to it.
    pub(crate) fn last_place(&self) -> u64 {
        match self {
            Self::Poll { place } => *place,
            _ => LAST_PLACE,
        }
    }

    /// That read also shows a server that did nothing because it is read-only.
    pub(crate) fn reads_epoch(&self) -> bool {
        match self {
            Self::Poll { .. } => false,
            Self::Renew { .. } | Self::Delete => true,
            _ => self.reads_queue(),
        }
    }

    /// Whether it goes in the batches that never wait for a counter.
    pub(crate) fn is_for_holders(&self) -> bool {
        use Action::*;
        matches!(
            self,
            CarryOver { .. } | Restore { .. } | Renew { .. } | Release | Delete
        )
    }
}
