use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use fencelock_core::{Result, Token};
use fencelock_sql::dialect::{Acquire, Draw, Key, LeaseStatements, joined, list};
use fencelock_sql::{OwnerId, Reply};

use super::rows::{any_granted, expiry, key};
use crate::driver::Pg;
use crate::prepared::{array, bytes_array};
use crate::sql::{Bytes, TIME_LEFT};

impl LeaseStatements for Pg {
    fn draw_tokens(&self, counts: &BTreeMap<u32, usize>, floor: u64) -> String {
        let arguments = [
            array(counts.keys()),
            array(counts.values()),
            floor.to_string(),
        ];
        self.prepared.execute("draw", &arguments)
    }

    fn wait_for_counter(&self, counter: u32) -> String {
        let tokens = &self.schema.tokens;
        format!("SELECT pg_advisory_xact_lock('{tokens}'::regclass::int, {counter})")
    }

    fn acquire(&self, requests: &[Acquire<'_>]) -> Vec<String> {
        let terms = || requests.iter().map(|it| it.terms);
        let kept = |it: &Acquire<'_>| it.kept.map_or(-1, |token| i128::from(token.get()));
        let arguments = [
            bytes_array(terms().map(|it| it.request.name())),
            bytes_array(terms().map(|it| *it.request.owner().as_bytes())),
            array(requests.iter().map(|it| it.draw.counter)),
            array(requests.iter().map(|it| it.draw.later)),
            array(terms().map(|it| it.capacity)),
            array(terms().map(|it| it.epoch)),
            array(terms().map(|it| it.serial)),
            array(terms().map(|it| it.ttl.as_micros())),
            bytes_array(terms().map(|it| it.request.label())),
            array(terms().map(|it| it.request.waits())),
            array(requests.iter().map(kept)),
        ];
        vec![self.prepared.execute("acquire", &arguments)]
    }

    fn grants(&self, _: &[Acquire<'_>], reply: &Reply) -> Result<Vec<(OwnerId, Token)>> {
        reply.holders()
    }

    fn promote(&self, names: &[(&str, Draw)]) -> Vec<String> {
        let arguments = [
            bytes_array(names.iter().map(|(name, _)| name)),
            array(names.iter().map(|(_, draw)| draw.counter)),
            array(names.iter().map(|(_, draw)| draw.later)),
        ];
        vec![self.prepared.execute("promote", &arguments)]
    }

    fn renew(&self, rows: &[(Key<'_>, Token)], ttl: Duration, serial: u64) -> String {
        let (leases, rows, expiry) = (&self.schema.leases, any_granted(rows), expiry(ttl));
        format!(
            "UPDATE {leases} SET serial = {serial}, expires_at = {expiry}
             WHERE ({rows}) AND serial <= {serial} AND expires_at > clock_timestamp()"
        )
    }

    fn release(&self, rows: &[Key<'_>]) -> String {
        self.prepared.execute("release", &names_and_owners(rows))
    }

    /// It leaves a row that another transaction has locked. Clients that evict the same rows in
    /// different orders would otherwise deadlock, which the server notices only after a second.
    fn evict(&self, rows: &[Key<'_>], oldest_epoch: u64) -> String {
        let (leases, rows) = (&self.schema.leases, joined(rows.iter().map(key), " OR "));
        format!(
            "DELETE FROM {leases} WHERE (name, owner) IN (
                 SELECT name, owner FROM {leases}
                 WHERE ({rows}) AND (expires_at <= clock_timestamp() OR epoch < {oldest_epoch})
                 FOR UPDATE SKIP LOCKED)"
        )
    }

    fn delete(&self, row: Key<'_>) -> String {
        format!("DELETE FROM {} WHERE {}", self.schema.leases, key(&row))
    }

    fn notify(&self, names: &[&str], promoted: &[&str]) -> Option<String> {
        let arguments = [bytes_array(names), bytes_array(promoted)];
        Some(self.prepared.execute("read_and_notify", &arguments))
    }

    fn read_queues(&self, names: &[&str], last_place: u64) -> String {
        let arguments = [bytes_array(names), last_place.to_string()];
        self.prepared.execute("read_queues", &arguments)
    }

    fn read_unexpired(&self, rows: &[Key<'_>]) -> String {
        (self.prepared).execute("read_unexpired", &names_and_owners(rows))
    }

    fn read_occupants(&self, names: &[&str], oldest_epoch: u64) -> String {
        let (leases, names) = (&self.schema.leases, list(names.iter().map(Bytes)));
        format!(
            "SELECT name, owner, token, capacity, label,
                    (extract(epoch FROM clock_timestamp() - since) * 1000000)::bigint, {TIME_LEFT}
             FROM {leases}
             WHERE name IN ({names}) AND expires_at > clock_timestamp() AND epoch >= {oldest_epoch}
             ORDER BY token"
        )
    }

    fn read_names(&self, prefix: &str, after: &str, limit: usize) -> String {
        // No UTF-8 has the byte 0xff.
        let end = Bytes([prefix.as_bytes(), &[0xff]].concat());
        let (leases, prefix, after) = (&self.schema.leases, Bytes(prefix), Bytes(after));
        format!(
            "SELECT DISTINCT name FROM {leases}
             WHERE name >= {prefix} AND name > {after} AND name < {end} ORDER BY name LIMIT {limit}"
        )
    }

    fn read_expired(&self, limit: usize) -> String {
        let leases = &self.schema.leases;
        format!("SELECT name, owner FROM {leases} WHERE expires_at <= now() LIMIT {limit}")
    }
}

fn names_and_owners(rows: &[Key<'_>]) -> [String; 2] {
    [
        bytes_array(rows.iter().map(|row| row.name)),
        bytes_array(BTreeSet::from_iter(rows.iter().map(|row| row.owner))),
    ]
}
