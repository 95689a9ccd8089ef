//! The holder's own SQL, inside the lock's transaction.

use std::fmt;
use std::sync::Arc;

use fencelock_core::{Error, ErrorKind, Guard, One, Result, RunError};
use sqlx::mysql::{MySqlQueryResult, MySqlRow};
use sqlx::{Execute, Executor, MySql, MySqlConnection};

use crate::commit::{Commit, lost};
use crate::locked_row::LockedRow;
use crate::statement::{Usage, breaks_connection, inspect};

/// The transaction that holds a lock, so that work and lock commit or roll back together.
///
/// Dropping it rolls back and releases the lock.
///
/// ```no_run
/// use fencelock_mysql_pessimistic::{Locks, Transaction};
///
/// # async fn example(locks: Locks) -> Result<(), Box<dyn std::error::Error>> {
/// let mut order = Transaction::new(locks.mutex("stock:7").lock().await?)?;
/// let take_one = sqlx::query("UPDATE stock SET count = count - 1 WHERE id = ?").bind(7);
/// order.execute(take_one).await?;
/// order.commit().await?;
/// # Ok(()) }
/// ```
///
/// The session is `READ COMMITTED`, in a strict SQL mode, and waits 10 s for a row. A deadlock, a
/// dead connection, and any statement that commits or rolls back, ends the transaction. The call
/// that finds this loses the lock, and until then no rival is let in.
#[must_use = "the transaction is rolled back, and the lock released, as soon as this is dropped"]
pub struct Transaction<N = One> {
    guard: Guard<N>,
    /// One for each name. The work runs in the transaction of the first.
    rows: Vec<Arc<LockedRow>>,
}

impl<N> Transaction<N> {
    /// The transaction of `guard`. With several names it is one transaction, which commits only if
    /// every name is still held.
    ///
    /// ```no_run
    /// # use fencelock_mysql_pessimistic::{Locks, Transaction};
    /// # async fn example(locks: Locks) -> Result<(), Box<dyn std::error::Error>> {
    /// let mut transfer = Transaction::new(locks.all(["account:4", "account:9"]).lock().await?)?;
    /// let both = "UPDATE accounts SET cents = cents + IF(id = 4, -50, 50) WHERE id IN (4, 9)";
    /// transfer.execute(sqlx::query(both)).await?;
    /// transfer.commit().await?;
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// [`Unsupported`](ErrorKind::Unsupported), and the guard is released, unless it is an exclusive
    /// lock of this backend. A reentrant call's nested guard is refused, as is one of several names
    /// with `?table=`.
    pub fn new(guard: Guard<N>) -> Result<Self> {
        let refusal = match guard.held().attachments::<LockedRow>() {
            None => "take a mutex, a write lock or `all` on mysql-pessimistic",
            Some(_) if guard.held().is_reentered() => {
                "it is nested in work that holds the same lock, which a commit would release; make \
                 the transaction from the outer guard, and pass it down"
            }
            // A foreign client could take a row while it moves, or when its own session dies.
            Some(rows) if rows.len() > 1 && !rows[0].row.is_own() => {
                "with ?table=, each name's row is locked in a transaction of its own; take one \
                 name, or leave out ?table="
            }
            Some(rows) => return Ok(Self { guard, rows }),
        };
        let message = format!("this guard has no transaction: {refusal}");
        Err(Error::new(ErrorKind::Unsupported, message))
    }

    /// The guard, for its token and its state.
    pub fn guard(&self) -> &Guard<N> {
        &self.guard
    }

