//! What the contenders have in common.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use async_trait::async_trait;
use distributed_lock_core::LockError;
use distributed_lock_core::traits::{DistributedLock, LockHandle};
use tokio::time::sleep;

/// Every contender's ttl, and fencelock's default.
pub(super) const TTL: Duration = Duration::from_secs(30);

/// How often a recipe that polls tries again.
pub(super) const POLL: Duration = Duration::from_millis(10);

/// One task's handle to one name.
#[async_trait]
pub(crate) trait Locker: Send {
    async fn lock(&mut self) -> Result<()>;

    /// Runs one `UPDATE` in the lock's transaction, which `unlock` then commits.
    async fn update(&mut self) -> Result<()> {
        bail!("this lock has no transaction")
    }

    async fn unlock(&mut self) -> Result<()>;
}

pub(super) type Lockers = Vec<Box<dyn Locker>>;

pub(super) fn each<L: Locker + 'static>(
    names: Vec<String>,
    locker: impl Fn(String) -> L,
) -> Lockers {
    let boxed = |name| Box::new(locker(name)) as Box<dyn Locker>;
    names.into_iter().map(boxed).collect()
}

/// A lock of the crate `distributed-lock`. It waits in MySQL's `GET_LOCK`. On Redis it makes one
/// attempt and reports a timeout, so there it is polled like the plain recipe.
pub(super) struct Distributed<L: DistributedLock>(pub(super) L, pub(super) Option<L::Handle>);

#[async_trait]
impl<L: DistributedLock> Locker for Distributed<L> {
    async fn lock(&mut self) -> Result<()> {
        loop {
            match self.0.acquire(None).await {
                Err(LockError::Timeout(_)) => sleep(POLL).await,
                answer => {
                    self.1 = Some(answer?);
                    return Ok(());
                }
            }
        }
    }

    async fn unlock(&mut self) -> Result<()> {
        Ok(self.1.take().context("not held")?.release().await?)
    }
}
