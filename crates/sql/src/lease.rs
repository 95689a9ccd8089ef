//! One owner's row, from the end of the queue to its release.

use std::any::Any;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use fencelock_core::backend::{
    Attempt, Epoch, Grant, HandOver, Lease, Release, Renewal, Request, async_trait,
};
use fencelock_core::{Error, ErrorKind, Mode, Result, Token};
use futures_util::FutureExt;
use futures_util::future::{OptionFuture, try_join_all};
use tokio::time::timeout;

use crate::call::{Action, Answer};
use crate::dialect::{Dialect, Terms, Woken};
use crate::draws::counter_of;
use crate::ledger::HAND_OVER_PATIENCE;
use crate::queue::{HOLDERS_ONLY, LeaseRow, capacity_of};
use crate::waiting::Waiting;
use crate::{GrantedRow, Ledger, OwnerId, Queue};

/// How often one call asks again, as rows or the epoch have changed, before it gives up.
const ROUNDS: usize = 8;

/// One acquisition's row in a [`Ledger`].
pub struct CommittedLease<D: Dialect> {
    ledger: Arc<Ledger<D>>,
    request: Request,
    capacity: i32,
    name: Arc<str>,
    owner: OwnerId,
    /// Counts the requests sent. Until the first, the server has no row of this owner.
    serial: u64,
    /// Whether the latest acquire is unanswered.
    asking: bool,
    /// The row as the server last confirmed it, once it has a token.
    granted: Option<Confirmed>,
    /// From the first refusal until the release.
    waiting: Option<Box<Waiting>>,
}

#[derive(Clone, Copy)]
struct Confirmed {
    token: Token,
    epoch: u64,
    serial: u64,
}

impl<D: Dialect> CommittedLease<D> {
    /// Does no I/O. It refuses a mode that it does not know.
    pub fn new(ledger: Arc<Ledger<D>>, request: Request) -> Result<Self> {
        ledger.database.reopen();
        Ok(Self {
            ledger,
            capacity: capacity_of(request.mode())?,
            name: request.name().into(),
            owner: *request.owner().as_bytes(),
            request,
            serial: 0,
            asking: false,
            granted: None,
            waiting: None,
        })
    }

    /// Makes the next acquire draw another token, for a grant that nobody was given.
    pub fn forget_token(&mut self) {
        self.granted = None;
    }

    /// One try to take the lock, or to keep a place for another ttl. `None` asks for another round.
    async fn ask(&mut self) -> Result<Option<Attempt>> {
        let epoch = self.ledger.recovery().admit().await?;
        if self.serial > 0 {
            self.join_wake_ups();
        }
        let terms = self.next_terms(&epoch, self.request.ttl());
        let kept = self.granted.map(|row| row.token);
        self.asking = true;
        let answer = self.call(Action::Acquire { terms, kept }).await?;
        self.settle(answer, epoch).await
    }

    /// Acts on the answer to the latest request for the lock, which was made under `epoch`.
    async fn settle(&mut self, mut answer: Answer, epoch: Epoch) -> Result<Option<Attempt>> {
        self.asking = false;
        if let Some(token) = answer.token {
            return Ok(Some(Attempt::Granted(self.grant(token, epoch))));
        }
        if answer.queue.is_none() {
            self.join_wake_ups();
            answer = self.call(Action::Explain).await?;
        }
        if answer.epoch != Some(epoch.number()) {
            if self.ledger.recovery().check().await?.number() == epoch.number() {
                let cause = "gave two sessions different records";
                return Err(self.ledger.database.reconnect(cause));
            }
            return Ok(None);
        }
        let queue = answer.queue.unwrap_or_default();
        self.granted = self.confirmed_in(&queue);
        match self.granted {
            Some(row) => Ok(Some(Attempt::Granted(self.grant(row.token, epoch)))),
            None => self.refused(&queue, epoch).await,
        }
    }

    /// The grant of a row that has the latest serial.
    fn grant(&mut self, token: Token, epoch: Epoch) -> Grant {
        self.granted = Some(Confirmed {
            token,
            epoch: epoch.number(),
            serial: self.serial,
        });
        let row = Arc::new(GrantedRow {
            dialect: self.ledger.database.dialect.clone(),
            name: self.name.clone(),
            owner: self.owner,
            token,
        });
        let grant = Grant::new(token, self.request.ttl());
        grant.under(epoch).with_attachment(row)
    }