    /// Runs one statement.
    ///
    /// After a `SELECT`, `INSERT`, `UPDATE`, `DELETE`, `REPLACE` or `WITH` that has no `@`, the
    /// connection goes on to serve other locks, along with any variable or temporary table that a
    /// trigger or a stored function has left in it. Other statements run as in [`sql`](Self::sql).
    ///
    /// # Errors
    ///
    /// As for [`sql`](Self::sql).
    ///
    /// # Cancel safety
    ///
    /// Dropping it midway loses the lock and rolls back.
    pub async fn execute<'q>(
        &mut self,
        query: impl Execute<'q, MySql>,
    ) -> Result<MySqlQueryResult, RunError<sqlx::Error>> {
        let (query, usage) = inspect(query).map_err(RunError::Work)?;
        let execute = async |db: &mut MySqlConnection| db.execute(query).await;
        self.work(usage, execute, breaks_connection).await
    }

    /// Like [`execute`](Self::execute), and returns the rows.
    ///
    /// ```no_run
    /// # use fencelock_mysql_pessimistic::Transaction;
    /// # async fn example(order: &mut Transaction) -> Result<(), Box<dyn std::error::Error>> {
    /// use sqlx::Row;
    ///
    /// for row in order.fetch_all(sqlx::query("SELECT count FROM stock")).await? {
    ///     println!("{} left", row.try_get::<i64, _>("count")?);
    /// }
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// As for [`sql`](Self::sql).
    ///
    /// # Cancel safety
    ///
    /// Dropping it midway loses the lock and rolls back.
    pub async fn fetch_all<'q>(
        &mut self,
        query: impl Execute<'q, MySql>,
    ) -> Result<Vec<MySqlRow>, RunError<sqlx::Error>> {
        let (query, usage) = inspect(query).map_err(RunError::Work)?;
        let fetch = async |db: &mut MySqlConnection| db.fetch_all(query).await;
        self.work(usage, fetch, breaks_connection).await
    }

    /// Lends the connection to `statement`, and then checks that the transaction is still open.
    ///
    /// The connection is closed after the transaction, so that nothing set in its session reaches
    /// another lock. That costs a login, which [`execute`](Self::execute) saves. sqlx's `begin` makes
    /// a savepoint, and savepoints last only within one call.
    ///
    /// The server ends a session that is silent for the ttl. With `?table=`, renewals run between
    /// these calls, so each must take less than two thirds of the ttl.
    ///
    /// # Errors
    ///
    /// [`RunError::Work`] with the statement's own error, which need not end the transaction.
    /// [`RunError::Lost`] if the lock is lost, and for every call after that.
    ///
    /// # Cancel safety
    ///
    /// Dropping it midway loses the lock and rolls back.
    pub async fn sql<T, E>(
        &mut self,
        statement: impl AsyncFnOnce(&mut MySqlConnection) -> Result<T, E>,
    ) -> Result<T, RunError<E>> {
        self.work(Usage::Lent, statement, |_| false).await
    }

    async fn work<T, E>(
        &mut self,
        usage: Usage,
        work: impl AsyncFnOnce(&mut MySqlConnection) -> Result<T, E>,
        breaks_connection: fn(&E) -> bool,
    ) -> Result<T, RunError<E>> {
        let work = self.rows[0].run(&self.rows[1..], usage, work, breaks_connection);
        match self.guard.held().while_held(work).await? {
            Some((Err(error), _)) => Err(RunError::Work(error)),
            Some((Ok(value), true)) => Ok(value),
            _ => Err(self.guard.lost().await.into()),
        }
    }

    /// Runs `work` and commits. If the work fails or the lock is lost, it rolls back.
    ///
    /// ```no_run
    /// # use fencelock_mysql_pessimistic::{Locks, Transaction};
    /// # async fn example(locks: Locks) -> Result<(), Box<dyn std::error::Error>> {
    /// let order = Transaction::new(locks.mutex("stock:7").lock().await?)?;
    /// let take_one = sqlx::query("UPDATE stock SET count = count - 1 WHERE id = 7 AND count > 0");
    /// let sold = order.run(async |tx| tx.execute(take_one).await).await?.rows_affected();
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// The work's error, [`RunError::Lost`], or [`RunError::Lock`] with an error of
    /// [`commit`](Self::commit).
    ///
    /// # Cancel safety
    ///
    /// Dropping it during the work rolls back. After that, as for [`commit`](Self::commit).
    pub async fn run<T, E>(
        mut self,
        work: impl AsyncFnOnce(&mut Self) -> Result<T, RunError<E>>,
    ) -> Result<T, RunError<E>> {
        let held = self.guard.held();
        match held.while_held(work(&mut self)).await? {
            Ok(value) => Ok(self.commit().await.map(|()| value)?),
            Err(error) => {
                let _ = self.rollback().await;
                Err(error)
            }
        }
    }

    /// Commits the work and the lock's release together, if the server still has every name.
    ///
    /// # Errors
    ///
    /// [`OutcomeUnknown`](ErrorKind::OutcomeUnknown) if the `COMMIT` was sent and neither
    /// confirmed nor refused within the ttl. After any other error nothing was committed.
    ///
    /// # Cancel safety
    ///
    /// If it is dropped, the lock is released, and the work may or may not be committed.
    pub async fn commit(self) -> Result<()> {
        let Self { guard, rows } = self;
        let (ttl, held) = (guard.ttl(), guard.held());
        let named = |error: Error| error.with_name(held.name());
        let awaited_by_close = rows[0].commits.token();
        let connection = held.while_held(rows[0].take_connection(&rows[1..])).await?;
        let (connection, usage) = connection.ok_or_else(|| named(lost()))?;
        let commit = Commit::take_over(rows, awaited_by_close);
        // The guard stops reporting the lock before the `COMMIT` frees it.
        guard.release().await?;
        commit.send(connection, usage, ttl).await.map_err(named)
    }

    /// Rolls back, and waits for the server to confirm it. See [`Guard::release`].
    ///
    /// # Errors
    ///
    /// As for [`Guard::release`].
    ///
    /// # Cancel safety
    ///
    /// If it is dropped, the work is rolled back and the lock released all the same.
    pub async fn rollback(self) -> Result<()> {
        self.guard.release().await
    }
}

impl<N> fmt::Debug for Transaction<N> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Transaction").field(&self.guard).finish()
    }
}
