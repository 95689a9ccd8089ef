//! What fencelock's two MySQL backends share.
//!
//! Depend on `fencelock-mysql-unique` or `fencelock-mysql-pessimistic` instead. They re-export
//! the two parts of this crate that are meant for users, [`MySqlOptions`] and [`MySqlFence`]. The
//! rest serves those two crates and may change in any release.
//!
//! Every operation is one script of SQL: it is sent in one piece, and the server runs it to its
//! `COMMIT` without the client, so a frozen client holds up nobody. A script writes names and
//! labels as hex literals, which no SQL mode or character set can reinterpret.

#[doc(hidden)]
pub mod ledger;
#[doc(hidden)]
pub mod pool;
#[doc(hidden)]
pub mod schema;
#[doc(hidden)]
pub mod sql;
#[doc(hidden)]
pub mod store;

mod connector;
mod error;
mod fence;
mod markers;
mod options;
mod record;
mod server;
mod settings;
mod sweep;
mod upgrade;

pub use crate::fence::MySqlFence;
pub use crate::options::MySqlOptions;
