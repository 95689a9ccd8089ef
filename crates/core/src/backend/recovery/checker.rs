//! Reading the record, and beginning a new epoch when it shows a change.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use parking_lot::Mutex;
use tokio::time::timeout;

use super::{Draft, Epoch, Reading, Record, RecordStore};
use crate::backend::kit::{BatchRunner, Batcher};
use crate::clock::{Moment, Stopwatch};
use crate::limits::{CALL_TIMEOUT, HORIZON};
use crate::{Error, ErrorKind, Result, telemetry};

/// Each attempt that fails means that another client has replaced the record.
const ATTEMPTS_TO_REPLACE: usize = 4;

/// A check waits for at most one other. One that takes longer is behind a runtime that has stalled.
const STALLED_AFTER: Duration = Duration::from_secs(2 * CALL_TIMEOUT.as_secs() + 1);

/// Has concurrent checks share a reading, and takes the readings in order.
pub(super) struct Checker {
    reader: Arc<Reader>,
    checks: Mutex<Batcher<Arc<Reader>>>,
}

struct Reader {
    store: Box<dyn RecordStore>,
    clock: Stopwatch,
    known: Mutex<Option<Epoch>>,
    last_check: Mutex<Moment>,
}

impl Checker {
    pub(super) fn new(store: impl RecordStore) -> Self {
        let clock = Stopwatch::new(store.clock());
        let reader = Arc::new(Reader {
            store: Box::new(store),
            clock,
            known: Mutex::default(),
            last_check: Mutex::new(clock.now()),
        });
        let checks = Mutex::new(reader.batcher());
        Self { reader, checks }
    }

    /// `lease_missing` says that the server lacks a lease which it should have.
    pub(super) async fn check(&self, lease_missing: bool) -> Result<Epoch> {
        let checks = self.checks.lock().clone();
        let checked = timeout(STALLED_AFTER, checks.call(lease_missing)).await;
        checked.unwrap_or_else(|_| {
            *self.checks.lock() = self.reader.batcher();
            Err(Error::silence(STALLED_AFTER))
        })
    }

    pub(super) fn known(&self) -> Option<Epoch> {
        self.reader.known.lock().clone()
    }

    pub(super) fn since_last_check(&self) -> Duration {
        self.reader.clock.since(*self.reader.last_check.lock())
    }

    pub(super) fn store(&self) -> &dyn RecordStore {
        &*self.reader.store
    }
}

#[async_trait]
impl BatchRunner for Arc<Reader> {
    type Call = bool;
    type Reply = Epoch;

    async fn run(&self, calls: Vec<bool>) -> Result<Vec<Result<Epoch>>> {
        let epoch = self.check(calls.contains(&true)).await?;
        Ok(vec![Ok(epoch); calls.len()])
    }
}

impl Reader {
    fn batcher(self: &Arc<Self>) -> Batcher<Arc<Self>> {
        Batcher::new(self.clone(), 1, usize::MAX)
    }

    async fn check(&self, lease_missing: bool) -> Result<Epoch> {
        let known = self.known.lock().clone();
        for _ in 0..ATTEMPTS_TO_REPLACE {
            let sent = self.clock.now();
            *self.last_check.lock() = sent;
            let mut reading = self.store.read().await?;
            // It has stalled with its runtime, and a later reading has overtaken it.
            if *self.last_check.lock() != sent {
                return Err(Error::silence(self.clock.since(sent)));
            }
            // A copy of the data can be started long before it takes the original's place.
            let unheard_for = known
                .as_ref()
                .map_or(HORIZON, |it| it.unconfirmed_for(sent));
            reading.unchanged_for = reading.unchanged_for.min(unheard_for).min(HORIZON);
            if reading.names_moved {
                self.known.lock().iter().for_each(Epoch::supersede);
            }
            let record = Record::due(&reading, known.as_ref().map(Epoch::number), lease_missing);
            if reading.record.as_ref() == Some(&record) {
                return Ok(self.confirm(record, &reading, sent));
            }
            let draft = Draft::new(&reading, record);
            self.store.replace(reading.record.as_ref(), &draft).await?;
        }
        Err(Error::new(
            ErrorKind::Unreachable,
            "the server does not keep fencelock's record; check that the address leads to one \
             primary, and that nothing is emptying it",
        ))
    }

    fn confirm(&self, record: Record, reading: &Reading, sent: Moment) -> Epoch {
        let pause_left = record.pause_left(reading.now);
        let known = self.known.lock().clone();
        if let Some(epoch) = &known
            && epoch.number() == record.epoch()
            && epoch.confirm(sent, pause_left)
        {
            return epoch.clone();
        }
        if let Some(left) = pause_left.filter(|_| !record.pauses_briefly()) {
            telemetry::recovering(left);
        }
        let epoch = Epoch::new(record, self.clock, sent, pause_left);
        *self.known.lock() = Some(epoch.clone());
        known.iter().for_each(Epoch::supersede);
        epoch
    }
}
