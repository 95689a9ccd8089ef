//! The backend's own connections.
//!
//! A driver's pool pings on every loan, and takes back a connection in any state. Here a connection is
//! reused only if its borrower hands it back; one that is dropped is closed, which rolls it back.

use std::fmt;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use fencelock_core::{ErrorKind, Result};
use parking_lot::Mutex;
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore};
use tokio_util::task::AbortOnDropHandle;

use crate::dialect::{Driver, Purpose};
use crate::{Replies, Script, unexpected};

/// How long the server must let a session be idle. The pool closes or uses one well before that.
pub const IDLE_LIMIT: Duration = Duration::from_secs(30);

/// How long a borrower waits for another's connection when the server refuses a new one.
const SERVER_FULL_PATIENCE: Duration = Duration::from_millis(500);

/// How long a login that has not ended keeps others waiting: its link may have gone silent.
const SLOW_LOGIN: Duration = Duration::from_secs(1);

/// A heartbeat that meets a lone caller is no reason for another connection. So a few
/// borrowers a second wait this long for a session that is on loan, before they log in.
const SHARING_PATIENCE: Duration = Duration::from_millis(25);
const SHARINGS_A_SECOND: u32 = 8;

/// At most so many sessions.
pub struct Pool<D: Driver> {
    driver: Arc<D>,
    size: usize,
    permits: Arc<Semaphore>,
    /// A login costs the server far more than a lock. If every caller and every retry began one,
    /// they would make a slow server slower until none ended in time.
    logins: Semaphore,
    purpose: Purpose,
    idle: Mutex<Idle<D::Session>>,
    returned: Notify,
    /// When the current second began, and how many borrowers have found no idle session in it.
    shortages: Mutex<(Instant, u32)>,
}

struct Idle<Session> {
    /// The most recently used is last.
    sessions: Vec<(Session, Instant)>,
    keeper: Option<AbortOnDropHandle<()>>,
    closed: bool,
}

impl<D: Driver> Pool<D> {
    pub(crate) fn new(driver: Arc<D>, size: usize, purpose: Purpose) -> Arc<Self> {
        Arc::new(Self {
            driver,
            size,
            permits: Arc::new(Semaphore::new(size.min(Semaphore::MAX_PERMITS))),
            // Renewals never wait for another's login.
            logins: Semaphore::new(if purpose == Purpose::Short { size } else { 2 }),
            purpose,
            idle: Mutex::new(Idle {
                sessions: Vec::new(),
                keeper: None,
                closed: false,
            }),
            returned: Notify::new(),
            shortages: Mutex::new((Instant::now(), 0)),
        })
    }

    /// Waits for a connection, in arrival order.
    pub async fn take(self: &Arc<Self>) -> Result<Connection<D>> {
        let permit = self.permits.clone().acquire_owned().await;
        self.lend(permit.map_err(|_| unexpected())?).await
    }

    /// `None` if every connection stays in use for `patience`.
    pub async fn take_within(
        self: &Arc<Self>,
        patience: Duration,
    ) -> Result<Option<Connection<D>>> {
        let permit = self.permits.clone().acquire_owned();
        match tokio::time::timeout(patience, permit).await {
            Ok(Ok(permit)) => self.lend(permit).await.map(Some),
            _ => Ok(None),
        }
    }

    pub(crate) fn take_idle(
        self: &Arc<Self>,
        wanted: impl Fn(&D::Session) -> bool,
    ) -> Option<Connection<D>> {
        let permit = self.permits.clone().try_acquire_owned().ok()?;
        let sessions = &mut self.idle.lock().sessions;
        let index = sessions.iter().position(|(session, _)| wanted(session))?;
        Some(Connection {
            session: sessions.remove(index).0,
            pool: self.clone(),
            _permit: permit,
        })
    }

    /// Waits, for at most `patience`, while every open session is on loan.
    pub(crate) async fn until_idle(&self, patience: Duration) {
        let returned = self.returned.notified();
        if self.available() < self.size && self.idle.lock().sessions.is_empty() {
            let _ = tokio::time::timeout(patience, returned).await;
        }
    }

    /// How many connections are not on loan.
    pub fn available(&self) -> usize {
        self.permits.available_permits()
    }

    pub(crate) fn forget_idle(&self) {
        self.idle.lock().sessions.clear();
    }

    pub(crate) fn forget_idle_from_before(&self, moment: Instant) {
        (self.idle.lock().sessions).retain(|(_, since)| *since > moment);
    }

    pub(crate) fn reopen(&self) {
        self.idle.lock().closed = false;
    }

    pub(crate) async fn close(&self) {
        let sessions = {
            let mut idle = self.idle.lock();
            idle.closed = true;
            idle.keeper = None;
            std::mem::take(&mut idle.sessions)
        };
        for (session, _) in sessions {
            D::close(session).await;
        }
    }

