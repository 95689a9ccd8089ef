//! The recovery record, and how a client tells that the server has forgotten.
//!
//! | event | what shows it |
//! |---|---|
//! | a failover | the record names another server |
//! | a restart, also on a copy of the data directory | the record names another boot |
//! | a table is dropped or emptied | its row with the empty name is missing |
//! | a dump is loaded | that row fails its dump check |

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, UNIX_EPOCH};

use fencelock_core::Result;
use fencelock_core::backend::{Draft, Reading, Record, RecordStore, Recovery, async_trait};
use tokio::time::{sleep, timeout};

use crate::dialect::Dialect;
use crate::{Database, Script};

/// How long a missing table or row is left alone. A dump that is being loaded drops, makes and fills
/// each table in turn, and would fail if a client did so first.
pub const RELOAD_GAP: Duration = Duration::from_millis(250);

/// A little less than the core gives a reading.
const READ_TIMEOUT: Duration = Duration::from_secs(4);

struct RecordRow<D: Dialect> {
    database: Arc<Database<D>>,
    /// The greatest token that a holder has reclaimed.
    token_floor: Arc<AtomicU64>,
    /// Whether both dump checks passed in the latest reading.
    intact: AtomicBool,
}

pub(crate) fn recovery<D: Dialect>(
    database: &Arc<Database<D>>,
    token_floor: &Arc<AtomicU64>,
) -> Recovery {
    Recovery::new(RecordRow {
        database: database.clone(),
        token_floor: token_floor.clone(),
        intact: AtomicBool::new(false),
    })
}

#[async_trait]
impl<D: Dialect> RecordStore for RecordRow<D> {
    async fn read(&self) -> Result<Reading> {
        let database = &self.database;
        let read = database.run_for_holder(database.dialect().read_record());
        let replies = timeout(READ_TIMEOUT, read).await;
        let replies = replies.map_err(|_| database.reconnect("did not answer in time"))??;
        let row = database.writable_row(replies.last()?)?;
        let Some(boot) = row.optional::<u64>(3)? else {
            return Err(database.reconnect("is behind a proxy that replaced the session"));
        };
        let record: Option<Record> = match row.is_null(5) {
            true => None,
            false => Some(row.text(5)?.parse()?),
        };
        let floor = row.optional(6)?.unwrap_or(0);
        self.token_floor.fetch_max(floor, Relaxed);
        let has_markers = !row.is_null(8);
        let intact = row.flag(7)? && has_markers && row.flag(8)?;
        self.intact.store(intact, Relaxed);

        let (now, server) = (row.duration(1)?, row.text(2)?);
        let is_new = record.is_none() && !has_markers;
        let was_primary = record.as_ref().is_some_and(|it| it.server() == server);
        let mut reading = Reading::new(UNIX_EPOCH + now, record, &server, &boot.to_string());
        reading.durable = row.flag(4)?;
        reading.went_back = !intact && !is_new;
        // A promoted replica's uptime says nothing of when its predecessor stopped.
        if was_primary {
            reading.unchanged_for = now.saturating_sub(Duration::from_secs(boot.saturating_add(1)));
        }
        Ok(reading)
    }

    async fn replace(&self, old: Option<&Record>, new: &Draft) -> Result<()> {
        let sql = self.database.dialect();
        let mut writes = vec![match old {
            Some(old) => sql.blank_record(old),
            None => sql.add_blank_record(),
        }];
        // A check that has begun to fail since the reading must go on failing, for the next to find.
        if !self.intact.load(Relaxed) {
            sleep(RELOAD_GAP).await;
            writes.extend(sql.reset_dump_checks());
        }
        writes.push(sql.fill_record(new));
        let script = Script::transaction(writes);
        self.database.run_for_holder(script).await.map(drop)
    }
}
