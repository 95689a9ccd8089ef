//! How fencelock's cost grows with size. Each measurement is made at one size and at ten times it.

mod clients;
mod foreign;
pub(crate) mod held;
pub(crate) mod holder;
mod series;
mod shared;
mod waiters;
mod wake_up;

use anyhow::{Context, Result, bail};
use tokio::time::timeout;

use self::series::Readings;
pub(crate) use self::series::{Gauge, Series};
use crate::plan::Workload;
use crate::server::MeasuredServer;
use crate::workers::STUCK_AFTER;

pub(crate) async fn measure(
    server: &MeasuredServer,
    workload: Workload,
    rounds: u32,
) -> Result<Vec<Series>> {
    match workload {
        Workload::Waiters => {
            let sample = async |size| waiters::sample(server, size).await;
            at_sizes(server, workload, &[1, 1_000, 10_000], rounds, sample).await
        }
        Workload::Readers | Workload::Permits => {
            let sample = async |size| shared::sample(server, workload, size).await;
            at_sizes(server, workload, &[100, 1_000], rounds, sample).await
        }
        Workload::WakeUp => {
            let sample = async |size| wake_up::sample(server, size).await;
            at_sizes(server, workload, &[1_000, 10_000], rounds, sample).await
        }
        // It counts and does not time, so one round says all.
        Workload::Foreign => {
            let sample = async |size| foreign::sample(server, size).await;
            at_sizes(server, workload, &[1, 10], 1, sample).await
        }
        Workload::Clients => {
            let sample = async |size| clients::sample(server, size).await;
            at_sizes(server, workload, &[20, 200], rounds, sample).await
        }
        _ => bail!("this row is not measured at sizes on one server"),
    }
}

/// Every size is sampled once in each round, so that all meet the same noise.
async fn at_sizes(
    server: &MeasuredServer,
    workload: Workload,
    sizes: &[u32],
    rounds: u32,
    sample: impl AsyncFn(u32) -> Result<Readings>,
) -> Result<Vec<Series>> {
    let mut all = Vec::<Series>::new();
    for _ in 0..rounds {
        for &size in sizes {
            let readings = timeout(STUCK_AFTER, sample(size)).await;
            let readings =
                readings.with_context(|| format!("it is stuck at the size {size}"))??;
            for new in Series::of(server.backend, workload, size, readings) {
                match (all.iter_mut()).find(|it| (it.gauge, it.size) == (new.gauge, size)) {
                    Some(series) => series.rounds.extend(new.rounds),
                    None => all.push(new),
                }
            }
        }
    }
    Ok(all)
}
