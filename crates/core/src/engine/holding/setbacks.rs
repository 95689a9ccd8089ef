//! How a guard of several leases learns that one of their deadlines has moved back.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Weak};

use tokio::sync::Notify;
use tokio::sync::futures::Notified;

/// Counts the times that one of some leases has ended, or has been left with less time than it had.
#[derive(Default)]
pub(crate) struct Setbacks {
    count: AtomicU64,
    counted: Notify,
}

impl Setbacks {
    pub(crate) fn count(&self) -> u64 {
        self.count.load(SeqCst)
    }

    /// Resolves after the next one.
    pub(crate) fn next(&self) -> Notified<'_> {
        self.counted.notified()
    }
}

/// Those who count the setbacks of one lease.
#[derive(Default)]
pub(super) struct Watchers(Vec<Weak<Setbacks>>);

impl Watchers {
    pub(super) fn add(&mut self, setbacks: &Arc<Setbacks>) {
        self.0.retain(|it| it.strong_count() > 0);
        self.0.reserve_exact(1);
        self.0.push(Arc::downgrade(setbacks));
    }

    /// Counts a setback, under the lease's lock, so that nobody sees it before it is counted.
    pub(super) fn count(&self) -> Counted {
        let live: Vec<_> = self.0.iter().filter_map(Weak::upgrade).collect();
        for setbacks in &live {
            setbacks.count.fetch_add(1, SeqCst);
        }
        Counted(live)
    }
}

/// A setback whose watchers are yet to be woken, outside the lease's lock.
#[must_use]
pub(super) struct Counted(Vec<Arc<Setbacks>>);

impl Counted {
    pub(super) fn wake(self) {
        self.0.iter().for_each(|it| it.counted.notify_waiters());
    }
}
