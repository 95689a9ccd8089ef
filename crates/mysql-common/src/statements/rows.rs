//! The conditions that find rows by their keys.

use fencelock_core::Token;
use fencelock_sql::dialect::Key;

use crate::sql::{Hex, joined};

pub(super) fn key(row: &Key<'_>) -> String {
    format!("name = {} AND owner = {}", Hex(row.name), Hex(row.owner))
}

pub(super) fn any_granted(rows: &[(Key<'_>, Token)]) -> String {
    let rows = rows
        .iter()
        .map(|(row, token)| format!("{} AND token = {token}", key(row)));
    joined(rows, " OR ")
}
