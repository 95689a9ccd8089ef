//! One granted name: whether it is still held, and how it ends.

use std::any::Any;
use std::error::Error as _;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use super::reclaim::{Confirmation, LastKnown};
use super::registry::Registry;
use super::setbacks::{Setbacks, Watchers};
use super::term::Term;
use super::timers::{TimerKey, Timers};
use crate::backend::{Dependant, Epoch, Release, Request, Revocable};
use crate::clock::{LONGEST_SLEEP, Moment};
use crate::engine::acquiring::{Claim, Granted, LocalHolder};
use crate::engine::run_to_end::RunToEnd;
use crate::engine::{Client, Options};
use crate::limits::{CALL_TIMEOUT, drift_allowance};
use crate::loss::Loss;
use crate::telemetry::{GrantLabels, Group};
use crate::{Error, ErrorKind, Mode, Result, Token};

/// A lease that has been granted, as the core keeps it behind a guard.
pub(crate) struct ActiveLease {
    pub(crate) request: Request,
    pub(crate) token: Token,
    pub(crate) attachment: Option<Arc<dyn Any + Send + Sync>>,
    pub(crate) client: Arc<Client>,
    pub(crate) runtime: Handle,
    /// Empty once the release has begun.
    pub(super) claim: tokio::sync::Mutex<Option<Claim>>,
    group: Group,
    timers: Arc<Timers<Self>>,
    registry: Arc<Registry<Self>>,
    /// How many guards stand for it: more than one while a reentrant call's is alive.
    guards: AtomicUsize,
    granted_at: Moment,
    /// The clock is read only under this lock, which is what makes a loss final.
    state: Mutex<State>,
    changed: Notify,
}

struct State {
    term: Term,
    /// What the lease was last confirmed under, on a server that can forget.
    epoch: Option<Epoch>,
    end: Option<End>,
    timer: Option<TimerKey>,
    renewal_failure: Option<Error>,
    /// Whether a renewal that left on time is given all the time that remains.
    awaits_last_answer: bool,
    watchers: Watchers,
}

#[derive(Clone, Copy)]
enum End {
    Released,
    Lost(Loss),
}

impl State {
    /// The time left `now`, or how the hold ended.
    fn time_left(&self, now: Moment) -> Result<Duration, End> {
        if let Some(end) = self.end {
            return Err(end);
        }
        let (deadline, loss) = self.term.deadline();
        let trusted_for = self.trusted_for();
        match deadline.saturating_sub(now) {
            Duration::ZERO if loss != Loss::Unconfirmed => Err(End::Lost(loss)),
            left if !left.is_zero() && !trusted_for.is_zero() => Ok(left.min(trusted_for)),
            // On a runtime that runs, a request fails before the deadline passes.
            _ if self.last_failure().is_none() && !self.awaits_last_answer => {
                Err(End::Lost(Loss::Starved))
            }
            _ => Err(End::Lost(Loss::Unconfirmed)),
        }
    }

    fn trusted_for(&self) -> Duration {
        (self.epoch.as_ref()).map_or(Duration::MAX, Epoch::trusted_for)
    }

    fn renewal_at(&self) -> Option<Moment> {
        match self.epoch.as_ref().is_some_and(Epoch::is_superseded) {
            true => Some(Moment::ZERO),
            false => self.term.renewal_at(),
        }
    }

    fn last_failure(&self) -> Option<Error> {
        let of_heartbeat = || self.epoch.as_ref()?.failure();
        self.renewal_failure.clone().or_else(of_heartbeat)
    }

    /// The last failure, if it is more than silence: it came from the server or its driver.
    fn reported_failure(&self) -> Option<Error> {
        self.last_failure().filter(|it| it.source().is_some())
    }
}

