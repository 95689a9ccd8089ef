//! The wait for a turn: by a wake-up where one comes, and otherwise by polling.

use std::sync::Arc;
use std::time::Duration;

use fencelock_core::backend::Epoch;
use fencelock_core::backend::kit::Poller;
use fencelock_core::{Mode, Result};
use tokio::time::sleep;

use crate::call::Action;
use crate::dialect::{Dialect, Waiter, Woken};
use crate::pace::Pace;
use crate::queue::{HOLDERS_ONLY, LAST_PLACE, LeaseRow};
use crate::{Ledger, OwnerId, Queue};

/// How long the next in turn pauses between its polls, at least and at most.
const SHORTEST_PAUSE: Duration = Duration::from_millis(1);
const LONGEST_PAUSE: Duration = Duration::from_millis(50);

pub(crate) struct Waiting {
    /// The rows in the way, as they were last read.
    ahead: Vec<LeaseRow>,
    /// Whether they were fewer than at the read before.
    has_moved: bool,
    place: u64,
    /// The epoch of its row, unless a later request may have changed that.
    pub(crate) epoch: Option<Epoch>,
    waiter: Box<dyn Waiter>,
    poller: Poller,
    pace: Pace,
}

impl Waiting {
    pub(crate) fn new(waiter: Box<dyn Waiter>) -> Self {
        Self {
            ahead: Vec::new(),
            place: LAST_PLACE,
            has_moved: false,
            epoch: None,
            waiter,
            poller: Poller::between(SHORTEST_PAUSE, LONGEST_PAUSE),
            pace: Pace::new(),
        }
    }

    /// Records its place, and the rows in its way.
    pub(crate) fn note(&mut self, place: u64, ahead: Vec<LeaseRow>) {
        self.pace.note(turns_of(&ahead));
        self.has_moved = ahead.len() < self.ahead.len();
        if self.has_moved {
            self.poller.restart();
        }
        (self.place, self.ahead) = (place, ahead);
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
        let read = async |place| {
            let answer = ledger.call(name, owner, Action::Poll { place }).await;
            answer.map(|it| it.queue.unwrap_or_default())
        };
        loop {
            let (blocker, turns) = (self.blocker(mode), self.pace.turns());
            match self.waiter.wait(blocker, turns).await {
                Woken::StillBlocked => continue,
                Woken::Unannounced => {
                    sleep(self.poller.next_pause()).await;
                    continue;
                }
                Woken::MayHaveMissed => {}
                Woken::Unknown => {
                    sleep(self.pace.next_pause().max(self.poller.next_pause())).await;
                    // While a long queue moves, its holders show how far it has come.
                    if self.has_moved
                        && turns > 2
                        && let Some(front) = read(HOLDERS_ONLY).await?.last_holders_place()
                        && self.follow(front)
                    {
                        continue;
                    }
                }
                end => return Ok(end),
            }
            if let Some(end) = self.review(&read(self.place).await?, owner, mode)? {
                return Ok(end);
            }
        }
    }

    /// Forgets the rows up to the place of a holder, and says whether that leaves it further ahead,
    /// but still behind another waiter.
    fn follow(&mut self, front: u64) -> bool {
        let mut ahead = self.ahead.clone();
        ahead.retain(|row| row.place > front);
        let has_moved = (1..self.ahead.len()).contains(&ahead.len());
        if has_moved {
            self.note(self.place, ahead);
        }
        has_moved
    }

    /// The end of the wait, if `queue` shows one.
    fn review(&mut self, queue: &Queue, owner: OwnerId, mode: Mode) -> Result<Option<Woken>> {
        if let Some(end) = queue.end_of_wait(owner) {
            return Ok(Some(end));
        }
        let has_time = |ahead: &Vec<LeaseRow>| ahead.iter().all(|row| !row.time_left.is_zero());
        let Some(ahead) = queue.in_the_way(owner, mode)?.filter(has_time) else {
            return Ok(Some(Woken::MayFit));
        };
        self.note(queue.place_of(owner), ahead);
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

#[cfg(test)]
mod tests {
    use fencelock_core::Token;
    use fencelock_core::backend::async_trait;

    use super::*;

    struct Deaf;

    #[async_trait]
    impl Waiter for Deaf {
        async fn wait(&mut self, _: Option<OwnerId>, _: u32) -> Woken {
            Woken::Unknown
        }
    }

    /// They have the places from 1 on.
    fn rows(count: u64, capacity: i32, token: Option<Token>) -> Vec<LeaseRow> {
        let row = |place| LeaseRow {
            owner: OwnerId::default(),
            place,
            token,
            capacity,
            epoch: 0,
            serial: 0,
            time_left: Duration::ZERO,
        };
        (1..=count).map(row).collect()
    }

    #[test]
    fn only_those_who_cannot_hold_together_count_as_turns() {
        assert_eq!(turns_of(&rows(8, 8, Token::new(1))), 1);
        assert_eq!(turns_of(&rows(8, 0, None)), 9);
        assert_eq!(turns_of(&rows(8, 4, None)), 3);
        assert_eq!(turns_of(&rows(8, i32::MAX, None)), 1);
    }

    #[test]
    fn the_holders_are_followed_only_while_they_change_and_others_are_ahead() {
        let mut waiting = Waiting::new(Box::new(Deaf));
        waiting.note(9, rows(8, 0, None));
        assert!(waiting.follow(3));
        assert_eq!(waiting.pace.turns(), 6);
        for front in [3, 8, 9] {
            assert!(!waiting.follow(front), "{front}");
        }
    }
}
