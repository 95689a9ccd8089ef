//! One backend's connections to its database.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use fencelock_core::{Error, ErrorKind, Result};
use parking_lot::Mutex;
use tokio::sync::{Notify, Semaphore, SemaphorePermit};

use crate::dialect::{Dialect, Purpose};
use crate::{Connection, Pool, Replies, Reply, Row, Script, unexpected};

/// How often a script is sent before its deadlock is reported.
const DEADLOCK_TRIES: u32 = 10;

/// A call or a script that is younger than this is not suspected of a silent connection.
pub(crate) const SILENCE: Duration = Duration::from_millis(240);

/// A slow server looks silent too, and new logins slow it further. So connections are left no more
/// often than this.
const BETWEEN_SILENCES: Duration = Duration::from_secs(2);

/// How long work in the background waits for a connection that is in use.
const BACKGROUND_PATIENCE: Duration = Duration::from_millis(500);

/// Two pools: one for short scripts, and one for sessions that wait or hold.
///
/// Half of the first pool is kept for renewals and releases, so nothing else can starve them.
pub struct Database<D: Dialect> {
    pub(crate) dialect: Arc<D>,
    pub(crate) short: Arc<Pool<D>>,
    /// The share of `short` that calls other than renewals and releases may use.
    general: Semaphore,
    /// Half the size of `short`.
    pub(crate) lanes: usize,
    pinned: Arc<Pool<D>>,
    max_connections: usize,
    silence: Notify,
    last_silence: Mutex<Option<Instant>>,
}

impl<D: Dialect> Database<D> {
    /// Does no I/O. Four of the connections serve short scripts: two, below a limit of 8, which must
    /// be at least 3.
    pub fn new(dialect: D, max_connections: usize) -> Arc<Self> {
        let lanes = if max_connections < 8 { 1 } else { 2 };
        let dialect = Arc::new(dialect);
        Arc::new(Self {
            short: Pool::new(dialect.clone(), 2 * lanes, Purpose::Short),
            general: Semaphore::new(lanes),
            lanes,
            pinned: Pool::new(
                dialect.clone(),
                max_connections - 2 * lanes,
                Purpose::Pinned,
            ),
            max_connections,
            silence: Notify::new(),
            last_silence: Mutex::default(),
            dialect,
        })
    }

    /// The dialect that was given to [`new`](Self::new).
    pub fn dialect(&self) -> &D {
        &self.dialect
    }

    /// The sessions that may wait or hold for long.
    pub fn pinned(&self) -> &Arc<Pool<D>> {
        &self.pinned
    }

    /// One of those for a holder, if it comes free within `patience`.
    pub async fn pin(&self, patience: Duration) -> Result<Connection<D>> {
        self.pinned.take_within(patience).await?.ok_or_else(|| {
            let message = format!(
                "all {} connections for held locks are in use; raise max-connections above {}, or \
                 use a backend whose holders need none",
                self.max_connections - 2 * self.lanes,
                self.max_connections
            );
            Error::new(ErrorKind::OutOfConnections, message)
        })
    }

    /// One of the sessions for short scripts, for several in a row. Keep the permit as long.
    pub async fn connection(&self) -> Result<(SemaphorePermit<'_>, Connection<D>)> {
        let permit = self.general.acquire().await.map_err(|_| unexpected())?;
        Ok((permit, self.short.take().await?))
    }

    /// Waits a moment while all of those that are open are in use. Work that no caller waits for does
    /// this first, so that it is no reason for another connection.
    pub async fn until_idle(&self) {
        self.short.until_idle(BACKGROUND_PATIENCE).await;
    }

    /// Runs a short script that holds at most one transaction, and ends it.
    pub async fn run(&self, script: impl Into<Script>) -> Result<Replies> {
        let _permit = self.general.acquire().await;
        self.run_for_holder(script).await
    }

    /// The same on a session that is idle now and `wanted`. It says whether there was one.
    pub async fn run_on_idle(
        &self,
        wanted: impl Fn(&D::Session) -> bool,
        script: impl Into<Script>,
    ) -> Result<bool> {
        let _permit = self.general.acquire().await;
        match self.short.take_idle(wanted) {
            Some(connection) => self.run_on(connection, script.into()).await.map(|_| true),
            None => Ok(false),
        }
    }

    /// The same as [`run`](Self::run), on any connection for short scripts.
    pub(crate) async fn run_for_holder(&self, script: impl Into<Script>) -> Result<Replies> {
        self.run_on(self.short.take().await?, script.into()).await
    }

    async fn run_on(&self, mut connection: Connection<D>, script: Script) -> Result<Replies> {
        let mut tries = 1;
        let replies = loop {
            let replies = tokio::select! {
                biased;
                replies = connection.send(&script) => replies,
                error = self.found_silent() => Err(error),
            };
            match replies {
                Err(error) if D::is_deadlock(&error) && tries < DEADLOCK_TRIES => tries += 1,
                Err(error) if error.kind() == ErrorKind::ReadOnly => {
                    self.leave_server();
                    return Err(error);
                }
                replies => break replies?,
            }
        };
        connection.hand_back();
        Ok(replies)
    }

    /// Asks the server whether it is still the primary.
    pub async fn check_writable(&self) -> Result<()> {
        let replies = self.run_for_holder(self.dialect.read_epoch()).await?;
        self.writable_row(replies.last()?).map(drop)
    }

    /// The row of a reply whose first column says whether the server is read-only.
    pub(crate) fn writable_row<'a>(&self, reply: &'a Reply) -> Result<&'a Row> {
        let row = reply.row()?;
        if row.flag(0)? {
            self.leave_server();
            return Err(D::read_only());
        }
        Ok(row)
    }

    /// Leaves a server that has turned read-only, so that its address is looked up again.
    fn leave_server(&self) {
        self.short.forget_idle();
        self.pinned.forget_idle();
        self.dialect.forget_server();
    }

    /// Closes the idle connections for short scripts, and gives the error that says what the server
    /// did to deserve that.
    pub(crate) fn reconnect(&self, cause: &str) -> Error {
        self.short.forget_idle();
        let message = format!(
            "{} {cause}; check that the address leads to one primary that is up",
            D::SERVER
        );
        Error::new(ErrorKind::Unreachable, message)
    }

    /// Ends the short scripts that have had no answer, and closes the idle connections, which the
    /// same event is likely to have cut off. One that has answered `since` the silence began stays.
    pub(crate) fn leave_silent_connections(&self, since: Instant) {
        let mut last = self.last_silence.lock();
        if last.is_some_and(|last| last.elapsed() < BETWEEN_SILENCES) {
            return;
        }
        *last = Some(Instant::now());
        self.short.forget_idle_from_before(since);
        self.silence.notify_waiters();
    }

    async fn found_silent(&self) -> Error {
        let sent = Instant::now();
        loop {
            self.silence.notified().await;
            if sent.elapsed() >= SILENCE {
                let message = format!(
                    "{} did not answer in time; check that it is up and can be reached",
                    D::SERVER
                );
                return Error::new(ErrorKind::Unreachable, message);
            }
        }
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

impl<D: Dialect> fmt::Debug for Database<D> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Database").finish_non_exhaustive()
    }
}
