//! Deletes what dead clients left behind. A SQL server expires nothing by itself.

use std::sync::Arc;
use std::time::{Duration, Instant};

use fencelock_core::Result;
use tokio::sync::Mutex;

use crate::dialect::{Dialect, Key};
use crate::{Database, Script};

const SHORTEST_PAUSE: Duration = Duration::from_secs(1);
/// The pause after a sweep is this many times its last scan, so large tables are scanned seldom.
const PAUSE_PER_SCAN: u32 = 50;
const LONGEST_PAUSE: Duration = Duration::from_secs(10);
const TIME_LIMIT: Duration = Duration::from_secs(5);
const ROWS_PER_COMMIT: usize = 256;

/// Sweeps in the background of a client that takes locks: on its first, then at most once a second.
pub(crate) struct Sweeper {
    /// When the next sweep is due. A sweep holds it while it runs.
    due: Arc<Mutex<Instant>>,
}

impl Sweeper {
    pub(crate) fn new() -> Self {
        let due = Arc::new(Mutex::new(Instant::now()));
        Self { due }
    }

    /// Returns at once.
    pub(crate) fn start_if_due<D: Dialect>(&self, database: &Arc<Database<D>>) {
        let Ok(mut due) = self.due.clone().try_lock_owned() else {
            return;
        };
        if *due > Instant::now() {
            return;
        }
        let database = database.clone();
        tokio::spawn(async move {
            let pause = match tokio::time::timeout(TIME_LIMIT, sweep(&database)).await {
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
async fn sweep<D: Dialect>(database: &Database<D>) -> Result<Duration> {
    let sql = database.dialect();
    loop {
        database.until_idle().await;
        let started = Instant::now();
        let scans = vec![
            sql.read_expired_markers(ROWS_PER_COMMIT),
            sql.read_expired(ROWS_PER_COMMIT),
        ];
        let found = database.run(scans).await?;
        let scan = started.elapsed();
        let (mut markers, mut leases) = (Vec::new(), Vec::new());
        for row in &found.get(0)?.rows {
            markers.push(row.bytes(0)?);
        }
        for row in &found.get(1)?.rows {
            let (name, owner) = (row.bytes(0)?, row.owner(1)?);
            leases.push(Key { name, owner });
        }
        let mut deletes = Vec::new();
        deletes.extend((!markers.is_empty()).then(|| sql.delete_expired_markers(&markers)));
        deletes.extend((!leases.is_empty()).then(|| sql.evict(&leases, 0)));
        if !deletes.is_empty() {
            database.run(Script::transaction(deletes)).await?;
        }
        if markers.len().max(leases.len()) < ROWS_PER_COMMIT {
            return Ok(scan);
        }
    }
}
