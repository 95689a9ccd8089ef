//! Sends a script with sqlx, and collects its replies.

use fencelock_core::{Error, ErrorKind, Result};
use fencelock_sql::{Replies, Reply, Row};
use futures_util::TryStreamExt;
use sqlx::{AssertSqlSafe, Either, Executor, MySqlConnection, Row as _};

use crate::error::from_driver;

/// The most that the replies to one script may take in memory.
const REPLY_BYTES: usize = 128 << 20;

/// Sends `sql` in one piece. The server stops at the first statement that fails.
pub(crate) async fn run(connection: &mut MySqlConnection, sql: String) -> Result<Replies> {
    let mut stream = connection.fetch_many(AssertSqlSafe(sql));
    let (mut replies, mut rows, mut bytes) = (Vec::new(), Vec::new(), 0);
    while let Some(item) = stream.try_next().await.map_err(from_driver)? {
        bytes += size_of::<Reply>();
        match item {
            Either::Right(row) => {
                let values = (0..row.len()).map(|column| row.try_get_unchecked(column));
                let row = Row(values.collect::<Result<_, _>>().map_err(from_driver)?);
                bytes += size_of_val(&*row.0) + row.0.iter().flatten().map(Vec::len).sum::<usize>();
                rows.push(row);
            }
            Either::Left(done) => replies.push(Reply {
                rows: std::mem::take(&mut rows),
                matched: done.rows_affected(),
                insert_id: done.last_insert_id(),
            }),
        }
        if bytes > REPLY_BYTES {
            let message = format!(
                "MySQL's reply is longer than {} MiB; check the server, and any proxy in front of it",
                REPLY_BYTES >> 20
            );
            return Err(Error::new(ErrorKind::Other, message));
        }
    }
    Ok(Replies(replies))
}
