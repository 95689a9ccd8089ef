//! One acquisition: straight at the row if that is quick, and otherwise by a ticket.

use std::mem;
use std::pin::Pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use fencelock_core::backend::{Attempt, Grant, Lease, Request, async_trait};
use fencelock_core::{Error, ErrorKind, Mode, Result, Token};
use fencelock_mysql_common::ledger::{Call, Permits, Place, Poller, Standing, Ticket, admitted};
use fencelock_mysql_common::sql::Hex;
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, MaybeDone, maybe_done};
use tokio::time::{sleep, timeout};
use tokio_util::task::TaskTracker;

use crate::announcer::Announcement;
use crate::attempt::{Locked, Outcome, attempt};
use crate::holding::Holding;
use crate::mysql_pessimistic::Shared;
use crate::row::LockRow;
use crate::session::put_away;

/// The longest that one statement blocks on a row, and that a waiter goes without a ticket. InnoDB
/// would grant the row to a waiter that has died meanwhile, and cannot be told of a cancel.
const SLICE: Duration = Duration::from_millis(50);
/// The same among foreign clients. It is below the sessions' `innodb_lock_wait_timeout`.
const LONGEST_SLICE: Duration = Duration::from_secs(8);
/// How long a try blocks after a failed call, whose own dying session may still have the row.
const OWN_GHOST: Duration = Duration::from_millis(400);
/// How much less often a waiter looks at the queue for each waiter ahead of it, and at most.
const PAUSE_PER_WAITER: Duration = Duration::from_millis(3);
/// How often one call starts again, as its row or its ticket has gone, before it gives up.
const ROUNDS: usize = 4;

const BUSY: Attempt = Attempt::Busy { retry_in: None };

pub(crate) struct RowLease {
    shared: Arc<Shared>,
    request: Request,
    row: Option<LockRow>,
    /// The search for a row of the user's table. It can outlast a call.
    search: Option<BoxFuture<'static, Result<Option<LockRow>>>>,
    ticket: Option<Ticket>,
    /// Where the ticket stood when the latest `acquire` answered "busy".
    standing: Option<Standing>,
    /// The attempt that `wait` began, with the number of the ticket that was admitted to it.
    pending: Option<(Token, MaybeDone<BoxFuture<'static, Result<Outcome>>>)>,
    /// Its attempts, which go on in the background when a call is dropped.
    attempts: TaskTracker,
    /// How long the latest attempt on a row of the user's table blocked.
    slice: Duration,
    poller: Poller,
    /// Whether the latest `acquire` went unanswered.
    in_doubt: bool,
    granted: Option<Granted>,
}

enum Granted {
    Exclusive {
        holding: Arc<Holding>,
        _announcement: Option<Arc<Announcement>>,
    },
    Shared(Token),
}

impl RowLease {
    pub(crate) fn new(shared: Arc<Shared>, request: Request) -> Self {
        Self {
            row: shared
                .existing
                .is_none()
                .then(|| LockRow::own(request.name())),
            shared,
            request,
            search: None,
            ticket: None,
            standing: None,
            pending: None,
            attempts: TaskTracker::new(),
            slice: SLICE,
            poller: Poller::default(),
            in_doubt: false,
            granted: None,
        }
    }

    async fn take(&mut self, in_doubt: bool) -> Result<Attempt> {
        if self.renew(self.request.ttl()).await?.is_some() {
            return Ok(self.answer());
        }
        self.granted = None;
        for _ in 0..ROUNDS {
            let Some(row) = self.find_row().await? else {
                return Ok(Attempt::Busy {
                    retry_in: Some(SLICE),
                });
            };
            let may_meet_itself = !self.request.waits() && !self.attempts.is_empty();
            let answer = match self.request.mode() {
                Mode::Exclusive => self.take_exclusive(row, in_doubt).await?,
                _ => self.take_shared(row, in_doubt).await?,
            };
            match answer {
                Some(Attempt::Busy { .. }) if may_meet_itself => {
                    self.attempts.close();
                    self.attempts.wait().await;
                }
                Some(answer) => return Ok(answer),
                None => {}
            }
        }
        Err(Error::new(
            ErrorKind::Unreachable,
            "MySQL was too slow to settle who has the row; use a longer ttl, or check the server's load",
        ))
    }

