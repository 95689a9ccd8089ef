//! What the workers do: together about ten grants a second, a small share of one core.

use std::time::Duration;

use fastrand::Rng;

use crate::protocol::{Lock, Task};

pub(super) const WORKERS: usize = 5;
const JOB_PERIOD: Duration = Duration::from_secs(2);

pub(super) const NAMES: [&str; 8] = [
    "hot", "slow", "shelf", "pool", "left", "right", "leader", "job",
];
/// The names at whose holders faults are aimed.
pub(super) const TARGETS: [&str; 7] = ["hot", "slow", "slow", "shelf", "pool", "right", "leader"];

pub(super) fn tasks(worker: usize, ttl: Duration, rng: &mut Rng) -> Vec<Task> {
    let [hot, slow, shelf, pool, left, right, leader, job] = NAMES.map(String::from);
    let several = match worker % 3 {
        0 => vec![left, right],
        1 => vec![right, left],
        _ => vec![right, hot.clone()],
    };
    // The lock, the hold and the pause in milliseconds. Two tasks on one name meet in the process.
    let tasks = [
        (Lock::Mutex(hot.clone()), 0..250, 300..4_500),
        (Lock::Mutex(hot), 0..250, 300..4_500),
        (Lock::Mutex(slow), 200..1_000, 200..3_000),
        (Lock::Write(shelf.clone()), 20..200, 2_000..8_000),
        (Lock::Read(shelf), 200..900, 500..4_000),
        (Lock::Permit(pool, 3), 500..1_800, 100..1_500),
        (Lock::All(several), 50..400, 1_000..6_000),
        (Lock::Lead(leader), 500..2_000, 200..2_000),
        (Lock::OncePer(job, JOB_PERIOD), 0..400, 500..5_000),
    ];
    let millis = Duration::from_millis;
    tasks
        .into_iter()
        .map(|(lock, hold, pause)| Task {
            lock,
            ttl,
            hold: millis(hold.start)..=millis(hold.end),
            pause: millis(pause.start)..=millis(pause.end),
            rounds: None,
            erratic: true,
            fenced: true,
            seed: rng.u64(..),
        })
        .collect()
}
