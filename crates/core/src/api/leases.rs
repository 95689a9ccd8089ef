//! The leases behind one guard, and whether all of them are held.

use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::timeout;

use crate::clock::{LONGEST_SLEEP, Moment};
use crate::engine::{ActiveLease, Client, Setbacks};
use crate::{Error, Result};

/// In the byte order of their names. During a move a name has two, and the new server's is last.
#[derive(Clone)]
pub(super) enum Leases {
    One(Arc<ActiveLease>),
    Several(Arc<Several>),
}

/// Remembers the earliest deadline, so that a check costs the same for any number of leases. They
/// are gone through again only when that deadline has come, or after a setback.
pub(super) struct Several {
    leases: Vec<Arc<ActiveLease>>,
    setbacks: Arc<Setbacks>,
    earliest: Mutex<Option<Earliest>>,
}

/// What the leases had when they were last gone through.
struct Earliest {
    setbacks: u64,
    /// One for each server, since each client has its own clock.
    deadlines: Vec<(Arc<Client>, Moment)>,
}

impl Leases {
    pub(super) fn new(leases: Vec<Arc<ActiveLease>>) -> Self {
        let leases = match <[_; 1]>::try_from(leases) {
            Ok([lease]) => return Self::One(lease),
            Err(leases) => leases,
        };
        let setbacks = Arc::default();
        leases.iter().for_each(|it| it.report_to(&setbacks));
        Self::Several(Arc::new(Several {
            leases,
            setbacks,
            earliest: Mutex::default(),
        }))
    }

    pub(super) fn of_name(&self, name: &str) -> &[Arc<ActiveLease>] {
        let rest = &self[self.partition_point(|lease| *lease.request.name < *name)..];
        &rest[..rest.partition_point(|lease| *lease.request.name == *name)]
    }

    pub(super) fn are_held(&self) -> bool {
        match self {
            Self::One(lease) => lease.is_held(),
            Self::Several(several) => several.time_left().is_ok(),
        }
    }

    /// Fails unless all of them are held.
    pub(super) fn check(&self) -> Result<()> {
        match self {
            Self::One(lease) => lease.time_left().map(drop),
            Self::Several(several) => several.time_left().map(drop),
        }
    }

    /// Resolves once one of them is no longer held.
    pub(super) async fn ended(&self) -> Error {
        let several = match self {
            Self::One(lease) => return lease.ended().await,
            Self::Several(several) => several,
        };
        loop {
            let setback = several.setbacks.next();
            match several.time_left() {
                Ok(left) => drop(timeout(left.min(LONGEST_SLEEP), setback).await),
                Err(error) => return error,
            }
        }
    }
}

impl Deref for Leases {
    type Target = [Arc<ActiveLease>];

    fn deref(&self) -> &Self::Target {
        match self {
            Self::One(lease) => std::slice::from_ref(lease),
            Self::Several(several) => &several.leases,
        }
    }
}

impl Several {
    /// A time for which all are held at least, barring a setback, or why one is not held.
    fn time_left(&self) -> Result<Duration> {
        let mut earliest = self.earliest.lock();
        loop {
            let setbacks = self.setbacks.count();
            let known = earliest.as_ref().filter(|it| it.setbacks == setbacks);
            if let Some(left) = known.map(Earliest::time_left).filter(|it| !it.is_zero()) {
                return Ok(left);
            }
            let deadlines = self.earliest_deadlines()?;
            *earliest = Some(Earliest {
                setbacks,
                deadlines,
            });
        }
    }

    fn earliest_deadlines(&self) -> Result<Vec<(Arc<Client>, Moment)>> {
        let mut deadlines: Vec<(Arc<Client>, Moment)> = Vec::new();
        for lease in &self.leases {
            let deadline = lease.deadline()?;
            match (deadlines.iter_mut()).find(|it| Arc::ptr_eq(&it.0, &lease.client)) {
                Some((_, earliest)) => *earliest = deadline.min(*earliest),
                None => deadlines.push((lease.client.clone(), deadline)),
            }
        }
        Ok(deadlines)
    }
}

impl Earliest {
    fn time_left(&self) -> Duration {
        let each = self.deadlines.iter();
        let left = each.map(|(client, deadline)| deadline.saturating_sub(client.clock.now()));
        left.min().unwrap_or_default()
    }
}
