//! Reading the rows of names.

use std::collections::HashMap;

use fencelock_core::Result;

use super::{Capacity, Place};
use crate::sql::{Hex, Reply, list};

/// The statement whose reply [`places`] reads.
pub(super) fn read_places<'a>(names: impl IntoIterator<Item = &'a str>) -> String {
    let names = list(names.into_iter().map(|name| Hex(name.as_bytes())));
    format!(
        "SELECT name, owner, place, token, capacity, epoch, beat,
                TIMESTAMPDIFF(MICROSECOND, UTC_TIMESTAMP(6), expires_at) AS time_left
         FROM fencelock_leases WHERE name IN ({names})"
    )
}

/// Each name's holders, and then its waiters in their order. A row that cannot be read fails only
/// its own name.
pub(super) fn places(reply: &Reply) -> Result<HashMap<&[u8], Result<Vec<Place>>>> {
    let mut queues = HashMap::<_, Result<Vec<_>>>::new();
    for row in &reply.rows {
        let queue = queues.entry(row.get(0)?).or_insert(Ok(Vec::new()));
        match (Capacity::stored(row.get(4)?), &mut *queue) {
            (Ok(capacity), Ok(queue)) => queue.push(Place {
                owner: row.owner(1)?,
                number: row.get(2)?,
                token: row.token(3)?,
                capacity,
                epoch: row.get(5)?,
                beat: row.get(6)?,
                time_left: row.duration(7)?,
            }),
            (Err(error), _) => *queue = Err(error),
            (_, Err(_)) => {}
        }
    }
    for queue in queues.values_mut().flatten() {
        queue.sort_by_key(|place| (place.token.is_none(), place.number));
    }
    Ok(queues)
}
