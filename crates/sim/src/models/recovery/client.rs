//! What the holder and the rival of the recovery model do.

use std::time::Duration;

use fencelock_core::backend::kit::{FULL_PAUSE, HORIZON, deadline};
use fencelock_core::backend::{Draft, Record};

use super::server::{Lease, TTL, Uncovered};
use super::state::{Recovery, Safeguard, State, Who};

impl Recovery {
    fn has(&self, safeguard: Safeguard) -> bool {
        *self != Self::Without(safeguard)
    }

    pub(super) fn trusted_until(&self, confirmed: Duration) -> Duration {
        match self.has(Safeguard::Horizon) {
            true => deadline(confirmed + HORIZON, HORIZON),
            false => deadline(TTL, TTL),
        }
    }

    /// The record that the server should have, as a client that knows `known` judges it.
    fn due(&self, state: &State, known: Option<&Record>, lease_missing: bool) -> Record {
        let mut reading = state.server.reading();
        if let Some(record) = &reading.record {
            if !self.has(Safeguard::NoticingAnotherServer) {
                reading.server = record.server().to_owned();
            }
            if !self.has(Safeguard::NoticingARestart) {
                reading.boot = record.boot().to_owned();
            }
        }
        reading.went_back &= self.has(Safeguard::NoticingAnEviction);
        let known = known.filter(|_| self.has(Safeguard::RememberingTheEpoch));
        Record::due(&reading, known.map(Record::epoch), lease_missing)
    }

    /// The server's own check of a request that names `record`.
    fn accepts(&self, state: &State, record: &Record) -> bool {
        state.server.record.as_ref() == Some(record) && self.due(state, None, false) == *record
    }

    /// How long `record` still keeps a client from asking for the lock.
    pub(super) fn pause_left(&self, state: &State, record: &Record) -> Option<Duration> {
        let left = record.pause_left(state.server.clock)?;
        match record.pauses_briefly() {
            true => self.has(Safeguard::ShortPause).then_some(left),
            false if self.has(Safeguard::MarginForAnOldPrimary) => Some(left),
            false => left
                .checked_sub(FULL_PAUSE - HORIZON)
                .filter(|it| !it.is_zero()),
        }
    }

    pub(super) fn read(&self, state: &mut State, who: Who) {
        let known = state.clients[who as usize].known.as_ref().map(|it| &it.0);
        let due = self.due(state, known, who == Who::Holder && state.lease_missing);
        if state.server.record.as_ref() != Some(&due) {
            let draft = Draft::new(&state.server.reading(), due);
            state.clients[who as usize].replacing =
                Some((state.server.record.clone(), draft, state.server.went_back));
            return;
        }
        if who == Who::Holder {
            state.lease_missing = false;
            if state.trust.is_some_and(|(epoch, _)| epoch == due.epoch()) {
                state.trust = Some((due.epoch(), self.trusted_until(state.now)));
            }
        }
        let is_open = self.pause_left(state, &due).is_none();
        let confirmed = if who == Who::Holder {
            state.now
        } else {
            Duration::ZERO
        };
        state.clients[who as usize].known = Some((due, confirmed, is_open));
    }

    pub(super) fn replace(&self, state: &mut State, who: Who) -> Option<()> {
        let (old, new, saw_eviction) = state.clients[who as usize].replacing.take()?;
        if state.server.record == old {
            state.server.record = Some(match self.has(Safeguard::StampingTheRecordAtTheWrite) {
                true => new.stamped(state.server.clock),
                false => new.unstamped().clone(),
            });
            state.server.went_back &=
                !saw_eviction && self.has(Safeguard::ClearingOnlyAnEvictionThatWasSeen);
        }
        Some(())
    }

    pub(super) fn reclaim(&self, state: &mut State) -> Option<()> {
        let (record, confirmed, is_open) = state.clients[Who::Holder as usize].known.clone()?;
        let epoch = record.epoch();
        if state.trust?.0 == epoch || !self.accepts(state, &record) {
            return None;
        }
        if state.server.lease.is_some() || (record.restores_leases() && !is_open) {
            let expiry = state.server.clock + TTL;
            state.server.lease = Some(Lease { epoch, expiry });
            state.trust = Some((epoch, self.trusted_until(confirmed)));
        } else if !record.pauses_briefly() || is_open {
            state.trust = None;
        } else {
            state.lease_missing = self.has(Safeguard::ObjectingToAShortPause);
        }
        Some(())
    }

    pub(super) fn acquire(&self, state: &State) -> bool {
        if *self == Self::After(Uncovered::ForeignClient) {
            return state.server.lease.is_none();
        }
        let Some((record, _, true)) = &state.clients[Who::Rival as usize].known else {
            return false;
        };
        (self.accepts(state, record) || !self.has(Safeguard::CheckingTheRecordAtTheGrant))
            && (state.server.lease).is_none_or(|lease| lease.epoch < record.oldest_epoch())
    }

    /// Whether a holder that is not cut off has something to do before time passes.
    pub(super) fn holder_must_act(&self, state: &State) -> bool {
        let Some((epoch, _)) = state.trust.filter(|_| !state.cut_off) else {
            return false;
        };
        let Some(record) = (state.server.record.as_ref()).filter(|it| self.accepts(state, it))
        else {
            return true;
        };
        // One that does not object has nothing left to do once it has read the new record.
        let known = state.clients[Who::Holder as usize].known.as_ref();
        let has_read = known.is_some_and(|it| it.0 == *record);
        record.epoch() != epoch && (self.has(Safeguard::ObjectingToAShortPause) || !has_read)
    }
}
