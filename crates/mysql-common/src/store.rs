//! One backend's connections to its database.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use fencelock_core::{Error, ErrorKind, Result};
use parking_lot::Mutex;
use tokio::sync::{Notify, Semaphore};

use crate::MySqlOptions;
use crate::connector::Connector;
use crate::error::{DEADLOCK, read_only};
use crate::pool::Pool;
use crate::schema::Schema;
use crate::sql::{Replies, Row, error_number};

/// How often a script is sent before its deadlock is reported.
const DEADLOCK_TRIES: u32 = 10;

/// A call or a script that is younger than this is not suspected of a silent connection.
pub(crate) const SILENCE: Duration = Duration::from_millis(240);

/// A slow server looks silent too, and new logins slow it further. So connections are left no more
/// often than this.
const BETWEEN_SILENCES: Duration = Duration::from_secs(2);

/// Two pools: one for short scripts, and one for sessions that wait or hold.
///
/// Half of the first pool is kept for renewals and releases, so nothing else can starve them.
pub struct Store {
    options: MySqlOptions,
    pub(crate) connector: Arc<Connector>,
    pub(crate) short: Arc<Pool>,
    /// The share of `short` that calls other than renewals and releases may use.
    pub(crate) general: Semaphore,
    pub(crate) lanes: usize,
    pinned: Arc<Pool>,
    pinned_size: usize,
    silence: Notify,
    last_silence: Mutex<Option<Instant>>,
}

impl Store {
    /// Does no I/O. The backend keeps at most `most_pinned` sessions waiting or holding.
    pub(crate) fn new(
        options: MySqlOptions,
        schema: Schema,
        most_pinned: usize,
    ) -> Result<Arc<Self>> {
        options.validate()?;
        let lanes = if options.max_connections < 8 { 1 } else { 2 };
        let pinned_size = (options.max_connections as usize - 2 * lanes).min(most_pinned);
        let connector = Arc::new(Connector::new(&options, schema));
        Ok(Arc::new(Self {
            short: Pool::new(connector.clone(), 2 * lanes, true),
            general: Semaphore::new(lanes),
            lanes,
            pinned: Pool::new(connector.clone(), pinned_size, false),
            pinned_size,
            silence: Notify::new(),
            last_silence: Mutex::default(),
            connector,
            options,
        }))
    }

    /// The sessions that may wait or hold for long.
    pub fn pinned(&self) -> &Arc<Pool> {
        &self.pinned
    }

    /// The error for a caller that found all of those in use.
    pub fn exhausted(&self) -> Error {
        let message = format!(
            "all {} connections for held locks are in use; raise max-connections \
             above {}, or use mysql-unique, whose holders need none",
            self.pinned_size, self.options.max_connections
        );
        Error::new(ErrorKind::OutOfConnections, message)
    }

    /// Runs a short script that holds at most one transaction, and ends it.
    pub async fn run(&self, script: String) -> Result<Replies> {
        let _permit = self.general.acquire().await;
        self.run_for_holder(script).await
    }

    /// The same, on any connection for short scripts.
    pub async fn run_for_holder(&self, script: String) -> Result<Replies> {
        let mut connection = self.short.take().await?;
        let mut tries = 1;
        let replies = loop {
            let replies = tokio::select! {
                biased;
                replies = connection.run(script.clone()) => replies,
                error = self.found_silent() => Err(error),
            };
            match replies {
                // The victim's whole transaction is rolled back, so it can simply run again.
                Err(error) if error_number(&error) == Some(DEADLOCK) && tries < DEADLOCK_TRIES => {
                    tries += 1;
                }
                replies => break replies?,
            }
        };
        connection.hand_back();
        Ok(replies)
    }

    /// Ends the short scripts that have had no answer, and closes the idle connections, which the
    /// same event is likely to have cut off.
    pub(crate) fn leave_silent_connections(&self) {
        let mut last = self.last_silence.lock();
        if last.is_some_and(|last| last.elapsed() < BETWEEN_SILENCES) {
            return;
        }
        *last = Some(Instant::now());
        self.short.forget_idle();
        self.silence.notify_waiters();
    }

    /// Closes the idle connections for short scripts, and gives the error that says why.
    pub(crate) fn reconnect(&self, cause: &str) -> Error {
        self.short.forget_idle();
        let message = format!("{cause}; check that the address leads to one primary that is up");
        Error::new(ErrorKind::Unreachable, message)
    }

    async fn found_silent(&self) -> Error {
        let sent = Instant::now();
        loop {
            self.silence.notified().await;
            if sent.elapsed() >= SILENCE {
                let message =
                    "MySQL did not answer in time; check that it is up and can be reached";
                return Error::new(ErrorKind::Unreachable, message);
            }
        }
    }

    /// Fails if `column`, which holds `@@global.read_only`, is set.
    pub fn require_writable(&self, row: &Row, column: usize) -> Result<()> {
        row.require_writable(column).map_err(|_| self.demoted())
    }

    /// Asks the server whether it is still the primary.
    pub async fn check_writable(&self) -> Result<()> {
        let script = "SELECT @@global.read_only".to_owned();
        self.require_writable(self.run_for_holder(script).await?.last()?.row()?, 0)
    }

    /// Leaves a server that has turned read-only, so that its address is looked up again.
    pub(crate) fn demoted(&self) -> Error {
        let error = read_only();
        self.short.learn_from(&error);
        self.pinned.learn_from(&error);
        error
    }

    /// Undoes [`close`](Self::close), for a clone of the backend that goes on taking locks.
    pub(crate) fn reopen(&self) {
        self.short.reopen();
        self.pinned.reopen();
    }

    pub(crate) async fn close(&self) {
        self.short.close().await;
        self.pinned.close().await;
    }
}

impl fmt::Debug for Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.options.fmt(f)
    }
}
