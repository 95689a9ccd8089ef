//! Deletes what dead clients left behind. MySQL expires nothing by itself.

use std::sync::Arc;
use std::time::{Duration, Instant};

use fencelock_core::Result;
use tokio::sync::Mutex;

use crate::sql::{CLOCK, Hex};
use crate::store::Store;

const SHORTEST_PAUSE: Duration = Duration::from_secs(1);
/// The pause after a sweep is this many times its last scan, so large tables are scanned seldom.
const PAUSE_PER_SCAN: u32 = 50;
const LONGEST_PAUSE: Duration = Duration::from_secs(10);
const TIME_LIMIT: Duration = Duration::from_secs(5);
const ROWS_PER_COMMIT: usize = 256;

/// Sweeps in the background of a client that takes locks: on its first, then at most once a second.
#[derive(Debug)]
pub(crate) struct Sweeper {
    store: Arc<Store>,
    /// When the next sweep is due. A sweep holds it while it runs.
    due: Arc<Mutex<Instant>>,
}

impl Sweeper {
    pub(crate) fn new(store: Arc<Store>) -> Self {
        let due = Arc::new(Mutex::new(Instant::now()));
        Self { store, due }
    }

    /// Returns at once.
    pub(crate) fn start_if_due(&self) {
        let Ok(mut due) = self.due.clone().try_lock_owned() else {
            return;
        };
        if *due > Instant::now() {
            return;
        }
        let store = self.store.clone();
        tokio::spawn(async move {
            let pause = match tokio::time::timeout(TIME_LIMIT, sweep(&store)).await {
                Ok(Ok(scan)) => (scan * PAUSE_PER_SCAN).clamp(SHORTEST_PAUSE, LONGEST_PAUSE),
                Ok(Err(error)) => {
                    tracing::debug!(%error, "expired rows were not swept");
                    SHORTEST_PAUSE
                }
                Err(_) => SHORTEST_PAUSE,
            };
            *due = Instant::now() + pause;
        });
    }

    /// Gives a running sweep a moment to end, so that short-lived clients sweep too.
    pub(crate) async fn finish(&self) {
        let _ = tokio::time::timeout(Duration::from_millis(250), self.due.lock()).await;
    }
}

/// Scans without locking and deletes by key, so that no live row is touched. Returns how long the
/// last scan took.
async fn sweep(store: &Store) -> Result<Duration> {
    let targets = [
        ("fencelock_markers", "NULL", format!("keep_until < {CLOCK}")),
        (
            "fencelock_leases",
            "owner",
            "expires_at <= UTC_TIMESTAMP(6)".to_owned(),
        ),
    ];
    let scans = targets.iter().map(|(table, owner, expired)| {
        format!("SELECT name, {owner} FROM {table} WHERE {expired} LIMIT {ROWS_PER_COMMIT}")
    });
    let scans = scans.collect::<Vec<_>>().join(";");
    loop {
        let started = Instant::now();
        let found = store.run(scans.clone()).await?;
        let scan = started.elapsed();
        let (mut deletes, mut more) = (String::new(), false);
        for (statement, (table, _, expired)) in targets.iter().enumerate() {
            let rows = &found.get(statement)?.rows;
            more |= rows.len() == ROWS_PER_COMMIT;
            for row in rows {
                let name = Hex(row.get(0)?);
                let key = match row.get::<Option<&[u8]>>(1)? {
                    Some(owner) => format!("name = {name} AND owner = {}", Hex(owner)),
                    None => format!("name = {name}"),
                };
                deletes += &format!(
                    "DELETE FROM {table} WHERE {key} AND {expired} AND NOT @@global.read_only;"
                );
            }
        }
        if !deletes.is_empty() {
            store.run(format!("BEGIN; {deletes} COMMIT")).await?;
        }
        if !more {
            return Ok(scan);
        }
    }
}
