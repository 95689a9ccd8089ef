//! How much happened in a run, and whether that is enough to mean anything.

use std::collections::{BTreeMap, HashSet};
use std::fmt;

use crate::check::LONGEST_PAUSE;
use crate::clock::SECOND;
use crate::fault::Fault;
use crate::history::{Event, Header, History, Role};
use crate::spans;

const GRANTS_PER_TTL: u64 = 2;
const TTLS_PER_FAULT: u64 = 15;

/// The counts of a history.
#[derive(Debug, Default)]
pub(super) struct Tally {
    seconds: u64,
    /// The length of the run in ttls, less the pauses that its faults allow.
    ttls: u64,
    grants: BTreeMap<&'static str, u64>,
    faults: BTreeMap<Fault, u64>,
    writes: u64,
    fenced: u64,
    errors: u64,
    losses: u64,
    /// Losses that no fault came near: the machine was too busy, or a renewal is broken.
    calm_losses: usize,
}

impl Tally {
    pub(super) fn of(history: &History) -> Self {
        let Header { ttl, pausing, .. } = &history.header;
        let pauses =
            history.count(|it| matches!(it, Event::Injected { fault } if pausing.contains(fault)));
        let open = history.end().saturating_sub(pauses as u64 * LONGEST_PAUSE);
        let mut tally = Self {
            seconds: history.end() / SECOND,
            ttls: open.checked_div(*ttl).unwrap_or_default(),
            ..Self::default()
        };
        for record in &history.records {
            *match &record.event {
                Event::Granted { role, .. } => tally.grants.entry(role.label()).or_default(),
                Event::Injected { fault } => tally.faults.entry(*fault).or_default(),
                Event::Wrote { .. } => &mut tally.writes,
                Event::Fenced { .. } => &mut tally.fenced,
                Event::Failed { .. } => &mut tally.errors,
                Event::Ended { lost: Some(_), .. } => &mut tally.losses,
                _ => continue,
            } += 1;
        }
        let outages = spans::outages(&history.records);
        let mut calm = spans::holds(&history.records);
        calm.retain(|hold| {
            let near = |outage: &spans::Outage| {
                outage.hits(hold.worker)
                    && Some(outage.start) <= hold.ended
                    && hold.until() <= outage.end + hold.ttl
            };
            hold.lost.is_some() && !outages.iter().any(near)
        });
        tally.calm_losses = HashSet::<_>::from_iter(calm.iter().map(|hold| hold.id)).len();
        tally
    }

    /// What there was too little of, in a run that was to meet each of `kinds`.
    pub(super) fn shortfalls(&self, kinds: &[Fault]) -> Vec<String> {
        let mut found = Vec::new();
        let mut require = |what: &str, count: u64, least: u64| {
            if count < least {
                found.push(format!("too few {what}: {count}, of at least {least}"));
            }
        };
        let (grants, faults) = (self.grants.values().sum(), self.faults.values().sum());
        require("grants", grants, self.ttls * GRANTS_PER_TTL);
        require("faults", faults, self.ttls / TTLS_PER_FAULT);
        require("updates", self.writes, 1);
        for role in Role::LABELS {
            let count = self.grants.get(role).copied().unwrap_or(0);
            require(&format!("grants of \"{role}\""), count, 1);
        }
        for fault in kinds {
            let count = self.faults.get(fault).copied().unwrap_or(0);
            require(&format!("of \"{fault}\""), count, 1);
        }
        found
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fn counts(counts: &BTreeMap<impl fmt::Display, u64>) -> String {
            let each: Vec<_> = counts.iter().map(|(of, n)| format!("{of} {n}")).collect();
            format!("{} ({})", counts.values().sum::<u64>(), each.join(", "))
        }
        writeln!(f, "  time    {} s", self.seconds)?;
        writeln!(f, "  grants  {}", counts(&self.grants))?;
        writeln!(f, "  faults  {}", counts(&self.faults))?;
        writeln!(
            f,
            "  guards  {} lost ({} with no fault near); {} calls failed",
            self.losses, self.calm_losses, self.errors
        )?;
        writeln!(
            f,
            "  store   {} updates; {} stale accesses refused",
            self.writes, self.fenced
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_run_in_which_little_happened_falls_short() {
        let mut tally = Tally {
            ttls: 30,
            grants: Role::LABELS.map(|role| (role, 10)).into(),
            faults: [(Fault::Crash, 2)].into(),
            writes: 50,
            ..Tally::default()
        };
        assert_eq!(tally.shortfalls(&[Fault::Crash]), [""; 0]);
        assert_eq!(
            tally.shortfalls(&[Fault::Restart]),
            ["too few of \"restart server\": 0, of at least 1"]
        );
        tally.ttls = 45;
        assert_eq!(
            tally.shortfalls(&[]),
            [
                "too few grants: 70, of at least 90",
                "too few faults: 2, of at least 3"
            ]
        );
    }
}
