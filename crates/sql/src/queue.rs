//! A name's rows, and which of them keep an owner out.

use std::collections::HashMap;
use std::fmt;
use std::time::Duration;

use fencelock_core::backend::kit::Ahead;
use fencelock_core::{Error, ErrorKind, Mode, Result, Token};

use crate::dialect::Woken;
use crate::{OwnerId, Reply};

/// The capacity of a reader, who shares with any number of others.
const READER: i32 = i32::MAX;

/// No waiter's place comes as early as this.
pub(crate) const HOLDERS_ONLY: u64 = 0;
/// No row comes after this place.
pub(crate) const LAST_PLACE: u64 = i64::MAX.unsigned_abs();

/// One row of the leases.
#[derive(Clone, Copy, Debug)]
pub(crate) struct LeaseRow {
    pub(crate) owner: OwnerId,
    /// Its number in the queue.
    pub(crate) place: u64,
    /// `None` for a waiter.
    pub(crate) token: Option<Token>,
    pub(crate) capacity: i32,
    /// The epoch under which it was last asked for or reclaimed.
    pub(crate) epoch: u64,
    pub(crate) serial: u64,
    /// Zero if the row has expired.
    pub(crate) time_left: Duration,
}

/// A name's holders, and then its waiters in their order.
#[derive(Clone, Debug, Default)]
pub struct Queue(Vec<LeaseRow>);

impl Queue {
    /// The queue of each name in a reply to
    /// [`read_queues`](crate::dialect::LeaseStatements::read_queues).
    pub fn by_name(reply: &Reply) -> Result<HashMap<&[u8], Self>> {
        let mut queues = HashMap::<_, Self>::new();
        for row in &reply.rows {
            queues.entry(row.bytes(0)?).or_default().0.push(LeaseRow {
                owner: row.owner(1)?,
                place: row.number(2)?,
                token: row.token(3)?,
                capacity: row.number(4)?,
                epoch: row.number(5)?,
                serial: row.number(6)?,
                time_left: row.duration(7)?,
            });
        }
        for queue in queues.values_mut() {
            queue.0.sort_by_key(|row| (row.token.is_none(), row.place));
        }
        Ok(queues)
    }

    /// The end of the wait of `owner`, if its row has a token or has gone.
    pub fn end_of_wait(&self, owner: OwnerId) -> Option<Woken> {
        match self.find(owner).filter(|row| !row.time_left.is_zero()) {
            Some(&LeaseRow { token, serial, .. }) => {
                token.map(|token| Woken::Promoted { token, serial })
            }
            None => Some(Woken::MayFit),
        }
    }

    pub(crate) fn find(&self, owner: OwnerId) -> Option<&LeaseRow> {
        self.0.iter().find(|row| row.owner == owner)
    }

    pub(crate) fn place_of(&self, owner: OwnerId) -> u64 {
        self.find(owner).map_or(LAST_PLACE, |row| row.place)
    }

    pub(crate) fn last_holders_place(&self) -> Option<u64> {
        let last = self.0.iter().rfind(|row| row.token.is_some());
        last.map(|row| row.place)
    }

    /// The holders and the waiters ahead of `owner`, unless it fits behind them. The granting
    /// statement decides the same in SQL; this only tells a waiter when to ask.
    pub(crate) fn in_the_way(&self, owner: OwnerId, mode: Mode) -> Result<Option<Vec<LeaseRow>>> {
        let place = self.place_of(owner);
        let mut rows = self.0.clone();
        rows.retain(|row| row.owner != owner && (row.token.is_some() || row.place < place));
        let mut ahead = Ahead::NOBODY;
        for row in &rows {
            ahead = match row.token {
                Some(_) => ahead.with_holder(mode_of(row.capacity)?),
                None => ahead.with_waiter(mode_of(row.capacity)?),
            };
        }
        Ok((!ahead.admits(mode)).then_some(rows))
    }
}

/// A mode as it is [stored](crate::dialect::Terms::capacity).
pub(crate) fn capacity_of(mode: Mode) -> Result<i32> {
    let capacity = match mode {
        Mode::Exclusive => Some(0),
        Mode::Shared { limit: None } => Some(READER),
        Mode::Shared { limit: Some(limit) } => {
            (limit.try_into().ok()).filter(|limit| (1..READER).contains(limit))
        }
        _ => None,
    };
    capacity.ok_or_else(|| unknown_mode(format_args!("{mode:?}")))
}

pub(crate) fn mode_of(capacity: i32) -> Result<Mode> {
    match capacity {
        0 => Ok(Mode::Exclusive),
        READER => Ok(Mode::Shared { limit: None }),
        1.. => Ok(Mode::Shared {
            limit: Some(capacity.unsigned_abs()),
        }),
        _ => Err(unknown_mode(format_args!("that is stored as {capacity}"))),
    }
}

fn unknown_mode(mode: fmt::Arguments<'_>) -> Error {
    let message = format!("the SQL backends do not know the mode {mode}; upgrade them");
    Error::new(ErrorKind::Unsupported, message)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mode_that_cannot_be_stored_is_not_taken_for_another() {
        for limit in [0, READER.unsigned_abs(), u32::MAX] {
            let refusal = capacity_of(Mode::Shared { limit: Some(limit) }).unwrap_err();
            assert_eq!(refusal.kind(), ErrorKind::Unsupported);
        }
    }
}
