//! The record that a server keeps, and the decision when it must begin a new epoch.

use std::fmt;
use std::str::FromStr;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use crate::limits::{FIRST_PAUSE, FULL_PAUSE, HORIZON, RESTART_PAUSE};
use crate::{Error, ErrorKind, Result};

/// One answer of [`RecordStore::read`](super::RecordStore::read).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Reading {
    /// The server's clock.
    pub now: SystemTime,
    /// The stored record, if there is one.
    pub record: Option<Record>,
    /// Changes when another server, or another copy of the data, takes over.
    pub server: String,
    /// Changes when the server restarts.
    pub boot: String,
    /// Whether the server's settings keep every acknowledged write through a crash. The default is
    /// that they do not.
    pub durable: bool,
    /// For how long, at least, this boot of this server has been the primary. A full pause for a
    /// change of either is that much shorter, but still lets the holders come back. The default is zero.
    pub unchanged_for: Duration,
    /// The backend has other evidence of lost writes. Replacing the record must clear it.
    pub went_back: bool,
    /// Names have moved to another record since the last reading, as between shards. Every holder
    /// then confirms its lease again, under its name's [current recovery](crate::backend::Backend::recovery).
    pub names_moved: bool,
}

impl Reading {
    /// A reading of a server that is not durable. `server` and `boot` are short, and any white
    /// space in them is stored as `_`.
    pub fn new(now: SystemTime, record: Option<Record>, server: &str, boot: &str) -> Self {
        Self {
            now,
            record,
            server: server.replace(char::is_whitespace, "_"),
            boot: boot.replace(char::is_whitespace, "_"),
            durable: false,
            unchanged_for: Duration::ZERO,
            went_back: false,
            names_moved: false,
        }
    }
}

/// The one item from which clients tell that a server has forgotten. It never expires.
///
/// A backend stores it as the line of text that it displays as, and parses it back. The line is
/// `EPOCH OLDEST_EPOCH OPENS_AT CAUSE DURABLE SERVER BOOT`, with the time in microseconds.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Record {
    epoch: u64,
    oldest_epoch: u64,
    opens_at: u64,
    cause: Cause,
    durable: bool,
    server: String,
    boot: String,
}

/// Why an epoch began.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Cause {
    /// Its writer had never seen the server, and found no sign that anyone holds a lock.
    First,
    /// A durable server restarted.
    Restart,
    /// Writes may be lost, and nothing has been granted since.
    Loss,
    /// Writes were lost, and that came to light only after a short pause had ended.
    LateLoss,
}

const CAUSES: [(Cause, &str); 4] = [
    (Cause::First, "first"),
    (Cause::Restart, "restart"),
    (Cause::Loss, "loss"),
    (Cause::LateLoss, "late-loss"),
];

impl Record {
    /// The epoch's number. It rises with each new epoch, and is at least the server's clock in
    /// microseconds at that time.
    pub fn epoch(&self) -> u64 {
        self.epoch
    }

    /// Once this epoch is open, nobody trusts a lease that was last granted or reclaimed under a
    /// number below this. An old copy of the data brings back leases that were released, and a
    /// backend treats those as expired.
    pub fn oldest_epoch(&self) -> u64 {
        self.oldest_epoch
    }

    /// The [`Reading::server`] that it was written on.
    pub fn server(&self) -> &str {
        &self.server
    }

    /// The [`Reading::boot`] that it was written in.
    pub fn boot(&self) -> &str {
        &self.boot
    }

    /// How long after `now`, on the server's clock, grants are still refused.
    pub fn pause_left(&self, now: SystemTime) -> Option<Duration> {
        let left = self.opens_at.saturating_sub(since_1970(now));
        (left > 0).then(|| Duration::from_micros(left))
    }

    /// Whether its pause is a short one, which a client that knows of a loss must extend.
    pub fn pauses_briefly(&self) -> bool {
        self.short_pause().is_some()
    }

    /// Whether a missing lease may be written back during its pause.
    pub fn restores_leases(&self) -> bool {
        self.cause == Cause::Loss
    }

    /// The same record, had its epoch begun `delay` microseconds later.
    pub(super) fn delayed_by(&self, delay: u64) -> Self {
        let epoch = self.epoch.saturating_add(delay);
        Self {
            epoch,
            oldest_epoch: match self.oldest_epoch == self.epoch {
                true => epoch,
                false => self.oldest_epoch,
            },
            opens_at: self.opens_at.saturating_add(delay),
            ..self.clone()
        }
    }

