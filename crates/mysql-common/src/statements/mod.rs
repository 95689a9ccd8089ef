//! The ledger's statements, for MySQL and MariaDB. Each server skips the other's `/*!` or `/*M!`.
//!
//! A read-only server lets an administrator write, so each statement that writes checks for itself.
//! Those that lock several rows force the primary key: a scan would wait for other owners' rows.
//! The column `beat` holds a request's serial.

mod acquire;
mod commit;
mod leases;
mod markers;
mod recovery;
mod rows;

pub(crate) use self::acquire::ACQUIRE_ONE;
pub(crate) use self::commit::commit_if_held;
pub(crate) use self::leases::read_row;
pub use self::leases::{held_row, release_with_commit};
