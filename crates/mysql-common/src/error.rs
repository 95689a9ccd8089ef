//! Turns the driver's errors on the lock tables into fencelock's kinds, each with its remedy.

use fencelock_core::{Error, ErrorKind};
pub(crate) use fencelock_mysql_errors::DEADLOCK;
pub use fencelock_mysql_errors::error_number;
use fencelock_mysql_errors::{CONTENTION, Diagnosis, describe, diagnose, number};

pub(crate) const NULL_KEY: u16 = 1048;
/// The server is at its `max_prepared_stmt_count`.
pub(crate) const TOO_MANY_PREPARED: u16 = 1461;
/// The server's number for an insert that met its key.
pub const DUPLICATE_KEY: u16 = 1062;

pub(crate) fn from_driver(error: sqlx::Error) -> Error {
    let diagnosis = on_lock_tables(&error);
    describe("", error, diagnosis)
}

fn on_lock_tables(error: &sqlx::Error) -> Diagnosis {
    match number(error) {
        Some(1095) => (
            ErrorKind::PermissionDenied,
            "use the holder's account, or one that may kill other accounts' connections",
        ),
        Some(1142 | 1143 | 1227) => (
            ErrorKind::PermissionDenied,
            "grant SELECT, INSERT, UPDATE and DELETE on the lock tables, and either grant CREATE \
             or make them from the output of `fencelock schema`",
        ),
        // The next connection makes the table again, or upgrades it.
        Some(1054 | 1146) => (
            ErrorKind::Unreachable,
            "a lock table was dropped or replaced while in use",
        ),
        // The next connection prepares it again.
        Some(1243 | 1615) => (
            ErrorKind::Unreachable,
            "check that no proxy replaces the session, and that table_definition_cache is not full",
        ),
        Some(number) if CONTENTION.contains(&number) => (
            ErrorKind::Unreachable,
            "a table lock, a long transaction or a schema change is in the way; if it is a \
             backup's, give mysqldump --single-transaction, or keep the lock tables in a database \
             of their own",
        ),
        _ => diagnose(error),
    }
}

/// Whether a statement gave way to another transaction, or ran out of its time.
pub fn is_contention(error: &Error) -> bool {
    error_number(error).is_some_and(|number| CONTENTION.contains(&number))
}

pub(crate) fn read_only() -> Error {
    Error::new(
        ErrorKind::ReadOnly,
        "the MySQL server is read-only, as a replica is; connect to the primary",
    )
}
