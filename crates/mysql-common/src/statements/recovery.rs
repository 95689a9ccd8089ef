//! The record's row has its epoch as `token`, its text as `label`, and the greatest token that was
//! reclaimed as `place`. MariaDB has no `server_uuid`, but a replica's id is never its primary's.
//!
//! The dump check is 1234567 in a `FLOAT`. That holds it exactly, but the server prints only six
//! digits of one. So a copy that went through text, as a logical dump does, has another value.

use fencelock_core::Token;
use fencelock_core::backend::{Draft, Record};
use fencelock_sql::dialect::{RecoveryStatements, Stamped, Terms};

use crate::MySql;
use crate::sql::{CLOCK, Hex, WRITABLE};

/// The key of the record's row.
const RECORD: &str = "name = X'' AND owner = X'00000000000000000000000000000000'";

/// Only a writable server makes the record blank. What follows does not ask again, since a change
/// of the setting in between would commit it blank.
const BLANK: &str = "label = X''";

/// The record's key, if the row describes this boot of this server and these copies of the tables.
pub(super) const VALID_RECORD: &str = "\
    name = X'' AND owner = X'00000000000000000000000000000000' AND dump_check = 1234567
    AND SUBSTRING_INDEX(label, ' ', -2) = CONCAT(
        CAST(/*!80000 @@server_uuid */ /*M! @@server_id */ AS BINARY), ' ', @fencelock_boot)
    AND (SELECT marker.dump_check FROM fencelock_markers marker WHERE marker.name = X'') = 1234567";

impl RecoveryStatements for MySql {
    fn read_record(&self) -> String {
        format!(
            "SELECT @@global.read_only, {CLOCK}, /*!80000 @@server_uuid */ /*M! @@server_id */,
                    @fencelock_boot,
                    @@innodb_flush_log_at_trx_commit IN (1, 3) AND (NOT @@log_bin OR @@sync_binlog = 1),
                    label, place, dump_check <=> 1234567,
                    (SELECT marker.dump_check <=> 1234567 FROM fencelock_markers marker
                     WHERE marker.name = X'')
             FROM (SELECT 1) one LEFT JOIN fencelock_leases ON {RECORD}"
        )
    }

    fn read_epoch(&self) -> String {
        format!(
            "SELECT @@global.read_only, (SELECT token FROM fencelock_leases WHERE {VALID_RECORD}) AS epoch"
        )
    }

    fn add_blank_record(&self) -> String {
        format!(
            "INSERT INTO fencelock_leases (name, owner, token, capacity, beat, since, expires_at, label)
             SELECT X'', X'00', 0, 0, 0, UTC_TIMESTAMP(6), '9999-12-31', X'' FROM DUAL
             WHERE {WRITABLE} ON DUPLICATE KEY UPDATE beat = 0"
        )
    }

    fn blank_record(&self, old: &Record) -> String {
        let old = Hex(old.to_string());
        format!(
            "UPDATE fencelock_leases SET label = X'' WHERE {RECORD} AND label = {old} AND {WRITABLE}"
        )
    }

    fn reset_dump_checks(&self) -> Vec<String> {
        let for_ever = i64::MAX;
        vec![
            format!("UPDATE fencelock_leases SET dump_check = 1234567 WHERE {RECORD} AND {BLANK}"),
            format!(
                "INSERT INTO fencelock_markers (name, last_run, keep_until, dump_check)
                 SELECT X'', 0, {for_ever}, 1234567 FROM fencelock_leases WHERE {RECORD} AND {BLANK}
                 ON DUPLICATE KEY UPDATE fencelock_markers.dump_check = 1234567"
            ),
        ]
    }

    fn fill_record(&self, new: &Draft) -> String {
        let new = Stamped::new(new, CLOCK);
        let (epoch, numbers, words) = (new.epoch, new.numbers, Hex(new.words));
        format!(
            "UPDATE fencelock_leases SET token = {epoch}, label = CONCAT_WS(' ', {numbers}, {words})
             WHERE {RECORD} AND {BLANK}"
        )
    }

    fn carry_over(&self, terms: &Terms, token: Token, confirmed: u64) -> Vec<String> {
        let Terms {
            request,
            epoch,
            serial,
            ..
        } = terms;
        let (name, owner) = (Hex(request.name()), Hex(*request.owner().as_bytes()));
        let ttl = terms.ttl.as_micros();
        let mut statements = begin_reclaim(*epoch, token);
        statements.push(format!(
            "UPDATE fencelock_leases
             SET epoch = {epoch}, beat = {serial},
                 expires_at = UTC_TIMESTAMP(6) + INTERVAL {ttl} MICROSECOND
             WHERE name = {name} AND owner = {owner} AND token = {token}
               AND beat BETWEEN {confirmed} AND {serial} AND @valid"
        ));
        statements
    }

    fn restore(&self, terms: &Terms, token: Token) -> Vec<String> {
        let Terms {
            request,
            capacity,
            epoch,
            serial,
            ..
        } = terms;
        let (name, owner) = (Hex(request.name()), Hex(*request.owner().as_bytes()));
        let (label, ttl) = (Hex(request.label()), terms.ttl.as_micros());
        let mut statements = begin_reclaim(*epoch, token);
        statements.extend([
            format!(
                "DELETE FROM fencelock_leases
                 WHERE name = {name} AND owner <> {owner} AND (capacity <= 0 OR {capacity} = 0)
                   AND token > 0 AND token < {token} AND @valid"
            ),
            format!(
                "SELECT COUNT(*) INTO @successors FROM fencelock_leases
                 WHERE name = {name} AND owner <> {owner} AND (capacity <= 0 OR {capacity} = 0)
                   AND token > {token}"
            ),
            format!(
                "INSERT INTO fencelock_leases
                     (name, owner, place, token, capacity, epoch, beat, since, expires_at, label)
                 SELECT {name}, {owner}, {token}, {token}, {capacity}, {epoch}, {serial},
                        UTC_TIMESTAMP(6), UTC_TIMESTAMP(6) + INTERVAL {ttl} MICROSECOND, {label}
                 FROM DUAL WHERE @valid AND @successors = 0
                 ON DUPLICATE KEY UPDATE
                     token = {token}, epoch = {epoch},
                     expires_at = IF(beat > {serial}, expires_at,
                                     UTC_TIMESTAMP(6) + INTERVAL {ttl} MICROSECOND),
                     beat = GREATEST(beat, {serial})"
            ),
        ]);
        statements
    }
}

/// Locks the record, sets `@valid` if it is of `epoch`, and keeps later tokens above `token`.
fn begin_reclaim(epoch: u64, token: Token) -> Vec<String> {
    vec![
        format!(
            "SELECT COUNT(*) INTO @valid FROM fencelock_leases
             WHERE {VALID_RECORD} AND token = {epoch} AND {WRITABLE} FOR UPDATE"
        ),
        format!(
            "UPDATE fencelock_leases SET place = GREATEST(place, {token}) WHERE {RECORD} AND @valid"
        ),
    ]
}
