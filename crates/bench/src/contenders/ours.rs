//! fencelock, with its default settings and through its public API.

use anyhow::{Context, Result};
use async_trait::async_trait;
use fencelock::mysql_pessimistic::Transaction;
use fencelock::{Guard, Locks, Mutex};

use super::locker::{Locker, Lockers, each};
use super::mysql::UPDATE;
use crate::plan::Backend;

pub(crate) async fn locks(backend: Backend, url: &str) -> Result<Locks> {
    Ok(fencelock::connect(&backend.url(url)).await?)
}

/// A client that has had a lock, so that it is connected and a new server's pause is over.
pub(crate) async fn ready_locks(backend: Backend, url: &str) -> Result<Locks> {
    let locks = locks(backend, url).await?;
    locks.mutex("ready").lock().await?.release().await?;
    Ok(locks)
}

pub(super) async fn connect(backend: Backend, url: &str, names: Vec<String>) -> Result<Lockers> {
    let locks = locks(backend, url).await?;
    Ok(each(names, |name| Ours {
        mutex: locks.mutex(name),
        guard: None,
        transaction: None,
    }))
}

struct Ours {
    mutex: Mutex,
    guard: Option<Guard>,
    /// It has the guard after an update.
    transaction: Option<Transaction>,
}

#[async_trait]
impl Locker for Ours {
    async fn lock(&mut self) -> Result<()> {
        self.guard = Some(self.mutex.lock().await?);
        Ok(())
    }

    async fn update(&mut self) -> Result<()> {
        let guard = self.guard.take().context("not held")?;
        let update = sqlx::query(UPDATE).bind(guard.name());
        let transaction = self.transaction.insert(Transaction::new(guard)?);
        transaction.execute(update).await?;
        Ok(())
    }

    async fn unlock(&mut self) -> Result<()> {
        match self.transaction.take() {
            Some(transaction) => Ok(transaction.commit().await?),
            None => Ok(self.guard.take().context("not held")?.release().await?),
        }
    }
}