    fn short_pause(&self) -> Option<Duration> {
        match self.cause {
            Cause::First => Some(FIRST_PAUSE),
            Cause::Restart => Some(RESTART_PAUSE),
            Cause::Loss | Cause::LateLoss => None,
        }
    }

    /// The record that the server should have, judged by a client that last saw the epoch `known`.
    /// `lease_missing` says that the server lacks a lease which that client holds.
    ///
    /// [`Recovery`](super::Recovery) calls this at every reading. A backend has no need to.
    pub fn due(reading: &Reading, known: Option<u64>, lease_missing: bool) -> Self {
        let now = since_1970(reading.now);
        let latest = known.max(reading.record.as_ref().map(Self::epoch));
        let epoch = now.max(latest.map_or(0, |latest| latest.saturating_add(1)));
        let begin = |cause, pause: Duration| Self {
            epoch,
            oldest_epoch: epoch,
            opens_at: now.saturating_add(micros(pause)),
            cause,
            durable: reading.durable,
            server: reading.server.clone(),
            boot: reading.boot.clone(),
        };
        let found = match &reading.record {
            _ if reading.went_back => return begin(Cause::Loss, FULL_PAUSE),
            None if known.is_none() => return begin(Cause::First, FIRST_PAUSE),
            Some(found) if known <= Some(found.epoch) => found,
            _ => return begin(Cause::Loss, FULL_PAUSE),
        };
        let rest_of_pause = FULL_PAUSE.saturating_sub(reading.unchanged_for);
        let restarted = found.boot != reading.boot;
        if found.server != reading.server || (restarted && !(found.durable && reading.durable)) {
            // If no earlier holder can be left, this is a first start, unless a client knows better.
            return match known.is_none() && reading.unchanged_for >= HORIZON {
                true => begin(Cause::First, FIRST_PAUSE),
                false => begin(Cause::Loss, rest_of_pause),
            };
        }
        let pause_left = found.pause_left(reading.now);
        // The server's clock was set back, which would prolong the pause by as much.
        if pause_left > Some(FULL_PAUSE) {
            return begin(Cause::Loss, FULL_PAUSE);
        }
        if restarted {
            let restart = match pause_left.filter(|_| !found.pauses_briefly()) {
                Some(left) => begin(found.cause, left.max(RESTART_PAUSE)),
                None => begin(Cause::Restart, RESTART_PAUSE),
            };
            return Self {
                oldest_epoch: found.oldest_epoch,
                ..restart
            };
        }
        let was_no_first_start =
            found.cause == Cause::First && known.is_some_and(|it| it < found.epoch);
        if let Some(short) = found
            .short_pause()
            .filter(|_| lease_missing || was_no_first_start)
        {
            let opens_at = found.opens_at.saturating_add(micros(FULL_PAUSE - short));
            let cause = pause_left.map_or(Cause::LateLoss, |_| Cause::Loss);
            if opens_at > now {
                return Self {
                    oldest_epoch: found.epoch,
                    opens_at,
                    ..begin(cause, Duration::ZERO)
                };
            }
        }
        Self {
            durable: reading.durable,
            ..found.clone()
        }
    }
}

fn micros(span: Duration) -> u64 {
    span.as_micros().try_into().unwrap_or(u64::MAX)
}

pub(super) fn since_1970(time: SystemTime) -> u64 {
    micros(time.duration_since(UNIX_EPOCH).unwrap_or_default())
}

impl fmt::Display for Record {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let cause = CAUSES.iter().find(|(cause, _)| *cause == self.cause);
        let cause = cause.map_or("", |(_, word)| word);
        write!(
            f,
            "{} {} {} {cause} {} {} {}",
            self.epoch, self.oldest_epoch, self.opens_at, self.durable, self.server, self.boot
        )
    }
}

