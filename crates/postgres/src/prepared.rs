//! The statements of every lock and release, which take longer to plan than to run.
//!
//! Each session prepares them once. They take arrays, so one plan serves a batch of any size.

use std::fmt::Display;
use std::hash::{DefaultHasher, Hash, Hasher};

use fencelock_core::backend::kit::TOKEN_LEAD;
use fencelock_sql::dialect::{joined, list};

use crate::record::current_epoch;
use crate::schema::Schema;
use crate::script::settings_with;
use crate::sql::{CHANNEL, CLOCK, READ_ONLY, TIME_LEFT};

/// A plan may be made while the tables are empty, and must suit them when they are full.
const PLANNING: [(&str, &str); 4] = [
    ("plan_cache_mode", "force_generic_plan"),
    ("enable_seqscan", "off"),
    ("enable_bitmapscan", "off"),
    ("jit", "off"),
];

pub(crate) struct Prepared {
    /// Ends each name. It is a hash of all the statements, because a pooler's sessions also serve
    /// other schemas and other releases.
    suffix: String,
    /// Prepares those that the session lacks.
    pub(crate) preparation: String,
}

impl Prepared {
    pub(crate) fn new(schema: &Schema) -> Self {
        let (statements, mut hasher) = (statements(schema), DefaultHasher::new());
        statements.hash(&mut hasher);
        let suffix = format!("{:016x}", hasher.finish());
        let blocks = statements.iter().map(|(name, definition)| {
            format!(
                "BEGIN EXECUTE $sql$PREPARE fencelock_{name}_{suffix} {definition}$sql$;
                 EXCEPTION WHEN duplicate_prepared_statement THEN END;"
            )
        });
        let preparation = format!("DO $do$ BEGIN {} END $do$", joined(blocks, " "));
        Self {
            suffix,
            preparation,
        }
    }

    pub(crate) fn execute(&self, name: &str, arguments: &[String]) -> String {
        let statement = format!("EXECUTE fencelock_{name}_{}", self.suffix);
        match arguments {
            [] => statement,
            _ => format!("{statement}({})", list(arguments)),
        }
    }
}

/// An array of numbers or truth values.
pub(crate) fn array<T: Display>(values: impl IntoIterator<Item = T>) -> String {
    format!("'{{{}}}'", joined(values, ","))
}

/// An array of bytes, as a literal that no setting or encoding can reinterpret.
pub(crate) fn bytes_array<T: AsRef<[u8]>>(values: impl IntoIterator<Item = T>) -> String {
    let values = values
        .into_iter()
        .map(|it| format!(r"\\\\x{}", hex::encode(it)));
    format!("E{}", array(values))
}

