//! Which of the holder's statements are *plain*: they read or write rows, and can neither commit nor
//! change the session. sqlx cannot reset a session, so after any other it is closed.

use sqlx::error::BoxDynError;
use sqlx::mysql::{MySqlArguments, MySqlStatement};
use sqlx::{Execute, MySql, SqlStr};

const PLAIN_VERBS: [&str; 6] = ["SELECT", "INSERT", "UPDATE", "DELETE", "REPLACE", "WITH"];

/// What the holder has done with the session.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Usage {
    Nothing,
    /// It has run only plain statements, so the session can serve another lock.
    Plain,
    /// It has had the connection, and may have changed the session in any way.
    Lent,
}

/// A query that was taken apart, as sqlx shows its text in no other way.
pub(crate) struct Statement {
    sql: SqlStr,
    arguments: Option<MySqlArguments>,
    persistent: bool,
}

/// The same query, and what it does to the session.
pub(crate) fn inspect<'q>(mut query: impl Execute<'q, MySql>) -> sqlx::Result<(Statement, Usage)> {
    let statement = Statement {
        arguments: query.take_arguments().map_err(sqlx::Error::Encode)?,
        persistent: query.persistent(),
        sql: query.sql(),
    };
    let usage = match is_plain(statement.sql.as_str()) {
        true => Usage::Plain,
        false => Usage::Lent,
    };
    Ok((statement, usage))
}

/// After such an error, as for a missing argument, sqlx waits for a reply that never comes.
pub(crate) fn breaks_connection(error: &sqlx::Error) -> bool {
    matches!(error, sqlx::Error::Protocol(_))
}

/// It does not parse, so an `@` or a `;` counts inside quotes too.
fn is_plain(sql: &str) -> bool {
    let sql = sql.trim().trim_end_matches(';');
    let verb = sql.split_ascii_whitespace().next().unwrap_or_default();
    PLAIN_VERBS.iter().any(|it| it.eq_ignore_ascii_case(verb)) && !sql.contains(['@', ';'])
}

impl Execute<'_, MySql> for Statement {
    fn sql(self) -> SqlStr {
        self.sql
    }

    fn statement(&self) -> Option<&MySqlStatement> {
        None
    }

    fn take_arguments(&mut self) -> Result<Option<MySqlArguments>, BoxDynError> {
        Ok(self.arguments.take())
    }

    fn persistent(&self) -> bool {
        self.persistent
    }
}

#[test]
fn only_a_lone_statement_on_rows_is_plain() {
    for sql in ["UPDATE t SET n = ?", "\n  select\n* from t;\n"] {
        assert!(is_plain(sql), "{sql}");
    }
    for sql in [
        "",
        "SET time_zone = '+01:00'",
        "CALL p()",
        "USE other",
        "SELECT 1 INTO @n",
        "SELECT 1; COMMIT",
        "/*! COMMIT -- */ SELECT 1",
    ] {
        assert!(!is_plain(sql), "{sql}");
    }
}
