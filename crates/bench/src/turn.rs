//! What the timestamps of one contender's turn say.

use std::ops::Range;

/// One lock and release, in nanoseconds on the clock that all workers share.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Cycle {
    pub(crate) asked: u64,
    pub(crate) granted: u64,
    /// Just before the call of release.
    pub(crate) given_up: u64,
}

/// One contender's part of one round.
#[derive(Debug)]
pub(crate) struct Turn {
    pub(crate) cycles_per_second: f64,
    /// Grants inside the window, for each task of each process.
    pub(crate) grants: Vec<u64>,
    /// Of every cycle, also of those granted after the window: a starved task is not left out.
    pub(crate) waits: Vec<u64>,
    /// From a call of release to its return, when the task asks again.
    pub(crate) releases: Vec<u64>,
    /// From a call of release to the grant of another task, which was already waiting.
    pub(crate) hand_offs: Vec<u64>,
    /// Grants made while another task held the name.
    pub(crate) overlaps: usize,
}

impl Turn {
    pub(crate) fn of(tasks: &[Vec<Cycle>], window: &Range<u64>, one_name: bool) -> Self {
        let inside = |cycles: &Vec<Cycle>| {
            let granted = cycles.iter().filter(|c| window.contains(&c.granted));
            granted.count() as u64
        };
        let grants: Vec<_> = tasks.iter().map(inside).collect();
        let mut cycles = tasks.concat();
        cycles.sort_unstable_by_key(|cycle| cycle.granted);
        let of_one_name = if one_name { &cycles[..] } else { &[] };
        let successive = tasks.iter().flat_map(|cycles| cycles.windows(2));
        let seconds = (window.end - window.start) as f64 / 1e9;
        Self {
            cycles_per_second: grants.iter().sum::<u64>() as f64 / seconds,
            grants,
            waits: cycles.iter().map(|c| c.granted - c.asked).collect(),
            releases: successive.map(|c| c[1].asked - c[0].given_up).collect(),
            hand_offs: hand_offs(of_one_name),
            overlaps: overlaps(of_one_name),
        }
    }
}

fn hand_offs(by_grant: &[Cycle]) -> Vec<u64> {
    let awaited = by_grant.windows(2).filter(|c| c[1].asked < c[0].given_up);
    let times = awaited.filter_map(|c| c[1].granted.checked_sub(c[0].given_up));
    times.collect()
}

fn overlaps(by_grant: &[Cycle]) -> usize {
    let mut held_until = 0;
    let overlapping = by_grant.iter().filter(|cycle| {
        let overlaps = cycle.granted < held_until;
        held_until = held_until.max(cycle.given_up);
        overlaps
    });
    overlapping.count()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cycle(asked: u64, granted: u64, given_up: u64) -> Cycle {
        Cycle {
            asked,
            granted,
            given_up,
        }
    }

    #[test]
    fn every_grant_inside_a_long_hold_is_an_overlap() {
        let tasks = [
            vec![cycle(0, 1, 50)],
            vec![cycle(0, 10, 11), cycle(11, 20, 21), cycle(21, 50, 51)],
        ];
        assert_eq!(Turn::of(&tasks, &(0..100), true).overlaps, 2);
    }

    #[test]
    fn a_task_starved_past_the_window_counts_as_a_wait_and_not_as_a_grant() {
        let tasks = [vec![cycle(0, 1, 2)], vec![cycle(0, 500, 501)]];
        let turn = Turn::of(&tasks, &(0..100), true);
        assert_eq!((turn.grants, turn.waits), (vec![1, 0], vec![1, 500]));
    }

    #[test]
    fn a_holder_that_takes_the_lock_back_hands_nothing_off() {
        let tasks = [
            vec![cycle(0, 1, 20), cycle(22, 23, 40)],
            vec![cycle(0, 47, 60)],
        ];
        let turn = Turn::of(&tasks, &(0..100), true);
        assert_eq!((turn.hand_offs, turn.releases), (vec![7], vec![2]));
    }
}
