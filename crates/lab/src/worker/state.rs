use super::hold_ends::HoldEnds;
use super::parent::Parent;

/// What the tasks of a worker share.
pub(super) struct Worker {
    pub(super) locks: fencelock::Locks,
    /// Whether its exclusive guards have transactions.
    pub(super) has_transactions: bool,
    pub(super) parent: Parent,
    pub(super) hold_ends: HoldEnds,
}
