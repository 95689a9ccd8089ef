//! One exclusive acquisition: the committed lease, and then the row.

use std::pin::Pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use fencelock_core::backend::kit::TOKEN_LEAD;
use fencelock_core::backend::{
    Attempt, Epoch, Grant, Lease, Release, Renewal, Request, async_trait,
};
use fencelock_core::{Error, ErrorKind, Result};
use fencelock_mysql_common::sql::is_contention;
use fencelock_mysql_common::{CommittedLease, Ledger};
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, MaybeDone, maybe_done};
use tokio::time::timeout;
use tokio_util::task::{AbortOnDropHandle, TaskTracker};

use crate::attempt::{Outcome, attempt, too_slow};
use crate::existing_table::ExistingTable;
use crate::locked_row::LockedRow;
use crate::row::LockRow;

/// How long the first attempt blocks on a row of the user's, and the pause between other attempts.
const SLICE: Duration = Duration::from_millis(50);
/// The longest that one blocks. It is below the sessions' `innodb_lock_wait_timeout`.
const LONGEST_SLICE: Duration = Duration::from_secs(8);
/// How often one call starts again, as its row or its session has gone, before it gives up.
const ROUNDS: usize = 4;

const SOON: Attempt = Attempt::Busy {
    retry_in: Some(SLICE),
};

pub(crate) struct RowLease {
    ledger: Arc<Ledger>,
    commits: TaskTracker,
    table: Option<ExistingTable>,
    request: Request,
    /// The search for a row of the user's table. It can outlast a call.
    search: Option<BoxFuture<'static, Result<Option<LockRow>>>>,
    /// The row, once it is known, and its lease.
    target: Option<(LockRow, CommittedLease)>,
    /// The attempt that waits for a foreign client, and outlasts calls.
    blocked: Option<MaybeDone<BoxFuture<'static, Result<Outcome>>>>,
    /// How long that blocks.
    slice: Duration,
    locked: Option<Arc<LockedRow>>,
    /// Whether the token has been given out, so that it must stay.
    granted: bool,
}

impl RowLease {
    pub(crate) fn new(
        ledger: Arc<Ledger>,
        commits: TaskTracker,
        table: Option<ExistingTable>,
        request: Request,
    ) -> Self {
        Self {
            ledger,
            commits,
            table,
            request,
            search: None,
            target: None,
            blocked: None,
            slice: SLICE,
            locked: None,
            granted: false,
        }
    }

    /// Leaves `target` empty if another client keeps a missing row from being added.
    async fn find_row(&mut self) -> Result<()> {
        let row = match (&self.target, &self.table) {
            (Some(_), _) => None,
            (None, None) => Some(LockRow::own(self.request.name())),
            (None, Some(table)) => {
                let (ledger, name) = (self.ledger.clone(), self.request.name().to_owned());
                let begin = || table.clone().provide(ledger, name).boxed();
                let found = self.search.get_or_insert_with(begin).await;
                self.search = None;
                found?
            }
        };
        if let Some(row) = row {
            let request = self.request.clone().renamed(&row.name);
            let lease = CommittedLease::new(self.ledger.clone(), request)?;
            self.target = Some((row, lease));
        }
        Ok(())
    }

    /// `None` asks for another round.
    async fn take(&mut self) -> Result<Option<Attempt>> {
        self.find_row().await?;
        let Some((row, lease)) = &mut self.target else {
            return Ok(Some(SOON));
        };
        if !self.granted {
            lease.forget_token();
        }
        let (row, asked) = (row.clone(), Instant::now());
        let grant = match lease.acquire().await? {
            Attempt::Granted(grant) => grant,
            busy => {
                self.free_row().await;
                return Ok(Some(busy));
            }
        };
        if let Some(locked) = self.locked.clone() {
            if locked.keep_alive(self.request.ttl()).await {
                return Ok(Some(self.grant(&locked, grant)));
            }
            self.locked = None;
            return Ok(None);
        }
        self.lock_row(row, grant, asked).await
    }

