//! Whether the figures meet their targets.

use serde::Serialize;

use crate::plan::Backend;
use crate::row::Row;
use crate::scale::Series;
use crate::stats::Estimate;
use crate::targets::{self, Limit, Measure, Scope};

#[derive(Debug, Serialize)]
pub(crate) struct Verdict {
    pub(crate) backend: Backend,
    pub(crate) row: String,
    pub(crate) measure: String,
    pub(crate) estimate: Estimate,
    pub(crate) must: Option<Bound>,
    pub(crate) aim: Option<Bound>,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub(crate) struct Bound {
    pub(crate) limit: Limit,
    pub(crate) met: bool,
}

impl Bound {
    fn new(Estimate { value, .. }: Estimate, limit: Limit) -> Self {
        let met = match limit {
            Limit::AtLeast(limit) => value >= limit,
            Limit::AtMost(limit) => value <= limit,
            Limit::Under(limit) => value < limit,
        };
        Self { limit, met }
    }
}

/// A target whose contender did not run has no verdict.
pub(crate) fn of_row(row: &Row) -> impl Iterator<Item = Verdict> {
    let targets = targets::of(row.backend, row.workload).into_iter();
    targets.filter_map(|(measure, must, aim)| {
        let (measure, estimate) = match measure {
            Measure::Speed(ours, theirs) => {
                (format!("{ours} ÷ {theirs}"), row.ratio(ours, theirs)?)
            }
            Measure::HandOff => (
                "round trips at p50".into(),
                row.hand_off_round_trips(row.ours())?,
            ),
            Measure::JainProcesses => (
                "Jain over processes".into(),
                Estimate::of([row.ours().jain_processes?]),
            ),
        };
        Some(Verdict {
            backend: row.backend,
            row: row.title(),
            measure,
            estimate,
            must: must.map(|limit| Bound::new(estimate, limit)),
            aim: aim.map(|limit| Bound::new(estimate, limit)),
        })
    })
}

pub(crate) fn of_series(series: &Series, all: &[Series]) -> Option<Verdict> {
    let (scope, limit) = targets::of_scale(series.gauge)?;
    let (gauge, smallest) = (series.gauge, series.smallest_among(all));
    let (measure, estimate) = match scope {
        Scope::EverySize => (gauge.to_string(), series.estimate()),
        Scope::LargerSizes => smallest.map(|_| (gauge.to_string(), series.estimate()))?,
        Scope::Growth => (
            format!("{gauge} ÷ at {}", smallest?.size),
            series.over(smallest?),
        ),
    };
    Some(Verdict {
        backend: series.backend,
        row: series.title(),
        measure,
        estimate,
        must: Some(Bound::new(estimate, limit)),
        aim: None,
    })
}