    /// Clears the way if it can, and otherwise says for how long the lock is taken.
    async fn refused(&mut self, queue: &Queue, epoch: Epoch) -> Result<Option<Attempt>> {
        let Some(ahead) = queue.in_the_way(self.owner, self.request.mode())? else {
            return Ok(None);
        };
        let is_queued = queue.find(self.owner).is_some();
        if self.evict(&ahead, &epoch).await? || (self.request.waits() && !is_queued) {
            return Ok(None);
        }
        if !self.request.waits() {
            // An earlier, unanswered try may have left a row.
            if is_queued {
                self.ledger.release(&self.name, self.owner).await?;
            }
            return Ok(Some(Attempt::Busy { retry_in: None }));
        }
        let retry_in = ahead.iter().map(|row| row.time_left).min();
        if let Some(waiting) = &mut self.waiting {
            waiting.note(queue.place_of(self.owner), ahead);
            waiting.epoch = Some(epoch);
        }
        Ok(Some(Attempt::Busy { retry_in }))
    }

    /// It comes before each read of the queue, so that a release after that read is heard.
    fn join_wake_ups(&mut self) {
        if self.request.waits() && self.waiting.is_none() {
            let waiter = self.ledger.wake_ups.join(&self.name, self.owner);
            self.waiting = Some(Box::new(Waiting::new(waiter)));
        }
    }

    /// Deletes those of `rows` that nobody trusts in this open epoch, and says if there were any.
    async fn evict(&mut self, rows: &[LeaseRow], epoch: &Epoch) -> Result<bool> {
        let (ledger, name, oldest_epoch) =
            (&self.ledger, &self.name, epoch.record().oldest_epoch());
        let is_over = |row: &&LeaseRow| row.time_left.is_zero() || row.epoch < oldest_epoch;
        let evict = |row: &LeaseRow| ledger.call(name, row.owner, Action::Evict { oldest_epoch });
        let evictions: Vec<_> = rows.iter().filter(is_over).map(evict).collect();
        Ok(!try_join_all(evictions).await?.is_empty())
    }

    /// The grant, if the latest request wrote it.
    fn confirmed_in(&self, queue: &Queue) -> Option<Confirmed> {
        let row = queue.find(self.owner)?;
        (row.serial == self.serial && !row.time_left.is_zero()).then_some(Confirmed {
            token: row.token?,
            epoch: row.epoch,
            serial: row.serial,
        })
    }

    /// Whether its release gives the next waiter at the server a token. That costs a draw, so only a
    /// holder that has had to wait does it: others are then likely to be waiting too.
    fn promotes(&self) -> bool {
        self.granted.is_some() && self.waiting.is_some() && self.request.mode() == Mode::Exclusive
    }

    /// Releases a grant, and passes the lock on in the same commit.
    async fn pass_on(&mut self, next: Option<Terms>) -> Result<(Release, Option<Answer>)> {
        let promotes = self.promotes();
        self.waiting = None;
        let action = Action::HandOver { promotes, next };
        let (found, answer) = (self.ledger.hand_over(&self.name, self.owner, action)).await?;
        Ok((Release::held_if(found), answer))
    }

    fn next_terms(&mut self, epoch: &Epoch, ttl: Duration) -> Terms {
        self.serial += 1;
        Terms {
            request: self.request.clone(),
            capacity: self.capacity,
            epoch: epoch.number(),
            ttl,
            serial: self.serial,
        }
    }

    async fn call(&mut self, action: Action) -> Result<Answer> {
        self.ledger.call(&self.name, self.owner, action).await
    }
}

#[async_trait]
impl<D: Dialect> Lease for CommittedLease<D> {
    async fn acquire(&mut self) -> Result<Attempt> {
        self.waiting.iter_mut().for_each(|it| it.epoch = None);
        for _ in 0..ROUNDS {
            if let Some(attempt) = self.ask().await? {
                self.ledger.sweeper.start_if_due(&self.ledger.database);
                return Ok(attempt);
            }
        }
        let message = format!(
            "leases expire faster than {} answers; use a longer ttl, or check the server's load",
            D::SERVER
        );
        Err(Error::new(ErrorKind::Unreachable, message))
    }

