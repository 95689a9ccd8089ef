//! Wakes a waiter when the owner ahead of it leaves.
//!
//! An owner that has had to wait takes a named lock, on one connection that the whole client shares.
//! The waiter behind it blocks on that lock. The owner lets it go as it sends its `DELETE`, so the
//! waiter goes on to wait for the commit at the owner's row, and then reads its own.
//!
//! Named locks carry no safety. Without one, or without a connection to listen on, a waiter polls.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use fencelock_core::Result;
use fencelock_core::backend::async_trait;
use fencelock_core::backend::kit::{BatchRunner, Batcher};
use fencelock_sql::dialect::{Key, Waiter, WakeUps, Woken};
use fencelock_sql::{IDLE_LIMIT, OwnerId, Queue};
use tokio::sync::{Mutex, Semaphore, oneshot};
use tokio::time::timeout;

use crate::sql::{FOR_SHARE, Hex, list};
use crate::statements::read_row;
use crate::{Connection, Database};

/// How many waiters of one client block at a time, each on a connection of its own.
const LISTENERS: usize = 4;

/// How long an unanswered listener keeps its connection.
const LISTEN_TIMEOUT: Duration = Duration::from_secs(3);

/// How often an owner asks for its named lock again. That keeps the server from closing an idle
/// connection, and replaces one that has failed.
const REFRESH: Duration = Duration::from_secs(IDLE_LIMIT.as_secs() / 4);

#[derive(Clone)]
pub(crate) struct NamedLocks {
    spare: Spare,
    keeper: Batcher<Keeper>,
    listeners: Arc<Semaphore>,
}

impl NamedLocks {
    /// The last `reserved` of the pinned connections are left to others.
    pub(crate) fn new(database: Arc<Database>, reserved: usize) -> Self {
        let spare = Spare { database, reserved };
        let keeper = Keeper {
            spare: spare.clone(),
            session: Mutex::default(),
        };
        Self {
            spare,
            keeper: Batcher::new(keeper, 1, 256),
            listeners: Arc::new(Semaphore::new(LISTENERS)),
        }
    }
}

impl WakeUps for NamedLocks {
    fn join(&self, name: &str, owner: OwnerId) -> Box<dyn Waiter> {
        let (_until_release, mut released) = oneshot::channel();
        let keeper = self.keeper.clone();
        tokio::spawn(async move {
            loop {
                if let Err(error) = keeper.call(Step::Take(owner)).await {
                    tracing::debug!(%error, "a named lock was not taken, so the next waiter polls");
                }
                if timeout(REFRESH, &mut released).await.is_ok() {
                    return keeper.call(Step::Release(owner)).await;
                }
            }
        });
        Box::new(Listener {
            locks: self.clone(),
            name: name.into(),
            owner,
            _until_release,
        })
    }
}

struct Listener {
    locks: NamedLocks,
    name: Arc<str>,
    owner: OwnerId,
    _until_release: oneshot::Sender<()>,
}

#[async_trait]
impl Waiter for Listener {
    async fn wait(&mut self, blocker: Option<OwnerId>, _: u32) -> Woken {
        let permit = self.locks.listeners.clone().try_acquire_owned();
        let (Some(blocker), Ok(permit)) = (blocker, permit) else {
            return Woken::Unknown;
        };
        let (spare, name) = (self.locks.spare.clone(), self.name.clone());
        let listen = listen(spare, name, self.owner, blocker);
        // A task of its own hands the connection back even if the waiter has moved on.
        let listening = tokio::spawn(async move {
            let _permit = permit;
            timeout(LISTEN_TIMEOUT, listen).await
        });
        match listening.await {
            Ok(Ok(Ok(woken))) => woken,
            _ => Woken::Unknown,
        }
    }
}

/// Waits a moment for the named lock of `blocker`, and reads two rows in the same round trip.
async fn listen(spare: Spare, name: Arc<str>, owner: OwnerId, blocker: OwnerId) -> Result<Woken> {
    let Some(mut connection) = spare.take().await? else {
        return Ok(Woken::Unknown);
    };
    let (name, lock) = (name.as_bytes(), lock_of(blocker));
    // A locking read waits for a `DELETE` that is under way, and misses the row only if that commits.
    let script = format!(
        "SELECT IS_USED_LOCK({lock}) AS used, GET_LOCK({lock}, 1) AS got, RELEASE_LOCK({lock}) AS done;
         SELECT 1 FROM fencelock_leases
         WHERE name = {} AND owner = {} AND expires_at > UTC_TIMESTAMP(6) {FOR_SHARE};
         {}",
        Hex(name),
        Hex(blocker),
        read_row(Key { name, owner }),
    );
    let replies = connection.run(script).await?;
    connection.hand_back();
    let own_row = Queue::by_name(replies.get(2)?)?.remove(name);
    Ok(match own_row.unwrap_or_default().end_of_wait(owner) {
        Some(end) => end,
        None if replies.get(1)?.rows.is_empty() => Woken::MayFit,
        None if replies.get(0)?.row()?.is_null(0) => Woken::Unannounced,
        None => Woken::StillBlocked,
    })
}

fn lock_of(owner: OwnerId) -> String {
    format!("'fencelock:{}'", hex::encode(owner))
}

/// The connections that wake-ups may use.
#[derive(Clone)]
struct Spare {
    database: Arc<Database>,
    reserved: usize,
}

impl Spare {
    async fn take(&self) -> Result<Option<Connection>> {
        match self.database.pinned() {
            pool if pool.available() > self.reserved => pool.take_within(Duration::ZERO).await,
            _ => Ok(None),
        }
    }
}

/// Holds the named locks of all this client's owners.
struct Keeper {
    spare: Spare,
    /// While it has any: the connection, whose locks they are, and when it was last used.
    session: Mutex<Option<(Connection, HashSet<OwnerId>, Instant)>>,
}

enum Step {
    Take(OwnerId),
    Release(OwnerId),
}

#[async_trait]
impl BatchRunner for Keeper {
    type Call = Step;
    type Reply = ();

    async fn run(&self, steps: Vec<Step>) -> Result<Vec<Result<()>>> {
        let done = vec![Ok(()); steps.len()];
        let mut session = self.session.lock().await;
        // Any failure drops the connection, which lets all its locks go.
        let (mut connection, mut owners, mut used) = match session.take() {
            Some(session) => session,
            None => match self.spare.take().await? {
                Some(connection) => (connection, HashSet::new(), Instant::now()),
                None => return Ok(done),
            },
        };
        let mut calls = Vec::new();
        for step in steps {
            calls.push(match step {
                Step::Take(it) if owners.insert(it) => format!("GET_LOCK({}, 1)", lock_of(it)),
                Step::Release(it) if owners.remove(&it) => format!("RELEASE_LOCK({})", lock_of(it)),
                _ => continue,
            });
        }
        if !calls.is_empty() || used.elapsed() >= REFRESH {
            calls.push("0".to_owned());
            connection.run(format!("DO {}", list(calls))).await?;
            used = Instant::now();
        }
        match owners.is_empty() {
            true => connection.hand_back(),
            false => *session = Some((connection, owners, used)),
        }
        Ok(done)
    }
}
