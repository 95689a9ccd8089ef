use std::fmt;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;

use super::Record;
use crate::Error;
use crate::clock::{Moment, Stopwatch};
use crate::limits::{HORIZON, deadline};

/// A stretch of a server's life in which it has forgotten nothing, as one client knows it. Clones
/// share it.
#[derive(Clone)]
pub struct Epoch(Arc<Shared>);

struct Shared {
    record: Record,
    clock: Stopwatch,
    /// The clock is read only under this lock, which is what makes a lapse of trust final.
    state: Mutex<State>,
}

struct State {
    /// When the latest reading of this epoch's record was sent.
    confirmed: Moment,
    /// When the pause should be over. `None` once a reading has shown that it is.
    opens: Option<Moment>,
    /// Why the latest heartbeat failed.
    failure: Option<Error>,
    superseded: bool,
    dependants: Vec<Weak<dyn Dependant>>,
}

/// Something stored on the server, which its client can put back.
pub(crate) trait Dependant: Send + Sync {
    /// Whether it would still be worth putting back.
    fn is_live(&self) -> bool;

    /// Its epoch is confirmed no longer, so it must be confirmed under the next.
    fn superseded(self: Arc<Self>);
}

impl Epoch {
    pub(super) fn new(
        record: Record,
        clock: Stopwatch,
        sent: Moment,
        pause_left: Option<Duration>,
    ) -> Self {
        let state = Mutex::new(State {
            confirmed: sent,
            opens: pause_left.map(|left| clock.now() + left),
            failure: None,
            superseded: false,
            dependants: Vec::new(),
        });
        Self(Arc::new(Shared {
            record,
            clock,
            state,
        }))
    }

    /// The number that the server's record has for as long as this epoch lasts.
    pub fn number(&self) -> u64 {
        self.0.record.epoch()
    }

    /// The record that began it.
    pub fn record(&self) -> &Record {
        &self.0.record
    }

    /// Whether [`Lease::reclaim`](crate::backend::Lease::reclaim) may write a missing lease back.
    pub fn restores_leases(&self) -> bool {
        self.0.record.restores_leases() && self.pause_left().is_some()
    }

    /// How long it still refuses grants. Zero means that the next reading should find it open.
    pub fn pause_left(&self) -> Option<Duration> {
        let opens = self.0.state.lock().opens?;
        Some(opens.saturating_sub(self.0.clock.now()))
    }

    pub(crate) fn is_pausing_briefly(&self) -> bool {
        self.0.record.pauses_briefly() && self.pause_left().is_some()
    }

    /// How long its leases can be trusted if it is not confirmed again. Once zero, it stays zero.
    pub(crate) fn trusted_for(&self) -> Duration {
        self.trust_left(&self.0.state.lock())
    }

    /// How long before `moment` its latest reading was sent.
    pub(super) fn unconfirmed_for(&self, moment: Moment) -> Duration {
        moment.saturating_sub(self.0.state.lock().confirmed)
    }

    fn trust_left(&self, state: &State) -> Duration {
        let until = deadline(state.confirmed + HORIZON, HORIZON);
        until.saturating_sub(self.0.clock.now())
    }

    pub(crate) fn failure(&self) -> Option<Error> {
        self.0.state.lock().failure.clone()
    }

    pub(super) fn heartbeat_failed(&self, error: Error) {
        self.0.state.lock().failure = Some(error);
    }

    pub(crate) fn is_superseded(&self) -> bool {
        self.0.state.lock().superseded
    }

    /// Records a reading that was sent at `sent`, unless it comes too late to count.
    pub(super) fn confirm(&self, sent: Moment, pause_left: Option<Duration>) -> bool {
        let mut state = self.0.state.lock();
        if state.superseded || self.trust_left(&state).is_zero() {
            return false;
        }
        (state.confirmed, state.failure) = (state.confirmed.max(sent), None);
        state.opens = (state.opens.and(pause_left)).map(|left| self.0.clock.now() + left);
        true
    }

    pub(super) fn supersede(&self) {
        let dependants = {
            let mut state = self.0.state.lock();
            state.superseded = true;
            std::mem::take(&mut state.dependants)
        };
        for dependant in dependants.iter().filter_map(Weak::upgrade) {
            dependant.superseded();
        }
    }

    /// Tells `dependant` when this epoch is superseded, or at once if it has been.
    pub(crate) fn watch(&self, dependant: Arc<dyn Dependant>) {
        let mut state = self.0.state.lock();
        if state.superseded {
            drop(state);
            return dependant.superseded();
        }
        if state.dependants.len() == state.dependants.capacity() {
            state.dependants.retain(|it| it.strong_count() > 0);
            // With room for as many again, the next pass is paid for by that many additions.
            let live = state.dependants.len();
            state.dependants.reserve(live);
        }
        state.dependants.push(Arc::downgrade(&dependant));
    }

    pub(super) fn has_dependants(&self) -> bool {
        // They are asked outside the lock, which they take themselves.
        let dependants = {
            let mut state = self.0.state.lock();
            state.dependants.retain(|it| it.strong_count() > 0);
            let live = state.dependants.len();
            state.dependants.shrink_to(2 * live + 64);
            state.dependants.clone()
        };
        let mut dependants = dependants.iter().filter_map(Weak::upgrade);
        dependants.any(|dependant| dependant.is_live())
    }
}

impl fmt::Debug for Epoch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Epoch").field(&self.number()).finish()
    }
}
