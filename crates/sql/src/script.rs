//! What is sent to a server in one message, and what comes back.

use std::str::FromStr;
use std::time::Duration;

use fencelock_core::{Error, ErrorKind, Result, Token};

use crate::OwnerId;

/// Statements that leave in one message.
#[derive(Debug, Default)]
pub struct Script(Vec<String>);

impl Script {
    /// The statements, in order.
    pub fn statements(&self) -> &[String] {
        &self.0
    }

    /// Adds a statement, and gives the index of its reply.
    pub fn push(&mut self, statement: String) -> usize {
        self.0.push(statement);
        self.0.len() - 1
    }

    /// Adds statements that share one commit, and gives the index of the first one's reply.
    pub(crate) fn commit(&mut self, writes: Vec<String>) -> usize {
        let are_several = writes.len() > 1;
        self.0.extend(are_several.then(|| "BEGIN".to_owned()));
        let first = self.0.len();
        self.0.extend(writes);
        self.0.extend(are_several.then(|| "COMMIT".to_owned()));
        first
    }

    pub(crate) fn transaction(writes: Vec<String>) -> Self {
        let mut script = Self::default();
        script.commit(writes);
        script
    }
}

impl From<String> for Script {
    fn from(statement: String) -> Self {
        Self(vec![statement])
    }
}

impl From<Vec<String>> for Script {
    fn from(statements: Vec<String>) -> Self {
        Self(statements)
    }
}

/// The results of a script, statement by statement.
#[derive(Debug)]
pub struct Replies(pub Vec<Reply>);

impl Replies {
    /// The result of the statement with this index.
    pub fn get(&self, statement: usize) -> Result<&Reply> {
        self.0.get(statement).ok_or_else(unexpected)
    }

    /// The result of the last statement.
    pub fn last(&self) -> Result<&Reply> {
        self.0.last().ok_or_else(unexpected)
    }
}

/// The result of one statement.
#[derive(Debug)]
pub struct Reply {
    /// What it selected.
    pub rows: Vec<Row>,
    /// How many rows a write matched, changed or not.
    pub matched: u64,
    /// The number that an insert reports, where the protocol has one, and otherwise zero.
    pub insert_id: u64,
}

impl Reply {
    /// The row of a statement that always returns one.
    pub fn row(&self) -> Result<&Row> {
        self.rows.first().ok_or_else(unexpected)
    }

    /// The holders among rows of an owner and a token.
    pub fn holders(&self) -> Result<Vec<(OwnerId, Token)>> {
        let holder = |row: &Row| Ok(Some(row.owner(0)?).zip(row.token(1)?));
        let holders = self.rows.iter().map(holder);
        holders.filter_map(Result::transpose).collect()
    }
}

/// One row, with bytes as they are and all else as text. Servers disagree on the types of
/// expressions, so those are left out.
#[derive(Debug)]
pub struct Row(pub Vec<Option<Vec<u8>>>);

impl Row {
    /// Whether the column is null.
    pub fn is_null(&self, column: usize) -> bool {
        matches!(self.0.get(column), Some(None))
    }

    /// A column that is not null.
    pub fn bytes(&self, column: usize) -> Result<&[u8]> {
        let value = self.0.get(column).and_then(Option::as_deref);
        value.ok_or_else(unexpected)
    }

    /// Bytes that should be UTF-8.
    pub fn text(&self, column: usize) -> Result<String> {
        Ok(String::from_utf8_lossy(self.bytes(column)?).into_owned())
    }

    /// A number.
    pub fn number<T: FromStr>(&self, column: usize) -> Result<T> {
        let digits = String::from_utf8_lossy(self.bytes(column)?);
        digits.parse().map_err(|_| unexpected())
    }

    /// A number, or null.
    pub fn optional<T: FromStr>(&self, column: usize) -> Result<Option<T>> {
        let number = (!self.is_null(column)).then(|| self.number(column));
        number.transpose()
    }

    /// A truth value or a setting, which is set unless it is one of the servers' words for false.
    pub fn flag(&self, column: usize) -> Result<bool> {
        Ok(!matches!(self.bytes(column)?, b"0" | b"f" | b"OFF"))
    }

    /// A count of microseconds; zero if it is negative.
    pub(crate) fn duration(&self, column: usize) -> Result<Duration> {
        let micros = self.number::<i64>(column)?;
        Ok(Duration::from_micros(micros.try_into().unwrap_or(0)))
    }

    pub(crate) fn owner(&self, column: usize) -> Result<OwnerId> {
        self.bytes(column)?.try_into().map_err(|_| unexpected())
    }

    pub(crate) fn token(&self, column: usize) -> Result<Option<Token>> {
        stored_token(self.number(column)?)
    }
}

/// The value of a row's `token`, in which zero stands for a waiter.
pub fn stored_token(value: u64) -> Result<Option<Token>> {
    match value {
        0 => Ok(None),
        token => Token::new(token).map(Some).ok_or_else(unexpected),
    }
}

/// The error for a reply that no supported server sends.
pub fn unexpected() -> Error {
    Error::new(
        ErrorKind::Other,
        "the database sent an unexpected reply; check that no proxy rewrites or splits statements",
    )
}