    async fn wait(&mut self) -> Option<Grant> {
        let Some(waiting) = self.waiting.as_mut().filter(|it| it.epoch.is_some()) else {
            return std::future::pending().await;
        };
        let woken = waiting.until_next(&self.ledger, &self.name, self.owner, self.request.mode());
        match woken.await {
            Ok(Woken::Promoted { token, serial }) if serial == self.serial => {
                let epoch = waiting.epoch.take()?;
                Some(self.grant(token, epoch))
            }
            // After an error too, `acquire` finds out what is wrong.
            _ => None,
        }
    }

    async fn renew(&mut self, ttl: Duration) -> Result<Renewal> {
        let Some(row @ Confirmed { token, .. }) = self.granted else {
            return Ok(Renewal::Lost);
        };
        self.serial += 1;
        let serial = self.serial;
        let answer = self.call(Action::Renew { token, ttl, serial }).await?;
        if !answer.found || answer.epoch != Some(row.epoch) {
            return Ok(Renewal::Lost);
        }
        self.granted = Some(Confirmed { serial, ..row });
        Ok(Renewal::Confirmed(ttl))
    }

    async fn reclaim(&mut self, epoch: &Epoch, ttl: Duration) -> Result<Renewal> {
        let Some(row @ Confirmed { token, .. }) = self.granted else {
            return Ok(Renewal::Lost);
        };
        let (terms, confirmed) = (self.next_terms(epoch, ttl), row.serial);
        let action = match epoch.restores_leases() {
            true => Action::Restore { terms, token },
            false => Action::CarryOver {
                terms,
                token,
                confirmed,
            },
        };
        let answer = self.call(action).await?;
        if answer.epoch != Some(epoch.number()) {
            let cause = "changed again while a lock was reclaimed";
            return Err(self.ledger.database.reconnect(cause));
        }
        let reclaimed = answer.queue.and_then(|queue| self.confirmed_in(&queue));
        self.granted = reclaimed.or(self.granted);
        Ok(Renewal::confirmed_if(reclaimed.is_some(), ttl))
    }

    async fn release(&mut self) -> Result<Release> {
        if self.promotes() && !self.asking {
            return Ok(self.pass_on(None).await?.0);
        }
        self.waiting = None;
        let (ledger, name) = (&self.ledger, &self.name);
        let deleted = self.serial > 0 && ledger.release(name, self.owner).await?;
        if self.asking {
            let place = HOLDERS_ONLY;
            // A batch goes on, although its caller has given up. The poll is answered after it.
            ledger
                .call(name, self.owner, Action::Poll { place })
                .await?;
            // The server in turn runs a script to its end, although its client has given up.
            let wait = ledger.database.dialect().wait_for_counter(counter_of(name));
            ledger.database.run(wait).await?;
            ledger.release(name, self.owner).await?;
        }
        Ok(Release::held_if(deleted && self.granted.is_some()))
    }

    async fn hand_over(&mut self, next: &mut dyn Lease) -> Result<HandOver> {
        let next = (next as &mut dyn Any).downcast_mut::<Self>();
        let next = next.filter(|next| next.name == self.name);
        // A release does not wait for a reading of the record, nor for the end of a pause.
        let epoch = self.ledger.recovery().admit().now_or_never();
        let (Some(next), Some(Ok(epoch))) = (next, epoch) else {
            return Ok(self.release().await?.into());
        };
        let terms = next.next_terms(&epoch, next.request.ttl());
        next.asking = true;
        let (release, answer) = self.pass_on(Some(terms)).await?;
        self.ledger.sweeper.start_if_due(&self.ledger.database);
        // The lock is released, so an error or a delay is left for the next lease's own request.
        let settled = answer.map(|it| timeout(HAND_OVER_PATIENCE, next.settle(it, epoch)));
        let next = match OptionFuture::from(settled).await {
            Some(Ok(Ok(attempt))) => attempt,
            _ => None,
        };
        Ok(HandOver { release, next })
    }
}

impl<D: Dialect> fmt::Debug for CommittedLease<D> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("CommittedLease").field(&self.name).finish()
    }
}
