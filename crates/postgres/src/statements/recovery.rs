//! The statements on the record, and those that reclaim a lock.

use fencelock_core::Token;
use fencelock_core::backend::{Draft, Record};
use fencelock_sql::dialect::{Key, RecoveryStatements, Stamped, Terms};

use super::rows::{any_granted, expiry, key};
use crate::driver::Pg;
use crate::record::{BOOT, RECORD, SERVER, current_epoch, valid_record};
use crate::schema::Schema;
use crate::sql::{Bytes, CLOCK, READ_ONLY};

const THIS_TRANSACTION: &str = "pg_current_xact_id()::xid";

impl RecoveryStatements for Pg {
    fn read_record(&self) -> String {
        let Schema {
            leases, markers, ..
        } = &self.schema;
        format!(
            "SELECT {READ_ONLY}, {CLOCK}, {SERVER}, {BOOT}, current_setting('fsync')::bool,
                    label, place, (record.xmin = dump_check) IS TRUE,
                    (SELECT (xmin = dump_check) IS TRUE FROM {markers} WHERE name = '')
             FROM (SELECT) one LEFT JOIN {leases} record ON {RECORD}"
        )
    }

    fn read_epoch(&self) -> String {
        self.prepared.execute("read_epoch", &[])
    }

    fn add_blank_record(&self) -> String {
        let leases = &self.schema.leases;
        format!(
            "INSERT INTO {leases}
                 (name, owner, place, token, capacity, epoch, serial, since, expires_at, label)
             VALUES ('', '', 0, 0, 0, 0, 0, now(), '9999-12-31', '')
             ON CONFLICT (name, owner) DO NOTHING"
        )
    }

    fn blank_record(&self, old: &Record) -> String {
        let (leases, old) = (&self.schema.leases, Bytes(old.to_string()));
        format!(
            "UPDATE {leases} SET label = '',
                 dump_check = CASE WHEN xmin = dump_check THEN {THIS_TRANSACTION} END
             WHERE {RECORD} AND label = {old}"
        )
    }

    fn reset_dump_checks(&self) -> Vec<String> {
        let Schema {
            leases, markers, ..
        } = &self.schema;
        let for_ever = i64::MAX;
        vec![
            format!(
                "UPDATE {leases} SET dump_check = {THIS_TRANSACTION} WHERE {RECORD} AND label = ''"
            ),
            format!(
                "INSERT INTO {markers} (name, last_run, keep_until, dump_check)
                 SELECT '', 0, {for_ever}, dump_check FROM {leases} WHERE {RECORD} AND label = ''
                 ON CONFLICT (name) DO UPDATE SET dump_check = excluded.dump_check"
            ),
        ]
    }

    fn fill_record(&self, new: &Draft) -> String {
        let (leases, new) = (&self.schema.leases, Stamped::new(new, "clock.micros"));
        let (epoch, numbers, words) = (new.epoch, new.numbers, Bytes(new.words));
        format!(
            "WITH clock AS (SELECT {CLOCK} AS micros)
             UPDATE {leases} SET token = {epoch}, label = concat_ws(' ', {numbers}, '')::bytea || {words}
             FROM clock WHERE {RECORD} AND label = ''"
        )
    }

    fn carry_over(&self, terms: &Terms, token: Token, confirmed: u64) -> Vec<String> {
        let Terms { epoch, serial, .. } = terms;
        let (leases, row, expiry) = (&self.schema.leases, key(&key_of(terms)), expiry(terms.ttl));
        let (begin, has_begun) = self.begin_reclaim(*epoch, token);
        let carry_over = format!(
            "UPDATE {leases} SET epoch = {epoch}, serial = {serial}, expires_at = {expiry}
             WHERE {row} AND token = {token} AND serial BETWEEN {confirmed} AND {serial}
               AND {has_begun}"
        );
        vec![begin, carry_over]
    }

    fn restore(&self, terms: &Terms, token: Token) -> Vec<String> {
        let Terms {
            capacity,
            epoch,
            serial,
            ..
        } = terms;
        let (leases, row, expiry) = (&self.schema.leases, key_of(terms), expiry(terms.ttl));
        let (name, owner) = (Bytes(row.name), Bytes(row.owner));
        let label = Bytes(terms.request.label());
        let (begin, has_begun) = self.begin_reclaim(*epoch, token);
        let rivals = format!(
            "{leases} WHERE name = {name} AND owner <> {owner} AND (capacity <= 0 OR {capacity} = 0)"
        );
        vec![
            begin,
            format!("DELETE FROM {rivals} AND token > 0 AND token < {token} AND {has_begun}"),
            format!(
                "INSERT INTO {leases} AS mine
                     (name, owner, place, token, capacity, epoch, serial, since, expires_at, label)
                 SELECT {name}, {owner}, {token}, {token}, {capacity}, {epoch}, {serial},
                        clock_timestamp(), {expiry}, {label}
                 WHERE {has_begun} AND NOT EXISTS (SELECT FROM {rivals} AND token > {token})
                 ON CONFLICT (name, owner) DO UPDATE SET
                     token = {token}, epoch = {epoch}, serial = greatest(mine.serial, {serial}),
                     expires_at = CASE WHEN mine.serial > {serial} THEN mine.expires_at
                                       ELSE excluded.expires_at END"
            ),
        ]
    }
}

impl Pg {
    /// Selects those of `rows` that are of the current epoch, and keeps anyone from deleting them
    /// until the transaction ends. A renewal neither waits for that nor conflicts with it.
    pub(crate) fn pin_granted(&self, rows: &[(Key<'_>, Token)]) -> String {
        let (leases, rows, epoch) = (
            &self.schema.leases,
            any_granted(rows),
            current_epoch(&self.schema),
        );
        format!("SELECT FROM {leases} WHERE ({rows}) AND epoch = {epoch} FOR KEY SHARE")
    }

    /// The statement that locks a valid record of `epoch` and keeps later tokens above `token`, and
    /// the condition that it has done so.
    fn begin_reclaim(&self, epoch: u64, token: Token) -> (String, String) {
        let (leases, is_valid) = (&self.schema.leases, valid_record(&self.schema));
        let begin = format!(
            "UPDATE {leases} SET place = greatest(place, {token}), dump_check = {THIS_TRANSACTION}
             WHERE {is_valid} AND token = {epoch}"
        );
        let has_begun = format!(
            "EXISTS (SELECT FROM {leases}
                     WHERE {RECORD} AND token = {epoch} AND dump_check = {THIS_TRANSACTION})"
        );
        (begin, has_begun)
    }
}

fn key_of(terms: &Terms) -> Key<'_> {
    Key {
        name: terms.request.name().as_bytes(),
        owner: *terms.request.owner().as_bytes(),
    }
}