    async fn find_row(&mut self) -> Result<Option<LockRow>> {
        if let (None, Some(table)) = (&self.row, &self.shared.existing) {
            let (shared, name) = (self.shared.clone(), self.request.name().to_owned());
            let begin = || table.clone().provide(shared, name).boxed();
            let found = self.search.get_or_insert_with(begin).await;
            self.search = None;
            self.row = found?;
        }
        Ok(self.row.clone())
    }

    /// `None` asks for another round.
    async fn take_exclusive(&mut self, row: LockRow, in_doubt: bool) -> Result<Option<Attempt>> {
        let outcome = match self.ticket {
            None => self.go_straight(&row, in_doubt).await?,
            Some(_) => self
                .finish_pending()
                .await?
                .map_or(Outcome::Taken, |(_, it)| it),
        };
        match outcome {
            Outcome::Locked(locked) => return self.hold(row, *locked).await,
            Outcome::Missing => {
                if !row.is_own() {
                    self.leave_queue().await?;
                    self.row = None;
                }
                return Ok(None);
            }
            Outcome::Taken | Outcome::Queued if !self.request.waits() => {}
            Outcome::Taken | Outcome::Queued => self.standing = Some(self.line_up(&row).await?),
        }
        Ok(Some(self.answer()))
    }

    /// Tries without a ticket. It lets a short queue drain, as each ticket makes all who come after
    /// it take one too.
    async fn go_straight(&mut self, row: &LockRow, in_doubt: bool) -> Result<Outcome> {
        let (started, ledger) = (Instant::now(), &self.shared.ledger);
        let outcome = self.attempt(row, in_doubt).await?;
        while let Outcome::Queued = outcome {
            let queue = ledger.call(Call::read(&row.key)).await?.queue;
            ledger.evict(&row.key, &queue).await?;
            if queue.iter().all(|place| place.time_left.is_zero()) {
                return self.attempt(row, false).await;
            }
            let may_drain = queue
                .iter()
                .all(|place| place.permits == Permits::EXCLUSIVE);
            if !self.request.waits() || !may_drain || started.elapsed() >= SLICE {
                break;
            }
            sleep(pause_behind(&queue).max(PAUSE_PER_WAITER)).await;
        }
        Ok(outcome)
    }

    async fn hold(&mut self, row: LockRow, locked: Locked) -> Result<Option<Attempt>> {
        // A row that `wait` locked must have its ttl started again, which the notice does.
        let rapid = self.shared.follows_a_grant() && locked.at_once && self.ticket.is_none();
        self.leave_queue().await?;
        let holding = Holding::new(self.shared.clone(), row, self.request.clone(), locked);
        if !rapid && holding.renew(self.request.ttl()).await?.is_none() {
            return Ok(None);
        }
        let holding = Arc::new(holding);
        let announcement = rapid.then(|| self.shared.announcer.put_off(holding.clone()));
        self.granted = Some(Granted::Exclusive {
            holding,
            _announcement: announcement,
        });
        Ok(Some(self.answer()))
    }

