//! Who, of those in a name's queue, may be granted the lock.

use std::fmt;

use fencelock_core::{Error, ErrorKind, Mode, Result};

/// A mode as it is stored: 0 is exclusive, and `n` shares with at most `n - 1` others.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Capacity(u32);

impl Capacity {
    pub(super) const EXCLUSIVE: Self = Self(0);
    const READER: Self = Self(i32::MAX as u32);

    pub(super) fn of(mode: Mode) -> Result<Self> {
        match mode {
            Mode::Exclusive => Ok(Self::EXCLUSIVE),
            Mode::Shared { limit: None } => Ok(Self::READER),
            Mode::Shared { limit: Some(limit) } if (1..Self::READER.0).contains(&limit) => {
                Ok(Self(limit))
            }
            unknown => Err(unknown_mode(format_args!("{unknown:?}"))),
        }
    }

    pub(super) fn stored(value: i32) -> Result<Self> {
        let known = u32::try_from(value).map(Self);
        known.map_err(|_| unknown_mode(format_args!("that is stored as {value}")))
    }

    pub(super) fn mode(self) -> Mode {
        match self {
            Self::EXCLUSIVE => Mode::Exclusive,
            Self::READER => Mode::Shared { limit: None },
            Self(limit) => Mode::Shared { limit: Some(limit) },
        }
    }

    /// A request is granted only while fewer than this many are ahead of it.
    pub(super) fn room(self) -> u32 {
        self.0.max(1)
    }

    /// Whether a request may be granted behind these rows, each given with whether it holds.
    ///
    /// It takes no room that a waiter ahead needs. The granting statement decides the same in SQL;
    /// this only tells a waiter when to ask.
    pub(super) fn fits_behind(self, ahead: impl IntoIterator<Item = (Self, bool)>) -> bool {
        let (mut count, mut room) = (0, self.room());
        for (capacity, holds) in ahead {
            count += 1;
            if !holds || capacity == Self::EXCLUSIVE {
                room = room.min(capacity.0);
            }
        }
        count < room
    }
}

fn unknown_mode(mode: fmt::Arguments<'_>) -> Error {
    let message = format!("the MySQL backends do not know the mode {mode}; upgrade them");
    Error::new(ErrorKind::Unsupported, message)
}

impl fmt::Display for Capacity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const R: u32 = Capacity::READER.0;

    fn fits(capacity: u32, holders: &[u32], waiters: &[u32]) -> bool {
        let holders = holders.iter().map(|it| (Capacity(*it), true));
        let waiters = waiters.iter().map(|it| (Capacity(*it), false));
        Capacity(capacity).fits_behind(holders.chain(waiters))
    }

    #[test]
    fn a_request_fits_only_beside_holders_that_it_can_share_with() {
        assert!(fits(0, &[], &[]) && fits(R, &[R, 2], &[]) && fits(3, &[2, 2], &[]));
        assert!(!fits(0, &[R], &[]) && !fits(R, &[0], &[]) && !fits(2, &[3, 3], &[]));
    }

    #[test]
    fn nobody_takes_the_room_of_a_waiter_ahead() {
        assert!(fits(R, &[R], &[R]) && fits(3, &[3], &[3]));
        assert!(!fits(R, &[R], &[0]) && !fits(9, &[3], &[2]) && !fits(0, &[], &[R]));
    }

    #[test]
    fn a_mode_that_cannot_be_stored_is_not_taken_for_another() {
        for limit in [0, R, u32::MAX] {
            let refusal = Capacity::of(Mode::Shared { limit: Some(limit) }).unwrap_err();
            assert_eq!(refusal.kind(), ErrorKind::Unsupported);
        }
    }
}
