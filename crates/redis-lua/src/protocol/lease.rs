//! One acquisition. It tries an uncontended script, and uses the queue when that is not enough.

use std::any::Any;
use std::fmt::{self, Display};
use std::time::Duration;

use fencelock_core::backend::{
    Attempt, Epoch, Grant, HandOver, Lease, Owner, Release, Renewal, Request, async_trait,
};
use fencelock_core::{Error, ErrorKind, Mode, Result, Token};
use fred::types::Value;
use futures_util::FutureExt;

use super::answer::{self, Answer};
use super::lock::Lock;
use super::place::Place;
use super::recovery::Admission;
use super::scripts::{RECLAIM, RELEASE, RENEW, RENEW_SHARED, TAKE};
use crate::client::{Run, reply};

pub(crate) struct RedisLease {
    lock: Lock,
    request: Request,
    /// What it last asked under, or was last reclaimed under.
    admission: Option<Admission>,
    /// How many times it has asked. A hand-off counts only if it names the latest attempt.
    attempts: u64,
    token: Option<Token>,
    /// Others were seen waiting, so an uncontended script would be a wasted round trip.
    is_contended: bool,
    place: Option<Box<Place>>,
}

/// A grant as the scripts name it.
#[derive(Clone, Copy)]
struct GrantId(Owner, Token);

impl Display for GrantId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}:", self.0, self.1)
    }
}

impl RedisLease {
    pub(crate) fn new(lock: Lock, request: Request) -> Self {
        Self {
            lock,
            request,
            admission: None,
            attempts: 0,
            token: None,
            is_contended: false,
            place: None,
        }
    }

    fn is_exclusive(&self) -> bool {
        self.request.mode() == Mode::Exclusive
    }

    /// Its grant, if an uncontended script may be able to end it.
    fn uncontended_grant(&self) -> Option<GrantId> {
        let token = (self.token).filter(|_| self.is_exclusive() && !self.is_contended)?;
        Some(self.grant_id(token))
    }

    fn grant_id(&self, token: Token) -> GrantId {
        GrantId(self.request.owner(), token)
    }

    async fn send(&self, run: Run) -> Result<Answer> {
        Answer::read(&self.lock.call(run.needing_ack_if(Answer::confirms)).await?)
    }

    /// Runs `take.lua`, as a hand-over if it is to take the lock `from` a grant.
    async fn take(
        &mut self,
        admission: &Admission,
        from: Option<GrantId>,
    ) -> Result<Option<Attempt>> {
        self.attempts += 1;
        let (lock, request) = (&self.lock, &self.request);
        let (word, sides): (_, &[_]) = match from {
            Some(_) => ("hand over", &[]),
            None if request.waits() => ("take", &["queue"]),
            None => ("try", &["queue"]),
        };
        let run = lock.begin(&TAKE, &admission.shard, sides);
        let run = run.arg(lock.counter()).arg(admission.epoch.number());
        let run = run.millis(request.ttl()).arg(word);
        let run = run.arg(request.owner()).arg(request.label()).args(from);
        Ok(match self.send(run).await? {
            Answer::Granted { token, .. } => Some(Attempt::Granted(self.hold(token, admission))),
            Answer::Refused => Some(Attempt::Busy { retry_in: None }),
            _ => None,
        })
    }

    /// A run of `queue.lua` in which this owner acts.
    fn act(&self, under: &Admission, action: &str, ttl: Duration, number: impl Display) -> Run {
        let (request, inbox) = (&self.request, self.lock.deployment.inbox.id());
        let run = self.lock.queue(&under.shard, action);
        let run = run.arg(under.epoch.number()).arg(request.owner());
        let run = match request.mode() {
            Mode::Shared { limit: Some(limit) } => run.arg(limit),
            Mode::Shared { limit: None } => run.arg("shared"),
            _ => run.arg("exclusive"),
        };
        let inbox = if request.waits() { inbox } else { "" };
        run.millis(ttl).arg(number).arg(inbox).arg(request.label())
    }

