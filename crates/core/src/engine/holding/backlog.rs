//! The renewals that are due, of which only so many run at once.
//!
//! A renewal in flight takes more memory than the lease that it renews, and after a restart of the
//! server all are due together.

use std::collections::BTreeMap;
use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::clock::Moment;

/// Enough to fill a batch of a backend.
const AT_ONCE: usize = 256;

/// Kept by a renewal while it runs. One that could wait no longer runs without.
pub(crate) type Place = Option<OwnedSemaphorePermit>;

pub(super) struct Backlog<T> {
    /// By when each must start, and then by arrival.
    waiting: BTreeMap<(Moment, u64), T>,
    arrivals: u64,
    places: Arc<Semaphore>,
}

impl<T> Backlog<T> {
    pub(super) fn new() -> Self {
        Self {
            waiting: BTreeMap::new(),
            arrivals: 0,
            places: Arc::new(Semaphore::new(AT_ONCE)),
        }
    }

    /// At `latest` the item starts even without a place, since those ahead of it may be waiting
    /// for another server, which is silent.
    pub(super) fn push(&mut self, latest: Moment, item: T) {
        self.arrivals += 1;
        self.waiting.insert((latest, self.arrivals), item);
    }

    /// The most urgent item, if it may start `now`.
    pub(super) fn pop(&mut self, now: Moment) -> Option<(T, Place)> {
        let first = self.waiting.first_entry()?;
        let place = self.places.clone().try_acquire_owned().ok();
        (place.is_some() || first.key().0 <= now).then(|| (first.remove(), place))
    }

    /// When the most urgent item must start.
    pub(super) fn latest_start(&self) -> Option<Moment> {
        self.waiting.first_key_value().map(|((at, _), _)| *at)
    }

    /// Resolves when an item waits and a place is free.
    pub(super) async fn has_room(&self) {
        if self.waiting.is_empty() {
            return std::future::pending().await;
        }
        drop(self.places.acquire().await);
    }
}
