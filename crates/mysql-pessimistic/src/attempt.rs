//! One attempt to lock a row, by the owner that holds its lease.

use std::sync::Arc;
use std::time::{Duration, Instant};

use fencelock_core::backend::Request;
use fencelock_core::{Error, ErrorKind, Result};
use fencelock_mysql_common::ledger::{OwnerId, held_row};
use fencelock_mysql_common::pool::Connection;
use fencelock_mysql_common::sql::{error_number, is_contention};
use tokio::sync::oneshot;
use tokio::time::{sleep, timeout};

use crate::holding::SAVEPOINT;
use crate::mysql_pessimistic::Shared;
use crate::row::LockRow;
use crate::session::{last_for, roll_back};

const NO_SUCH_CONNECTION: u16 = 1094;
const MAY_NOT_KILL: u16 = 1095;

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
    shared: Arc<Shared>,
    row: LockRow,
    request: Request,
    wait: Duration,
) -> Result<Outcome> {
    let (mut connection, mut locked) =
        first_try(shared.clone(), row.clone(), request.ttl()).await?;
    // An earlier holder's session can outlast its lease, as after a break or on a dead link.
    if !locked && shared.end_session(&row, request.owner().as_bytes()).await? {
        let killed = Instant::now();
        while !locked && killed.elapsed() < KILL_PATIENCE {
            sleep(KILL_POLL).await;
            locked = lock(&mut connection, &row, request.ttl(), row.add()).await?;
        }
    }
    if !locked {
        let block = || row.lock_within(connection.session.dialect, wait);
        let first = row.add().unwrap_or_else(block);
        locked = lock(&mut connection, &row, request.ttl(), Some(first)).await?;
    }
    if locked {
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

/// It ends in the background if it is dropped, and gives back its row and its session. Closing the
/// session would make each retry on a slow server log in again, and be slower still.
async fn first_try(shared: Arc<Shared>, row: LockRow, ttl: Duration) -> Result<(Connection, bool)> {
    let (caller, outcome) = oneshot::channel();
    tokio::spawn(timeout(FIRST_TRY_LIMIT, async move {
        let tried = async {
            let mut connection = shared.pinned_connection().await?;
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
    let mut script = vec![last_for(ttl)];
    script.extend(first);
    let locking = script.len();
    script.extend([row.try_lock(), SAVEPOINT.to_owned()]);
    match connection.run(script.join(";")).await {
        Ok(replies) => Ok(!replies.get(locking)?.rows.is_empty()),
        Err(error) if is_contention(&error) => Ok(false),
        Err(error) => Err(error),
    }
}

impl Shared {
    /// Kills the session that has `row`, and says whether it did.
    ///
    /// It does so only while `holder` has the lease, so a late request hits no successor. Another
    /// account's session may be out of reach, and ends by its `wait_timeout` or at its next renewal.
    pub(crate) async fn end_session(&self, row: &LockRow, holder: &OwnerId) -> Result<bool> {
        let find = format!(
            "SELECT IFNULL(MAX(IS_USED_LOCK({})), 0) INTO @session FROM {}",
            row.tag(),
            held_row(&row.name, holder)
        );
        let store = self.ledger.store();
        // A script that fails costs its connection, so `KILL` is sent only for a session.
        let found = store.run(format!("{find}; SELECT @session")).await?;
        if found.last()?.row()?.get::<u64>(0)? == 0 {
            return Ok(false);
        }
        match store.run(format!("{find}; KILL @session")).await {
            Err(error) if error_number(&error) == Some(MAY_NOT_KILL) => Ok(false),
            Err(error) if error_number(&error) != Some(NO_SUCH_CONNECTION) => Err(error),
            _ => Ok(true),
        }
    }
}
