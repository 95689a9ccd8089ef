//! The others on MySQL. Each task has a connection of its own, and statements are prepared once.

use anyhow::{Result, bail};
use async_trait::async_trait;
use distributed_lock_core::traits::LockProvider;
use distributed_lock_mysql::MySqlLockProvider;
use sqlx::mysql::MySqlDatabaseError;
use sqlx::{Connection, Executor, MySqlConnection, query};
use tokio::time::sleep;

use super::locker::{Distributed, Locker, Lockers, POLL, each};
use crate::plan::{Backend, Contender};

const DUPLICATE_KEY: u16 = 1062;
const DEADLOCK: u16 = 1213;

/// The work that fencelock and the recipe both do under a row lock.
pub(super) const UPDATE: &str = "UPDATE counters SET n = n + 1 WHERE name = ?";

pub(crate) fn schema() -> String {
    let rows: Vec<_> = (0..32).map(|n| format!("('lock-{n}')")).collect();
    let rows = rows.join(",");
    format!(
        "CREATE TABLE fencelock.plain_unique (name VARBINARY(255) PRIMARY KEY);
         CREATE TABLE fencelock.counters (name VARBINARY(255) PRIMARY KEY, n BIGINT DEFAULT 0);
         INSERT INTO fencelock.counters (name) VALUES {rows}"
    )
}

pub(super) async fn connect(
    backend: Backend,
    contender: Contender,
    url: &str,
    names: Vec<String>,
) -> Result<Lockers> {
    if contender == Contender::DistributedLock {
        // The pool pings a connection that comes back, so each task alternates between two.
        let pool = sqlx_of_peer::mysql::MySqlPoolOptions::new()
            .max_connections(2 * names.len() as u32)
            .test_before_acquire(false);
        let provider = MySqlLockProvider::builder().pool(pool.connect(url).await?);
        let provider = provider.build().await?;
        let locker = |name: String| Distributed(provider.create_lock(&name), None);
        return Ok(each(names, locker));
    }
    let mut lockers = Lockers::new();
    for name in names {
        let mut connection = MySqlConnection::connect(url).await?;
        lockers.push(match (backend, contender) {
            (_, Contender::Floor) => Box::new(Floor(connection)),
            (Backend::MysqlUnique, Contender::Plain) => Box::new(Unique(connection, name)),
            (_, Contender::Plain) => {
                // It saves the round trip of a BEGIN.
                connection.execute("SET autocommit = 0").await?;
                Box::new(ForUpdate(connection, name))
            }
            _ => bail!("{contender} does not run on MySQL"),
        });
    }
    Ok(lockers)
}

struct Unique(MySqlConnection, String);

impl Unique {
    /// The server's error number, if it is one that contention causes.
    async fn refusal(&mut self, statement: &'static str) -> Result<Option<u16>> {
        let Err(error) = query(statement).bind(&self.1).execute(&mut self.0).await else {
            return Ok(None);
        };
        let refusal = (error.as_database_error()).and_then(|error| error.try_downcast_ref());
        match refusal.map(MySqlDatabaseError::number) {
            Some(number @ (DUPLICATE_KEY | DEADLOCK)) => Ok(Some(number)),
            _ => Err(error.into()),
        }
    }
}

#[async_trait]
impl Locker for Unique {
    async fn lock(&mut self) -> Result<()> {
        while (self.refusal("INSERT INTO plain_unique VALUES (?)").await?).is_some() {
            sleep(POLL).await;
        }
        Ok(())
    }

    async fn unlock(&mut self) -> Result<()> {
        while (self
            .refusal("DELETE FROM plain_unique WHERE name = ?")
            .await?)
            .is_some()
        {}
        Ok(())
    }
}

/// It locks the row that it updates.
struct ForUpdate(MySqlConnection, String);

#[async_trait]
impl Locker for ForUpdate {
    async fn lock(&mut self) -> Result<()> {
        let lock = query("SELECT name FROM counters WHERE name = ? FOR UPDATE");
        lock.bind(&self.1).fetch_all(&mut self.0).await?;
        Ok(())
    }

    async fn update(&mut self) -> Result<()> {
        query(UPDATE).bind(&self.1).execute(&mut self.0).await?;
        Ok(())
    }

    async fn unlock(&mut self) -> Result<()> {
        self.0.execute("COMMIT").await?;
        Ok(())
    }
}

struct Floor(MySqlConnection);

#[async_trait]
impl Locker for Floor {
    async fn lock(&mut self) -> Result<()> {
        self.0.execute("DO 0").await?;
        Ok(())
    }

    async fn update(&mut self) -> Result<()> {
        self.lock().await
    }

    async fn unlock(&mut self) -> Result<()> {
        self.lock().await
    }
}