    async fn lend(self: &Arc<Self>, permit: OwnedSemaphorePermit) -> Result<Connection<D>> {
        let session = match self.reuse() {
            Some(session) => session,
            None => self.open_in_turn().await?,
        };
        Ok(Connection {
            session,
            pool: self.clone(),
            _permit: permit,
        })
    }

    fn reuse(&self) -> Option<D::Session> {
        let mut idle = self.idle.lock();
        std::iter::from_fn(|| idle.sessions.pop())
            .find(|(_, since)| since.elapsed() < IDLE_LIMIT * 3 / 4)
            .map(|(session, _)| session)
    }

    /// The next session that is handed back.
    async fn next_returned(&self) -> D::Session {
        loop {
            let returned = self.returned.notified();
            match self.reuse() {
                Some(session) => return session,
                None => returned.await,
            }
        }
    }

    /// Counts a borrower that has found no idle session, and says whether it should wait for one.
    fn may_share(&self) -> bool {
        let mut shortages = self.shortages.lock();
        if shortages.0.elapsed() >= Duration::from_secs(1) {
            *shortages = (Instant::now(), 0);
        }
        shortages.1 += 1;
        let has_other_borrowers = self.available() + 1 < self.size;
        self.purpose == Purpose::Short && has_other_borrowers && shortages.1 <= SHARINGS_A_SECOND
    }

    async fn open_in_turn(&self) -> Result<D::Session> {
        if self.may_share()
            && let Ok(session) = tokio::time::timeout(SHARING_PATIENCE, self.next_returned()).await
        {
            return Ok(session);
        }
        let turn = tokio::select! {
            biased;
            session = self.next_returned() => return Ok(session),
            turn = self.logins.acquire() => turn,
        };
        let mut login = std::pin::pin!(self.open());
        if let Ok(result) = tokio::time::timeout(SLOW_LOGIN, &mut login).await {
            return result;
        }
        drop(turn);
        login.await
    }

    async fn open(&self) -> Result<D::Session> {
        match self.driver.open(self.purpose).await {
            Err(error) if error.kind() == ErrorKind::OutOfConnections => {
                let another = tokio::time::timeout(SERVER_FULL_PATIENCE, self.next_returned());
                another.await.map_err(|_| error)
            }
            result => result,
        }
    }
}

/// Closes unused sessions before the server does, and keeps one for short scripts alive.
async fn keep<D: Driver>(pool: Weak<Pool<D>>) {
    let period = IDLE_LIMIT / 4;
    loop {
        tokio::time::sleep(period).await;
        let Some(pool) = pool.upgrade() else { return };
        let (unused, ping) = {
            let sessions = &mut pool.idle.lock().sessions;
            let unused = sessions.partition_point(|(_, since)| since.elapsed() >= period);
            let ping = pool.purpose == Purpose::Short && unused > 0 && unused == sessions.len();
            let unused: Vec<_> = sessions.drain(..unused - usize::from(ping)).collect();
            (unused, ping)
        };
        let _ = tokio::time::timeout(period, async {
            for (session, _) in unused {
                D::close(session).await;
            }
            if ping
                && let Ok(mut connection) = pool.take().await
                && connection.run("SELECT 1".to_owned()).await.is_ok()
            {
                connection.hand_back();
            }
        })
        .await;
    }
}

impl<D: Driver> fmt::Debug for Pool<D> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pool").finish_non_exhaustive()
    }
}

/// A session on loan. Dropping it closes it.
#[derive(Debug)]
pub struct Connection<D: Driver> {
    /// The driver's own connection.
    pub session: D::Session,
    pool: Arc<Pool<D>>,
    _permit: OwnedSemaphorePermit,
}

impl<D: Driver> Connection<D> {
    /// After a call that is dropped midway, the connection is good only for dropping.
    pub async fn run(&mut self, script: impl Into<Script>) -> Result<Replies> {
        self.send(&script.into()).await
    }

    /// An error that says that the server may be gone or demoted closes the idle connections.
    pub(crate) async fn send(&mut self, script: &Script) -> Result<Replies> {
        let replies = self.pool.driver.run(&mut self.session, script).await;
        if let Err(error) = &replies
            && matches!(error.kind(), ErrorKind::Unreachable | ErrorKind::ReadOnly)
            && !D::is_contention(error)
        {
            self.pool.forget_idle();
            self.pool.driver.forget_server();
        }
        replies
    }

    /// Ends the session in good order.
    pub async fn close(self) {
        D::close(self.session).await;
    }

    /// Returns a session that is in no transaction, and has its first settings.
    pub fn hand_back(self) {
        let mut idle = self.pool.idle.lock();
        if idle.closed {
            return;
        }
        idle.sessions.push((self.session, Instant::now()));
        if idle.keeper.as_ref().is_none_or(|task| task.is_finished()) {
            let task = tokio::spawn(keep(Arc::downgrade(&self.pool)));
            idle.keeper = Some(AbortOnDropHandle::new(task));
        }
        self.pool.returned.notify_waiters();
    }
}
