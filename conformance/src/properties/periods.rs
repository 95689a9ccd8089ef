//! The model of `once_per`: which periods each call may have fallen in, and what came of it.

use std::collections::BTreeMap;
use std::time::{Duration, UNIX_EPOCH};

use anyhow::{Result, ensure};
use fencelock_core::backend::Backend;
use tokio::time::Instant;

use super::model::Id;
use super::step::Name;

pub(super) const PERIOD: Duration = Duration::from_secs(2);
/// For a server's clock that is coarse, or runs at another rate.
const ALLOWANCE: Duration = Duration::from_millis(25);

pub(super) fn retries(name: Name) -> bool {
    name % 2 == 1
}

pub(super) struct Periods {
    /// A reading of the server's clock, and the instants between which it was taken.
    reading: (Duration, Instant, Instant),
    calls: BTreeMap<Id, Call>,
    /// In the order in which they started.
    runs: Vec<Id>,
}

struct Call {
    name: Name,
    first_period: u128,
    /// `None` until the call has ended.
    last_period: Option<u128>,
    spent: Spent,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Spent {
    No,
    Perhaps,
    Yes,
}

impl Periods {
    pub(super) async fn on(backend: &dyn Backend, name: &str) -> Result<Self> {
        // The first call may open a connection, which would blur the reading.
        backend.marker(name).await?;
        let sent = Instant::now();
        let now = backend.marker(name).await?.now.duration_since(UNIX_EPOCH)?;
        Ok(Self {
            reading: (now, sent, Instant::now()),
            calls: BTreeMap::new(),
            runs: Vec::new(),
        })
    }

    pub(super) fn begin(&mut self, id: Id, name: Name) {
        let (then, _, answered) = self.reading;
        let earliest = (then + answered.elapsed()).saturating_sub(ALLOWANCE);
        let call = Call {
            name,
            first_period: earliest.as_nanos() / PERIOD.as_nanos(),
            last_period: None,
            spent: match retries(name) {
                true => Spent::No,
                false => Spent::Perhaps,
            },
        };
        self.calls.insert(id, call);
    }

    /// The call has been answered, has failed or was cancelled.
    pub(super) fn end(&mut self, id: Id) {
        let (then, sent, _) = self.reading;
        let latest = (then + sent.elapsed() + ALLOWANCE).as_nanos() / PERIOD.as_nanos();
        self.calls.entry(id).and_modify(|call| {
            call.last_period.get_or_insert(latest);
        });
    }

    pub(super) fn ran(&mut self, id: Id) {
        self.runs.push(id);
        if !retries(self.calls[&id].name) {
            self.spent(id, Spent::Yes);
        }
    }

    pub(super) fn spent(&mut self, id: Id, spent: Spent) {
        if let Some(call) = self.calls.get_mut(&id).filter(|it| it.spent != Spent::Yes) {
            call.spent = spent;
        }
    }

    /// Checks that another call may have spent the period that `id` was refused.
    pub(super) fn already_ran(&mut self, id: Id) -> Result<()> {
        self.spent(id, Spent::No);
        let refused = &self.calls[&id];
        let may_have = |call: &Call| {
            let in_time = call.last_period.is_none_or(|it| it >= refused.first_period);
            call.name == refused.name && call.spent != Spent::No && in_time
        };
        let is_true = self.calls.values().any(may_have);
        ensure!(is_true, "#{id} was told of a run that its period never had");
        Ok(())
    }

    /// Checks that no run followed one that spent its period.
    pub(super) fn ran_once(&self) -> Result<()> {
        for (index, id) in self.runs.iter().enumerate() {
            let run = &self.calls[id];
            for earlier in &self.runs[..index] {
                let spender = &self.calls[earlier];
                let repeats = spender.name == run.name
                    && spender.spent == Spent::Yes
                    && run.last_period.is_some_and(|it| it <= spender.first_period);
                ensure!(!repeats, "#{id} ran in the period that #{earlier} spent");
            }
        }
        Ok(())
    }
}
