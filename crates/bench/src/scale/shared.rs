//! The time that one client needs for many read locks or permits of one name.

use std::time::Instant;

use anyhow::Result;
use fencelock::Guard;
use futures_util::future::try_join_all;

use super::series::{Gauge, Readings};
use crate::contenders::ours::ready_locks;
use crate::plan::Workload;
use crate::server::MeasuredServer;
use crate::stats::median;

/// A small size is repeated until it has had this many grants, or its noise would decide the ratio.
const LEAST_GRANTS: u32 = 300;

/// They are taken one after another, so that each grant meets all the earlier holders.
pub(super) async fn sample(
    server: &MeasuredServer,
    workload: Workload,
    holders: u32,
) -> Result<Readings> {
    let locks = ready_locks(server.backend, &server.url(false)).await?;
    let take = async || match workload {
        Workload::Readers => locks.rwlock("readers").read().await,
        _ => locks.semaphore("permits", holders).acquire().await,
    };
    take().await?.release().await?;
    let mut times = Vec::new();
    for _ in 0..LEAST_GRANTS.div_ceil(holders) {
        let (start, mut guards) = (Instant::now(), Vec::new());
        for _ in 0..holders {
            guards.push(take().await?);
        }
        times.push(start.elapsed().as_secs_f64() * 1e3);
        try_join_all(guards.into_iter().map(Guard::release)).await?;
    }
    locks.close().await;
    Ok(vec![(Gauge::TakingMillis, median(times))])
}
