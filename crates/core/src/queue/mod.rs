//! The queue inside the process.
//!
//! Each name in use has one [`Turn`]. Its owner is the only one at the server for that name, and
//! the others wait here in arrival order. A shared grant passes the turn on at once; an exclusive
//! one keeps it until it is released or lost.
//!
//! The turn only saves requests: the server decides who holds. So a waiter may take it from an
//! owner whose runtime has stalled.

mod line;
mod turn;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::runtime;
use tokio::sync::oneshot;
use tokio::time::{Instant, timeout};

use self::line::{Line, Ticket, Waiter};
use self::turn::Successor;
pub(crate) use self::turn::Turn;
use crate::claim::{Answer, Claim};
use crate::hold::Hold;
use crate::limits::PATIENCE;
use crate::{Error, ErrorKind, Result};

/// How often a waiter looks whether an owner on another runtime is still running.
const WATCH_EVERY: Duration = Duration::from_millis(500);

#[derive(Default)]
pub(crate) struct Queues(Mutex<State>);

#[derive(Default)]
struct State {
    lines: HashMap<Arc<str>, Line>,
    last_ticket: Ticket,
}

/// A claim that has the turn, with the server's first answer if a hand-over fetched it.
pub(crate) type Admission = (Claim, Option<Answer>);

impl Queues {
    /// Waits for the turn. `None` refuses a claim that does not wait.
    pub(crate) async fn join(
        self: &Arc<Self>,
        mut claim: Claim,
        most_waiters: Option<usize>,
    ) -> Result<Option<Admission>> {
        let name = claim.request.name.clone();
        let (waits, runtime) = (claim.request.waits, claim.runtime.id());
        let (ticket, spans_runtimes, mut admission) = {
            // It is dropped after the lock, which dropping a hold can take.
            let holder;
            let mut state = self.0.lock();
            state.last_ticket += 1;
            let ticket = state.last_ticket;
            let Some(line) = state.lines.get_mut(&name) else {
                state.lines.insert(name.clone(), Line::new(ticket, runtime));
                claim.turn = Some(Turn::new(self.clone(), name, ticket));
                return Ok(Some((claim, None)));
            };
            line.refresh();
            holder = if waits { None } else { line.holder() };
            let held_here = holder.as_ref().is_some_and(|hold| hold.is_held());
            if held_here || (!waits && line.is_refused()) {
                return Ok(None);
            }
            if let Some(most) = most_waiters.filter(|most| waits && line.waiting() >= *most) {
                return Err(Error::new(
                    ErrorKind::TooManyWaiters,
                    format!("{most} already wait in this process; try later or raise max_waiters"),
                ));
            }
            let (sender, admission) = oneshot::channel();
            line.push(ticket, Waiter { claim, sender });
            (ticket, line.spans_runtimes, admission)
        };
        let _place = Place(self, &name, ticket);
        let outcome = loop {
            let limit = match (spans_runtimes, waits) {
                (false, true) => break admission.await,
                (false, false) => PATIENCE,
                (true, _) => WATCH_EVERY,
            };
            if spans_runtimes {
                self.take_turn_if_stalled(&name, runtime);
            }
            if let Ok(outcome) = timeout(limit, &mut admission).await {
                break outcome;
            }
            // A try does not sit out an outage with a patient waiter ahead of it.
            if let Some(error) = self.outage(&name, runtime).filter(|_| !waits) {
                return Err(error);
            }
        };
        outcome.unwrap_or_else(|_| Err(Error::closed()))
    }

    /// The exclusive hold that has the turn.
    pub(crate) fn holder(&self, name: &str) -> Option<Arc<Hold>> {
        self.0.lock().lines.get(name)?.holder()
    }

    /// Why the server, and not another holder, is what keeps the waiters of `name` waiting.
    ///
    /// Silence counts only `until` a wait was to end: if its timer is late, the runtime has stalled,
    /// and the answer may lie unread.
    pub(crate) fn trouble(&self, name: &str, until: Instant) -> Option<Error> {
        let state = self.0.lock();
        let line = state.lines.get(name)?;
        line.failure.clone().or_else(|| line.silence(until))
    }

    /// The trouble that fails a try on `runtime`. The silence of another runtime may be its own.
    fn outage(&self, name: &str, runtime: runtime::Id) -> Option<Error> {
        let state = self.0.lock();
        let line = state.lines.get(name)?;
        let silence = || {
            line.silence(Instant::now())
                .filter(|_| line.runtime == runtime)
        };
        let trouble = line.failure.clone().or_else(silence);
        trouble.filter(|error| !error.is_brief_pause())
    }

    /// Passes the turn on if its owner is overdue on a runtime other than the `running` one.
    fn take_turn_if_stalled(self: &Arc<Self>, name: &Arc<str>, running: runtime::Id) {
        // It is dropped after the lock, which dropping a hold can take.
        let holder;
        let (waiter, ticket) = {
            let mut state = self.0.lock();
            let Some(line) = state.lines.get_mut(name) else {
                return;
            };
            holder = line.holder();
            if line.runtime == running || !line.is_overdue(holder.as_deref()) {
                return;
            }
            (line.advance(Some(line.runtime)), line.ticket)
        };
        if let Some(waiter) = waiter {
            Successor::new(waiter, Turn::new(self.clone(), name.clone(), ticket)).admit(None);
        }
    }

    /// Passes the turn of `ticket` to the first waiter of `name`, or ends the line.
    fn advance(self: Arc<Self>, name: Arc<str>, ticket: Ticket) -> Option<Successor> {
        let mut state = self.0.lock();
        let line = state
            .lines
            .get_mut(&name)
            .filter(|it| it.ticket == ticket)?;
        let Some(waiter) = line.advance(None) else {
            let ended = state.lines.remove(&name);
            let lines = state.lines.len();
            if state.lines.capacity() > 4 * lines + 256 {
                state.lines.shrink_to(2 * lines);
            }
            drop(state);
            drop(ended);
            return None;
        };
        let ticket = line.ticket;
        drop(state);
        Some(Successor::new(waiter, Turn::new(self, name, ticket)))
    }
}

/// Takes a waiter out of its line when its future is dropped.
struct Place<'a>(&'a Queues, &'a str, Ticket);

impl Drop for Place<'_> {
    fn drop(&mut self) {
        let Self(queues, name, ticket) = self;
        let _dropped_unlocked =
            (queues.0.lock().lines.get_mut(*name)).and_then(|line| line.remove(*ticket));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn the_room_for_lines_follows_their_number_down() {
        let (queues, runtime) = (Arc::new(Queues::default()), runtime::Handle::current().id());
        let names: Vec<Arc<str>> = (0..20_000).map(|n| n.to_string().into()).collect();
        let lines = names.iter().map(|it| (it.clone(), Line::new(1, runtime)));
        queues.0.lock().lines.extend(lines);
        for name in names {
            assert!(queues.clone().advance(name, 1).is_none());
            let lines = &queues.0.lock().lines;
            assert!(lines.capacity() <= 4 * lines.len() + 256);
        }
    }
}
