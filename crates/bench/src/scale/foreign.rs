//! The load on Redis from a waiter behind another library's key, whose release wakes nobody.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use tokio::time::sleep;

use super::series::{Gauge, Readings};
use crate::contenders::ours::ready_locks;
use crate::plan::Contender;
use crate::server::MeasuredServer;

const NAME: &str = "foreign";

/// The second half of the wait is counted, which shows what the waiter has backed off to.
pub(super) async fn sample(server: &MeasuredServer, seconds: u32) -> Result<Readings> {
    let locks = ready_locks(server.backend, &server.url(false)).await?;
    let take = ["SET", NAME, "another library", "NX", "PX", "30000"];
    server.process.redis(&take).await?;
    let half = Duration::from_secs(seconds.into()) / 2;
    let count = async {
        sleep(half).await;
        let before = server.spent(Contender::Fencelock, false).await?;
        let (start, commands_before) = (Instant::now(), commands(server).await?);
        sleep(half).await;
        // Less the `INFO` that read the first count.
        let commands = commands(server).await? - commands_before - 1;
        let per_second = |count| count as f64 / start.elapsed().as_secs_f64();
        let spent = server.spent(Contender::Fencelock, false).await?;
        let requests = spent.requests_since(before).context("no count")?;
        anyhow::Ok(vec![
            (Gauge::RequestsPerSecond, per_second(requests)),
            (Gauge::CommandsPerSecond, per_second(commands)),
        ])
    };
    let mutex = locks.mutex(NAME);
    let readings = tokio::select! {
        readings = count => readings?,
        ended = mutex.lock() => bail!("the waiter ended with {ended:?}"),
    };
    server.process.redis(&["DEL", NAME]).await?;
    locks.close().await;
    Ok(readings)
}

/// All that the server has run, inside scripts too.
async fn commands(server: &MeasuredServer) -> Result<u64> {
    server.redis_info("total_commands_processed").await
}
