//! The row that an exclusive holder locks, and the statements on it.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use fencelock_mysql_common::pool::Dialect;
use fencelock_mysql_common::sql::{FOR_SHARE, Hex};

/// It displays as `table WHERE condition`.
#[derive(Clone, Debug)]
pub(crate) struct LockRow {
    /// The name of its lease.
    pub(crate) name: Arc<str>,
    /// `table WHERE condition`, for a row of the user's table.
    existing: Option<Arc<str>>,
}

impl LockRow {
    pub(crate) fn own(name: &str) -> Self {
        Self {
            name: name.into(),
            existing: None,
        }
    }

    pub(crate) fn existing(name: &str, table_and_condition: String) -> Self {
        Self {
            name: name.into(),
            existing: Some(table_and_condition.into()),
        }
    }

    pub(crate) fn is_own(&self) -> bool {
        self.existing.is_none()
    }

    fn hex(&self) -> Hex<'_> {
        Hex(self.name.as_bytes())
    }

    /// The named lock that a session holds along with the row, by which others find that session.
    /// Such names belong to the whole server.
    pub(crate) fn tag(&self) -> String {
        format!(
            "CONCAT('fencelock:row:', LEFT(SHA2(CONCAT(HEX(DATABASE()), '/', HEX({})), 256), 48))",
            self.hex()
        )
    }

    /// Adds the row of our own table in the open transaction, so that a rollback leaves nothing. It
    /// does not wait for an earlier holder's session.
    pub(crate) fn add(&self) -> Option<String> {
        self.is_own().then(|| {
            format!(
                "INSERT INTO fencelock_locks (name) SELECT {} FROM DUAL
                 WHERE IS_FREE_LOCK({}) AND NOT @@global.read_only
                 ON DUPLICATE KEY UPDATE name = name",
                self.hex(),
                self.tag()
            )
        })
    }

    /// Keeps the row of our own table out of a commit.
    pub(crate) fn remove(&self) -> Option<String> {
        self.is_own().then(|| format!("DELETE FROM {self}"))
    }

    /// Waits for the row, and fails if that takes longer than `limit`.
    pub(crate) fn lock_within(&self, dialect: Dialect, limit: Duration) -> String {
        format!("{} 1 FROM {self} FOR UPDATE", dialect.select_within(limit))
    }

    /// Returns one row, and takes the tag, if it got the row. It does not wait for that.
    pub(crate) fn try_lock(&self) -> String {
        format!(
            "SELECT GET_LOCK({}, 1) AS tagged FROM {self} FOR UPDATE SKIP LOCKED",
            self.tag()
        )
    }

    /// Returns one row if the row exists, locked or not.
    pub(crate) fn look(&self) -> String {
        format!("SELECT 1 FROM {self}")
    }

    /// Three statements, which return a row if it exists, if it is not locked, and if a fencelock
    /// client has it.
    pub(crate) fn probe(&self) -> String {
        let (look, tag) = (self.look(), self.tag());
        format!(
            "{look}; {look} {FOR_SHARE} SKIP LOCKED; SELECT 1 FROM DUAL WHERE NOT IS_FREE_LOCK({tag})"
        )
    }
}

impl fmt::Display for LockRow {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.existing {
            Some(place) => f.write_str(place),
            None => write!(f, "fencelock_locks WHERE name = {}", self.hex()),
        }
    }
}
