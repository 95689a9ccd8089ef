//! The right to be at the server for one name, and what its owner reports to the line behind it.

use std::sync::{Arc, Weak};
use std::time::Duration;

use tokio::sync::oneshot;

use super::line::{Front, Line, Ticket, Waiter};
use super::{Admission, Queues};
use crate::claim::{Answer, Claim};
use crate::hold::Hold;
use crate::{Error, Result};

/// Dropping it admits the next waiter. Once it has been taken from a stalled owner, it does nothing.
pub(crate) struct Turn(Option<(Arc<Queues>, Arc<str>, Ticket)>);

impl Turn {
    pub(super) fn new(queues: Arc<Queues>, name: Arc<str>, ticket: Ticket) -> Self {
        Self(Some((queues, name, ticket)))
    }

    fn with_line<T: Default>(&self, change: impl FnOnce(&mut Line) -> T) -> T {
        let Some((queues, name, ticket)) = &self.0 else {
            return T::default();
        };
        let mut state = queues.0.lock();
        let line = state.lines.get_mut(name);
        let line = line.filter(|line| line.ticket == *ticket);
        line.map(change).unwrap_or_default()
    }

    /// Records an answer that refuses the tries behind too.
    fn taken(&self, front: Front) {
        let tries = self.with_line(|line| {
            line.heard();
            line.report(front);
            line.take_tries()
        });
        for waiter in tries {
            let _ = waiter.sender.send(Ok(None));
        }
    }

    /// The server says that another has the lock. The owner asks again after `pause`, or when the
    /// result resolves, which it does for a newcomer that needs a fresher answer.
    pub(crate) fn refused(&self, pause: Duration) -> impl Future<Output = ()> + use<> {
        let (_wake, woken) = oneshot::channel();
        let has_line = self.with_line(|_| true);
        self.taken(Front::Refused { pause, _wake });
        async move {
            match has_line {
                true => drop(woken.await),
                false => std::future::pending().await,
            }
        }
    }

    /// The server granted the lock to `hold` alone.
    pub(crate) fn holding(&self, hold: Weak<Hold>) {
        self.taken(Front::Holding(hold));
    }

    /// The server has answered, which says nothing about the waiters behind.
    pub(crate) fn heard(&self) {
        self.with_line(Line::heard);
    }

    /// The same, and the owner needs the turn no longer.
    pub(crate) fn done(self) {
        self.heard();
    }

    /// The owner asks again, so its last refusal no longer answers a try.
    pub(crate) fn asking(&self) {
        self.with_line(|line| line.report(Front::Asking));
    }

    /// The owner is on its way out, so a try may wait for the turn.
    pub(crate) fn leaving(&self) {
        self.with_line(|line| line.report(Front::Leaving));
    }

    /// Records a failed call, and tells whether the server has answered this line before.
    pub(crate) fn failed(&self, error: &Error) -> bool {
        self.with_line(|line| {
            line.report(Front::Asking);
            line.failure = error.kind().is_transient().then(|| error.clone());
            line.reached
        })
    }

    /// The server is recovering. The tries behind hear of that, unless it is soon over.
    pub(crate) fn paused(&self, error: &Error) {
        let tries = self.with_line(|line| {
            line.report(Front::Asking);
            line.heard();
            line.failure = Some(error.clone());
            match error.is_brief_pause() {
                true => Vec::new(),
                false => line.take_tries(),
            }
        });
        fail(tries, error);
    }

    /// Fails every waiter, so that they do not sit out the same outage one after another.
    pub(crate) fn fail_waiters(&self, error: &Error) {
        let waiters = self.with_line(|line| {
            line.reached = false;
            line.take_all()
        });
        fail(waiters, error);
    }

    pub(crate) fn has_waiters(&self) -> bool {
        self.with_line(|line| line.has_waiters())
    }

    /// Gives the turn to the next waiter without waking it yet.
    pub(crate) fn hand_over(mut self) -> Option<Successor> {
        let (queues, name, ticket) = self.0.take()?;
        queues.advance(name, ticket)
    }
}

fn fail(waiters: Vec<Waiter>, error: &Error) {
    for waiter in waiters {
        let _ = waiter.sender.send(Err(error.clone()));
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        if let Some((queues, name, ticket)) = self.0.take()
            && let Some(next) = queues.advance(name, ticket)
        {
            next.admit(None);
        }
    }
}

/// A waiter that has the turn and is still asleep.
pub(crate) struct Successor {
    pub(crate) claim: Claim,
    sender: oneshot::Sender<Result<Option<Admission>>>,
}

impl Successor {
    pub(super) fn new(Waiter { mut claim, sender }: Waiter, turn: Turn) -> Self {
        claim.turn = Some(turn);
        Self { claim, sender }
    }

    /// Wakes the waiter. If it has gone, the claim is dropped and cleans up after itself.
    pub(crate) fn admit(self, answer: Option<Answer>) {
        let _ = self.sender.send(Ok(Some((self.claim, answer))));
    }
}
