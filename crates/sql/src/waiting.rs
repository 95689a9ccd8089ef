//! The wait for a turn: by a wake-up where one comes, and otherwise by polling.

use std::sync::Arc;
use std::time::Duration;

use fencelock_core::backend::Epoch;
use fencelock_core::backend::kit::Poller;
use fencelock_core::{Mode, Result};
use tokio::time::{Instant, sleep};

use crate::call::Action;
use crate::dialect::{Dialect, Waiter, Woken};
use crate::queue::LeaseRow;
use crate::{Ledger, OwnerId, Queue};

/// How long the next in turn pauses between its polls, at least and at most.
const SHORTEST_PAUSE: Duration = Duration::from_millis(1);
const LONGEST_PAUSE: Duration = Duration::from_millis(50);
/// The nth in turn may pause n times as long, up to this many times.
const MOST_TURNS: u32 = 20;

pub(crate) struct Waiting {
    /// The rows in the way, as they were last read.
    pub(crate) ahead: Vec<LeaseRow>,
    /// The epoch of its row, unless a later request may have changed that.
    pub(crate) epoch: Option<Epoch>,
    waiter: Box<dyn Waiter>,
    poller: Poller,
    joined: Instant,
    /// How far back it has been.
    most_turns: u32,
}

impl Waiting {
    pub(crate) fn new(waiter: Box<dyn Waiter>) -> Self {
        Self {
            ahead: Vec::new(),
            epoch: None,
            waiter,
            poller: Poller::between(SHORTEST_PAUSE, LONGEST_PAUSE),
            joined: Instant::now(),
            most_turns: 0,
        }
    }

    /// Returns when `owner` is promoted, or should ask again: it may fit, a row ahead has expired, or
    /// its own has gone.
    pub(crate) async fn until_next<D: Dialect>(
        &mut self,
        ledger: &Ledger<D>,
        name: &Arc<str>,
        owner: OwnerId,
        mode: Mode,
    ) -> Result<Woken> {
        loop {
            let turns = turns_of(&self.ahead);
            self.most_turns = self.most_turns.max(turns);
            match self.waiter.wait(self.blocker(mode), turns).await {
                Woken::StillBlocked => {}
                Woken::Unannounced => sleep(self.poller.next_pause()).await,
                woken @ (Woken::MayHaveMissed | Woken::Unknown) => {
                    if woken == Woken::Unknown {
                        sleep(self.pause(turns)).await;
                    }
                    let queue = ledger.call(name, owner, Action::Poll).await?.queue;
                    if let Some(end) = self.review(&queue.unwrap_or_default(), owner, mode)? {
                        return Ok(end);
                    }
                }
                end => return Ok(end),
            }
        }
    }

    /// Each poll reads the whole queue, so a waiter pauses for half the time that the waiters ahead
    /// would need at the pace so far.
    fn pause(&mut self, turns: u32) -> Duration {
        let waited = self.joined.elapsed().max(SHORTEST_PAUSE);
        let each_turn = waited / (self.most_turns - turns + 1);
        let half = (each_turn * (turns - 1) / 2).min(LONGEST_PAUSE * turns.min(MOST_TURNS));
        half.max(self.poller.next_pause())
    }

    /// The end of the wait, if `queue` shows one.
    fn review(&mut self, queue: &Queue, owner: OwnerId, mode: Mode) -> Result<Option<Woken>> {
        let has_time = |ahead: &Vec<LeaseRow>| ahead.iter().all(|row| !row.time_left.is_zero());
        let ahead = queue.in_the_way(owner, mode)?.filter(has_time);
        let (None, Some(ahead)) = (queue.end_of_wait(owner), ahead) else {
            return Ok(queue.end_of_wait(owner).or(Some(Woken::MayFit)));
        };
        if ahead.len() < self.ahead.len() {
            self.poller.restart();
        }
        self.ahead = ahead;
        Ok(None)
    }

    /// The owner whose leaving can let this one in. For a permit it may be any holder.
    fn blocker(&self, mode: Mode) -> Option<OwnerId> {
        let last = match mode {
            Mode::Exclusive | Mode::Shared { limit: Some(1) } => self.ahead.last(),
            _ => self.ahead.iter().rfind(|row| row.capacity == 0),
        };
        last.map(|row| row.owner)
    }
}

/// One turn for the holders among `ahead`, and those of the waiters. Readers and permits share theirs.
fn turns_of(ahead: &[LeaseRow]) -> u32 {
    let waiters = ahead.iter().filter(|row| row.token.is_none());
    let shares = waiters.map(|row| 1.0 / f64::from(row.capacity.max(1)));
    1 + shares.sum::<f64>() as u32
}

#[test]
fn only_those_who_cannot_hold_together_count_as_turns() {
    let rows = |count, capacity, token| {
        let row = LeaseRow {
            owner: OwnerId::default(),
            place: 0,
            token,
            capacity,
            epoch: 0,
            serial: 0,
            time_left: Duration::ZERO,
        };
        vec![row; count]
    };
    assert_eq!(turns_of(&rows(8, 8, fencelock_core::Token::new(1))), 1);
    assert_eq!(turns_of(&rows(8, 0, None)), 9);
    assert_eq!(turns_of(&rows(8, 4, None)), 3);
    assert_eq!(turns_of(&rows(8, i32::MAX, None)), 1);
}