    fn hold(&mut self, token: Token, admission: &Admission) -> Grant {
        admission.shard.note_use(self.lock.keys.slot());
        self.token = Some(token);
        self.place = None;
        self.admission = Some(admission.clone());
        Grant::new(token, self.request.ttl()).under(admission.epoch.clone())
    }

    /// Asks through the queue, again if the server turns out to have changed.
    async fn ask_until_current(&mut self, mut admission: Admission) -> Result<Attempt> {
        for _ in 0..3 {
            if let Some((attempt, _)) = self.ask(&admission, None).await? {
                return Ok(attempt);
            }
            self.lock.shard().await?.recovery.check().await?;
            admission = self.lock.admit().await?;
        }
        Err(changed())
    }

    /// Asks through the queue, after `leaving` has left it, and also gives what that owner held.
    /// `None` says that the admission is out of date, and nothing was done.
    async fn ask(
        &mut self,
        admission: &Admission,
        leaving: Option<Owner>,
    ) -> Result<Option<(Attempt, Option<Value>)>> {
        self.attempts += 1;
        self.admission = Some(admission.clone());
        if self.request.waits() {
            let (inbox, owner) = (&self.lock.deployment.inbox, self.request.owner());
            let place = || Box::new(Place::new(inbox.register(owner)));
            self.place.get_or_insert_with(place).asking();
        }
        let run = self.act(admission, "ask", self.request.ttl(), self.attempts);
        let run = run.args(leaving).needing_ack_if(Answer::confirms);
        let reply = self.lock.call(run).await?;
        let attempt = match Answer::read(&reply)? {
            Answer::Granted { token, is_awaited } => {
                self.is_contended |= is_awaited;
                Attempt::Granted(self.hold(token, admission))
            }
            Answer::Refused => Attempt::Busy { retry_in: None },
            Answer::Queued {
                next_expiry,
                waiters_ahead,
                is_announced,
            } => {
                self.is_contended = true;
                let is_listening = self.lock.deployment.inbox.listen();
                let place = self.place.as_mut().ok_or_else(reply::malformed)?;
                let pause = place.queued(waiters_ahead, is_announced, is_listening);
                let retry_in = Some(pause.min(next_expiry));
                Attempt::Busy { retry_in }
            }
            Answer::WrongType => return Err(answer::wrong_type()),
            Answer::Paused(left) if leaving.is_none() => return Err(Error::recovering(left)),
            Answer::Stale | Answer::Paused(_) => return Ok(None),
            _ => return Err(reply::malformed()),
        };
        Ok(Some((attempt, reply::items(&reply)?.get(1).cloned())))
    }

    /// A request that arrives late can win this owner a second grant after the first was lost.
    /// That one is released like any other, but is not the grant that the holder has.
    fn released(&self, held: Option<Value>) -> Release {
        let held = held.and_then(|token| answer::token(&token).ok());
        Release::held_if(held.is_some() && (self.token.is_none() || self.token == held))
    }
}

fn changed() -> Error {
    Error::new(
        ErrorKind::Unreachable,
        "Redis changed during the call, as in a failover or a resharding; try again",
    )
}

// The contended paths are boxed, so that the future of an uncontended call stays small.
#[async_trait]
impl Lease for RedisLease {
    async fn acquire(&mut self) -> Result<Attempt> {
        let admission = self.lock.admit().await?;
        if self.attempts == 0
            && self.is_exclusive()
            && let Some(attempt) = self.take(&admission, None).await?
        {
            return Ok(attempt);
        }
        Box::pin(self.ask_until_current(admission)).await
    }

