//! What fencelock's two MySQL backends share.
//!
//! Depend on `fencelock-mysql-unique` or `fencelock-mysql-pessimistic` instead. They re-export
//! the parts of this crate that are meant for users, [`MySqlOptions`] and [`commit()`]. The rest
//! serves those two crates and may change in any release.
//!
//! It is the ledger's dialect for MySQL and MariaDB: `statements` has the SQL, `driver` runs it on
//! the sessions that `connector` opens, and `schema` makes the tables.

#[doc(hidden)]
pub mod schema;
#[doc(hidden)]
pub mod sql;

mod backend;
mod commit;
mod connector;
mod driver;
mod error;
mod login;
mod named_locks;
mod options;
mod script;
mod server;
mod settings;
mod statements;
mod url;
mod wake_ups;

pub use crate::backend::{MySqlBackend, Protocol};
pub use crate::commit::commit;
pub use crate::driver::{MySql, Session};
pub use crate::options::MySqlOptions;
#[doc(hidden)]
pub use crate::server::Family;

#[doc(hidden)]
pub type CommittedLease = fencelock_sql::CommittedLease<MySql>;
#[doc(hidden)]
pub type Connection = fencelock_sql::Connection<MySql>;
#[doc(hidden)]
pub type Database = fencelock_sql::Database<MySql>;
#[doc(hidden)]
pub type Ledger = fencelock_sql::Ledger<MySql>;
