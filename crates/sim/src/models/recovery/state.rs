//! The variants of the recovery model, and its state.

use std::time::Duration;

use fencelock_core::backend::{Draft, Record};

use super::server::{Server, Uncovered};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Safeguard {
    Horizon,
    MarginForAnOldPrimary,
    NoticingAnotherServer,
    NoticingARestart,
    NoticingAnEviction,
    ClearingOnlyAnEvictionThatWasSeen,
    RememberingTheEpoch,
    ShortPause,
    ObjectingToAShortPause,
    CheckingTheRecordAtTheGrant,
    StampingTheRecordAtTheWrite,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Recovery {
    Shipped,
    Without(Safeguard),
    After(Uncovered),
}

#[derive(Clone, Debug, Hash, PartialEq)]
pub(super) struct State {
    pub(super) now: Duration,
    pub(super) server: Server,
    /// The holder, and then the rival.
    pub(super) clients: [Client; 2],
    /// The epoch under which the holder's lease was last confirmed, and until when it trusts that.
    pub(super) trust: Option<(u64, Duration)>,
    /// Whether the holder has found its lease missing during a short pause.
    pub(super) lease_missing: bool,
    /// A holder that is not cut off may still be late by a heartbeat after each fault.
    pub(super) cut_off: bool,
    pub(super) may_be_late: bool,
    /// Until when an old primary confirms the holder's epoch.
    pub(super) old_primary_until: Duration,
    pub(super) has_had_a_fault: bool,
    pub(super) budget: u8,
    pub(super) rival_holds: bool,
}

#[derive(Clone, Debug, Default, Hash, PartialEq)]
pub(super) struct Client {
    /// The record as it was last confirmed, when that was (for the holder), and whether it was open.
    pub(super) known: Option<(Record, Duration, bool)>,
    /// The record that it has read, the one that it is about to put in its place, and whether it
    /// has seen an eviction.
    pub(super) replacing: Option<(Option<Record>, Draft, bool)>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Who {
    Holder,
    Rival,
}