/// The name of one that writes nothing starts with `read`. The settings come last, so a session that
/// has them has all.
fn statements(schema: &Schema) -> [(&'static str, String); 9] {
    let (leases, epoch) = (&schema.leases, current_epoch(schema));
    // The owners are in order, so a lone call reads one row of its name.
    let unexpired = format!(
        "FROM {leases} WHERE name = ANY($1) AND owner BETWEEN $2[1] AND $2[cardinality($2)]
           AND array_position($2, owner) IS NOT NULL AND expires_at > clock_timestamp()"
    );
    let release = format!("(bytea[], bytea[]) AS DELETE {unexpired}");
    let owners = format!("(bytea[], bytea[]) AS SELECT owner {unexpired}");
    let queues = format!(
        "(bytea[], bigint) AS SELECT name, owner, place, token, capacity, epoch, serial, {TIME_LEFT}
         FROM {leases} WHERE name = ANY($1) AND (token > 0 OR place <= $2)"
    );
    [
        ("draw", draw(schema)),
        ("acquire", acquire(schema)),
        ("promote", promote(schema)),
        ("release", release),
        ("read_unexpired", owners),
        ("read_and_notify", notify(schema)),
        ("read_queues", queues),
        ("read_epoch", format!("AS SELECT {READ_ONLY}, {epoch}")),
        ("settings", format!("AS {}", settings_with(&PLANNING))),
    ]
}

/// It takes the slots in order, their counts, and the floor.
///
/// The counter's row lock is what makes grants take turns. But those who wait for a row race again
/// whenever it changes, so an advisory lock of the transaction keeps them in order.
fn draw(Schema { tokens, .. }: &Schema) -> String {
    let lead = TOKEN_LEAD.as_micros();
    format!(
        "(int[], int[], bigint) AS INSERT INTO {tokens} AS counter (slot, token)
         SELECT slot, greatest({CLOCK} + {lead}, $3) + count
         FROM (SELECT *, pg_advisory_xact_lock('{tokens}'::regclass::int, slot)
               FROM unnest($1, $2) draws (slot, count)) in_turn
         ON CONFLICT (slot) DO UPDATE
         SET token = greatest(counter.token + $2[array_position($1, counter.slot)], excluded.token)"
    )
}

/// It takes an array for each column of `asked`, and then the tokens that may be kept.
///
/// Its snapshot is taken after the draw, and so has every earlier grant. The `OFFSET` makes the
/// server look each value up once.
fn acquire(schema: &Schema) -> String {
    let (Schema { leases, tokens, .. }, epoch) = (schema, current_epoch(schema));
    let is_kept = "mine.token = $11[array_position($2, mine.owner)]";
    format!(
        "(bytea[], bytea[], int[], int[], int[], bigint[], bigint[], bigint[], bytea[], bool[], bigint[])
         AS INSERT INTO {leases} AS mine
             (name, owner, place, token, capacity, epoch, serial, since, expires_at, label)
         SELECT name, owner, drawn, CASE WHEN fits THEN drawn ELSE 0 END, capacity, epoch, serial,
                clock_timestamp(), clock_timestamp() + ttl * interval '1 microsecond', label
         FROM unnest($1, $2, $3, $4, $5, $6, $7, $8, $9, $10)
             asked (name, owner, slot, later, capacity, epoch, serial, ttl, label, waits),
         LATERAL (
             SELECT (SELECT token - later FROM {tokens} WHERE slot = asked.slot) AS drawn,
                    (SELECT place FROM {leases}
                     WHERE name = asked.name AND owner = asked.owner) AS own_place
             OFFSET 0
         ) numbers,
         LATERAL (
             SELECT drawn >= {CLOCK} AND count(*) < least(
                 greatest(asked.capacity, 1),
                 min(capacity) FILTER (WHERE token = 0 OR capacity <= 0)) AS fits
             FROM (SELECT token, capacity FROM {leases}
                   WHERE name = asked.name AND owner <> asked.owner
                     AND (token > 0 OR own_place IS NULL OR place < own_place)
                   LIMIT greatest(asked.capacity, 1)) enough_to_refuse
         ) ahead
         WHERE epoch = {epoch} AND (waits OR fits OR own_place IS NOT NULL)
         ON CONFLICT (name, owner) DO UPDATE SET
             token = CASE WHEN {is_kept} AND mine.epoch = excluded.epoch
                          THEN mine.token ELSE excluded.token END,
             since = CASE WHEN {is_kept} THEN mine.since ELSE excluded.since END,
             expires_at = excluded.expires_at, epoch = excluded.epoch, serial = excluded.serial
         WHERE mine.serial <= excluded.serial
         RETURNING owner, token"
    )
}

/// It takes an array for each column of `asked`. It leaves a row that another transaction has
/// locked, which is that of a waiter who is leaving. Without `MATERIALIZED`, the server may sort the
/// queue once for each of its rows.
fn promote(schema: &Schema) -> String {
    let (Schema { leases, tokens, .. }, epoch) = (schema, current_epoch(schema));
    format!(
        "(bytea[], int[], int[]) AS WITH chosen AS MATERIALIZED (
             SELECT name, (SELECT token - later FROM {tokens} WHERE slot = asked.slot) AS drawn,
                    (SELECT owner FROM {leases}
                     WHERE name = asked.name AND token = 0 AND owner = (
                         SELECT owner FROM {leases} WHERE name = asked.name
                         ORDER BY token = 0, place LIMIT 1)
                     FOR NO KEY UPDATE SKIP LOCKED) AS first
             FROM unnest($1, $2, $3) asked (name, slot, later))
         UPDATE {leases} waiter SET token = drawn, since = clock_timestamp() FROM chosen
         WHERE waiter.name = ANY($1) AND waiter.name = chosen.name AND owner = first
           AND token = 0 AND epoch = {epoch}
           AND expires_at > clock_timestamp() AND drawn >= {CLOCK}"
    )
}

/// It wakes only the waiters that now fit, and the first holder of a name that had a promotion. A
/// transaction that notifies holds a lock of the whole server until it has committed, which is why
/// this one writes nothing.
fn notify(Schema { leases, .. }: &Schema) -> String {
    format!(
        "(bytea[], bytea[]) AS
         SELECT pg_notify('{CHANNEL}', concat_ws(' ', encode(owner, 'hex'), token, serial)) FROM (
             SELECT name, owner, place, token, capacity, serial,
                    count(*) OVER ahead, min(capacity) OVER ahead
             FROM {leases} WHERE name = ANY($1)
             WINDOW ahead AS (PARTITION BY name ORDER BY token = 0, place
                              ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING)
         ) queue WHERE token = 0 AND (count = 0 OR min > 0 AND count < capacity)
                    OR token > place AND count = 0 AND name = ANY($2)"
    )
}
