//! Rule 13: a server that may have forgotten grants nothing until every earlier holder has come
//! back or has stopped.

mod checker;
mod draft;
mod epoch;
mod heartbeat;
mod record;
mod store;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::sleep;

use self::checker::Checker;
pub use self::draft::Draft;
pub(crate) use self::epoch::Dependant;
pub use self::epoch::Epoch;
use self::heartbeat::Heartbeat;
pub use self::record::{Reading, Record};
pub use self::store::RecordStore;
use crate::limits::HORIZON;
use crate::{Error, Result};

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
pub struct Recovery(Arc<Heartbeat>);

impl Recovery {
    /// The recovery of the server behind `store`. It does no I/O.
    pub fn new(store: impl RecordStore) -> Self {
        Self(Arc::new(Heartbeat::new(Checker::new(store))))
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
    /// [`Recovering`](crate::ErrorKind::Recovering) during a pause, or those of the store.
    pub async fn admit(&self) -> Result<Epoch> {
        let is_fresh = |epoch: &Epoch| {
            epoch.trusted_for() > HORIZON / 2 && epoch.pause_left() != Some(Duration::ZERO)
        };
        let epoch = match self.known().filter(is_fresh) {
            Some(epoch) => epoch,
            None => self.check().await?,
        };
        self.0.start();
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
        self.0.checker.known()
    }

    /// The store that was given to [`new`](Self::new).
    pub fn store(&self) -> &dyn RecordStore {
        self.0.checker.store()
    }

    /// Turns a short pause into a full one, because a lease is missing that should be there.
    pub(crate) async fn extend_pause(&self) -> Result<Epoch> {
        self.ask(true).await
    }

    /// Ends the heartbeat for good, and fails later checks. Holders that share the backend through
    /// another `Locks` move to the recovery that it gives them next.
    pub(crate) fn stop(&self) {
        self.0.stop();
        self.known().iter().for_each(Epoch::supersede);
    }

    async fn ask(&self, lease_missing: bool) -> Result<Epoch> {
        if self.0.is_stopped() {
            return Err(Error::closed());
        }
        let epoch = self.0.checker.check(lease_missing).await;
        epoch.inspect(|_| self.0.start())
    }
}

impl fmt::Debug for Recovery {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Recovery").field(&self.known()).finish()
    }
}
