//! A worker process: it takes locks as its parent orders, and reports what its guards say.

mod hold;
mod hold_ends;
mod parent;
mod state;
mod task;

use std::io;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use tokio::task::JoinSet;
use tracing_subscriber::EnvFilter;
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::time::FormatTime;

use self::hold_ends::HoldEnds;
use self::parent::Parent;
use self::state::Worker;
use crate::clock::{Clock, seconds};
use crate::harness::Orders;
use crate::history::Event;
use crate::protocol::{Order, Setup};

const CLOSE_WITHIN: Duration = Duration::from_secs(20);

/// Serves the orders on stdin.
pub async fn serve() -> Result<()> {
    let mut orders = Orders::from_stdin();
    let setup: Setup = orders.next().await?;
    tracing_subscriber::fmt()
        .with_env_filter(EnvFilter::try_from_default_env().unwrap_or_else(|_| "off".into()))
        .with_timer(LogTime(setup.clock))
        .with_writer(io::stderr)
        .init();
    let worker = Arc::new(Worker {
        locks: fencelock::connect(&setup.url).await?,
        has_transactions: setup.url.starts_with("mysql+pessimistic:"),
        parent: Parent::new(setup.clock),
        hold_ends: HoldEnds::new(setup.first_hold),
    });
    worker.parent.tell(Event::Ready);

    let mut tasks = JoinSet::new();
    loop {
        let order = tokio::select! {
            order = orders.next() => order?,
            Some(ended) = tasks.join_next() => {
                ended?;
                continue;
            }
        };
        match order {
            Order::Start(task) => drop(tasks.spawn(task::run(worker.clone(), task))),
            Order::KeepHolding => worker.hold_ends.keep_holding(),
            Order::ReleaseAt(at) => worker.hold_ends.release_at(at),
            Order::Answer(number, value) => worker.parent.answer(number, value),
            Order::Stop => break,
        }
    }
    tasks.shutdown().await;
    Ok(worker.locks.close_timeout(CLOSE_WITHIN).await?)
}

/// Stamps log lines so that they can be read beside the history.
struct LogTime(Clock);

impl FormatTime for LogTime {
    fn format_time(&self, out: &mut Writer<'_>) -> std::fmt::Result {
        let (time, pid) = (seconds(self.0.now()), std::process::id());
        write!(out, "{time:.4} pid {pid}")
    }
}