impl FromStr for Record {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let parse = || {
            let fields: Vec<_> = text.splitn(8, ' ').collect();
            let [epoch, oldest_epoch, opens_at, cause, durable, server, boot] = fields[..] else {
                return None;
            };
            Some(Self {
                epoch: epoch.parse().ok()?,
                oldest_epoch: oldest_epoch.parse().ok()?,
                opens_at: opens_at.parse().ok()?,
                cause: CAUSES.iter().find(|(_, word)| *word == cause)?.0,
                durable: durable.parse().ok()?,
                server: server.to_owned(),
                boot: boot.to_owned(),
            })
        };
        parse().ok_or_else(|| {
            Error::new(
                ErrorKind::Misconfigured,
                "fencelock's recovery record on the server cannot be read; upgrade this client \
                 or, if the record was edited by hand, delete it",
            )
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Read at 100 s, on the server `a` in its boot `1`.
    fn reading(record: &str) -> Reading {
        let now = UNIX_EPOCH + Duration::from_secs(100);
        Reading::new(now, record.parse().ok(), "a", "1")
    }

    #[track_caller]
    fn assert_due(reading: &Reading, known: Option<u64>, lease_missing: bool, expected: &str) {
        let due = Record::due(reading, known, lease_missing);
        assert_eq!(due.to_string(), expected);
        // Neither its writer nor a client that knew nothing replaces it again.
        let mut stored = reading.clone();
        (stored.record, stored.went_back) = (Some(due.clone()), false);
        assert_eq!(Record::due(&stored, known, lease_missing), due);
        assert_eq!(Record::due(&stored, None, false), due);
    }

    const FULL: &str = "100000000 100000000 132000000 loss false a 1";

    #[test]
    fn a_missing_record_is_a_first_start_only_to_a_client_that_never_saw_one() {
        let first = "100000000 100000000 102500000 first false a 1";
        assert_due(&reading(""), None, false, first);
        assert_due(&reading(""), Some(7), false, FULL);
    }

    #[test]
    fn another_server_or_boot_or_an_older_record_begins_a_full_pause() {
        assert_due(&reading("7 7 9 first false b 1"), None, false, FULL);
        assert_due(&reading("7 7 9 first false a 0"), None, false, FULL);
        assert_due(&reading("7 7 9 first true a 0"), None, false, FULL);
        assert_due(&reading("7 7 9 first false a 1"), Some(8), false, FULL);
        let mut restored = reading("7 7 9 first false a 1");
        restored.went_back = true;
        assert_due(&restored, None, false, FULL);
    }

    #[test]
    fn time_that_has_passed_since_a_restart_counts() {
        let mut reading = reading("7 7 9 first false a 0");
        reading.unchanged_for = Duration::from_secs(20);
        let rest = "100000000 100000000 112000000 loss false a 1";
        assert_due(&reading, Some(7), false, rest);
        reading.unchanged_for = HORIZON;
        let first = "100000000 100000000 102500000 first false a 1";
        assert_due(&reading, None, false, first);
    }

    #[test]
    fn a_durable_restart_pauses_briefly_and_shortens_no_pause() {
        for (found, due) in [
            (
                "7 5 9 loss true a 0",
                "100000000 5 101500000 restart true a 1",
            ),
            (
                "7 5 120000000 loss true a 0",
                "100000000 5 120000000 loss true a 1",
            ),
        ] {
            let mut reading = reading(found);
            reading.durable = true;
            assert_due(&reading, Some(7), false, due);
        }
    }

    #[test]
    fn a_client_that_knows_of_a_loss_extends_a_short_pause() {
        let closed = reading("99000000 99000000 101500000 first false a 1");
        let extended = "100000000 99000000 131000000 loss false a 1";
        assert_due(&closed, Some(7), false, extended);
        assert_due(&closed, Some(99_000_000), true, extended);
        let opened = reading("90000000 90000000 92500000 first false a 1");
        let late = "100000000 90000000 122000000 late-loss false a 1";
        assert_due(&opened, Some(7), false, late);
        let old = "8 8 2500008 first false a 1";
        assert_due(&reading(old), Some(7), true, old);
    }

    #[test]
    fn a_change_of_durability_alone_begins_no_epoch() {
        let relaxed = reading("7 7 9 loss true a 1");
        assert_due(&relaxed, Some(7), false, "7 7 9 loss false a 1");
    }

    #[test]
    fn epochs_rise_when_the_clock_is_behind_them() {
        let due = "500000001 500000001 132000000 loss false a 1";
        assert_due(&reading(""), Some(500_000_000), false, due);
    }

    #[test]
    fn a_clock_that_was_set_back_does_not_prolong_a_pause() {
        assert_due(&reading("7 7 900000000 first false a 1"), None, false, FULL);
    }

    #[test]
    fn text_that_is_no_record_is_refused() {
        for text in ["", "7", "7 7 9 new false a 1", "7 7 9 loss false a 1 more"] {
            assert_eq!(
                text.parse::<Record>().unwrap_err().kind(),
                ErrorKind::Misconfigured
            );
        }
    }
}