    /// The ticket is committed before the row is locked, and an exclusive holder reads the tickets
    /// after it has locked the row. So one of the two sees the other.
    async fn take_shared(&mut self, row: LockRow, in_doubt: bool) -> Result<Option<Attempt>> {
        let pending = self.finish_pending().await?;
        let standing = self.line_up(&row).await?;
        if let Standing::Admitted(number) = standing {
            let outcome = match pending.filter(|(admitted, _)| *admitted == number) {
                Some((_, outcome)) => outcome,
                None => self.attempt(&row, in_doubt).await?,
            };
            match outcome {
                Outcome::Locked(locked) => return self.share(&row, number, *locked).await,
                Outcome::Missing => return Ok(None),
                Outcome::Taken | Outcome::Queued => {}
            }
            if !self.request.waits() {
                self.leave_queue().await?;
                return Ok(Some(BUSY));
            }
        }
        self.standing = Some(standing);
        Ok(Some(self.answer()))
    }

    /// Writes the token on the ticket, if that still stands, and frees the row.
    async fn share(
        &mut self,
        row: &LockRow,
        number: Token,
        locked: Locked,
    ) -> Result<Option<Attempt>> {
        let Locked {
            mut connection,
            token,
            ..
        } = locked;
        let script = format!(
            "UPDATE {} SET granted = GREATEST(granted, {token}), since = UTC_TIMESTAMP(6)
             WHERE name = {} AND owner = {} AND token = {number}
               AND expires_at > UTC_TIMESTAMP(6) AND NOT @@global.read_only;
             COMMIT",
            self.shared.side.queue,
            row.hex(),
            Hex(self.request.owner().as_bytes())
        );
        let stands = connection.run(script).await?.get(0)?.matched > 0;
        put_away(connection, "DO 0").await?;
        self.granted = stands.then_some(Granted::Shared(token));
        Ok(stands.then(|| self.answer()))
    }

    fn attempt(&self, row: &LockRow, in_doubt: bool) -> BoxFuture<'static, Result<Outcome>> {
        // A reader's try sits out a writer that has the row only to find the readers there.
        let blocks = self.request.waits() || self.request.mode() != Mode::Exclusive;
        let wait = match in_doubt && !self.request.waits() {
            true => Some(OWN_GHOST),
            false => blocks.then_some(SLICE),
        };
        self.attempt_within(row.clone(), wait)
    }

    fn attempt_within(
        &self,
        row: LockRow,
        wait: Option<Duration>,
    ) -> BoxFuture<'static, Result<Outcome>> {
        let (shared, request) = (self.shared.clone(), self.request.clone());
        attempt(shared, row, request, wait, self.attempts.token()).boxed()
    }

    /// The attempt of the first ticket. Foreign clients ignore tickets and InnoDB serves whoever has
    /// blocked longest, so among them each attempt blocks twice as long as the last. One that is
    /// cancelled then stays at the server no longer than its waiter had waited.
    fn attempt_at_the_front(&mut self, row: LockRow) -> BoxFuture<'static, Result<Outcome>> {
        if row.is_own() {
            return self.attempt(&row, false);
        }
        self.slice = (self.slice * 2).min(LONGEST_SLICE);
        let attempt = self.attempt_within(row, Some(self.slice));
        let answer = timeout(self.slice + LONGEST_SLICE, attempt);
        answer
            .map(|answer| answer.unwrap_or(Ok(Outcome::Taken)))
            .boxed()
    }

    /// `None` if there is no attempt, or a long one goes on.
    async fn finish_pending(&mut self) -> Result<Option<(Token, Outcome)>> {
        let Some((number, mut pending)) = self.pending.take() else {
            return Ok(None);
        };
        if self.shared.existing.is_none() {
            (&mut pending).await;
        } else if timeout(SLICE, &mut pending).await.is_err() {
            self.pending = Some((number, pending));
            return Ok(None);
        }
        let outcome = Pin::new(&mut pending).take_output().transpose()?;
        Ok(outcome.map(|outcome| (number, outcome)))
    }

    /// Takes a ticket, or starts its ttl again.
    async fn line_up(&mut self, row: &LockRow) -> Result<Standing> {
        let new = || Ticket::new(self.request.clone().renamed(&row.key));
        let ticket = self.ticket.get_or_insert_with(new);
        ticket.acquire(&self.shared.ledger).await
    }

    /// Whether there was a ticket, and it still stood.
    async fn leave_queue(&mut self) -> Result<bool> {
        let Some(ticket) = &mut self.ticket else {
            return Ok(false);
        };
        let stood = ticket.release(&self.shared.ledger).await?;
        self.ticket = None;
        Ok(stood)
    }

    fn answer(&self) -> Attempt {
        match (&self.granted, &self.standing) {
            (Some(Granted::Exclusive { holding, .. }), _) => Attempt::Granted(holding.grant()),
            (Some(Granted::Shared(token)), _) => {
                Attempt::Granted(Grant::new(*token, self.request.ttl()))
            }
            (None, Some(Standing::Behind(ahead))) => Attempt::Busy {
                retry_in: ahead.iter().map(|place| place.time_left).min(),
            },
            (None, _) => BUSY,
        }
    }
}

