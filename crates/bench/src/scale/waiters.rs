//! The load on the server while many tasks of one client wait behind another client's lock.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tokio::task::JoinSet;
use tokio::time::sleep;

use super::series::{Gauge, Readings};
use crate::contenders::ours::ready_locks;
use crate::plan::Contender;
use crate::server::MeasuredServer;

const WAITING: Duration = Duration::from_millis(300);

pub(super) async fn sample(server: &MeasuredServer, waiters: u32) -> Result<Readings> {
    let holder = ready_locks(server.backend, &server.url(false)).await?;
    // The relay counts for PostgreSQL, which does not.
    let waiting = ready_locks(server.backend, &server.url(true)).await?;
    let guard = holder.mutex("waiters").lock().await?;
    let before = server.spent(Contender::Fencelock, true).await?;
    let mutexes = (0..waiters).map(|_| waiting.mutex("waiters"));
    let mut tasks: JoinSet<_> = mutexes.map(async |mutex| mutex.lock().await).collect();
    sleep(WAITING).await;
    let spent = server.spent(Contender::Fencelock, true).await?;
    let ended = tasks.try_join_next();
    ensure!(ended.is_none(), "a waiter ended with {ended:?}");
    tasks.shutdown().await;
    waiting.close().await;
    guard.release().await?;
    holder.close().await;
    let requests = spent.requests_since(before).context("no count")?;
    Ok(vec![(Gauge::Requests, requests as f64)])
}