impl ActiveLease {
    pub(in crate::engine) fn start(
        Granted {
            mut claim,
            grant,
            sent,
        }: Granted,
        options: &Options,
        timers: &Arc<Timers<Self>>,
        registry: &Arc<Registry<Self>>,
    ) -> Arc<Self> {
        claim.granted = true;
        let now = claim.client.clock.now();
        let this = Arc::new(Self {
            request: claim.request.clone(),
            token: grant.token,
            attachment: grant.attachment,
            client: claim.client.clone(),
            runtime: claim.runtime.clone(),
            claim: tokio::sync::Mutex::new(None),
            group: options.group.clone(),
            timers: timers.clone(),
            registry: registry.clone(),
            guards: AtomicUsize::new(1),
            granted_at: now,
            state: Mutex::new(State {
                term: Term::new(sent, now, grant.ttl, options),
                epoch: grant.epoch.clone(),
                end: None,
                timer: None,
                renewal_failure: None,
                awaits_last_answer: false,
                watchers: Watchers::default(),
            }),
            changed: Notify::new(),
        });
        this.events().granted();
        // The slot is locked before anyone can find the lease, so a loss waits for the claim.
        let mut slot = this.claim.try_lock().expect("it is not shared yet");
        match (claim.request.mode, &claim.turn) {
            (Mode::Exclusive, Some(turn)) => turn.granted(Arc::downgrade(&this) as Weak<Self>),
            _ => claim.turn = None,
        }
        *slot = Some(claim);
        drop(slot);
        registry.insert(&this.request.name, this.request.owner, &this);
        this.set_timer(&mut this.state.lock());
        if let Some(revocation) = grant.revocation {
            revocation.watch(this.clone());
        }
        if let Some(epoch) = grant.epoch {
            epoch.watch(this.clone());
        }
        this
    }