    /// Completes the `grant` of a lease that was asked for, or whose promotion was heard of, at `asked`.
    async fn lock_row(
        &mut self,
        row: LockRow,
        grant: Grant,
        asked: Instant,
    ) -> Result<Option<Attempt>> {
        let is_fresh = self.blocked.is_none();
        let outcome = match &mut self.blocked {
            None => {
                attempt(
                    self.ledger.clone(),
                    row.clone(),
                    self.request.clone(),
                    SLICE,
                )
                .await
            }
            Some(blocked) => match Pin::new(blocked).take_output() {
                Some(outcome) => outcome,
                None => return Ok(Some(Attempt::Busy { retry_in: None })),
            },
        };
        self.blocked = None;
        Ok(match outcome? {
            Outcome::Locked(connection) => {
                let (ledger, commits) = (self.ledger.clone(), self.commits.clone());
                let locked =
                    LockedRow::new(ledger, commits, row, self.request.clone(), *connection);
                self.locked = Some(locked.clone());
                // Otherwise the clock has passed the token, or the session's ttl began too early.
                (is_fresh && asked.elapsed() < TOKEN_LEAD).then(|| self.grant(&locked, grant))
            }
            Outcome::Missing => {
                self.release().await?;
                self.target = None;
                None
            }
            Outcome::Taken if !self.request.waits() => {
                self.release().await?;
                Some(SOON)
            }
            Outcome::Taken if row.is_own() => Some(SOON),
            Outcome::Taken => {
                self.block_on(row);
                Some(Attempt::Busy { retry_in: None })
            }
        })
    }

    fn grant(&mut self, locked: &Arc<LockedRow>, grant: Grant) -> Attempt {
        self.granted = true;
        Attempt::Granted(locked.attach_to(grant))
    }

    /// Waits for a foreign client in the background. InnoDB serves whoever has blocked longest, so
    /// each attempt blocks twice as long as the last. One that is cancelled then stays at the server
    /// no longer than its waiter had waited.
    fn block_on(&mut self, row: LockRow) {
        self.slice = (self.slice * 2).min(LONGEST_SLICE);
        let attempt = attempt(self.ledger.clone(), row, self.request.clone(), self.slice);
        let task = tokio::spawn(timeout(self.slice + LONGEST_SLICE, attempt));
        let outcome = AbortOnDropHandle::new(task).map(|outcome| match outcome {
            Ok(Ok(outcome)) => outcome,
            _ => Err(too_slow()),
        });
        self.blocked = Some(maybe_done(outcome.boxed()));
    }

    async fn free_row(&mut self) {
        self.blocked = None;
        if let Some(locked) = self.locked.take() {
            locked.end().await;
        }
    }

    /// Keeps the session alive for as long as the server has just confirmed the lease.
    async fn with_session(&mut self, renewal: Renewal) -> Result<Renewal> {
        match (renewal.ttl(), &self.locked) {
            (Some(ttl), Some(locked)) if locked.keep_alive(ttl).await => {
                Ok(Renewal::Confirmed(ttl))
            }
            // `Lost` would say that the server has forgotten the lease.
            (Some(_), _) => Err(Error::new(
                ErrorKind::Lost,
                "lost, as the transaction that had its row has ended",
            )),
            (None, _) => Ok(Renewal::Lost),
        }
    }

    fn lease(&mut self) -> Option<&mut CommittedLease> {
        self.target.as_mut().map(|(_, lease)| lease)
    }
}

#[async_trait]
impl Lease for RowLease {
    async fn acquire(&mut self) -> Result<Attempt> {
        for _ in 0..ROUNDS {
            if let Some(answer) = self.take().await? {
                return Ok(answer);
            }
        }
        Err(too_slow())
    }

    async fn wait(&mut self) -> Option<Grant> {
        match (&mut self.blocked, &mut self.target) {
            (Some(blocked), _) => blocked.map(|()| None).await,
            (None, Some((row, lease))) => {
                let (row, grant) = (row.clone(), lease.wait().await?);
                match self.lock_row(row, grant, Instant::now()).await {
                    Ok(Some(Attempt::Granted(grant))) => Some(grant),
                    _ => None,
                }
            }
            (None, None) => std::future::pending().await,
        }
    }

    async fn renew(&mut self, ttl: Duration) -> Result<Renewal> {
        let Some(lease) = self.lease() else {
            return Ok(Renewal::Lost);
        };
        let renewed = lease.renew(ttl).await;
        if let Some(locked) = &self.locked
            && renewed.as_ref().is_err_and(is_contention)
        {
            locked.give_way();
        }
        self.with_session(renewed?).await
    }

    async fn reclaim(&mut self, epoch: &Epoch, ttl: Duration) -> Result<Renewal> {
        let Some(lease) = self.lease() else {
            return Ok(Renewal::Lost);
        };
        let reclaimed = lease.reclaim(epoch, ttl).await?;
        self.with_session(reclaimed).await
    }

    async fn release(&mut self) -> Result<Release> {
        if let Some(locked) = self.locked.clone().filter(|it| it.is_committing()) {
            locked.end().await;
            return Ok(Release::WasHeld);
        }
        self.search = None;
        self.free_row().await;
        match self.lease() {
            Some(lease) => Ok(Release::held_if(
                lease.release().await?.was_held() && self.granted,
            )),
            None => Ok(Release::NotHeld),
        }
    }
}
