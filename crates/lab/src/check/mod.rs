//! Judges a history against the contract. It uses nothing from fencelock: only what was recorded.
//!
//! A hold counts for just the time that its guard is known to have reported `is_held()`, so a busy
//! machine can shorten a hold but never make two overlap.

mod exclusion;
mod periods;
mod progress;
#[cfg(test)]
mod tests;
mod tokens;

use std::collections::HashMap;
use std::fmt;

pub(crate) use self::progress::{LONGEST_PAUSE, stall_limit};
use crate::clock::{Micros, seconds};
use crate::fault::Fault;
use crate::history::{Event, History};
use crate::spans::{self, Outage};

/// What a history can show to be broken.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rule {
    /// Conflicting guards were held at once, and no operator had broken either.
    Exclusion,
    /// An operator broke a lock, and its holder went on past its deadline.
    ToldInTime,
    /// A token was not greater than that of an earlier conflicting grant.
    Tokens,
    /// An update of the store was lost.
    Updates,
    /// A job ran twice in one period.
    OncePerPeriod,
    /// A name or a worker got no grant after a fault had healed.
    Progress,
    /// A lock was left held at the end.
    Leftovers,
    /// A worker broke, or got an error that no fault explains.
    Errors,
}

impl Rule {
    /// Every rule, with what it means for it to hold.
    pub const ALL: [(Self, &str); 8] = [
        (Self::Exclusion, "no overlap without a break"),
        (Self::ToldInTime, "holders told in time"),
        (Self::Tokens, "tokens rising"),
        (Self::Updates, "no lost update"),
        (Self::OncePerPeriod, "one run per period"),
        (Self::Progress, "grants resume"),
        (Self::Leftovers, "nothing left held"),
        (Self::Errors, "no unexplained error"),
    ];
}

/// One breach of a rule.
#[derive(Clone, Debug)]
pub struct Violation {
    /// The rule.
    pub rule: Rule,
    /// When it was broken.
    pub at: Micros,
    /// By whom, and how.
    pub detail: String,
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "at {:.4} s: {}", seconds(self.at), self.detail)
    }
}

/// The checker's findings.
#[derive(Clone, Debug, Default)]
pub struct Verdict {
    /// Every breach, in order of time.
    pub violations: Vec<Violation>,
    /// The grants that overlapped a holder whose lock an operator had broken.
    pub excused_overlaps: usize,
}

impl Verdict {
    /// Whether the history keeps `rule`.
    pub fn keeps(&self, rule: Rule) -> bool {
        self.violations.iter().all(|found| found.rule != rule)
    }

    fn report(&mut self, rule: Rule, at: Micros, detail: String) {
        self.violations.push(Violation { rule, at, detail });
    }
}

/// Checks every rule.
pub fn check(history: &History) -> Verdict {
    let holds = spans::holds(&history.records);
    let outages = spans::outages(&history.records);
    let breaks: Vec<Outage> = outages
        .iter()
        .filter(|outage| outage.fault == Fault::Break)
        .copied()
        .collect();

    let mut verdict = Verdict::default();
    for holds in spans::by_name(&holds).values() {
        exclusion::check(holds, &breaks, &mut verdict);
        tokens::check(holds, &breaks, &mut verdict);
        periods::check(holds, history.header.unix_origin, &mut verdict);
    }
    progress::check(&holds, &outages, &history.header, &mut verdict);
    check_records(history, &mut verdict);
    verdict.violations.sort_by_key(|violation| violation.at);
    verdict
}

/// The rules that single records break.
fn check_records(history: &History, verdict: &mut Verdict) {
    let mut counters = HashMap::new();
    for record in &history.records {
        let worker = record.worker.unwrap_or_default();
        let (rule, detail) = match &record.event {
            Event::Wrote { name, value } => {
                let before = counters.insert(name, *value).unwrap_or(0);
                if *value == before + 1 {
                    continue;
                }
                let detail = format!("worker {worker} wrote {value} over {before} in {name:?}");
                (Rule::Updates, detail)
            }
            Event::LeftHeld { name } => (Rule::Leftovers, format!("{name:?} is still held")),
            Event::Broke { how } => (Rule::Errors, format!("worker {worker} {how}")),
            Event::Failed {
                expected: false,
                error,
            } => (Rule::Errors, format!("worker {worker} got {error}")),
            _ => continue,
        };
        verdict.report(rule, record.at, detail);
    }
}
