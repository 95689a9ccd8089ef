//! One attempt to lock a row, by the owner that holds its lease.

use std::sync::Arc;
use std::time::{Duration, Instant};

use fencelock_core::backend::Request;
use fencelock_core::{Error, ErrorKind, Result};
use fencelock_mysql_common::sql::is_contention;
use fencelock_mysql_common::{Connection, Ledger};
use tokio::sync::oneshot;
use tokio::time::{sleep, timeout};

use crate::row::LockRow;
use crate::session::{FOR_THE_HOLDER, SAVEPOINT, last_for, pin, roll_back};

/// How long an unanswered first try keeps its connection.
const FIRST_TRY_LIMIT: Duration = Duration::from_secs(6);

/// How long a killed session is given to roll back, and how often the row is tried meanwhile.
const KILL_PATIENCE: Duration = Duration::from_millis(500);
const KILL_POLL: Duration = Duration::from_millis(5);

pub(crate) enum Outcome {
    /// This session's transaction has the row. Dropping it frees the row.
    Locked(Box<Connection>),
    /// Another transaction has the row.
    Taken,
    /// The row of the user's table was deleted or renamed.
    Missing,
}

/// It is one round trip if the row is free. It blocks on a row of the user's for at most `wait`.
pub(crate) async fn attempt(
    ledger: Arc<Ledger>,
    row: LockRow,
    request: Request,
    wait: Duration,
) -> Result<Outcome> {
    let (mut connection, locked) = first_try(ledger.clone(), row.clone(), request.ttl()).await?;
    if locked || insist(&ledger, &mut connection, &row, &request, wait).await? {
        return Ok(Outcome::Locked(Box::new(connection)));
    }
    let exists = row.is_own() || !connection.run(row.look()).await?.last()?.rows.is_empty();
    roll_back(&mut connection).await?;
    connection.hand_back();
    Ok(if exists {
        Outcome::Taken
    } else {
        Outcome::Missing
    })
}

/// Locks one more row of our own table in the transaction of `connection`, and says whether it did.
pub(crate) async fn lock_too(
    ledger: &Ledger,
    connection: &mut Connection,
    row: &LockRow,
    request: &Request,
) -> Result<bool> {
    Ok(lock(connection, row, request.ttl(), row.add()).await?
        || insist(ledger, connection, row, request, Duration::ZERO).await?)
}

/// Tries again for a row that was taken. An earlier holder's session can outlast its lease, as after
/// a break or on a dead link, and is ended.
async fn insist(
    ledger: &Ledger,
    connection: &mut Connection,
    row: &LockRow,
    request: &Request,
    wait: Duration,
) -> Result<bool> {
    let owner = *request.owner().as_bytes();
    if row.end_session(ledger.database(), owner).await? {
        let killed = Instant::now();
        while killed.elapsed() < KILL_PATIENCE {
            sleep(KILL_POLL).await;
            if lock(connection, row, request.ttl(), row.add()).await? {
                return Ok(true);
            }
        }
    }
    let block = || row.lock_within(connection.session.family, wait);
    let first = row.add().unwrap_or_else(block);
    lock(connection, row, request.ttl(), Some(first)).await
}

/// It ends in the background if it is dropped, and gives back its row and its session. Closing the
/// session would make each retry on a slow server log in again, and be slower still.
async fn first_try(ledger: Arc<Ledger>, row: LockRow, ttl: Duration) -> Result<(Connection, bool)> {
    let (caller, outcome) = oneshot::channel();
    tokio::spawn(timeout(FIRST_TRY_LIMIT, async move {
        let tried = async {
            let mut connection = pin(ledger.database()).await?;
            let locked = !caller.is_closed() && lock(&mut connection, &row, ttl, row.add()).await?;
            Ok((connection, locked))
        };
        let tried = tried.await;
        if let Err(Ok((mut connection, _))) = caller.send(tried)
            && roll_back(&mut connection).await.is_ok()
        {
            connection.hand_back();
        }
    }));
    outcome.await.unwrap_or_else(|_| Err(too_slow()))
}

pub(crate) fn too_slow() -> Error {
    Error::new(
        ErrorKind::Unreachable,
        "MySQL was too slow to settle who has the row; use a longer ttl, or check the server's load",
    )
}

/// Runs `first`, and says whether the session then got the row.
async fn lock(
    connection: &mut Connection,
    row: &LockRow,
    ttl: Duration,
    first: Option<String>,
) -> Result<bool> {
    let mut script = vec![format!("{}, lock_wait_timeout = 1", last_for(ttl))];
    script.extend(first);
    let locking = script.len();
    script.extend([row.try_lock(), SAVEPOINT.into(), FOR_THE_HOLDER.into()]);
    match connection.run(script).await {
        Ok(replies) => Ok(!replies.get(locking)?.rows.is_empty()),
        Err(error) if is_contention(&error) => Ok(false),
        Err(error) => Err(error),
    }
}
