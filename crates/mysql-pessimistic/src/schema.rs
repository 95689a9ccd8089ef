use std::borrow::Cow;

use fencelock_mysql_common::schema::{Schema, Table};

const LOCKS: Table = Table {
    name: Cow::Borrowed("fencelock_locks"),
    ddl: Some(include_str!("tables/locks.sql")),
    columns: &[("name", "varbinary(255)")],
    upgraded_columns: &[],
    unique_keys: &["name"],
};

/// The tables of a backend that locks its own rows, or those of the user's table `existing`.
pub(crate) fn schema(existing: Option<&str>) -> Schema {
    Schema::new(Some(existing.map_or(LOCKS, |name| Table {
        name: Cow::Owned(name.to_owned()),
        ddl: None,
        columns: &[("resource_name", "varchar"), ("id", "")],
        upgraded_columns: &[],
        unique_keys: &["id", "resource_name"],
    })))
}