fn pause_behind(ahead: &[Place]) -> Duration {
    let waiters = ahead.len() - admitted(ahead.iter().map(|place| place.permits));
    (PAUSE_PER_WAITER * waiters.min(100) as u32).min(SLICE)
}

#[async_trait]
impl Lease for RowLease {
    async fn acquire(&mut self) -> Result<Attempt> {
        self.standing = None;
        let in_doubt = mem::replace(&mut self.in_doubt, true);
        let answer = self.take(in_doubt).await?;
        self.in_doubt = false;
        self.shared.sweeper.start_if_due();
        Ok(answer)
    }

    async fn wait(&mut self) -> Option<Grant> {
        loop {
            match (&self.standing, &self.row, &mut self.ticket) {
                (Some(Standing::Behind(ahead)), _, Some(ticket)) => {
                    let before = ahead.len();
                    tokio::join!(self.poller.pause(), sleep(pause_behind(ahead)));
                    let standing = ticket.look(&self.shared.ledger).await.ok()?;
                    match &standing {
                        Standing::Admitted(_) => {}
                        Standing::Behind(ahead)
                            if ahead.iter().all(|it| !it.time_left.is_zero()) =>
                        {
                            if ahead.len() < before {
                                self.poller = Poller::default();
                            }
                        }
                        _ => return None,
                    }
                    self.standing = Some(standing);
                }
                (Some(Standing::Admitted(number)), Some(row), _) => {
                    let (number, row) = (*number, row.clone());
                    let begun = match self.pending.take() {
                        Some(begun) => begun,
                        None => (number, maybe_done(self.attempt_at_the_front(row))),
                    };
                    let (_, pending) = self.pending.insert(begun);
                    (&mut *pending).await;
                    if !matches!(pending, MaybeDone::Done(Ok(Outcome::Taken))) {
                        return None;
                    }
                    self.pending = None;
                }
                _ => return std::future::pending().await,
            }
        }
    }

    async fn renew(&mut self, ttl: Duration) -> Result<Option<Duration>> {
        match (&self.granted, &mut self.ticket) {
            (Some(Granted::Exclusive { holding, .. }), _) => holding.renew(ttl).await,
            (Some(Granted::Shared(_)), Some(ticket)) => {
                ticket.renew(&self.shared.ledger, ttl).await
            }
            _ => Ok(None),
        }
    }

    async fn release(&mut self) -> Result<bool> {
        (self.standing, self.search) = (None, None);
        // An attempt that failed has closed its connection, and so has left nothing.
        if let Ok(Some((_, Outcome::Locked(locked)))) = self.finish_pending().await {
            put_away(locked.connection, "ROLLBACK").await?;
        }
        self.pending = None;
        let stood = self.leave_queue().await?;
        let held = match &self.granted {
            Some(Granted::Exclusive { holding, .. }) => holding.release().await?,
            Some(Granted::Shared(_)) => stood,
            None => false,
        };
        self.granted = None;
        Ok(held)
    }
}
