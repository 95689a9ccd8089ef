//! The errors of sqlx itself that mean the same to every fence.

use fencelock_core::ErrorKind;

/// The kind and the remedy of an error about the user's pool, or the type that a value is read as.
pub fn diagnose_usage(error: &sqlx::Error) -> Option<(ErrorKind, &'static str)> {
    Some(match error {
        sqlx::Error::ColumnDecode { .. } => (ErrorKind::InvalidInput, "read it as another type"),
        // sqlx reports a server that is down in this way too.
        sqlx::Error::PoolTimedOut => (
            ErrorKind::Unreachable,
            "check that the server is up, and that the pool has a connection to spare",
        ),
        sqlx::Error::PoolClosed => (
            ErrorKind::Closed,
            "close the pool only after `Locks::close` has returned",
        ),
        _ => return None,
    })
}
