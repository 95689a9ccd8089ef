//! Why a call to the fence failed, and what to do next.

use fencelock_core::{Error, ErrorKind};
use fencelock_fence::diagnose_usage;

use crate::error::{CONTENTION, describe, diagnose, state};

pub(super) fn from_driver(error: sqlx::Error) -> Error {
    let diagnosis = match (&*state(&error), &error) {
        ("3F000" | "42703" | "42P01", _) => (
            ErrorKind::Misconfigured,
            "check the names given to the fence, and their case",
        ),
        ("22003", _) => (
            ErrorKind::Misconfigured,
            "widen the column; a fence must be a BIGINT",
        ),
        ("42804" | "42883", _) | (_, sqlx::Error::Encode(_)) => (
            ErrorKind::InvalidInput,
            "give a key and a value of their columns' types; a fence must be a BIGINT",
        ),
        ("42501", _) => (
            ErrorKind::PermissionDenied,
            "grant SELECT and UPDATE on the table",
        ),
        // Not transient: the transaction takes no further statement.
        ("25P02" | "40001" | "40P01", _) => (
            ErrorKind::Other,
            "the whole transaction has failed, so start it again",
        ),
        (state, _) if CONTENTION.contains(&state) => (
            ErrorKind::Unreachable,
            "look for a long transaction on the row, or a schema change on the table",
        ),
        _ => diagnose_usage(&error).unwrap_or_else(|| diagnose(&error)),
    };
    describe("", error, diagnosis)
}
