//! Commits the holder's work together with the release of its leases.

use std::sync::Arc;
use std::time::Duration;

use fencelock_core::backend::kit::Backoff;
use fencelock_core::{Error, ErrorKind, Result};
use fencelock_mysql_common::Connection;
use fencelock_mysql_common::sql::{error_number, release_with_commit};
use tokio::runtime::Handle;
use tokio::time::{sleep, timeout};
use tokio_util::task::task_tracker::TaskTrackerToken;

use crate::locked_row::LockedRow;
use crate::session::{LEAVE, NO_SUCH_SAVEPOINT, PROOF, first_settings};
use crate::statement::Usage;

/// The errors after which a `COMMIT` has surely not happened: a conflict, a read-only server, or a
/// lock table that is out of reach.
const REFUSALS: [u16; 9] = [1054, 1142, 1146, 1205, 1213, 1290, 1792, 1836, 3101];
/// The error with which [`release_with_commit`] ends a script.
const NOT_HELD: u16 = 1242;

/// The grants whose release a commit has taken over from the core. If it fails or is dropped, they
/// are released in the background.
pub(crate) struct Commit {
    grants: Vec<Arc<LockedRow>>,
    awaited_by_close: TaskTrackerToken,
}

impl Commit {
    /// `grants` is not empty, and the work is in the transaction of the first.
    pub(crate) fn take_over(
        grants: Vec<Arc<LockedRow>>,
        awaited_by_close: TaskTrackerToken,
    ) -> Self {
        grants.iter().for_each(|row| row.leave_release_to_commit());
        Self {
            grants,
            awaited_by_close,
        }
    }

    /// It is one script, so that a client that freezes leaves no lock on a lease's row.
    pub(crate) async fn send(
        mut self,
        mut connection: Connection,
        usage: Usage,
        limit: Duration,
    ) -> Result<()> {
        let leases = (self.grants.iter()).map(|it| Some((it.lease_key(), it.token()?)));
        let leases: Vec<_> = leases.collect::<Option<_>>().ok_or_else(lost)?;
        let mut script = vec![PROOF.to_owned()];
        script.extend(self.grants.iter().filter_map(|it| it.row.remove()));
        script.extend([
            release_with_commit(&leases),
            LEAVE.to_owned(),
            "COMMIT AND NO CHAIN NO RELEASE".to_owned(),
            first_settings(),
        ]);
        match timeout(limit, connection.run(script)).await {
            Ok(Ok(_)) => {
                self.grants.clear();
                match usage {
                    Usage::Lent => drop(timeout(limit, connection.close()).await),
                    _ => connection.hand_back(),
                }
                Ok(())
            }
            Ok(Err(cause)) => Err(match error_number(&cause) {
                Some(NOT_HELD | NO_SUCH_SAVEPOINT) => lost(),
                Some(number) if REFUSALS.contains(&number) => {
                    let message = format!("its COMMIT was refused: {cause}");
                    Error::new(cause.kind(), message).with_source(cause)
                }
                _ => unknown(&cause.to_string()).with_source(cause),
            }),
            Err(_) => Err(unknown(&format!("no answer came in {limit:?}"))),
        }
    }
}

pub(crate) fn lost() -> Error {
    let message = "lost before its COMMIT, so the work is rolled back";
    Error::new(ErrorKind::Lost, message)
}

fn unknown(cause: &str) -> Error {
    let message = format!("its COMMIT may or may not have happened, so check the data: {cause}");
    Error::new(ErrorKind::OutcomeUnknown, message)
}

impl Drop for Commit {
    fn drop(&mut self) {
        let Ok(runtime) = Handle::try_current() else {
            return;
        };
        for locked in self.grants.drain(..) {
            let (ttl, awaited) = (locked.request.ttl(), self.awaited_by_close.clone());
            runtime.spawn(timeout(ttl, async move {
                let (ledger, owner) = (&locked.ledger, locked.lease_key().owner);
                let mut backoff = Backoff::up_to(ttl / 10);
                let mut released = ledger.release(&locked.row.name, owner).await;
                drop(awaited);
                while released.is_err_and(|error| error.kind().is_transient()) {
                    sleep(backoff.next_pause()).await;
                    released = ledger.release(&locked.row.name, owner).await;
                }
            }));
        }
    }
}