    fn events(&self) -> GrantLabels<'_> {
        GrantLabels {
            backend: self.client.backend.name(),
            group: &self.group,
            name: &self.request.name,
            token: self.token,
        }
    }

    fn error(&self, state: &State, end: End) -> Error {
        let error = match (end, state.reported_failure()) {
            (End::Released, _) => Error::new(ErrorKind::Lost, "no longer held, as it was released"),
            (End::Lost(Loss::Unconfirmed), Some(failure)) => {
                let message = format!("lost, as no renewal was confirmed in time: {failure}");
                Error::new(ErrorKind::Lost, message)
            }
            (End::Lost(loss), _) => Error::new(ErrorKind::Lost, loss.describe().1),
        };
        match state.last_failure() {
            Some(failure) => error.with_source(failure),
            None => error,
        }
        .with_name(&self.request.name)
    }

    fn check(&self, state: &State) -> Result<Duration> {
        let left = state.time_left(self.client.clock.now());
        left.map_err(|end| self.error(state, end))
    }

    pub(crate) fn is_held(&self) -> bool {
        let state = self.state.lock();
        state.time_left(self.client.clock.now()).is_ok()
    }

    /// How long it is held for without another renewal, or why it is not held.
    pub(crate) fn time_left(&self) -> Result<Duration> {
        self.check(&self.state.lock())
    }

    /// The same, for as long as the server is seen to have forgotten nothing.
    pub(crate) fn lease_left(&self) -> Result<Duration> {
        let state = self.state.lock();
        self.check(&state)?;
        Ok(state
            .term
            .lease_end()
            .saturating_sub(self.client.clock.now()))
    }

    /// A moment until which it is held, unless it reports a setback.
    pub(crate) fn deadline(&self) -> Result<Moment> {
        let before = self.client.clock.now();
        Ok(before + self.time_left()?)
    }

    /// Has its end counted in `setbacks`, and any renewal that moves its deadline back.
    pub(crate) fn report_to(&self, setbacks: &Arc<Setbacks>) {
        self.state.lock().watchers.add(setbacks);
    }

    pub(crate) fn reported_failure(&self) -> Option<Error> {
        self.state.lock().reported_failure()
    }

    pub(crate) fn has_several_guards(&self) -> bool {
        self.guards.load(SeqCst) > 1
    }

    pub(crate) fn ttl(&self) -> Duration {
        self.state.lock().term.ttl
    }

    pub(super) fn held_for(&self) -> Duration {
        self.client.clock.since(self.granted_at)
    }

    pub(crate) async fn ended(&self) -> Error {
        loop {
            let changed = self.changed.notified();
            match self.time_left() {
                Ok(left) => drop(timeout(left.min(LONGEST_SLEEP), changed).await),
                Err(error) => return error,
            }
        }
    }

    pub(super) fn last_known(&self) -> LastKnown<'_> {
        let state = self.state.lock();
        LastKnown {
            client: &self.client,
            name: &self.request.name,
            epoch: state.epoch.clone(),
            expiry: state.term.expiry,
        }
    }

    /// The ttl to renew the lease for, if that is due. Otherwise it sets the timer again.
    pub(super) fn due_renewal(self: &Arc<Self>) -> Option<Duration> {
        let mut state = self.state.lock();
        let now = self.client.clock.now();
        if state.renewal_at().is_none_or(|at| at > now) {
            self.set_timer(&mut state);
            return None;
        }
        Some(state.term.ttl_to_ask(now))
    }

    /// How long the renewal that leaves now may take: half of the time that is left, so that a silent
    /// one leaves room for another.
    pub(super) fn begin_renewal(&self) -> Result<Duration> {
        let mut state = self.state.lock();
        let left = self.check(&state)?;
        let limit = (left / 2).clamp(left.min(Duration::from_millis(250)), CALL_TIMEOUT);
        state.awaits_last_answer = limit == left && left >= state.term.ttl / 3;
        Ok(limit)
    }

    /// Sets the timer for the next renewal or the deadline, whichever comes first.
    fn set_timer(self: &Arc<Self>, state: &mut State) {
        if state.end.is_some() {
            return;
        }
        let now = self.client.clock.now();
        let deadline = now + state.time_left(now).unwrap_or_default();
        let due = state.renewal_at().map_or(deadline, |at| at.min(deadline));
        let earlier = state.timer.take();
        state.timer = Some(self.timers.set(&self.runtime, due, self.clone(), earlier));
    }

    /// Moves the deadline on, unless it has passed. `extension` is the ttl that the user asked for.
    pub(super) fn renewed(
        self: &Arc<Self>,
        Confirmation { sent, ttl, epoch }: Confirmation,
        extension: Option<Duration>,
    ) -> Result<()> {
        let mut state = self.state.lock();
        self.check(&state)?;
        let (before, _) = state.term.deadline();
        state.term.renew(sent, ttl, extension);
        let mut is_setback = state.term.deadline().0 < before;
        if let Some(epoch) = &epoch {
            let trusted_before = state.trusted_for();
            is_setback |= epoch.trusted_for() < trusted_before;
            state.epoch = Some(epoch.clone());
        }
        let setback = is_setback.then(|| state.watchers.count());
        (state.renewal_failure, state.awaits_last_answer) = (None, false);
        self.set_timer(&mut state);
        drop(state);
        if let Some(setback) = setback {
            setback.wake();
        }
        if let Some(epoch) = epoch {
            self.events().reclaimed();
            epoch.watch(self.clone());
        }
        Ok(())
    }

    pub(super) fn renewal_failed(&self, error: &Error) {
        let mut state = self.state.lock();
        // The last renewals have too little time to hear the answer that an earlier one got.
        let earlier = state.renewal_failure.as_ref().and_then(Error::source);
        let says_less = earlier.is_some() && error.source().is_none();
        // After a stall every call times out, which says nothing about the link.
        if !says_less && (state.awaits_last_answer || self.check(&state).is_ok()) {
            state.renewal_failure = Some(error.clone());
        }
        drop(state);
        self.events().renewal_failed(error);
    }

    /// Ends the hold, unless it has ended. Returns how it ended, and whether this call recorded it.
    fn end(&self, wanted: End) -> (End, bool) {
        let (end, timer, failure, setback) = {
            let mut state = self.state.lock();
            if let Some(end) = state.end {
                return (end, false);
            }
            let end = state
                .time_left(self.client.clock.now())
                .err()
                .unwrap_or(wanted);
            state.end = Some(end);
            let setback = state.watchers.count();
            (end, state.timer.take(), state.last_failure(), setback)
        };
        if let Some(timer) = timer {
            self.timers.cancel(&self.runtime, timer);
        }
        self.registry.remove(&self.request.name, self.request.owner);
        self.changed.notify_waiters();
        setback.wake();
        let (events, held_for) = (self.events(), self.held_for());
        match end {
            End::Released => events.released(held_for),
            End::Lost(loss) => {
                events.lost(loss, failure.as_ref());
                events.ended(held_for);
            }
        }
        (end, true)
    }

    /// Records a loss, and gives back what the server still has although the guard may live on.
    pub(super) fn lose(self: &Arc<Self>, loss: Loss) {
        let (End::Lost(loss), true) = self.end(End::Lost(loss)) else {
            return;
        };
        // The allowance is the holder's time to stop, so the release does not cut it short.
        let on_server = self
            .last_known()
            .expiry
            .saturating_sub(self.client.clock.now());
        let grace = match loss {
            Loss::TakenAway => Duration::ZERO,
            _ => drift_allowance(self.ttl()).min(on_server),
        };
        let this = self.clone();
        self.runtime.spawn(async move {
            sleep(grace).await;
            this.drop_claim().await;
        });
    }

    async fn drop_claim(self: Arc<Self>) {
        drop(self.claim.lock().await.take());
    }

    /// Counts one more guard, unless the hold has ended.
    pub(crate) fn add_guard(&self) -> Result<()> {
        self.time_left()?;
        let added = (self.guards).fetch_update(SeqCst, SeqCst, |it| (it > 0).then_some(it + 1));
        added
            .map(drop)
            .map_err(|_| self.error(&self.state.lock(), End::Released))
    }

    /// Counts one guard fewer, and stops holding if it was the last. The future sends the release,
    /// inline or after it is dropped.
    pub(crate) fn release(self: &Arc<Self>) -> RunToEnd<Result<()>> {
        if self.guards.fetch_sub(1, SeqCst) > 1 {
            let was_held = self.time_left().map(drop);
            return RunToEnd::new(self.runtime.clone(), std::future::ready(was_held));
        }
        let this = self.clone();
        let (end, _) = self.end(End::Released);
        RunToEnd::new(self.runtime.clone(), async move {
            if let End::Lost(_) = end {
                // The caller does not wait for a server that may be the cause.
                this.runtime.spawn(this.clone().drop_claim());
                return Err(this.error(&this.state.lock(), end));
            }
            let Some(claim) = this.claim.lock().await.take() else {
                return Ok(());
            };
            claim.turn.iter().for_each(|turn| turn.leaving());
            // The claim no longer keeps the backend open once the server has answered.
            let _user = this.client.users.token();
            let release = claim.release().await;
            if release.map_err(|error| error.with_name(&this.request.name))? == Release::WasHeld
                || this.last_known().was_forgotten().await.unwrap_or(false)
            {
                return Ok(());
            }
            this.events().lost(Loss::TakenAway, None);
            Err(this.error(&this.state.lock(), End::Lost(Loss::TakenAway)))
        })
    }
}

impl Dependant for ActiveLease {
    fn is_live(&self) -> bool {
        self.is_held()
    }

    fn superseded(self: Arc<Self>) {
        self.set_timer(&mut self.state.lock());
    }
}

impl Revocable for ActiveLease {
    fn revoke(self: Arc<Self>) {
        self.lose(Loss::TakenAway);
    }
}

impl LocalHolder for ActiveLease {
    fn is_held(&self) -> bool {
        self.is_held()
    }
}
