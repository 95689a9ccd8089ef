//! A task's loop, and its calls to fencelock.

use std::convert::Infallible;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use fencelock::mysql_pessimistic::Transaction;
use fencelock::{Error, ErrorKind, Guard, Mutex, Outcome, Result, RunError, Several};
use futures_util::FutureExt;
use tokio::time::{sleep, timeout};

use super::hold::Call;
use super::state::Worker;
use crate::clock::micros;
use crate::history::{Event, Role};
use crate::protocol::{Lock, Task};

const TOLERANCE: Duration = Duration::from_millis(50);

pub(super) async fn run(worker: Arc<Worker>, task: Task) {
    let mut rng = Rng::with_seed(task.seed);
    for _ in 0..task.rounds.unwrap_or(u32::MAX) {
        sleep(pick(&mut rng, &task.pause)).await;
        let call = Call {
            worker: &worker,
            task: &task,
            role: role(&task.lock),
            asked: worker.parent.now(),
            hold: pick(&mut rng, &task.hold),
        };
        match round(call, &mut rng).await {
            Ok(true) => {}
            Ok(false) => worker.parent.tell(Event::Passed),
            Err(error) if error.kind() == ErrorKind::TimedOut => worker.parent.tell(Event::Passed),
            Err(error) => worker.parent.tell(Event::Failed {
                expected: error.kind().is_transient()
                    || error.kind() == ErrorKind::Lost
                    || (error.kind() == ErrorKind::OutcomeUnknown && worker.has_transactions),
                error: format!("{:?}: {:#}", error.kind(), anyhow::Error::new(error)),
            }),
        }
    }
    worker.parent.tell(Event::Finished);
}

fn pick(rng: &mut Rng, range: &RangeInclusive<Duration>) -> Duration {
    Duration::from_micros(rng.u64(micros(*range.start())..=micros(*range.end())))
}

fn role(lock: &Lock) -> Role {
    match lock {
        Lock::Mutex(_) => Role::Mutex,
        Lock::Write(_) => Role::Writer,
        Lock::Read(_) => Role::Reader,
        Lock::Permit(_, permits) => Role::Permit(*permits),
        Lock::All(_) => Role::All,
        Lock::Lead(_) => Role::Leader,
        Lock::OncePer(_, period) => Role::Job(micros(*period), micros(TOLERANCE)),
    }
}

/// How a call waits.
#[derive(Clone, Copy)]
enum Waiting {
    Wait,
    Try,
    Timeout(Duration),
    /// The future is dropped after this time, often with a request in flight.
    Cancel(Duration),
}

impl Waiting {
    fn pick(task: &Task, rng: &mut Rng) -> Self {
        match rng.u8(..10) {
            0 if task.erratic => Self::Try,
            1 if task.erratic => Self::Timeout(Duration::from_millis(rng.u64(1..500))),
            2 if task.erratic => Self::Cancel(Duration::from_millis(1 << rng.u8(..8))),
            _ => Self::Wait,
        }
    }

    async fn lock<N>(self, lock: Mutex<N>) -> Result<Option<Guard<Several>>>
    where
        Guard<N>: Into<Guard<Several>>,
    {
        let timed = |limit| lock.lock_timeout(limit);
        self.take(lock.lock(), lock.try_lock(), timed).await
    }

    async fn take<G: Into<Guard<Several>>, Timed: Future<Output = Result<G>>>(
        self,
        wait: impl Future<Output = Result<G>>,
        attempt: impl Future<Output = Result<Option<G>>>,
        timed: impl FnOnce(Duration) -> Timed,
    ) -> Result<Option<Guard<Several>>> {
        let guard = match self {
            Self::Wait => wait.await.map(Some),
            Self::Try => attempt.await,
            Self::Timeout(limit) => timed(limit).await.map(Some),
            Self::Cancel(after) => timeout(after, wait).await.ok().transpose(),
        };
        Ok(guard?.map(Into::into))
    }
}

/// Makes one call, and says whether it got the lock.
async fn round(call: Call<'_>, rng: &mut Rng) -> Result<bool> {
    let (locks, ttl) = (&call.worker.locks, call.task.ttl);
    let waiting = Waiting::pick(call.task, rng);
    let guard = match &call.task.lock {
        Lock::Mutex(name) => waiting.lock(locks.mutex(name).ttl(ttl)).await,
        Lock::All(names) => waiting.lock(locks.all(names).ttl(ttl)).await,
        Lock::Write(name) => {
            let lock = locks.rwlock(name).ttl(ttl);
            let timed = |limit| lock.write_timeout(limit);
            waiting.take(lock.write(), lock.try_write(), timed).await
        }
        Lock::Read(name) => {
            let lock = locks.rwlock(name).ttl(ttl);
            let timed = |limit| lock.read_timeout(limit);
            waiting.take(lock.read(), lock.try_read(), timed).await
        }
        Lock::Permit(name, permits) => {
            let lock = locks.semaphore(name, *permits).ttl(ttl);
            let timed = |limit| lock.acquire_timeout(limit);
            waiting
                .take(lock.acquire(), lock.try_acquire(), timed)
                .await
        }
        Lock::Lead(name) => {
            let (election, value) = (
                locks.election(name).ttl(ttl),
                std::process::id().to_string(),
            );
            election.lead(value, |held| call.work(held)).await?;
            return Ok(true);
        }
        Lock::OncePer(name, period) => {
            let job = locks.once_per(name, *period).ttl(ttl).tolerance(TOLERANCE);
            let work = |held| call.work(held).map(Ok::<(), Infallible>);
            return match job.run(work).await {
                Ok(outcome) => Ok(matches!(outcome, Outcome::Ran(()))),
                Err(RunError::Lost(error) | RunError::Lock(error)) => Err(error),
                Err(other) => Err(Error::new(ErrorKind::Other, other.to_string())),
            };
        }
    };
    let Some(guard) = guard? else {
        return Ok(false);
    };
    let (erratic, held) = (call.task.erratic, guard.held());
    let drops = erratic && rng.u8(..4) == 0;
    if erratic && call.worker.has_transactions && call.role.is_exclusive() && rng.bool() {
        let mut transaction = Transaction::new(guard)?;
        // A statement that fails loses the lock, which the work and the commit report.
        let _ = tokio::join!(biased; call.work(held), transaction.execute("SELECT 1"));
        if !drops {
            transaction.commit().await?;
        }
        return Ok(true);
    }
    call.work(held).await;
    if !drops {
        guard.release().await?;
    }
    Ok(true)
}
