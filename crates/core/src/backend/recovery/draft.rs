//! A record on its way to the server, whose times count from when it gets there.

use std::time::SystemTime;

use super::record::since_1970;
use super::{Reading, Record};

/// What a client wants stored in place of the [`Record`] that it has read.
///
/// A write can arrive late, or twice, and the server can forget again meanwhile. If it were stored
/// as it was sent, it would bring back an epoch that holders trust, or a pause that is spent, and
/// so hide that loss. A draft that begins an epoch is therefore [`stamped`](Self::stamped).
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Draft {
    record: Record,
    made_at: Option<u64>,
}

impl Draft {
    /// The draft of `record`, which is [due](Record::due) after `reading`.
    pub fn new(reading: &Reading, record: Record) -> Self {
        let begins_epoch = reading.record.as_ref().map(Record::epoch) != Some(record.epoch());
        let made_at = begins_epoch.then(|| since_1970(reading.now));
        Self { record, made_at }
    }

    /// The record to store when the server's clock reads `now`.
    ///
    /// Its *delay* is the time from [`made_at`](Self::made_at) to `now`, and never below zero. That
    /// is added to `EPOCH` and to `OPENS_AT`, and to `OLDEST_EPOCH` if it equals `EPOCH`.
    pub fn stamped(&self, now: SystemTime) -> Record {
        let delay = self.made_at.map(|at| since_1970(now).saturating_sub(at));
        self.record.delayed_by(delay.unwrap_or(0))
    }

    /// The record with no delay, for a script that stamps it on the server.
    pub fn unstamped(&self) -> &Record {
        &self.record
    }

    /// The server's clock at the reading, in microseconds since 1970. It is `None` for a draft that
    /// begins no epoch, which has no delay.
    pub fn made_at(&self) -> Option<u64> {
        self.made_at
    }
}

#[cfg(test)]
mod tests {
    use std::time::{Duration, UNIX_EPOCH};

    use super::*;

    /// What a client that knows the epoch `known` makes of `found` at 100 s, stored at `second`.
    fn stored(found: &str, known: u64, second: u64) -> String {
        let at = |second| UNIX_EPOCH + Duration::from_secs(second);
        let mut reading = Reading::new(at(100), found.parse().ok(), "a", "1");
        reading.durable = true;
        let draft = Draft::new(&reading, Record::due(&reading, Some(known), false));
        draft.stamped(at(second)).to_string()
    }

    #[test]
    fn an_epoch_and_its_pause_count_from_the_write() {
        let loss = "107000000 107000000 139000000 loss true a 1";
        assert_eq!(stored("", 7, 107), loss);
        assert_eq!(stored("6 6 9 loss true a 1", 7, 107), loss);
    }

    #[test]
    fn a_late_restart_voids_no_more_leases() {
        let restart = "107000000 5 108500000 restart true a 1";
        assert_eq!(stored("7 5 9 loss true a 0", 7, 107), restart);
    }

    #[test]
    fn a_repeat_has_another_epoch_even_if_the_clock_is_behind_the_epochs() {
        let repeat = "507000001 507000001 139000000 loss true a 1";
        assert_eq!(stored("", 500_000_000, 107), repeat);
    }

    #[test]
    fn a_clock_that_was_set_back_lowers_no_epoch() {
        assert_eq!(stored("", 7, 90), stored("", 7, 100));
    }

    #[test]
    fn a_change_of_durability_alone_keeps_its_epoch() {
        let found = "7 7 9 loss false a 1";
        assert_eq!(stored(found, 7, 107), "7 7 9 loss true a 1");
    }
}
