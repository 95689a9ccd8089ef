//! A job runs at most once per period. The servers are local, so their clock is the run's.

use std::collections::HashSet;

use super::{Rule, Verdict};
use crate::clock::Micros;
use crate::history::Role;
use crate::spans::Hold;

/// Covers the rounding of a server's clock and the error of the run's Unix origin.
const CLOCK_ERROR: Micros = 5_000;

/// Checks the holds of one name, given in order of grant.
///
/// The server counted each run for a period at some instant between call and return. Giving each
/// run in turn the earliest free period open to it finds a period for all if there is a way to.
pub(super) fn check(holds: &[&Hold], origin: Micros, verdict: &mut Verdict) {
    let mut spent = HashSet::new();
    for run in holds {
        let Role::Job(period, tolerance) = run.role else {
            continue;
        };
        let first = (origin + run.asked + tolerance).saturating_sub(CLOCK_ERROR) / period;
        let last = (origin + run.granted + tolerance + CLOCK_ERROR) / period;
        if !(first..=last).any(|number| spent.insert(number)) {
            let detail = format!("{run} ran in a period that had had its run");
            verdict.report(Rule::OncePerPeriod, run.granted, detail);
        }
    }
}
