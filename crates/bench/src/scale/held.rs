//! Many locks, held while their server crashes and starts again.

use std::time::Duration;

use anyhow::{Context, Result};
use fencelock_conformance::servers::Server;
use fencelock_lab::harness::WorkerProcess;
use futures_util::future::join_all;
use tokio::process::Command;
use tokio::sync::Mutex;
use tokio::time::sleep;

use super::holder::Order;
use super::series::Series;
use crate::plan::{Backend, Workload};
use crate::server::plain_url;

/// Each size's title and figures. All run at once, each on a server of its own, since they mostly
/// sleep. A quick run has the smaller sizes and a shorter ttl.
pub(crate) async fn measure(
    backends: &[Backend],
    quick: bool,
) -> Vec<(String, Result<Vec<Series>>)> {
    let ttl = Duration::from_secs(if quick { 10 } else { 30 });
    let sizes = backends.iter().flat_map(|&backend| {
        let most = match backend {
            Backend::RedisLua => 100_000,
            _ => 10_000,
        };
        let sizes = [most / 10].into_iter().chain((!quick).then_some(most));
        sizes.map(move |locks| (backend, locks))
    });
    let restarting = Mutex::new(());
    join_all(sizes.map(async |(backend, locks)| {
        let title = format!("{backend}: {}: {locks}", Workload::Held.title(backend));
        (title, hold(backend, locks, ttl, &restarting).await)
    }))
    .await
}

async fn hold(
    backend: Backend,
    locks: u32,
    ttl: Duration,
    restarting: &Mutex<()>,
) -> Result<Vec<Series>> {
    let server = Server::start(&backend.product()).await?;
    let mut holder = WorkerProcess::spawn(Command::new(std::env::current_exe()?).arg("holder"))?;
    holder.orders.send(&Order {
        backend,
        url: plain_url(&server, server.addr()),
        locks,
        ttl,
    });
    let taken: Option<()> = holder.reports.next().await?;
    taken.context("the holder failed to take its locks")?;
    // Every lock is renewed once.
    sleep(ttl / 2).await;
    // One at a time, or each server would be down for as long as all take to start.
    let turn = restarting.lock().await;
    holder.orders.send(&());
    server.kill().await?;
    server.restart().await?;
    drop(turn);
    // No lease from before the crash lasts this long.
    sleep(ttl + ttl / 6).await;
    holder.orders.send(&());
    let readings = holder.reports.next().await?.context("the holder failed")?;
    Ok(Series::of(backend, Workload::Held, locks, readings))
}
