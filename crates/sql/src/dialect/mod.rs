//! What a kind of server gives the ledger: a way to run scripts, and the statements for them.
//!
//! The ledger itself writes only `BEGIN`, `COMMIT` and `SELECT 1`. Of the statements:
//!
//! - Each string is one whole statement, with its values as literals. It runs under
//!   `READ COMMITTED`, and reads the server's clock no earlier than its own start.
//! - A write changes nothing on a read-only server, even for an administrator.
//! - A write locks only the rows that it names.
//! - Times and durations are counts of microseconds. The empty name belongs to the recovery record.

mod driver;
mod leases;
mod lists;
mod markers;
mod recovery;

pub use self::driver::{Driver, Purpose, Waiter, WakeUps, Woken};
pub use self::leases::{Acquire, Draw, Key, LeaseStatements, Terms};
pub use self::lists::{joined, list};
pub use self::markers::MarkerStatements;
pub use self::recovery::{RecoveryStatements, Stamped};

/// A driver with all of its statements.
pub trait Dialect: Driver + LeaseStatements + MarkerStatements + RecoveryStatements {}

impl<D: Driver + LeaseStatements + MarkerStatements + RecoveryStatements> Dialect for D {}
