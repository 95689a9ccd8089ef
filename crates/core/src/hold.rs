//! One granted name: its deadline, and how it ends.

use std::any::Any;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use crate::backend::{Dependant, Epoch, Grant};
use crate::claim::Claim;
use crate::client::Client;
use crate::clock::{LONGEST_SLEEP, Moment};
use crate::finish::Finish;
use crate::handles::Options;
use crate::limits::{TTL, drift_allowance};
use crate::reclaim::{Confirmation, was_forgotten};
use crate::schedule::Appointment;
use crate::telemetry::{self, Group};
use crate::{Error, ErrorKind, Mode, Result, Token};

pub(crate) struct Hold {
    pub(crate) name: Arc<str>,
    pub(crate) token: Token,
    pub(crate) attachment: Option<Arc<dyn Any + Send + Sync>>,
    pub(crate) client: Arc<Client>,
    pub(crate) runtime: Handle,
    pub(crate) group: Group,
    /// The ttl that the handle asked for.
    asked_ttl: Duration,
    /// Empty once the release has begun.
    pub(crate) claim: tokio::sync::Mutex<Option<Claim>>,
    granted_at: Moment,
    /// Where the longest hold ends.
    cap: Moment,
    /// The clock is read only under this lock, which is what makes a loss final.
    state: Mutex<State>,
    changed: Notify,
}

struct State {
    ttl: Duration,
    /// The server grants to nobody else before this.
    expiry: Moment,
    /// Where a fixed lease ends. Until then it is renewed if the server grants less at a time.
    fixed_end: Option<Moment>,
    /// What the lease was last confirmed under, on a server that can forget.
    epoch: Option<Epoch>,
    end: Option<End>,
    appointment: Option<Appointment>,
    renewal_failure: Option<Error>,
}

impl State {
    fn last_failure(&self) -> Option<Error> {
        let of_heartbeat = || self.epoch.as_ref()?.failure();
        self.renewal_failure.clone().or_else(of_heartbeat)
    }
}

#[derive(Clone, Copy)]
enum End {
    Released,
    Lost(Loss),
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Loss {
    Unconfirmed,
    FixedLeaseOver,
    LongestHoldOver,
    TakenAway,
}

impl Loss {
    /// A word for metrics, and a sentence for people.
    pub(crate) fn describe(self) -> (&'static str, &'static str) {
        match self {
            Self::Unconfirmed => (
                "unconfirmed",
                "lost, as no renewal was confirmed in time; check the link or raise the ttl",
            ),
            Self::FixedLeaseOver => (
                "fixed_lease",
                "lost, as its fixed lease ran out; extend it sooner or ask for a longer one",
            ),
            Self::LongestHoldOver => ("max_hold", "lost, as it reached its longest hold"),
            Self::TakenAway => (
                "taken_away",
                "lost, as the server no longer has it: it was broken, or its session or data is gone",
            ),
        }
    }
}

impl Hold {
    /// Begins to hold what a request sent at `sent` was granted.
    pub(crate) fn start(
        mut claim: Claim,
        grant: Grant,
        sent: Moment,
        options: &Options,
    ) -> Arc<Self> {
        claim.granted = true;
        let client = claim.client.clone();
        let now = client.clock.now();
        let hold = Arc::new(Self {
            name: claim.request.name.clone(),
            token: grant.token,
            attachment: grant.attachment,
            runtime: claim.runtime.clone(),
            group: options.group.clone(),
            asked_ttl: options.ttl,
            claim: tokio::sync::Mutex::new(None),
            granted_at: now,
            cap: options
                .max_hold
                .map_or(Moment::MAX, |longest| now + longest),
            state: Mutex::new(State {
                ttl: grant.ttl,
                expiry: sent.saturating_add(grant.ttl),
                fixed_end: (!options.renews).then(|| sent + options.ttl.max(grant.ttl)),
                epoch: grant.epoch.clone(),
                end: None,
                appointment: None,
                renewal_failure: None,
            }),
            changed: Notify::new(),
            client,
        });
        telemetry::granted(&hold);
        // The slot is locked before anyone can find the hold, so a loss waits for the claim.
        let mut slot = hold.claim.try_lock().expect("the hold is not shared yet");
        match (claim.request.mode, claim.turn.take()) {
            (Mode::Exclusive, Some(turn)) => {
                turn.holding(Arc::downgrade(&hold));
                claim.turn = Some(turn);
            }
            (_, Some(turn)) => turn.done(),
            (_, None) => {}
        }
        *slot = Some(claim);
        drop(slot);
        hold.book(&mut hold.state.lock());
        if let Some(revocation) = grant.revocation {
            revocation.watch(&hold);
        }
        if let Some(epoch) = grant.epoch {
            epoch.watch(hold.clone());
        }
        hold
    }