    async fn wait(&mut self) -> Option<Grant> {
        let Some(place) = &mut self.place else {
            return std::future::pending().await;
        };
        let hand_off = place.woken(&self.lock).await?;
        // The server hands a lock only to a waiter that asked under the record's epoch.
        let admission = self.admission.clone().filter(|it| it.shard.is_proven())?;
        // The replicas have not acknowledged a hand-off; asking again writes it, and waits for them.
        let counts = hand_off.attempt == self.attempts && self.lock.deployment.replicas == 0;
        counts.then(|| self.hold(hand_off.token, &admission))
    }

    async fn renew(&mut self, ttl: Duration) -> Result<Renewal> {
        let Some((token, admission)) = self.token.zip(self.admission.as_ref()) else {
            return Ok(Renewal::Lost);
        };
        let (shard, epoch) = (&admission.shard, admission.epoch.number());
        let run = match self.is_exclusive() {
            true => self.lock.begin(&RENEW, shard, &[]),
            false => self
                .lock
                .begin(&RENEW_SHARED, shard, &["sharers", "expiries"]),
        };
        let run = run.arg(epoch).arg(self.grant_id(token)).millis(ttl);
        let mut answer = self.send(run).await?;
        if let Answer::Contended = answer {
            answer = Box::pin(self.send(self.act(admission, "renew", ttl, token))).await?;
        }
        Ok(Renewal::confirmed_if(
            matches!(answer, Answer::Renewed),
            ttl,
        ))
    }

    async fn reclaim(&mut self, epoch: &Epoch, ttl: Duration) -> Result<Renewal> {
        let Some(token) = self.token else {
            return Ok(Renewal::Lost);
        };
        let action = match epoch.restores_leases() {
            true => "restore",
            false => "reclaim",
        };
        let (shard, epoch) = (self.lock.shard().await?, epoch.clone());
        let admission = Admission { shard, epoch };
        let mut answer = Answer::Contended;
        if self.is_exclusive() {
            let run = self.lock.begin(&RECLAIM, &admission.shard, &["queue"]);
            let run = run.arg(self.lock.counter()).arg(admission.epoch.number());
            let run = run.arg(action).arg(self.grant_id(token)).millis(ttl);
            answer = self.send(run.arg(self.request.label())).await?;
        }
        if let Answer::Contended = answer {
            answer = Box::pin(self.send(self.act(&admission, action, ttl, token))).await?;
        }
        match answer {
            Answer::Renewed => {
                self.hold(token, &admission);
                Ok(Renewal::Confirmed(ttl))
            }
            Answer::Lost => Ok(Renewal::Lost),
            _ => Err(changed()),
        }
    }

    async fn release(&mut self) -> Result<Release> {
        self.place = None;
        if self.attempts == 0 {
            return Ok(Release::NotHeld);
        }
        if let Some(grant) = self.uncontended_grant() {
            let run = self.lock.begin(&RELEASE, &self.lock.shard().await?, &[]);
            if let Answer::Released = self.send(run.arg(grant)).await? {
                return Ok(Release::WasHeld);
            }
        }
        let mut held = Box::pin(self.lock.leave(&[self.request.owner()])).await?;
        Ok(self.released(held.pop()))
    }

    async fn hand_over(&mut self, next: &mut dyn Lease) -> Result<HandOver> {
        let next = (next as &mut dyn Any).downcast_mut::<Self>();
        let next = next.filter(|next| next.request.name() == self.request.name());
        // A release does not wait for a reading of the record, nor for the end of a pause.
        let (Some(next), Some(Ok(admission))) = (next, self.lock.admit().now_or_never()) else {
            return Ok(self.release().await?.into());
        };
        if let grant @ Some(_) = self.uncontended_grant().filter(|_| next.is_exclusive())
            && let next @ Some(_) = next.take(&admission, grant).await?
        {
            let release = Release::WasHeld;
            return Ok(HandOver { release, next });
        }
        match Box::pin(next.ask(&admission, Some(self.request.owner()))).await? {
            Some((attempt, held)) => Ok(HandOver {
                release: self.released(held),
                next: Some(attempt),
            }),
            None => Ok(self.release().await?.into()),
        }
    }
}
