//! Sends statements in one message, with the settings that they need.
//!
//! A role or a database may default to anything, and a pooler keeps no `SET`, so each transaction
//! sets its own. The next message may reach another session, so none relies on an earlier one.

use std::sync::LazyLock;

use fencelock_core::Result;
use fencelock_sql::dialect::list;
use fencelock_sql::{Replies, Reply, Row};
use futures_util::TryStreamExt;
use sqlx::postgres::PgRow;
use sqlx::{AssertSqlSafe, Either, Executor, PgConnection, Row as _, TypeInfo, ValueRef};

use crate::error::{from_driver, state};

const ISOLATION: &str = "SET TRANSACTION ISOLATION LEVEL READ COMMITTED";

/// sqlx cannot cancel a statement, so the server ends one that its caller has given up.
const SETTINGS: [(&str, &str); 4] = [
    ("statement_timeout", "5s"),
    ("lock_timeout", "0"),
    ("bytea_output", "hex"),
    ("synchronous_commit", "on"),
];

static SET_ALL: LazyLock<String> = LazyLock::new(|| settings_with(&[]));

const NOT_PREPARED: &str = "26000";

/// What to send, and whether its reply stands for that of one of the caller's statements.
type Framed<'a> = Vec<(&'a str, bool)>;

/// A late `BEGIN` takes in the statements before it. If one of those fails, the session is then in no
/// transaction, where after an early `BEGIN` it would keep a pooler's connection until a `ROLLBACK`.
const END: [&str; 2] = ["BEGIN", "COMMIT"];

/// The statement that gives a transaction its settings, and `more`.
pub(crate) fn settings_with(more: &[(&str, &str)]) -> String {
    let call = |(name, value): &(&str, &str)| format!("set_config('{name}', '{value}', true)");
    format!(
        "SELECT concat({})",
        list(SETTINGS.iter().chain(more).map(call))
    )
}

/// Gives one reply for each statement. The server stops at the first that fails.
pub(crate) async fn run(connection: &mut PgConnection, statements: &[String]) -> Result<Replies> {
    let replies = send(connection, &frame(statements, &SET_ALL)).await;
    replies.map_err(from_driver)
}

/// The same for statements that are prepared, as their `settings` are. Those come first, so a session
/// that lacks them has done nothing. They are then sent again, in one message with the `preparation`.
pub(crate) async fn run_prepared(
    connection: &mut PgConnection,
    statements: &[String],
    settings: &str,
    preparation: &str,
) -> Result<Replies> {
    let framed = frame(statements, settings);
    let replies = match send(connection, &framed).await {
        Err(error) if state(&error) == NOT_PREPARED => {
            let prepare = [&SET_ALL, preparation, END[0], END[1]].map(|it| (it, false));
            send(connection, &[&prepare[..], &framed].concat()).await
        }
        replies => replies,
    };
    replies.map_err(from_driver)
}

async fn send(connection: &mut PgConnection, framed: &[(&str, bool)]) -> sqlx::Result<Replies> {
    let sql = Vec::from_iter(framed.iter().map(|(statement, _)| *statement)).join(";");
    let mut stream = connection.fetch_many(AssertSqlSafe(sql));
    let mut are_wanted = framed.iter().map(|(_, is_wanted)| *is_wanted);
    let (mut replies, mut rows) = (Vec::new(), Vec::new());
    while let Some(item) = stream.try_next().await? {
        match item {
            Either::Right(row) => rows.push(values(&row)?),
            Either::Left(done) => {
                let (rows, matched) = (std::mem::take(&mut rows), done.rows_affected());
                if are_wanted.next() == Some(true) {
                    replies.push(Reply {
                        rows,
                        matched,
                        insert_id: 0,
                    });
                }
            }
        }
    }
    Ok(Replies(replies))
}

/// Neighbouring reads share a transaction, as do neighbouring writes. So little is sent while a lock
/// is held, which a client that has stopped reading could otherwise keep.
fn frame<'a>(statements: &'a [String], settings: &'a str) -> Framed<'a> {
    let is_read =
        |it: &String| it.starts_with("SELECT") || it.starts_with("EXECUTE fencelock_read");
    let mut framed = Vec::new();
    for mut group in statements.chunk_by(|a, b| is_read(a) == is_read(b)) {
        let has_own_ends = group[0] == "BEGIN";
        if let (true, [_begin, writes @ .., _commit]) = (has_own_ends, group) {
            group = writes;
        }
        framed.extend([(ISOLATION, false), (settings, has_own_ends)]);
        framed.extend(group.iter().map(|statement| (&**statement, true)));
        framed.extend([(END[0], false), (END[1], has_own_ends)]);
    }
    // The end of the message commits the last transaction.
    while framed.last().is_some_and(|(_, is_wanted)| !is_wanted) {
        framed.pop();
    }
    framed
}

fn values(row: &PgRow) -> sqlx::Result<Row> {
    let value = |column| match row.try_get_raw(column)?.type_info().name() {
        "BYTEA" => row.try_get(column),
        _ => Ok((row.try_get_unchecked::<Option<String>, _>(column)?).map(String::into_bytes)),
    };
    (0..row.len()).map(value).collect::<Result<_, _>>().map(Row)
}
