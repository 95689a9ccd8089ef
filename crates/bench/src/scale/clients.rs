//! The rate of grants, and the connections, when many separate clients want one name.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use fencelock::{Locks, Mutex};
use futures_util::future::join_all;
use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::task::JoinSet;
use tokio::time::sleep;

use super::series::{Gauge, Readings};
use crate::contenders::ours::{locks, ready_locks};
use crate::server::MeasuredServer;

const CONNECTING: usize = 8;
const STEP: Duration = Duration::from_millis(100);
const LONGEST_WARM_UP: Duration = Duration::from_secs(8);
const TIMED: Duration = Duration::from_millis(700);

pub(super) async fn sample(server: &MeasuredServer, size: u32) -> Result<Readings> {
    let (backend, url) = (server.backend, server.url(false));
    ready_locks(backend, &url).await?.close().await;
    let others = settled_connections(server).await?;
    let connecting = stream::iter(0..size).map(|_| locks(backend, &url));
    let clients: Vec<_> = connecting.buffered(CONNECTING).try_collect().await?;
    let (name, grants) = (format!("clients-{}", fastrand::u32(..)), Arc::default());
    let cycles = |client: &Locks| cycle(client.mutex(&name), Arc::clone(&grants));
    let mut tasks: JoinSet<_> = clients.iter().map(cycles).collect();

    // After two grants for each, the queue is full and every connection is open.
    let start = Instant::now();
    while grants.load(Relaxed) < 2 * size && start.elapsed() < LONGEST_WARM_UP {
        sleep(STEP).await;
    }
    let mut connections = server.connections().await?;
    let (start, before) = (Instant::now(), grants.load(Relaxed));
    sleep(TIMED).await;
    let rate = f64::from(grants.load(Relaxed) - before) / start.elapsed().as_secs_f64();
    connections = connections.max(server.connections().await?);

    let ended = tasks.try_join_next();
    ensure!(ended.is_none(), "a client ended with {ended:?}");
    tasks.shutdown().await;
    join_all(clients.iter().map(Locks::close)).await;
    let each = connections.saturating_sub(others) as f64 / f64::from(size);
    Ok(vec![
        (Gauge::GrantsPerSecond, rate),
        (Gauge::ConnectionsEach, each),
    ])
}

async fn cycle(mutex: Mutex, grants: Arc<AtomicU32>) -> fencelock::Result<()> {
    loop {
        mutex.lock().await?.release().await?;
        grants.fetch_add(1, Relaxed);
    }
}

/// The count once earlier clients' connections have stopped closing.
async fn settled_connections(server: &MeasuredServer) -> Result<u64> {
    let mut last = server.connections().await?;
    loop {
        sleep(STEP).await;
        match server.connections().await? {
            now if now == last => return Ok(now),
            now => last = now,
        }
    }
}
