//! What a run records. The file is JSON lines: a [`Header`], then [`Record`]s in order of time.

use std::fs::File;
use std::io::{BufRead, BufReader, BufWriter, Write};
use std::path::Path;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use crate::clock::Micros;
use crate::fault::Fault;

/// A whole run.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct History {
    /// What was run.
    pub header: Header,
    /// What happened, in order of time.
    pub records: Vec<Record>,
}

/// What was run.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Header {
    /// The backend, topology and seed, in words.
    pub title: String,
    /// The Unix time of the run's zero.
    pub unix_origin: Micros,
    /// The ttl that the workers ask for.
    pub ttl: Micros,
    /// The faults after which these servers may pause their grants.
    pub pausing: Vec<Fault>,
}

/// One thing that happened.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Record {
    /// When it happened.
    pub at: Micros,
    /// The worker that it happened to; `None` for the servers, and so for every worker. A killed
    /// worker's replacement has its number.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub worker: Option<usize>,
    /// What happened.
    pub event: Event,
}

/// Identifies one guard among all those of a run.
pub type HoldId = u64;

/// What a [`Record`] says.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[allow(missing_docs, reason = "each variant explains its fields")]
pub enum Event {
    /// The worker takes orders.
    Ready,
    /// A call made at `asked` has returned a guard, with a token for each of its names.
    Granted {
        hold: HoldId,
        role: Role,
        tokens: Vec<(String, u64)>,
        asked: Micros,
        ttl: Micros,
    },
    /// `is_held()` was true at some instant after this record's time. Lost is final, so it was
    /// true all the way from the grant.
    Held { hold: HoldId },
    /// The work is over; `lost` is the cause if the guard reported a loss.
    Ended { hold: HoldId, lost: Option<String> },
    /// A call gave no guard: another held the lock, the wait was given up, or the job had run.
    Passed,
    /// A call failed. `expected` says whether a fault can explain this kind of error.
    Failed { expected: bool, error: String },
    /// A task has done all its rounds.
    Finished,
    /// The store took a write, which was meant to add one to the name's counter.
    Wrote { name: String, value: u64 },
    /// The store refused a read or a write with this token.
    Fenced { name: String, token: u64 },
    /// A fault is about to be injected.
    Injected { fault: Fault },
    /// The fault is over.
    Healed { fault: Fault },
    /// The worker's process ended without being told to, or did not end when told to.
    Broke { how: String },
    /// The server still shows a holder after every worker has closed.
    LeftHeld { name: String },
}

/// What a guard is held for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    /// A mutex.
    Mutex,
    /// The write side of a read-write lock.
    Writer,
    /// The read side of a read-write lock.
    Reader,
    /// One of this many permits.
    Permit(u32),
    /// Several names under one guard.
    All,
    /// A leadership.
    Leader,
    /// The run of a job that has this period and this tolerance.
    Job(Micros, Micros),
}

impl Role {
    /// Every role's [`label`](Self::label).
    pub const LABELS: [&str; 7] = [
        "mutex", "writer", "reader", "permit", "all", "leader", "once_per",
    ];

    /// A word for the role.
    pub fn label(self) -> &'static str {
        match self {
            Self::Mutex => "mutex",
            Self::Writer => "writer",
            Self::Reader => "reader",
            Self::Permit(_) => "permit",
            Self::All => "all",
            Self::Leader => "leader",
            Self::Job(..) => "once_per",
        }
    }

    /// Whether it keeps every other holder out.
    pub fn is_exclusive(self) -> bool {
        !matches!(self, Self::Reader | Self::Permit(_))
    }
}

impl History {
    /// A history of these records, which may come in any order.
    pub fn new(header: Header, mut records: Vec<Record>) -> Self {
        records.sort_by_key(|record| record.at);
        Self { header, records }
    }

    /// The time of the last record.
    pub fn end(&self) -> Micros {
        self.records.last().map_or(0, |record| record.at)
    }

    /// How many events pass `test`.
    pub fn count(&self, test: impl Fn(&Event) -> bool) -> usize {
        self.records.iter().filter(|r| test(&r.event)).count()
    }

    /// Writes the history file.
    pub fn save(&self, path: &Path) -> Result<()> {
        let write = || -> Result<()> {
            let mut file = BufWriter::new(File::create(path)?);
            writeln!(file, "{}", serde_json::to_string(&self.header)?)?;
            for record in &self.records {
                writeln!(file, "{}", serde_json::to_string(record)?)?;
            }
            Ok(file.flush()?)
        };
        write().with_context(|| format!("cannot write {}", path.display()))
    }

    /// Reads a history file.
    pub fn load(path: &Path) -> Result<Self> {
        let read = || -> Result<Self> {
            let mut lines = BufReader::new(File::open(path)?).lines();
            let header = serde_json::from_str(&lines.next().context("it is empty")??)?;
            let records = lines
                .zip(2..)
                .map(|(line, number)| {
                    serde_json::from_str(&line?).with_context(|| format!("line {number}"))
                })
                .collect::<Result<_>>()?;
            Ok(Self::new(header, records))
        };
        read().with_context(|| format!("cannot read the history {}", path.display()))
    }
}