    /// When the lease ends unless it is renewed, and what loss that is.
    fn deadline(&self, state: &State) -> (Moment, Loss) {
        let allowance = drift_allowance(state.ttl);
        let (end, loss) = match state.fixed_end {
            Some(end) if end <= state.expiry => (end, Loss::FixedLeaseOver),
            _ => (state.expiry, Loss::Unconfirmed),
        };
        match end.saturating_sub(allowance) {
            deadline if deadline < self.cap => (deadline, loss),
            _ => (self.cap, Loss::LongestHoldOver),
        }
    }

    /// The time left, or how the hold ended.
    fn standing(&self, state: &State) -> Result<Duration, End> {
        if let Some(end) = state.end {
            return Err(end);
        }
        let (deadline, loss) = self.deadline(state);
        let trusted_for = state
            .epoch
            .as_ref()
            .map_or(Duration::MAX, Epoch::trusted_for);
        match deadline.saturating_sub(self.client.clock.now()) {
            Duration::ZERO => Err(End::Lost(loss)),
            _ if trusted_for.is_zero() => Err(End::Lost(Loss::Unconfirmed)),
            left => Ok(left.min(trusted_for)),
        }
    }

    fn error(&self, state: &State, end: End) -> Error {
        let error = match end {
            End::Released => Error::new(ErrorKind::Lost, "no longer held, as it was released"),
            End::Lost(loss) => Error::new(ErrorKind::Lost, loss.describe().1),
        };
        match state.last_failure() {
            Some(failure) => error.with_source(failure),
            None => error,
        }
        .with_name(&self.name)
    }

    pub(crate) fn is_held(&self) -> bool {
        self.standing(&self.state.lock()).is_ok()
    }

    /// How long it is held for without another renewal, or why it is not held.
    pub(crate) fn time_left(&self) -> Result<Duration> {
        let state = self.state.lock();
        self.standing(&state).map_err(|end| self.error(&state, end))
    }

    /// The same, for as long as the server is seen to have forgotten nothing.
    pub(crate) fn lasts_for(&self) -> Result<Duration> {
        let state = self.state.lock();
        self.standing(&state)
            .map_err(|end| self.error(&state, end))?;
        let end = state.fixed_end.unwrap_or(state.expiry);
        let end = end.saturating_sub(drift_allowance(state.ttl)).min(self.cap);
        Ok(end.saturating_sub(self.client.clock.now()))
    }

    pub(crate) fn ttl(&self) -> Duration {
        self.state.lock().ttl
    }

