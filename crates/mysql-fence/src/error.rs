//! Why a call to the fence failed, and what to do next.

use fencelock_core::{Error, ErrorKind};
use fencelock_fence::diagnose_usage;
use fencelock_mysql_errors::{CONTENTION, DEADLOCK, describe, diagnose, number};
use sqlx::error::BoxDynError;

/// With `innodb_snapshot_isolation`, MariaDB refuses a row that has changed since the
/// transaction's snapshot, and rolls back.
pub(crate) const ROW_CHANGED: u16 = 1020;

pub(crate) fn from_driver(error: sqlx::Error) -> Error {
    let diagnosis = match (number(&error), &error) {
        (Some(1054 | 1146), _) => (
            ErrorKind::Misconfigured,
            "check the names given to the fence",
        ),
        (Some(1264), _) => (
            ErrorKind::Misconfigured,
            "widen it; a fence must be a BIGINT",
        ),
        (Some(1142 | 1143), _) => (
            ErrorKind::PermissionDenied,
            "grant SELECT and UPDATE on the table",
        ),
        // Not transient: a statement repeated now would run outside the user's transaction.
        (Some(DEADLOCK | ROW_CHANGED), _) => (
            ErrorKind::Other,
            "the whole transaction was rolled back, so start it again",
        ),
        (Some(number), _) if CONTENTION.contains(&number) => (
            ErrorKind::Unreachable,
            "look for a long transaction on the row, or a schema change on the table",
        ),
        _ => diagnose_usage(&error).unwrap_or_else(|| diagnose(&error)),
    };
    describe("", error, diagnosis)
}

pub(crate) fn unencodable(cause: BoxDynError) -> Error {
    let diagnosis = (ErrorKind::InvalidInput, "check the key and the value");
    describe("", sqlx::Error::Encode(cause), diagnosis)
}
