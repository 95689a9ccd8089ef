//! Rule 13: a server that may have forgotten grants nothing until every earlier holder has come
//! back or has stopped.

mod epoch;
mod heartbeat;
mod record;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use parking_lot::Mutex;
use tokio::time::{sleep, timeout};

pub(crate) use self::epoch::Dependant;
pub use self::epoch::Epoch;
use self::heartbeat::Heartbeat;
pub use self::record::{Reading, Record};
use crate::clock::{Clock, Moment, Stopwatch};
use crate::limits::{CALL_TIMEOUT, HORIZON};
use crate::support::{BatchRunner, Batcher};
use crate::{Error, ErrorKind, Result, telemetry};

/// Each attempt that fails means that another client has replaced the record.
const ATTEMPTS_TO_REPLACE: usize = 4;

/// A check waits for at most one other. One that takes longer is behind a runtime that has stalled.
const STALLED_AFTER: Duration = Duration::from_secs(2 * CALL_TIMEOUT.as_secs() + 1);

/// Where a backend keeps the [`Record`] of one server, and how it tells that the server changed.
///
/// The calls are made one at a time unless a runtime stalls in one, and are dropped after 5 s.
#[async_trait]
pub trait RecordStore: Send + Sync + 'static {
    /// Reads the record from the primary, as every earlier `replace` left it.
    ///
    /// Holders trust their locks for a [`HORIZON`] from when this call began. So it must fail
    /// unless the server was still the only primary then, give or take two seconds.
    async fn read(&self) -> Result<Reading>;

    /// Stores `new` if the record is still `old`, in one atomic step. Otherwise it does nothing,
    /// which is no error.
    async fn replace(&self, old: Option<&Record>, new: &Record) -> Result<()>;

    /// As [`Backend::clock`](super::Backend::clock).
    fn clock(&self) -> Clock {
        Clock::System
    }
}

/// What keeps locks exclusive on a server that can lose writes which it has acknowledged. A backend
/// makes one for each server, or shard, that can lose them by itself. Clones share it.
///
/// # How it works
///
/// 1. The server keeps one [`Record`], which numbers its current [`Epoch`] and says which server it
///    was written on. Every client reads it in a heartbeat.
/// 2. A holder trusts its lock for at most a [`HORIZON`] after its epoch was last read.
/// 3. A client that finds the record gone, older than the one it knew, or written on another
///    server begins a new epoch. That opens for grants a little more than a horizon later.
/// 4. During this pause each holder [reclaims](super::Lease::reclaim) its lease. By its end, a
///    holder that has not done so has stopped trusting its lock.
/// 5. A first start looks like a total loss, and a durable restart like a restored disk. Their
///    pause is just long enough for a heartbeat. A client that knows of a loss extends it.
///
/// # What a backend does
///
/// It calls [`start`](Self::start) when it connects, and [`admit`](Self::admit) before each request
/// that can grant a lock. The server must refuse that request, in the same atomic step, unless
/// the record has the admitted epoch's number and still describes this server. After such a
/// refusal the backend calls [`check`](Self::check) and starts again. It marks each grant as made
/// [`under`](super::Grant::under) its epoch.
#[derive(Clone)]
pub struct Recovery(Arc<Shared>);

struct Shared {
    checker: Arc<Checker>,
    /// One lane, so that readings are taken in order. A call says whether a lease was found missing.
    checks: Mutex<Batcher<Arc<Checker>>>,
    heartbeat: Heartbeat,
}

struct Checker {
    store: Box<dyn RecordStore>,
    clock: Stopwatch,
    known: Mutex<Option<Epoch>>,
    last_check: Mutex<Moment>,
}

impl Recovery {
    /// The recovery of the server behind `store`. It does no I/O.
    pub fn new(store: impl RecordStore) -> Self {
        let clock = Stopwatch::new(store.clock());
        let checker = Arc::new(Checker {
            store: Box::new(store),
            clock,
            known: Mutex::default(),
            last_check: Mutex::new(clock.now()),
        });
        Self(Arc::new(Shared {
            checks: Mutex::new(checker.lane()),
            checker,
            heartbeat: Heartbeat::default(),
        }))
    }

    /// Reads the record for the first time, and sits out the short pause of a first start.
    ///
    /// # Errors
    ///
    /// Those of the store. A long pause is no error.
    pub async fn start(&self) -> Result<()> {
        loop {
            let epoch = self.check().await?;
            match epoch.pause_left() {
                Some(left) if epoch.is_pausing_briefly() => sleep(left).await,
                _ => return Ok(()),
            }
        }
    }

    /// The epoch under which a lock may be granted now. It normally asks no server.
    ///
    /// # Errors
    ///
    /// [`Recovering`](ErrorKind::Recovering) during a pause, or those of the store.
    pub async fn admit(&self) -> Result<Epoch> {
        let is_fresh = |epoch: &Epoch| {
            epoch.trusted_for() > HORIZON / 2 && epoch.pause_left() != Some(Duration::ZERO)
        };
        let epoch = match self.known().filter(is_fresh) {
            Some(epoch) => epoch,
            None => self.check().await?,
        };
        self.0.heartbeat.start(self);
        match epoch.pause_left() {
            Some(left) => Err(Error::recovering(left)),
            None => Ok(epoch),
        }
    }

    /// Reads the record afresh, begins a new epoch if that is needed, and gives the current one,
    /// open or not. Concurrent calls share a request.
    ///
    /// # Errors
    ///
    /// Those of the store.
    pub async fn check(&self) -> Result<Epoch> {
        self.ask(false).await
    }

    /// The epoch as it was last read, open or not.
    pub fn known(&self) -> Option<Epoch> {
        self.checker().known.lock().clone()
    }

    /// The store that was given to [`new`](Self::new).
    pub fn store(&self) -> &dyn RecordStore {
        &*self.checker().store
    }

    /// Turns a short pause into a full one, because a lease is missing that should be there.
    pub(crate) async fn extend_pause(&self) -> Result<Epoch> {
        self.ask(true).await
    }

    /// Ends the heartbeat for good, and fails later checks. Holders that share the backend through
    /// another `Locks` move to the recovery that it gives them next.
    pub(crate) fn stop(&self) {
        self.0.heartbeat.stop();
        self.known().iter().for_each(Epoch::supersede);
    }

    async fn ask(&self, lease_missing: bool) -> Result<Epoch> {
        if self.0.heartbeat.is_stopped() {
            return Err(Error::closed());
        }
        let checks = self.0.checks.lock().clone();
        let Ok(epoch) = timeout(STALLED_AFTER, checks.call(lease_missing)).await else {
            *self.0.checks.lock() = self.0.checker.lane();
            return Err(Error::silence(STALLED_AFTER));
        };
        epoch.inspect(|_| self.0.heartbeat.start(self))
    }

    fn checker(&self) -> &Checker {
        &self.0.checker
    }
}

#[async_trait]
impl BatchRunner for Arc<Checker> {
    type Call = bool;
    type Reply = Epoch;

    async fn run(&self, calls: Vec<bool>) -> Result<Vec<Result<Epoch>>> {
        let epoch = self.check(calls.contains(&true)).await?;
        Ok(vec![Ok(epoch); calls.len()])
    }
}

impl Checker {
    fn lane(self: &Arc<Self>) -> Batcher<Arc<Self>> {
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
            self.store.replace(reading.record.as_ref(), &record).await?;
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

impl fmt::Debug for Recovery {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Recovery").field(&self.known()).finish()
    }
}
