//! From the options to a lock.

use std::future::pending;
use std::time::Duration;

use fencelock::backend::kit::Backoff;
use fencelock::{ErrorKind, Guard, Held, Locks, Outcome, PeriodRun, Result};
use tokio::time::{Instant, sleep};

use super::outage;
use crate::args::Run;
use crate::operate::{describe, describe_pause};
use crate::output::say;

const LONG_WAIT: Duration = Duration::from_secs(1);
/// Hosts whose timers fire together find the lock taken a moment before the period is spent. Even
/// `-n` waits this long for the outcome, so that they skip rather than fail.
const LEAST_PERIOD_WAIT: Duration = Duration::from_secs(1);
const HOLDERS_NAMED: usize = 3;

pub(super) enum Taken {
    Granted(Granted),
    Busy,
    AlreadyRan,
}

pub(super) enum Granted {
    Lock(Guard),
    Period(Box<PeriodRun>),
}

impl Granted {
    pub(super) fn held(&self) -> Held {
        match self {
            Self::Lock(guard) => guard.held(),
            Self::Period(run) => run.job_run().held(),
        }
    }

    pub(super) async fn finish(self, succeeded: bool) -> Result<()> {
        match self {
            Self::Lock(guard) => guard.release().await,
            Self::Period(run) => run.finish(succeeded).await,
        }
    }
}

/// The handles share these methods but no trait.
macro_rules! configured {
    ($handle:expr, $options:expr) => {
        match (&$options.hold.label, $handle.ttl($options.hold.ttl)) {
            (Some(label), handle) => handle.label(label),
            (None, handle) => handle,
        }
    };
}

/// The time of `-w` counts from `began`. Cancel safe.
pub(super) async fn take(locks: &Locks, options: &Run, began: Instant) -> Result<Taken> {
    let take = async {
        match options.once_per {
            Some(period) => take_period(locks, options, period, began).await,
            None => take_lock(locks, options, began).await,
        }
    };
    let explain = async {
        if options.longest_wait() > LONG_WAIT && options.reports_waits() {
            sleep(LONG_WAIT).await;
            explain_wait(locks, &options.name).await;
        }
        pending().await
    };
    tokio::select! {
        biased;
        taken = take => taken,
        never = explain => never,
    }
}

async fn take_lock(locks: &Locks, options: &Run, began: Instant) -> Result<Taken> {
    let timeout = options.longest_wait();
    if timeout == Duration::MAX {
        return wait_for_lock(locks, options, timeout).await;
    }
    // A short wait can end before the server's first answer, and "busy" must be the server's word.
    let try_once = async || wait_for_lock(locks, options, Duration::ZERO).await;
    let first = outage::wait_out(options, began, try_once).await;
    match timeout.checked_sub(began.elapsed()) {
        Some(left) if should_wait(&first) => wait_for_lock(locks, options, left).await,
        _ => first,
    }
}

fn should_wait(tried: &Result<Taken>) -> bool {
    match tried {
        Ok(taken) => matches!(taken, Taken::Busy),
        Err(error) => error.kind() == ErrorKind::Recovering,
    }
}

async fn wait_for_lock(locks: &Locks, options: &Run, timeout: Duration) -> Result<Taken> {
    let name = &options.name;
    let guard = if let Some(permits) = options.permits {
        let semaphore = configured!(locks.semaphore(name, permits), options);
        semaphore.acquire_timeout(timeout).await
    } else if options.shared {
        let rwlock = configured!(locks.rwlock(name), options);
        rwlock.read_timeout(timeout).await
    } else {
        let mutex = configured!(locks.mutex(name), options);
        mutex.lock_timeout(timeout).await
    };
    match guard {
        Ok(guard) => Ok(Taken::Granted(Granted::Lock(guard))),
        Err(error) if error.kind() == ErrorKind::TimedOut => Ok(Taken::Busy),
        Err(error) => Err(error),
    }
}

/// While another holds the lock and the period is unspent, it is not known whose turn it is.
async fn take_period(
    locks: &Locks,
    options: &Run,
    period: Duration,
    began: Instant,
) -> Result<Taken> {
    let job = configured!(locks.once_per(&options.name, period), options)
        .offset(options.offset.unwrap_or_default())
        .retry_failed_runs(options.retry_failed);
    let timeout = (options.longest_wait()).max(began.elapsed() + LEAST_PERIOD_WAIT);
    let mut backoff = Backoff::up_to(Duration::from_secs(1));
    loop {
        // A start that fails may have spent the period, and a second would hide that as a skip. So
        // an outage is waited out before it.
        if options.wait.is_some() {
            match outage::wait_out(options, began, async || locks.ping().await).await {
                Err(error) if outage::is_outage(&error) => return Err(error),
                _ => {}
            }
        }
        let left = timeout.saturating_sub(began.elapsed());
        let tried = job.try_start().await.map(|outcome| match outcome {
            Outcome::Ran(run) => Taken::Granted(Granted::Period(run.into())),
            Outcome::AlreadyRan => Taken::AlreadyRan,
            _ => Taken::Busy,
        });
        if left.is_zero() || !should_wait(&tried) {
            return tried;
        }
        sleep(backoff.next_pause().min(left)).await;
    }
}

async fn explain_wait(locks: &Locks, name: &str) {
    let status = locks.status(name).await;
    let known = status.map(|status| (status.holders, status.recovering));
    let (holders, recovering) = known.unwrap_or_default();
    let mut message = format!("waiting for lock {name:?}");
    for (index, holder) in holders.iter().take(HOLDERS_NAMED).enumerate() {
        message += if index == 0 { ", held by " } else { ", " };
        message += &describe(holder);
    }
    if holders.len() > HOLDERS_NAMED {
        message += &format!(" and {} more", holders.len() - HOLDERS_NAMED);
    }
    if let Some(left) = recovering {
        message += &format!("; {}", describe_pause(left));
    }
    say(&message);
}
