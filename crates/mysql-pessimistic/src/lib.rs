//! Fair, fenced distributed locks on MySQL's or MariaDB's row locks. A holder pins a connection,
//! and may run its own SQL in the lock's [`Transaction`].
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
//!
//! # The protocol
//!
//! 1. **Lock** is `SELECT … FOR UPDATE` of the name's row, in an open transaction. An empty result
//!    is no lock: a missing row is committed first, and rows that nobody locks are swept.
//! 2. The **token** is read once the row is locked: a committed base, plus how far the server's
//!    `UUID_SHORT()` has counted since. A session uses no base older than itself, so a restart repeats none.
//! 3. **Expiry** is the session's `wait_timeout`. A **renewal** restarts it, and proves by a
//!    savepoint that the transaction is still the first one. **Release** ends the transaction.
//! 4. A waiter blocks on the row for 50 ms, and then commits a **ticket**, which keeps its place.
//!    Whoever gets the row while another's ticket is first gives it back.
//! 5. **Readers and permits** are tickets that stay. One holds once it is admitted and has then
//!    locked the row for a moment, which shows that no exclusive holder is left.
//! 6. A holder describes itself in a **notice** that it never commits, and that `status` reads.
//!
//! A lock lives in its connection. If that is reset or killed, the lock is free before its holder
//! knows, and only the token protects the data.

mod announcer;
mod attempt;
mod epoch;
mod existing_table;
mod holding;
mod inspect;
mod lease;
mod mysql_pessimistic;
mod notice;
mod row;
mod schema;
mod session;
mod transaction;

pub use fencelock_core::*;
pub use fencelock_mysql_common::{MySqlFence, MySqlOptions};
/// The driver, whose types appear in this crate's API. A new major version of it is one of ours.
pub use sqlx;

pub use crate::mysql_pessimistic::MySqlPessimistic;
pub use crate::transaction::Transaction;
