//! The figures of one row, made from its turns.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::Serialize;

use crate::plan::{Backend, Contender, Pace, Workload};
use crate::stats::{Estimate, jain, median, quantile};
use crate::turn::Turn;
use crate::workers::Workers;

/// A turn, and what it cost.
pub(crate) struct Sample {
    pub(crate) round: u32,
    pub(crate) turn: Turn,
    pub(crate) requests: Option<u64>,
    pub(crate) server_cpu: Option<Duration>,
    pub(crate) client_cpu: Option<Duration>,
}

/// A value for each round in which a contender had a turn.
type ByRound = BTreeMap<u32, f64>;

#[derive(Debug, Serialize)]
pub(crate) struct Row {
    pub(crate) backend: Backend,
    pub(crate) workload: Workload,
    pub(crate) pace: Pace,
    /// fencelock's come first.
    pub(crate) figures: Vec<Figures>,
    /// Only a hand-off row has one.
    pub(crate) baseline: Option<Baseline>,
}

impl Row {
    pub(crate) fn ours(&self) -> &Figures {
        &self.figures[0]
    }

    pub(crate) fn title(&self) -> String {
        self.workload.title(self.backend)
    }

    /// How many times as fast one contender is as another, in the rounds that both had.
    pub(crate) fn ratio(&self, ours: Contender, theirs: Contender) -> Option<Estimate> {
        let of = |contender| self.figures.iter().find(|it| it.contender == contender);
        let (ours, theirs) = (of(ours)?, of(theirs)?);
        let (above, below) = match self.workload.is_hand_off() {
            true => (&theirs.hand_off_p50_ms, &ours.hand_off_p50_ms),
            false => (&ours.cycles_per_second, &theirs.cycles_per_second),
        };
        let ratios = (above.iter()).filter_map(|(round, above)| Some(above / below.get(round)?));
        Some(Estimate::of(ratios))
    }

    /// The median hand-off, less one commit, in round trips.
    pub(crate) fn hand_off_round_trips(&self, figures: &Figures) -> Option<Estimate> {
        let baseline = self.baseline?;
        let round_trips = |ms: &f64| (ms - baseline.commit_ms) / baseline.round_trip_ms;
        let rounds = figures.hand_off_p50_ms.values();
        Some(Estimate::of(rounds.map(round_trips)))
    }
}

/// What a hand-off is measured in. Both are medians, after the idle time of a hold.
#[derive(Clone, Copy, Debug, Serialize)]
pub(crate) struct Baseline {
    pub(crate) round_trip_ms: f64,
    /// What a committed write of one row takes beyond its round trip. Redis commits nothing.
    pub(crate) commit_ms: f64,
}

impl Baseline {
    pub(crate) fn of(bare: &[Sample], write: Option<&[Sample]>) -> Self {
        let release_ms = |samples| median(all_ms(samples, |turn| &turn.releases));
        let round_trip_ms = release_ms(bare);
        Self {
            round_trip_ms,
            commit_ms: write.map_or(0.0, |write| (release_ms(write) - round_trip_ms).max(0.0)),
        }
    }
}

#[derive(Debug, Serialize)]
pub(crate) struct Figures {
    pub(crate) contender: Contender,
    pub(crate) cycles_per_second: ByRound,
    pub(crate) wait_p50_ms: f64,
    pub(crate) wait_p99_ms: f64,
    pub(crate) hand_offs: usize,
    pub(crate) hand_off_p50_ms: ByRound,
    pub(crate) hand_off_p99_ms: f64,
    pub(crate) jain_tasks: Option<f64>,
    pub(crate) jain_processes: Option<f64>,
    pub(crate) requests_per_grant: Option<f64>,
    pub(crate) server_cpu_us_per_grant: Option<f64>,
    pub(crate) client_cpu_us_per_grant: Option<f64>,
    pub(crate) client_memory_bytes: Option<u64>,
    pub(crate) overlaps: usize,
}

impl Figures {
    pub(crate) fn of(workers: &Workers, samples: &[Sample]) -> Self {
        let shape = workers.shape;
        let turns = || samples.iter().map(|sample| &sample.turn);
        let waits_ms = || all_ms(samples, |turn| &turn.waits);
        let hand_offs_ms = || all_ms(samples, |turn| &turn.hand_offs);
        let grants = waits_ms().count() as f64;
        let by_task: Vec<u64> = (0..shape.processes * shape.tasks)
            .map(|task| turns().map(|turn| turn.grants[task]).sum())
            .collect();
        let by_process = by_task.chunks(shape.tasks).map(|tasks| tasks.iter().sum());
        let requests: Option<u64> = samples.iter().map(|sample| sample.requests).sum();
        let micros_per_grant = |cpu: fn(&Sample) -> Option<Duration>| {
            let total: Option<Duration> = samples.iter().map(cpu).sum();
            Some(total?.as_secs_f64() * 1e6 / grants)
        };
        let handing_off = samples.iter().filter(|it| !it.turn.hand_offs.is_empty());
        Self {
            contender: workers.contender,
            cycles_per_second: (samples.iter())
                .map(|sample| (sample.round, sample.turn.cycles_per_second))
                .collect(),
            wait_p50_ms: median(waits_ms()),
            wait_p99_ms: quantile(waits_ms(), 0.99),
            hand_offs: hand_offs_ms().count(),
            hand_off_p50_ms: handing_off
                .map(|sample| (sample.round, median(ms(&sample.turn.hand_offs))))
                .collect(),
            hand_off_p99_ms: quantile(hand_offs_ms(), 0.99),
            jain_tasks: shape.contended.then(|| jain(&by_task)),
            jain_processes: (shape.processes > 1).then(|| jain(&by_process.collect::<Vec<_>>())),
            requests_per_grant: requests.map(|requests| requests as f64 / grants),
            server_cpu_us_per_grant: micros_per_grant(|sample| sample.server_cpu),
            client_cpu_us_per_grant: micros_per_grant(|sample| sample.client_cpu),
            client_memory_bytes: workers.memory,
            overlaps: turns().map(|turn| turn.overlaps).sum(),
        }
    }

    pub(crate) fn speed(&self) -> Estimate {
        Estimate::of(self.cycles_per_second.values().copied())
    }
}

fn all_ms(samples: &[Sample], times: fn(&Turn) -> &[u64]) -> impl Iterator<Item = f64> {
    samples.iter().flat_map(move |it| ms(times(&it.turn)))
}

fn ms(nanos: &[u64]) -> impl Iterator<Item = f64> {
    nanos.iter().map(|&nanos| nanos as f64 / 1e6)
}
