//! The cost of waking work that runs under a guard of many names.

use std::convert::Infallible;
use std::time::{Duration, Instant};

use anyhow::Result;
use tokio::task::yield_now;

use super::series::{Gauge, Readings};
use crate::contenders::ours::ready_locks;
use crate::server::MeasuredServer;

const WORKING: Duration = Duration::from_millis(200);

pub(super) async fn sample(server: &MeasuredServer, names: u32) -> Result<Readings> {
    let locks = ready_locks(server.backend, &server.url(false)).await?;
    let all = locks.all((0..names).map(|n| format!("all-{n}")));
    let micros = all.lock().await?.run(|_| keep_yielding()).await?;
    locks.close().await;
    Ok(vec![(Gauge::WakeUpMicros, micros)])
}

async fn keep_yielding() -> Result<f64, Infallible> {
    let (start, mut wake_ups) = (Instant::now(), 0);
    while start.elapsed() < WORKING {
        yield_now().await;
        wake_ups += 1;
    }
    Ok(start.elapsed().as_secs_f64() * 1e6 / f64::from(wake_ups))
}
