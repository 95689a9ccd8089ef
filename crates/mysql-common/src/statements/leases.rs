use std::collections::BTreeMap;
use std::time::Duration;

use fencelock_core::backend::kit::TOKEN_LEAD;
use fencelock_core::{Result, Token};
use fencelock_sql::dialect::{Acquire, Draw, Key, LeaseStatements};
use fencelock_sql::{OwnerId, Reply};

use super::acquire::{acquire, grants, promote};
use super::rows::{any_granted, key};
use crate::MySql;
use crate::sql::{CLOCK, Hex, WRITABLE, joined, list};

const READ_ROWS: &str = "\
    SELECT name, owner, place, token, capacity, epoch, beat,
           TIMESTAMPDIFF(MICROSECOND, UTC_TIMESTAMP(6), expires_at) AS time_left
    FROM fencelock_leases WHERE";

impl LeaseStatements for MySql {
    /// The clock stands still during a statement. On a read-only server, a null key ends the script.
    fn draw_tokens(&self, counts: &BTreeMap<u32, usize>, floor: u64) -> String {
        let lead = TOKEN_LEAD.as_micros();
        let least = format!("GREATEST({CLOCK} + {lead}, {floor} + 1)");
        let slots = (counts.iter()).flat_map(|(slot, count)| std::iter::repeat_n(slot, *count));
        let rows = list(slots.map(|slot| format!("(IF({WRITABLE}, {slot}, NULL), {least})")));
        format!(
            "INSERT INTO fencelock_tokens (slot, token) VALUES {rows}
             ON DUPLICATE KEY UPDATE token = GREATEST(token + 1, {least})"
        )
    }

    fn wait_for_counter(&self, counter: u32) -> String {
        format!("UPDATE fencelock_tokens SET token = token WHERE slot = {counter} AND {WRITABLE}")
    }

    fn acquire(&self, requests: &[Acquire<'_>]) -> Vec<String> {
        acquire(requests)
    }

    fn grants(&self, requests: &[Acquire<'_>], reply: &Reply) -> Result<Vec<(OwnerId, Token)>> {
        grants(requests, reply)
    }

    fn promote(&self, names: &[(&str, Draw)]) -> Vec<String> {
        let statements = names.iter().flat_map(|(name, draw)| promote(name, *draw));
        statements.collect()
    }

    fn renew(&self, rows: &[(Key<'_>, Token)], ttl: Duration, serial: u64) -> String {
        let (rows, ttl) = (any_granted(rows), ttl.as_micros());
        format!(
            "UPDATE fencelock_leases FORCE INDEX (PRIMARY)
             SET beat = {serial}, expires_at = UTC_TIMESTAMP(6) + INTERVAL {ttl} MICROSECOND
             WHERE ({rows}) AND beat <= {serial} AND expires_at > UTC_TIMESTAMP(6) AND {WRITABLE}"
        )
    }

    fn release(&self, rows: &[Key<'_>]) -> String {
        let rows = joined(rows.iter().map(key), " OR ");
        format!(
            "DELETE fencelock_leases FROM fencelock_leases FORCE INDEX (PRIMARY)
             WHERE ({rows}) AND expires_at > UTC_TIMESTAMP(6) AND {WRITABLE}"
        )
    }

    fn evict(&self, rows: &[Key<'_>], oldest_epoch: u64) -> String {
        let rows = joined(rows.iter().map(key), " OR ");
        format!(
            "DELETE fencelock_leases FROM fencelock_leases FORCE INDEX (PRIMARY)
             WHERE ({rows}) AND (expires_at <= UTC_TIMESTAMP(6) OR epoch < {oldest_epoch})
               AND {WRITABLE}"
        )
    }

    fn delete(&self, row: Key<'_>) -> String {
        format!(
            "DELETE FROM fencelock_leases WHERE {} AND {WRITABLE}",
            key(&row)
        )
    }

    fn read_queues(&self, names: &[&str], last_place: u64) -> String {
        let names = list(names.iter().map(Hex));
        format!("{READ_ROWS} name IN ({names}) AND (token > 0 OR place <= {last_place})")
    }

    fn read_unexpired(&self, rows: &[Key<'_>]) -> String {
        let rows = joined(rows.iter().map(key), " OR ");
        format!(
            "SELECT owner FROM fencelock_leases FORCE INDEX (PRIMARY)
             WHERE ({rows}) AND expires_at > UTC_TIMESTAMP(6)"
        )
    }

    fn read_occupants(&self, names: &[&str], oldest_epoch: u64) -> String {
        let names = list(names.iter().map(Hex));
        format!(
            "SELECT name, owner, token, capacity, label,
                    TIMESTAMPDIFF(MICROSECOND, since, UTC_TIMESTAMP(6)),
                    TIMESTAMPDIFF(MICROSECOND, UTC_TIMESTAMP(6), expires_at)
             FROM fencelock_leases
             WHERE name IN ({names}) AND expires_at > UTC_TIMESTAMP(6) AND epoch >= {oldest_epoch}
             ORDER BY token"
        )
    }

    fn read_names(&self, prefix: &str, after: &str, limit: usize) -> String {
        // No UTF-8 has the byte 0xff.
        let end = Hex([prefix.as_bytes(), &[0xff]].concat());
        let (prefix, after) = (Hex(prefix), Hex(after));
        format!(
            "SELECT DISTINCT name FROM fencelock_leases
             WHERE name >= {prefix} AND name > {after} AND name < {end} ORDER BY name LIMIT {limit}"
        )
    }

    fn read_expired(&self, limit: usize) -> String {
        format!(
            "SELECT name, owner FROM fencelock_leases WHERE expires_at <= UTC_TIMESTAMP(6) LIMIT {limit}"
        )
    }
}

/// Selects one row of a queue, as [`MySql::read_queues`] does.
pub(crate) fn read_row(row: Key<'_>) -> String {
    format!("{READ_ROWS} {}", key(&row))
}

/// The table and the condition that find one row if this owner holds the lock, and none otherwise.
pub fn held_row(row: Key<'_>) -> String {
    let row = key(&row);
    format!("fencelock_leases WHERE {row} AND token > 0 AND expires_at > UTC_TIMESTAMP(6)")
}

/// Releases grants in the session's open transaction. If any is held no longer, a subquery with
/// two rows ends the script, whatever the session's SQL mode.
pub fn release_with_commit(rows: &[(Key<'_>, Token)]) -> String {
    let (count, rows) = (rows.len(), any_granted(rows));
    format!(
        "DELETE fencelock_leases FROM fencelock_leases FORCE INDEX (PRIMARY)
         WHERE ({rows}) AND expires_at > UTC_TIMESTAMP(6) AND {WRITABLE};
         SET @released = ROW_COUNT();
         SET @released = (SELECT 1 UNION ALL SELECT 2 FROM DUAL WHERE @released <> {count})"
    )
}
