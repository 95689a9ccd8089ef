//! The figures of the scale measurements.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::plan::{Backend, Workload};
use crate::stats::Estimate;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Gauge {
    Lost,
    KibEach,
    PeakKibEach,
    CpuMicrosEach,
    Requests,
    GrantsPerSecond,
    ConnectionsEach,
    TakingMillis,
    WakeUpMicros,
    RequestsPerSecond,
    CommandsPerSecond,
}

impl fmt::Display for Gauge {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Lost => "lost",
            Self::KibEach => "KiB each before it",
            Self::PeakKibEach => "KiB each at the peak",
            Self::CpuMicrosEach => "client µs each",
            Self::Requests => "requests",
            Self::GrantsPerSecond => "grants/s",
            Self::ConnectionsEach => "connections each",
            Self::TakingMillis => "ms to take all",
            Self::WakeUpMicros => "µs a wake-up",
            Self::RequestsPerSecond => "requests/s",
            Self::CommandsPerSecond => "commands/s",
        })
    }
}

/// What one round gives at one size.
pub(super) type Readings = Vec<(Gauge, f64)>;

/// One gauge at one size.
#[derive(Debug, Serialize)]
pub(crate) struct Series {
    pub(crate) backend: Backend,
    workload: Workload,
    pub(crate) size: u32,
    pub(crate) gauge: Gauge,
    pub(super) rounds: Vec<f64>,
}

impl Series {
    pub(super) fn of(
        backend: Backend,
        workload: Workload,
        size: u32,
        readings: Readings,
    ) -> Vec<Self> {
        let series = readings.into_iter().map(|(gauge, value)| Self {
            backend,
            workload,
            size,
            gauge,
            rounds: vec![value],
        });
        series.collect()
    }

    pub(crate) fn title(&self) -> String {
        format!("{}: {}", self.workload.title(self.backend), self.size)
    }

    pub(crate) fn estimate(&self) -> Estimate {
        Estimate::of(self.rounds.iter().copied())
    }

    /// The same measurement at its smallest size, unless this is it.
    pub(crate) fn smallest_among<'a>(&self, all: &'a [Self]) -> Option<&'a Self> {
        let kind = |it: &Self| (it.backend, it.workload, it.gauge);
        let smaller = (all.iter()).filter(|it| kind(it) == kind(self) && it.size < self.size);
        smaller.min_by_key(|it| it.size)
    }

    pub(crate) fn over(&self, other: &Self) -> Estimate {
        let rounds = self.rounds.iter().zip(&other.rounds);
        Estimate::of(rounds.map(|(this, other)| this / other))
    }
}
