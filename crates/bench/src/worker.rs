//! A worker process: it runs one contender's tasks, a turn at a time.
//!
//! Each [`Order`] is one turn. The answer is not JSON, whose writing would count in the worker's
//! CPU time, but big-endian 64-bit numbers: for each task its count of cycles, and for each cycle
//! when the lock was asked for, granted and given up. `CuratorWorker.java` answers so too.

use std::io::{BufWriter, Write, stdout};
use std::time::Duration;

use anyhow::Result;
use fencelock_lab::harness::Orders;
use futures_util::future::try_join_all;
use serde::{Deserialize, Serialize};
use tokio::task::spawn_blocking;

use crate::contenders::{self, Locker};
use crate::plan::{Backend, Contender};
use crate::turn::Cycle;
use crate::usage::now;

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    backend: Backend,
    contender: Contender,
    /// Runs an UPDATE in each lock's transaction
    #[arg(long)]
    updates: bool,
}

/// One turn. Its times are nanoseconds. `CuratorWorker.java` reads the fields in this order.
#[derive(Deserialize, Serialize)]
pub(crate) struct Order {
    pub(crate) url: String,
    pub(crate) tasks: usize,
    /// How many lock names the tasks share among them.
    pub(crate) names: usize,
    pub(crate) hold: u64,
    pub(crate) start: u64,
    pub(crate) end: u64,
}

pub(crate) async fn serve(args: &Args) -> Result<()> {
    let mut lockers = Vec::new();
    let mut orders = Orders::from_stdin();
    loop {
        let order: Order = orders.next().await?;
        if lockers.is_empty() {
            let names = (0..order.tasks).map(|task| format!("lock-{}", task % order.names));
            lockers = contenders::connect(args.backend, args.contender, &order.url, names).await?;
        }
        pause(order.start.saturating_sub(now())).await?;
        let tasks = lockers.drain(..).map(|locker| {
            let task = tokio::spawn(cycle(locker, args.updates, order.hold, order.end));
            async { task.await? }
        });
        let cycles: Vec<_>;
        (lockers, cycles) = try_join_all(tasks).await?.into_iter().unzip();
        answer(&cycles)?;
    }
}

async fn cycle(
    mut locker: Box<dyn Locker>,
    updates: bool,
    hold: u64,
    end: u64,
) -> Result<(Box<dyn Locker>, Vec<Cycle>)> {
    let mut cycles = Vec::new();
    loop {
        let asked = now();
        if asked >= end {
            return Ok((locker, cycles));
        }
        locker.lock().await?;
        let granted = now();
        if updates {
            locker.update().await?;
        }
        pause(hold).await?;
        cycles.push(Cycle {
            asked,
            granted,
            given_up: now(),
        });
        locker.unlock().await?;
    }
}

/// tokio's own timers would round a millisecond up to two.
async fn pause(nanos: u64) -> Result<()> {
    if nanos > 0 {
        spawn_blocking(move || std::thread::sleep(Duration::from_nanos(nanos))).await?;
    }
    Ok(())
}

fn answer(tasks: &[Vec<Cycle>]) -> Result<()> {
    let mut out = BufWriter::new(stdout().lock());
    for cycles in tasks {
        let times = cycles.iter().flat_map(|c| [c.asked, c.granted, c.given_up]);
        for number in [cycles.len() as u64].into_iter().chain(times) {
            out.write_all(&number.to_be_bytes())?;
        }
    }
    Ok(out.flush()?)
}