    /// How long the server keeps the lease at least.
    pub(crate) fn lease_left(&self) -> Duration {
        self.state
            .lock()
            .expiry
            .saturating_sub(self.client.clock.now())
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

    pub(crate) fn epoch(&self) -> Option<Epoch> {
        self.state.lock().epoch.clone()
    }

    /// When the lease must be renewed, unless it ends without that.
    fn renewal_at(&self, state: &State) -> Option<Moment> {
        if state.epoch.as_ref().is_some_and(Epoch::is_superseded) {
            return Some(Moment::ZERO);
        }
        let renews = self.deadline(state).1 == Loss::Unconfirmed;
        renews.then(|| state.expiry.saturating_sub(state.ttl - state.ttl / 3))
    }

    /// The ttl to renew the lease for, if that is due. Otherwise it books the next look.
    pub(crate) fn due_renewal(self: &Arc<Self>) -> Option<Duration> {
        let mut state = self.state.lock();
        let now = self.client.clock.now();
        if self.renewal_at(&state).is_none_or(|at| at > now) {
            self.book(&mut state);
            return None;
        }
        let rest = state.fixed_end.map(|end| end.saturating_sub(now));
        Some(rest.map_or(self.asked_ttl, |rest| rest.max(*TTL.start())))
    }

    /// Books the next renewal or the deadline, whichever comes first.
    fn book(self: &Arc<Self>, state: &mut State) {
        if state.end.is_some() {
            return;
        }
        let deadline = self.client.clock.now() + self.standing(state).unwrap_or_default();
        let due = self
            .renewal_at(state)
            .map_or(deadline, |at| at.min(deadline));
        let earlier = state.appointment.take();
        state.appointment = Some(self.client.schedule.book(due, self, earlier));
    }

    /// Moves the deadline on, unless it has passed. `extension` is the ttl that the user asked for.
    pub(crate) fn renewed(
        self: &Arc<Self>,
        Confirmation { sent, ttl, epoch }: Confirmation,
        extension: Option<Duration>,
    ) -> Result<()> {
        let mut state = self.state.lock();
        self.standing(&state)
            .map_err(|end| self.error(&state, end))?;
        state.expiry = sent.saturating_add(ttl);
        // The last stretch of a fixed lease may be short, which is not its ttl.
        let is_last_stretch = state.fixed_end.is_some_and(|end| end <= state.expiry);
        if extension.is_some() || !is_last_stretch {
            state.ttl = ttl;
        }
        if let Some((end, extension)) = state.fixed_end.as_mut().zip(extension) {
            *end = (*end).max(sent + extension.max(ttl));
        }
        if epoch.is_some() {
            state.epoch.clone_from(&epoch);
        }
        state.renewal_failure = None;
        self.book(&mut state);
        drop(state);
        if let Some(epoch) = epoch {
            telemetry::reclaimed(self);
            epoch.watch(self.clone());
        }
        Ok(())
    }

    pub(crate) fn renewal_failed(&self, error: &Error) {
        self.state.lock().renewal_failure = Some(error.clone());
        telemetry::renewal_failed(self, error);
    }

    /// Ends the hold, unless it has ended. Returns how it ended, and whether this call recorded it.
    fn end(&self, wanted: End) -> (End, bool) {
        let (end, appointment, failure) = {
            let mut state = self.state.lock();
            if let Some(end) = state.end {
                return (end, false);
            }
            let end = self.standing(&state).err().unwrap_or(wanted);
            state.end = Some(end);
            (end, state.appointment.take(), state.last_failure())
        };
        if let Some(appointment) = appointment {
            self.client.schedule.cancel(self, appointment);
        }
        self.changed.notify_waiters();
        let held_for = self.client.clock.since(self.granted_at);
        match end {
            End::Released => telemetry::released(self, held_for),
            End::Lost(loss) => telemetry::lost(self, held_for, loss, failure.as_ref()),
        }
        (end, true)
    }

    /// Records a loss, and gives back what the server still has although the guard may live on.
    pub(crate) fn lose(self: &Arc<Self>, loss: Loss) {
        let (End::Lost(loss), true) = self.end(End::Lost(loss)) else {
            return;
        };
        // The allowance is the holder's time to stop, so the release does not cut it short.
        let grace = match loss {
            Loss::TakenAway => Duration::ZERO,
            _ => drift_allowance(self.ttl()).min(self.lease_left()),
        };
        let hold = self.clone();
        self.runtime.spawn(async move {
            sleep(grace).await;
            hold.abandon().await;
        });
    }

    async fn abandon(self: Arc<Self>) {
        drop(self.claim.lock().await.take());
    }

    /// Stops holding now. The future sends the release, inline or after it is dropped.
    pub(crate) fn release(self: &Arc<Self>) -> Finish<Result<()>> {
        let hold = self.clone();
        let (end, _) = self.end(End::Released);
        Finish::new(self.runtime.clone(), async move {
            if let End::Lost(_) = end {
                // The caller does not wait for a server that may be the cause.
                hold.runtime.spawn(hold.clone().abandon());
                return Err(hold.error(&hold.state.lock(), end));
            }
            let Some(claim) = hold.claim.lock().await.take() else {
                return Ok(());
            };
            if let Some(turn) = &claim.turn {
                turn.leaving();
            }
            // The claim no longer keeps the backend open once the server has answered.
            let _user = hold.client.users.token();
            match claim.release().await {
                Ok(true) => Ok(()),
                Ok(false) if was_forgotten(&hold).await.unwrap_or(false) => Ok(()),
                Ok(false) => {
                    telemetry::loss_noticed(&hold, Loss::TakenAway, None);
                    Err(hold.error(&hold.state.lock(), End::Lost(Loss::TakenAway)))
                }
                Err(error) => Err(error.with_name(&hold.name)),
            }
        })
    }
}

impl Dependant for Hold {
    fn is_live(&self) -> bool {
        self.is_held()
    }

    fn superseded(self: Arc<Self>) {
        self.book(&mut self.state.lock());
    }
}
