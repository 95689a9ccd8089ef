//! Sets the relay so that it adds half a millisecond, and measures what it then adds.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use serde::Serialize;

use crate::contenders;
use crate::plan::{Backend, Contender};
use crate::server::MeasuredServer;
use crate::stats::median;

const ADDED_MS: f64 = 0.5;
const PROBES: usize = 300;

/// The median times of a bare request, sent back to back.
#[derive(Debug, Serialize)]
pub(crate) struct RoundTrips {
    pub(crate) backend: Backend,
    pub(crate) loopback_ms: f64,
    pub(crate) relayed_ms: f64,
    /// How long the relay holds a request. Its two hops add the rest.
    pub(crate) delay_ms: f64,
}

pub(crate) async fn calibrate(server: &MeasuredServer) -> Result<RoundTrips> {
    let relayed_with = async |delay_ms: f64| {
        (server.relay).set_delay(Duration::from_secs_f64(delay_ms / 1e3));
        round_trip_ms(server, true).await
    };
    let relayed_ms = relayed_with(ADDED_MS).await?;
    let loopback_ms = round_trip_ms(server, false).await?;
    let excess_ms = relayed_ms - loopback_ms - ADDED_MS;
    // A busy moment must not leave the whole run without latency.
    let delay_ms = ADDED_MS - excess_ms.clamp(0.0, ADDED_MS / 2.0);
    Ok(RoundTrips {
        backend: server.backend,
        loopback_ms,
        relayed_ms: relayed_with(delay_ms).await?,
        delay_ms,
    })
}

async fn round_trip_ms(server: &MeasuredServer, far: bool) -> Result<f64> {
    let (url, names) = (server.url(far), [String::new()].into_iter());
    let mut floor = contenders::connect(server.backend, Contender::Floor, &url, names).await?;
    let mut floor = floor.pop().context("no connection")?;
    // A task of its own, as in a worker, is woken without a change of thread.
    let probes = tokio::spawn(async move {
        let mut times = Vec::new();
        for _ in 0..PROBES {
            let start = Instant::now();
            floor.lock().await?;
            times.push(start.elapsed().as_secs_f64() * 1e3);
        }
        Ok(median(times))
    });
    probes.await?
}
