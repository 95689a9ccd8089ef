//! Where MySQL keeps the recovery record, and how a client tells that the server has forgotten.
//!
//! The record is the row of `fencelock_leases` with the empty name, so whatever drops, empties or
//! reloads the leases takes it along. `fencelock_markers` has such a row for the same purpose.
//!
//! | event | what shows it |
//! |---|---|
//! | a failover | the record names another server |
//! | a restart, also on a copy of the data directory | the record names another boot |
//! | a table is dropped or emptied | its row with the empty name is missing |
//! | a dump is loaded | that row's [`SEAL`] has changed |

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, UNIX_EPOCH};

use fencelock_core::Result;
use fencelock_core::backend::{Reading, Record, RecordStore, async_trait};
use tokio::time::{sleep, timeout};

use crate::schema::RELOAD_GAP;
use crate::sql::{CLOCK, Hex};
use crate::store::Store;

/// A `FLOAT` holds this exactly, but the server prints only six digits of one. So a copy that went
/// through text, as a logical dump does, has another value.
const SEAL: u32 = 1_234_567;

/// Each server skips the other's comment. MariaDB has no UUID, but a replica's id is never its
/// primary's.
const SERVER: &str = "/*!80000 @@server_uuid */ /*M! @@server_id */";

/// Notes in a new session when the server started. A restart ends the session, and a proxy that
/// hides this loses the variable, which then matches no record.
///
/// The server counts `Uptime` from the statement's own timestamp, so the difference is exact.
pub(crate) const NOTE_BOOT: &str = "\
    SELECT CAST(UNIX_TIMESTAMP() - variable_value AS SIGNED) INTO @fencelock_boot
    FROM /*!80000 performance_schema.global_status */ /*M! information_schema.global_status */
    WHERE variable_name = 'Uptime'";

/// The key of the record's row.
pub(crate) const RECORD: &str = "name = X'' AND owner = X'00000000000000000000000000000000'";

/// A little less than the core gives a reading.
const SILENCE: Duration = Duration::from_secs(4);

/// The condition for the record's row, if it describes this boot of this server and these copies of
/// the tables. The row's `token` is then the current epoch.
pub(crate) fn valid_record() -> String {
    format!(
        "{RECORD} AND seal = {SEAL}
         AND SUBSTRING_INDEX(label, ' ', -2) = CONCAT(CAST({SERVER} AS BINARY), ' ', @fencelock_boot)
         AND (SELECT marker.seal FROM fencelock_markers marker WHERE marker.name = X'') = {SEAL}"
    )
}

/// An expression for the current epoch. It is null if the server may have forgotten since.
pub(crate) fn current_epoch() -> String {
    format!(
        "(SELECT token FROM fencelock_leases WHERE {})",
        valid_record()
    )
}

pub(crate) struct RecordRow {
    store: Arc<Store>,
    /// The greatest token that a holder has reclaimed, which the row keeps as its `place`.
    token_floor: Arc<AtomicU64>,
    /// Whether the latest reading found both seals whole.
    sealed: AtomicBool,
}

impl RecordRow {
    pub(crate) fn new(store: Arc<Store>, token_floor: Arc<AtomicU64>) -> Self {
        Self {
            store,
            token_floor,
            sealed: AtomicBool::new(false),
        }
    }
}

#[async_trait]
impl RecordStore for RecordRow {
    async fn read(&self) -> Result<Reading> {
        let script = format!(
            "SELECT @@global.read_only, {CLOCK}, {SERVER}, @fencelock_boot,
                    @@innodb_flush_log_at_trx_commit IN (1, 3) AND (NOT @@log_bin OR @@sync_binlog = 1),
                    label, place, seal <=> {SEAL},
                    (SELECT marker.seal <=> {SEAL} FROM fencelock_markers marker WHERE marker.name = X'')
             FROM (SELECT 1) one LEFT JOIN fencelock_leases ON {RECORD}"
        );
        let Ok(replies) = timeout(SILENCE, self.store.run_for_holder(script)).await else {
            return Err(self.store.reconnect("MySQL did not answer in time"));
        };
        let replies = replies?;
        let row = replies.last()?.row()?;
        self.store.require_writable(row, 0)?;
        let Some(boot) = row.get::<Option<u64>>(3)? else {
            return Err(self.store.reconnect("a proxy replaced the MySQL session"));
        };
        let record: Option<Record> = match row.get::<Option<&[u8]>>(5)? {
            Some(_) => Some(row.text(5)?.parse()?),
            None => None,
        };
        let floor = row.get::<Option<u64>>(6)?;
        self.token_floor.fetch_max(floor.unwrap_or(0), Relaxed);
        let seals = (row.get::<u8>(7)?, row.get::<Option<u8>>(8)?);
        let sealed = seals == (1, Some(1));
        self.sealed.store(sealed, Relaxed);

        let (now, server) = (row.duration(1)?, row.text(2)?);
        let is_new = record.is_none() && seals.1.is_none();
        let was_primary = record.as_ref().is_some_and(|it| it.server() == server);
        let mut reading = Reading::new(UNIX_EPOCH + now, record, &server, &boot.to_string());
        reading.durable = row.get::<u8>(4)? == 1;
        reading.went_back = !sealed && !is_new;
        // A promoted replica's uptime says nothing of when its predecessor stopped.
        if was_primary {
            reading.unchanged_for = now.saturating_sub(Duration::from_secs(boot.saturating_add(1)));
        }
        Ok(reading)
    }

    async fn replace(&self, old: Option<&Record>, new: &Record) -> Result<()> {
        let (epoch, text) = (new.epoch(), new.to_string());
        let text = Hex(text.as_bytes());
        let write = match old.map(Record::to_string) {
            Some(old) => format!(
                "UPDATE fencelock_leases SET token = {epoch}, label = {text}
                 WHERE {RECORD} AND label = {} AND NOT @@global.read_only",
                Hex(old.as_bytes())
            ),
            None => format!(
                "INSERT INTO fencelock_leases (name, owner, token, capacity, beat, since, expires_at, label)
                 SELECT X'', X'00', {epoch}, 0, 0, UTC_TIMESTAMP(6), '9999-12-31', {text} FROM DUAL
                 WHERE NOT @@global.read_only ON DUPLICATE KEY UPDATE beat = 0"
            ),
        };
        // A seal that has changed since the reading must stay so, for the next one to find.
        if self.sealed.load(Relaxed) {
            return self.store.run_for_holder(write).await.map(drop);
        }
        sleep(RELOAD_GAP).await;
        let written = format!("{RECORD} AND label = {text} AND NOT @@global.read_only");
        let script = format!(
            "BEGIN;
             {write};
             UPDATE fencelock_leases SET seal = {SEAL} WHERE {written};
             INSERT INTO fencelock_markers (name, last_run, keep_until, seal)
             SELECT X'', 0, {}, {SEAL} FROM fencelock_leases WHERE {written}
             ON DUPLICATE KEY UPDATE fencelock_markers.seal = {SEAL};
             COMMIT",
            i64::MAX
        );
        self.store.run_for_holder(script).await.map(drop)
    }
}
