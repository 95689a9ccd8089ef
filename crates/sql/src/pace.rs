//! How long a waiter that is not next may pause between its polls.
//!
//! Nothing can wake it, so the lock stands idle if its turn comes during a pause. That makes the queue
//! look slow to those behind, who must not pause longer for it. So only the best pace counts.

use std::time::Duration;

use tokio::time::Instant;

/// For each turn ahead, its first pause lasts this long, and no pause lasts longer than this.
const FIRST_PER_TURN: Duration = Duration::from_micros(500);
const MOST_PER_TURN: Duration = Duration::from_millis(10);
const LONGEST: Duration = Duration::from_secs(1);

/// What one waiter has seen of its queue's progress.
pub(crate) struct Pace {
    turns: u32,
    /// When it last read the queue, and when it last found it changed.
    read: Instant,
    moved: Instant,
    shortest_turn: Duration,
    last_pause: Duration,
}

impl Pace {
    pub(crate) fn new() -> Self {
        let now = Instant::now();
        Self {
            turns: 1,
            read: now,
            moved: now,
            shortest_turn: LONGEST,
            last_pause: Duration::ZERO,
        }
    }

    /// At least so many turns must end before its own begins.
    pub(crate) fn turns(&self) -> u32 {
        self.turns
    }

    pub(crate) fn note(&mut self, turns: u32) {
        let now = Instant::now();
        if turns < self.turns {
            let each = (now - self.read) / (self.turns - turns);
            (self.shortest_turn, self.moved) = (self.shortest_turn.min(each), now);
        }
        (self.turns, self.read) = (turns, now);
    }

    /// Twice the last pause, but well short of the time that the waiters ahead need at the best pace.
    /// That pace counts for less the longer the queue has stood still.
    pub(crate) fn next_pause(&mut self) -> Duration {
        let waiters = self.turns - 1;
        let doubled = (2 * self.last_pause).max(FIRST_PER_TURN * waiters);
        let by_pace = (self.shortest_turn * waiters * 2 / 3).max(self.moved.elapsed() / 10);
        self.last_pause = doubled
            .min(by_pace)
            .min(LONGEST.min(MOST_PER_TURN * waiters));
        self.last_pause
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::advance;

    use super::*;

    /// The pauses, in milliseconds, of a waiter that finds so many turns ahead at each poll.
    async fn pauses(turns: &[u32]) -> Vec<u128> {
        let (mut pace, mut pauses) = (Pace::new(), Vec::new());
        for &turns in turns {
            pace.note(turns);
            let pause = pace.next_pause();
            pauses.push(pause.as_millis());
            advance(pause).await;
        }
        pauses
    }

    #[tokio::test(start_paused = true)]
    async fn pauses_double_while_the_queue_stands_still() {
        assert_eq!(pauses(&[21; 7]).await, [10, 20, 40, 80, 160, 200, 200]);
        assert_eq!(pauses(&[601; 4]).await, [300, 600, 1000, 1000]);
        assert_eq!(pauses(&[1; 2]).await, [0, 0]);
    }

    #[tokio::test(start_paused = true)]
    async fn a_queue_that_has_been_fast_is_not_taken_for_slow_after_a_stall() {
        let turns = [201, 101, 101, 101, 51];
        assert_eq!(pauses(&turns).await, [100, 66, 66, 66, 33]);
    }

    #[tokio::test(start_paused = true)]
    async fn a_long_hold_ends_the_haste_of_a_fast_spell() {
        let turns = [[201].as_slice(), &[101; 60]].concat();
        assert_eq!(pauses(&turns).await.last(), Some(&1000));
    }

    #[tokio::test(start_paused = true)]
    async fn a_waiter_that_falls_back_pauses_again() {
        assert_eq!(pauses(&[1, 21, 21]).await, [0, 10, 20]);
    }
}
