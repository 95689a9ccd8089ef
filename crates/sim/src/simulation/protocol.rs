//! What the simulated backend and its server say to each other.

use std::time::SystemTime;

use fencelock_core::backend::{Draft, Marker, Owner, Reading, Record};
use fencelock_core::{Mode, Token};

use crate::simulation::plan::{Millis, Name, ProcessId};

/// Which `Lease` a row belongs to. The server goes by the owner, and the checker by this.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct LeaseId {
    pub(crate) process: ProcessId,
    pub(crate) serial: usize,
}

/// The terms of a request for a lease.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Ask {
    pub(crate) lease: LeaseId,
    pub(crate) owner: Owner,
    pub(crate) name: Name,
    pub(crate) mode: Mode,
    pub(crate) ttl: Millis,
    pub(crate) waits: bool,
    /// Zero on a server that never forgets.
    pub(crate) epoch: u64,
    /// Counts the lease's acquires, so that a hand-off can name the one that it follows.
    pub(crate) beat: u32,
}

#[derive(Clone, Debug)]
pub(crate) enum Message {
    ReadRecord,
    ReplaceRecord {
        old: Option<Box<Record>>,
        new: Box<Draft>,
        /// How many evictions the writer had seen, which its record makes up for.
        evictions: u32,
    },
    Acquire(Ask),
    Renew {
        ask: Ask,
        token: Token,
    },
    Reclaim {
        ask: Ask,
        token: Token,
        restores: bool,
    },
    Release {
        ask: Ask,
        /// The first acquire of the next local waiter.
        next: Option<Ask>,
    },
    ReadMarker,
    RaiseMarker {
        at: SystemTime,
        keep_until: SystemTime,
    },
}

#[derive(Debug)]
pub(crate) enum Reply {
    /// The connection was refused or reset.
    Failed,
    Done,
    Reading {
        reading: Box<Reading>,
        evictions: u32,
    },
    Marker(Marker),
    Acquired(Verdict),
    /// The ttl granted, unless the lease is missing.
    Confirmed(Option<Millis>),
    WrongEpoch,
    Released {
        was_held: bool,
        next: Option<Verdict>,
    },
}

/// The answer to an acquire.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Verdict {
    Granted { token: Token, ttl: Millis },
    Busy { retry_in: Millis },
    WrongEpoch,
}

/// What the server sends to a waiter unasked.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Wake {
    AskAgain,
    Granted {
        token: Token,
        ttl: Millis,
        beat: u32,
    },
}

/// A holder or a waiter.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Row {
    pub(crate) ask: Ask,
    pub(crate) token: Option<Token>,
    pub(crate) expiry: Millis,
}

/// The server that answered a request.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Source {
    /// It rises with each failover.
    pub(crate) server: u32,
    /// Whether another had taken over by then.
    pub(crate) deposed: bool,
}
