//! One client's access to the leases and the markers.

use std::collections::BTreeMap;
use std::fmt;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use fencelock_core::backend::kit::{Batcher, LastAnswer};
use fencelock_core::backend::{Marker, Recovery};
use fencelock_core::{ErrorKind, Result, Token};
use parking_lot::Mutex;
use tokio::time::timeout;

use crate::batch::Runner;
use crate::call::{Action, Answer, Call};
use crate::database::SILENCE;
use crate::dialect::{Dialect, WakeUps};
use crate::draws::counter_of;
use crate::record::recovery;
use crate::sweep::Sweeper;
use crate::{Database, OwnerId};

const CALLS_PER_COMMIT: usize = 256;

/// How long a release waits for what it does on behalf of the next holder.
pub(crate) const HAND_OVER_PATIENCE: Duration = Duration::from_millis(100);

/// What a backend passes its calls to. It sends concurrent ones as one script with one commit.
pub struct Ledger<D: Dialect> {
    pub(crate) database: Arc<Database<D>>,
    recovery: Mutex<Recovery>,
    token_floor: Arc<AtomicU64>,
    waiters: Batcher<Runner<D>>,
    holders: Batcher<Runner<D>>,
    pub(crate) wake_ups: Box<dyn WakeUps>,
    pub(crate) sweeper: Sweeper,
}

impl<D: Dialect> Ledger<D> {
    /// Does no I/O.
    pub fn new(database: Arc<Database<D>>, wake_ups: impl WakeUps) -> Arc<Self> {
        let token_floor = Arc::<AtomicU64>::default();
        let batcher = |for_holders, workers| {
            let runner = Runner {
                database: database.clone(),
                for_holders,
                token_floor: token_floor.clone(),
                last_answer: LastAnswer::default(),
            };
            Batcher::new(runner, workers, CALLS_PER_COMMIT)
        };
        Arc::new(Self {
            // With one worker, these calls are answered in their order, and their batches are larger.
            waiters: batcher(false, 1),
            holders: batcher(true, database.lanes),
            recovery: Mutex::new(recovery(&database, &token_floor)),
            token_floor,
            wake_ups: Box::new(wake_ups),
            sweeper: Sweeper::new(),
            database,
        })
    }

    /// Opens a first session, and sits out the pause of a first start.
    pub async fn connect(&self) -> Result<()> {
        self.database.short.take().await?.hand_back();
        unless_denied(self.recovery().start().await)
    }

    /// The connections that it uses.
    pub fn database(&self) -> &Database<D> {
        &self.database
    }

    /// The recovery of its server.
    pub fn recovery(&self) -> Recovery {
        self.recovery.lock().clone()
    }

    /// Closes the connections.
    pub async fn close(&self) {
        // The core has stopped this one, and a clone of the backend may go on taking locks.
        *self.recovery.lock() = recovery(&self.database, &self.token_floor);
        self.sweeper.finish().await;
        self.database.close().await;
    }

    /// The server's clock, and the marker of `name`.
    pub async fn marker(&self, name: &str) -> Result<Marker> {
        let read = self.database.dialect().read_marker(name);
        let replies = self.database.run(read).await?;
        let row = self.database.writable_row(replies.last()?)?;
        let last_run = row
            .optional::<i64>(2)?
            .and_then(|it| u64::try_from(it).ok());
        let last_run = last_run.map(|micros| UNIX_EPOCH + Duration::from_micros(micros));
        Ok(Marker::new(UNIX_EPOCH + row.duration(1)?, last_run))
    }

    /// Raises the marker of `name`, and never lowers it.
    pub async fn raise_marker(
        &self,
        name: &str,
        at: SystemTime,
        keep_until: SystemTime,
    ) -> Result<()> {
        let dialect = self.database.dialect();
        let raise = dialect.raise_marker(name, micros(at), micros(keep_until));
        self.write_markers_row(raise).await
    }

    pub(crate) async fn write_markers_row(&self, write: String) -> Result<()> {
        let database = &self.database;
        if database.run(write).await?.last()?.matched > 0 {
            return Ok(());
        }
        database.check_writable().await?;
        Err(database.reconnect("had its table fencelock_markers emptied while in use"))
    }

    /// Makes the later tokens of `name` greater than `token`, by drawing one that is.
    pub async fn raise_tokens(&self, name: &str, token: Token) -> Result<()> {
        let one = BTreeMap::from([(counter_of(name), 1)]);
        let draw = self.database.dialect().draw_tokens(&one, token.get());
        self.database.run(draw).await.map(drop)
    }

    /// Deletes the owner's row, and says whether it was there and unexpired.
    pub async fn release(&self, name: &Arc<str>, owner: OwnerId) -> Result<bool> {
        let answer = self.call(name, owner, Action::Release).await?;
        self.finish_release(name, owner, &answer).await
    }

    /// A release leaves a row that has expired.
    async fn finish_release(
        &self,
        name: &Arc<str>,
        owner: OwnerId,
        answer: &Answer,
    ) -> Result<bool> {
        if !answer.found {
            self.call(name, owner, Action::Delete).await?;
        }
        Ok(answer.found)
    }

    /// A release with a [hand-over](Action::HandOver), which needs the name's counter. The release
    /// does not wait long for that, and then goes alone. Only a hand-over that ran has an answer.
    pub(crate) async fn hand_over(
        &self,
        name: &Arc<str>,
        owner: OwnerId,
        hand_over: Action,
    ) -> Result<(bool, Option<Answer>)> {
        let mut together = pin!(self.call(name, owner, hand_over));
        let answer = match timeout(HAND_OVER_PATIENCE, &mut together).await {
            Ok(answer) => answer?,
            Err(_) if self.call(name, owner, Action::Release).await?.found => {
                return Ok((true, None));
            }
            Err(_) => together.await?,
        };
        Ok((
            self.finish_release(name, owner, &answer).await?,
            Some(answer),
        ))
    }

    /// What holders and operators send has batches of its own, which never wait for a counter.
    pub(crate) async fn call(
        &self,
        name: &Arc<str>,
        owner: OwnerId,
        action: Action,
    ) -> Result<Answer> {
        let batcher = match action.is_for_holders() {
            true => &self.holders,
            false => &self.waiters,
        };
        let (name, is_poll) = (name.clone(), matches!(action, Action::Poll { .. }));
        let call = batcher.call(Call {
            name,
            owner,
            action,
        });
        // A waiter drops a poll whenever its next acquire is due, which says nothing of the link.
        if is_poll {
            return call.await;
        }
        // Its batch would otherwise keep a silent connection for 5 s, with every retry behind it.
        let began = Instant::now();
        let leave = || self.database.leave_silent_connections(began);
        batcher
            .runner()
            .last_answer
            .watch(SILENCE, call, leave)
            .await
    }
}

/// An account that cannot write the record may still look at locks and check the settings. Its
/// first lock meets the same refusal.
pub(crate) fn unless_denied(result: Result<()>) -> Result<()> {
    match result {
        Err(error) if error.kind() == ErrorKind::PermissionDenied => Ok(()),
        result => result,
    }
}

pub(crate) fn micros(time: SystemTime) -> i64 {
    let since_1970 = time.duration_since(UNIX_EPOCH).unwrap_or_default();
    since_1970.as_micros().try_into().unwrap_or(i64::MAX)
}

impl<D: Dialect> fmt::Debug for Ledger<D> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Ledger").finish_non_exhaustive()
    }
}
