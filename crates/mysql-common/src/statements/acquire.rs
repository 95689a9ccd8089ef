//! The statements that give tokens.

use std::sync::LazyLock;

use fencelock_core::{Result, Token};
use fencelock_sql::dialect::{Acquire, Draw, Terms};
use fencelock_sql::{OwnerId, Reply, stored_token};

use super::recovery::VALID_RECORD;
use super::rows::key;
use crate::sql::{CLOCK, Hex, joined, list};

/// The columns of a request, in the order of [`values`].
const COLUMNS: [&str; 12] = [
    "n", "o", "s", "later", "c", "room", "e", "b", "ttl", "l", "waits", "kept",
];

/// The statement for one request, which it takes from the variables that [`acquire`] sets just
/// before. Its text never changes, so that a session can prepare it.
pub(crate) static ACQUIRE_ONE: LazyLock<String> = LazyLock::new(|| {
    let request = list(COLUMNS.map(|column| format!("@fencelock_{column} {column}")));
    insert(&format!("SELECT {request}"), 1)
});

/// A lone request learns its token as the insert's id. Several need one more statement.
pub(super) fn acquire(requests: &[Acquire<'_>]) -> Vec<String> {
    let columns = |request, column: fn((&str, String)) -> String| {
        list(COLUMNS.into_iter().zip(values(request)).map(column))
    };
    if let [request] = requests {
        let variables = columns(request, |(name, value)| {
            format!("@fencelock_{name} = {value}")
        });
        return vec![format!("SET {variables}"), ACQUIRE_ONE.clone()];
    }
    let row = |request| columns(request, |(name, value)| format!("{value} {name}"));
    let rows = joined(requests.iter().map(row), " UNION ALL SELECT ");
    let keys = joined(requests.iter().map(|it| key(&it.terms.key())), " OR ");
    vec![
        insert(&format!("SELECT {rows}"), requests.len()),
        format!("SELECT owner, token FROM fencelock_leases FORCE INDEX (PRIMARY) WHERE {keys}"),
    ]
}

pub(super) fn grants(requests: &[Acquire<'_>], reply: &Reply) -> Result<Vec<(OwnerId, Token)>> {
    let [request] = requests else {
        return reply.holders();
    };
    let token = stored_token(reply.insert_id)?.filter(|_| reply.matched > 0);
    Ok(Vec::from_iter(
        token.map(|token| (request.terms.key().owner, token)),
    ))
}

/// It finds the row in a statement of its own, because a write would lock all that it reads.
pub(super) fn promote(name: &str, Draw { counter, later }: Draw) -> [String; 2] {
    let name = Hex(name);
    [
        format!(
            "SELECT token - {later},
                    (SELECT owner FROM fencelock_leases WHERE name = {name}
                     ORDER BY token = 0, place LIMIT 1),
                    (SELECT token FROM fencelock_leases WHERE {VALID_RECORD})
             INTO @fencelock_drawn, @fencelock_first, @fencelock_epoch
             FROM fencelock_tokens WHERE slot = {counter}"
        ),
        format!(
            "UPDATE fencelock_leases SET token = @fencelock_drawn, since = UTC_TIMESTAMP(6)
             WHERE name = {name} AND owner = @fencelock_first AND token = 0 AND epoch = @fencelock_epoch
               AND expires_at > UTC_TIMESTAMP(6) AND @fencelock_drawn >= {CLOCK}"
        ),
    ]
}

/// `requests` selects `count` of them. The `LIMIT` makes the server decide once whether each fits.
fn insert(requests: &str, count: usize) -> String {
    format!(
        "INSERT INTO fencelock_leases
             (name, owner, place, token, capacity, epoch, beat, since, expires_at, label)
         SELECT n, o, drawn, LAST_INSERT_ID(IF(fits, drawn, 0)), c, e, b, UTC_TIMESTAMP(6), expiry, l
         FROM (
             SELECT n, o, c, e, b, l, waits, kept, counter.token - later AS drawn,
                    UTC_TIMESTAMP(6) + INTERVAL ttl MICROSECOND AS expiry,
                    mine.owner IS NOT NULL AS queued,
                    counter.token - later >= {CLOCK} AND (
                        SELECT COUNT(*) < LEAST(room, IFNULL(MIN(
                            IF(ahead.token = 0 OR ahead.capacity <= 0, ahead.capacity, NULL)), room))
                        FROM fencelock_leases ahead
                        WHERE ahead.name = n AND ahead.owner <> o
                          AND (ahead.token > 0 OR mine.place IS NULL OR ahead.place < mine.place)
                    ) AS fits
             FROM ({requests}) requests
             STRAIGHT_JOIN fencelock_tokens counter ON counter.slot = s
             LEFT JOIN fencelock_leases mine ON mine.name = n AND mine.owner = o
             WHERE e = (SELECT token FROM fencelock_leases WHERE {VALID_RECORD}) LIMIT {count}
         ) asked
         WHERE waits OR fits OR queued
         ON DUPLICATE KEY UPDATE
             token = IF(beat > b OR (token = kept AND epoch = e), token, IF(fits, drawn, 0)),
             since = IF(beat > b OR token = kept, since, UTC_TIMESTAMP(6)),
             expires_at = IF(beat > b, expires_at, expiry),
             epoch = IF(beat > b, epoch, e),
             beat = GREATEST(beat, b)"
    )
}

fn values(Acquire { terms, kept, draw }: &Acquire<'_>) -> [String; 12] {
    let Terms {
        request,
        capacity,
        epoch,
        ttl,
        serial,
    } = terms;
    [
        Hex(request.name()).to_string(),
        Hex(request.owner().as_bytes()).to_string(),
        draw.counter.to_string(),
        draw.later.to_string(),
        capacity.to_string(),
        capacity.max(&1).to_string(),
        epoch.to_string(),
        serial.to_string(),
        ttl.as_micros().to_string(),
        Hex(request.label()).to_string(),
        request.waits().to_string(),
        kept.map_or("-1".to_owned(), |token| token.to_string()),
    ]
}
