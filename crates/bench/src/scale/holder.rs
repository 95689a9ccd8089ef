//! The process that holds many locks, so that its memory is theirs alone.
//!
//! It gets an [`Order`], and reports when it has the locks. It is then told when the server is about
//! to crash, and when to count its losses.

use std::time::Duration;

use anyhow::{Context, Result};
use fencelock::{Guard, Locks};
use fencelock_lab::harness::{self, Orders};
use futures_util::future::try_join_all;
use futures_util::{StreamExt, TryStreamExt, stream};
use serde::{Deserialize, Serialize};
use tokio::time::timeout;

use super::series::{Gauge, Readings};
use crate::contenders::ours;
use crate::plan::Backend;
use crate::usage::{allocated_bytes, cpu_time};

/// How many locks are being taken at once.
const TAKING: u32 = 256;
const MEMORY_SAMPLED_EVERY: Duration = Duration::from_millis(100);
/// The server is asked about this many of the locks.
const CHECKED: usize = 500;

#[derive(Deserialize, Serialize)]
pub(super) struct Order {
    pub(super) backend: Backend,
    pub(super) url: String,
    pub(super) locks: u32,
    pub(super) ttl: Duration,
}

/// It exits without releasing, so that only holding is counted.
pub(crate) async fn serve() -> Result<()> {
    let mut orders = Orders::from_stdin();
    let order: Order = orders.next().await?;
    let locks = ours::locks(order.backend, &order.url).await?;
    // Connections and buffers are a fixed cost, which is paid before the count starts.
    let first = take_all(&locks, &order, TAKING).await?;
    try_join_all(first.into_iter().map(Guard::release)).await?;

    let cpu = || cpu_time(std::process::id()).context("this row needs a CPU clock");
    let (memory_before, cpu_before) = (allocated_bytes()?, cpu()?);
    let guards = take_all(&locks, &order, order.locks).await?;
    harness::report(&());
    let calm = peak_memory_until_told(&mut orders).await?;
    let peak = peak_memory_until_told(&mut orders).await?.max(calm);
    let cpu = cpu()? - cpu_before;

    let each = |total: f64| total / f64::from(order.locks);
    let kib_each = |bytes: u64| each(bytes.saturating_sub(memory_before) as f64 / 1024.0);
    let readings: Readings = vec![
        (Gauge::Lost, lost(&order, &guards).await? as f64),
        (Gauge::KibEach, kib_each(calm)),
        (Gauge::PeakKibEach, kib_each(peak)),
        (Gauge::CpuMicrosEach, each(cpu.as_secs_f64() * 1e6)),
    ];
    harness::report(&readings);
    std::process::exit(0)
}

async fn take_all(locks: &Locks, order: &Order, count: u32) -> fencelock::Result<Vec<Guard>> {
    let guards = stream::iter(0..count).map(async |n| {
        let name = format!("held-{n}");
        match order.backend {
            // Its exclusive locks pin a connection each.
            Backend::MysqlPessimistic => locks.rwlock(name).ttl(order.ttl).read().await,
            _ => locks.mutex(name).ttl(order.ttl).lock().await,
        }
    });
    guards.buffer_unordered(TAKING as usize).try_collect().await
}

async fn peak_memory_until_told(orders: &mut Orders) -> Result<u64> {
    let mut peak = 0;
    loop {
        peak = allocated_bytes()?.max(peak);
        if let Ok(told) = timeout(MEMORY_SAMPLED_EVERY, orders.next::<()>()).await {
            return told.map(|()| peak);
        }
    }
}

/// The server must agree with the guards, so a second client looks up a sample of the names.
async fn lost(order: &Order, guards: &[Guard]) -> Result<usize> {
    let (held, lost): (Vec<_>, Vec<_>) = guards.iter().partition(|guard| guard.is_held());
    if let Some(guard) = lost.first() {
        eprintln!("{}: {}", order.backend, guard.lost().await);
    }
    let other = ours::locks(order.backend, &order.url).await?;
    let mut lost = lost.len();
    for guard in held.iter().step_by(guards.len().div_ceil(CHECKED)) {
        let holders = other.status(guard.name()).await?.holders;
        lost += usize::from(!holders.iter().any(|it| it.token == Some(guard.token())));
    }
    Ok(lost)
}
