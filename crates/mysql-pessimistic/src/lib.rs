//! Fair, fenced distributed locks on MySQL's or MariaDB's row locks. A holder pins a connection,
//! and may run its own SQL in the lock's [`Transaction`].
//!
//! 1. **Lock** takes the committed lease of mysql-unique, with its queue, its token and its recovery.
//!    That alone keeps out the clients of both backends, and is all that a reader or a permit has.
//! 2. An exclusive holder then locks the name's **row** `FOR UPDATE`, in an open transaction. If an
//!    earlier holder's session still has the row, it kills that session.
//! 3. **Renewal** is the lease's. It also restarts the session's `wait_timeout`, and proves by a
//!    savepoint that the transaction is still the first one.
//! 4. **Release** rolls back, and deletes the lease. A [`Transaction`] instead deletes the lease
//!    inside the transaction, so its work commits only if the lease was still held.
//! 5. A connection that **dies** rolls the work back, but the lease stays, so no rival is let in.
//!
//! ```no_run
//! use fencelock_mysql_pessimistic::{Locks, MySqlPessimistic};
//!
//! # async fn example() -> fencelock_mysql_pessimistic::Result<()> {
//! let url = "mysql+pessimistic://app:secret@127.0.0.1/shop";
//! let locks = Locks::new(MySqlPessimistic::connect(url).await?);
//! let guard = locks.mutex("invoice:42").lock().await?;
//! println!("holding with token {}", guard.token());
//! guard.release().await
//! # }
//! ```

mod attempt;
mod commit;
mod existing_table;
mod lease;
mod locked_row;
mod protocol;
mod row;
mod session;
mod statement;
mod transaction;

#[cfg(feature = "cron")]
pub use fencelock_core::Cron;
pub use fencelock_core::{
    Election, Error, ErrorKind, Finding, ForceRelease, Guard, Held, Holder, InMemory, JobRun,
    JobStatus, LastRun, Leader, Leadership, Locks, Mode, Mutex, Once, OncePer, One, OtherHolder,
    Outcome, PeriodRun, Result, RunError, RunState, RwLock, Semaphore, Several, Status, Token,
    Verdict,
};
pub use fencelock_mysql_common::{MySqlBackend, MySqlOptions};
pub use fencelock_mysql_fence::{MySqlFence, PooledFence};
/// The driver, whose types appear in this crate's API. A new major version of it is one of ours.
pub use sqlx;

pub use crate::transaction::Transaction;

/// The backend whose lock is a committed lease, and a row lock in an open transaction. It takes
/// `mysql+pessimistic://user:password@host:port/database`, with `?table=` to lock the rows of an
/// existing table. Clones share its connections.
///
/// ```no_run
/// # use fencelock_mysql_pessimistic::{Locks, MySqlOptions, MySqlPessimistic, Result};
/// # async fn example(pool: sqlx::MySqlPool) -> Result<()> {
/// let options = MySqlOptions::from((*pool.connect_options()).clone()).table("resource_lock");
/// let locks = Locks::new(MySqlPessimistic::connect_with(options).await?);
/// # Ok(()) }
/// ```
///
/// ```
/// # use fencelock_mysql_pessimistic::MySqlPessimistic;
/// let ddl = MySqlPessimistic::schema("mysql+pessimistic://host/shop").unwrap();
/// assert!(ddl.starts_with("CREATE TABLE IF NOT EXISTS fencelock_locks"));
/// ```
pub type MySqlPessimistic = MySqlBackend<protocol::Pessimistic>;
