//! Writing scripts, and reading their replies.

use std::fmt;
use std::time::Duration;

use fencelock_core::{Error, ErrorKind, Result, Token};
use futures_util::TryStreamExt;
use sqlx::mysql::MySqlRow;
use sqlx::{AssertSqlSafe, Decode, Either, Executor, MySql, MySqlConnection};

pub use crate::error::{DUPLICATE_KEY, error_number, is_contention};
use crate::error::{from_driver, read_only};

/// The server's clock, in microseconds since the epoch, whatever the session's time zone.
pub const CLOCK: &str = "TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6))";

/// Ends a `SELECT` that takes a shared lock. Each server skips the other's comment.
pub const FOR_SHARE: &str = "/*!80000 FOR SHARE */ /*M! LOCK IN SHARE MODE */";

/// Bytes as a hex literal.
#[derive(Clone, Copy, Debug)]
pub struct Hex<'a>(pub &'a [u8]);

impl fmt::Display for Hex<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "X'{}'", hex::encode(self.0))
    }
}

/// Values joined by commas.
pub fn list<T: fmt::Display>(values: impl IntoIterator<Item = T>) -> String {
    let values: Vec<_> = values.into_iter().map(|value| value.to_string()).collect();
    values.join(", ")
}

/// A table's or a column's name in backticks.
pub fn identifier(name: &str) -> Result<String> {
    let plain = |c: char| c.is_alphanumeric() || "_$-".contains(c);
    if (1..=64).contains(&name.chars().count()) && name.chars().all(plain) {
        return Ok(format!("`{name}`"));
    }
    Err(Error::new(
        ErrorKind::InvalidInput,
        format!("{name:?} cannot name a table or a column; use 1 to 64 letters, digits, _, $ or -"),
    ))
}

/// The result of one statement.
#[derive(Debug, Default)]
pub struct Reply {
    pub rows: Vec<Row>,
    /// The rows that the statement matched.
    pub matched: u64,
}

impl Reply {
    /// The row of a statement that always returns one.
    pub fn row(&self) -> Result<&Row> {
        self.rows.first().ok_or_else(unexpected)
    }
}

/// The results of a script, statement by statement.
#[derive(Debug)]
pub struct Replies(Vec<Reply>);

impl Replies {
    pub fn get(&self, statement: usize) -> Result<&Reply> {
        self.0.get(statement).ok_or_else(unexpected)
    }

    pub fn last(&self) -> Result<&Reply> {
        self.0.last().ok_or_else(unexpected)
    }
}

/// One row of text.
#[derive(Debug)]
pub struct Row(MySqlRow);

impl Row {
    /// The servers disagree on the types of expressions, so only the text is looked at.
    pub fn get<'a, T: Decode<'a, MySql>>(&'a self, column: usize) -> Result<T> {
        sqlx::Row::try_get_unchecked(&self.0, column).map_err(from_driver)
    }

    /// Bytes that should be UTF-8.
    pub fn text(&self, column: usize) -> Result<String> {
        Ok(String::from_utf8_lossy(self.get(column)?).into_owned())
    }

    /// A count of microseconds; zero if it is negative.
    pub fn duration(&self, column: usize) -> Result<Duration> {
        let micros = self.get::<i64>(column)?;
        Ok(Duration::from_micros(micros.try_into().unwrap_or(0)))
    }

    pub fn owner(&self, column: usize) -> Result<[u8; 16]> {
        self.get::<&[u8]>(column)?
            .try_into()
            .map_err(|_| unexpected())
    }

    /// `None` for zero, which stands for no token.
    pub fn token(&self, column: usize) -> Result<Option<Token>> {
        match self.get(column)? {
            0 => Ok(None),
            token => Token::new(token).map(Some).ok_or_else(unexpected),
        }
    }

    /// Fails if the column, which holds `@@global.read_only`, is set. The server itself lets an
    /// administrator write to a replica.
    pub fn require_writable(&self, column: usize) -> Result<()> {
        match self.get::<&[u8]>(column)? {
            b"0" | b"OFF" => Ok(()),
            _ => Err(read_only()),
        }
    }
}

/// Sends `sql` in one piece. The server stops at the first statement that fails.
pub async fn run(connection: &mut MySqlConnection, sql: String) -> Result<Replies> {
    let mut stream = connection.fetch_many(AssertSqlSafe(sql));
    let (mut replies, mut rows) = (Vec::new(), Vec::new());
    while let Some(item) = stream.try_next().await.map_err(from_driver)? {
        match item {
            Either::Right(row) => rows.push(Row(row)),
            Either::Left(done) => replies.push(Reply {
                rows: std::mem::take(&mut rows),
                matched: done.rows_affected(),
            }),
        }
    }
    Ok(Replies(replies))
}

/// A reply that no supported server sends.
pub fn unexpected() -> Error {
    Error::new(
        ErrorKind::Other,
        "MySQL sent an unexpected reply; check that no proxy rewrites or splits statements",
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_text_becomes_hex() {
        assert_eq!(Hex(b"'; --\0\xff").to_string(), "X'273b202d2d00ff'");
        assert_eq!(Hex(b"").to_string(), "X''");
    }

    #[test]
    fn an_identifier_cannot_leave_its_quotes() {
        assert_eq!(identifier("resource_lock").unwrap(), "`resource_lock`");
        for name in ["", "a`b", "a b", "a;b", "a.b", "a\0", &"x".repeat(65)] {
            assert!(identifier(name).is_err(), "{name:?}");
        }
    }
}
