//! Wakes a waiter when the owner ahead of it leaves.
//!
//! An owner that has had to wait has a [named lock](crate::named_locks), on which the waiter behind it
//! blocks. That waiter then waits for the commit of the owner's `DELETE`, and reads its own row.
//!
//! Named locks carry no safety. Without one, or without a connection to listen on, a waiter polls.

use std::sync::Arc;
use std::time::Duration;

use fencelock_core::Result;
use fencelock_core::backend::async_trait;
use fencelock_core::backend::kit::{BatchRunner, Batcher, Poller};
use fencelock_sql::dialect::{Key, Waiter, WakeUps, Woken};
use fencelock_sql::{OwnerId, Queue};
use tokio::runtime::Handle;
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};

use crate::named_locks::lock_of;
use crate::sql::{FOR_SHARE, Hex};
use crate::statements::read_row;
use crate::{Connection, Database, Session};

/// How many waiters of one client block at a time, each on a connection of its own.
const LISTENERS: usize = 4;

/// How long an unanswered listener keeps its connection.
const LISTEN_TIMEOUT: Duration = Duration::from_secs(3);

/// How long an owner's release is given to let its named lock go.
const GRACE: Duration = Duration::from_millis(1);

#[derive(Clone)]
pub(crate) struct Listeners {
    database: Arc<Database>,
    reserved: usize,
    permits: Arc<Semaphore>,
    releaser: Batcher<Releaser>,
}

impl Listeners {
    /// The last `reserved` of the pinned connections are left to others.
    pub(crate) fn new(database: Arc<Database>, reserved: usize) -> Self {
        Self {
            releaser: Batcher::new(Releaser(database.clone()), 1, usize::MAX),
            permits: Arc::new(Semaphore::new(LISTENERS)),
            database,
            reserved,
        }
    }

    async fn connection(&self) -> Result<Option<Connection>> {
        match self.database.pinned() {
            pool if pool.available() > self.reserved => pool.take_within(Duration::ZERO).await,
            _ => Ok(None),
        }
    }
}

impl WakeUps for Listeners {
    fn join(&self, name: &str, owner: OwnerId) -> Box<dyn Waiter> {
        self.database.dialect().named_locks.take(owner);
        Box::new(Listener {
            client: self.clone(),
            runtime: Handle::current(),
            name: name.into(),
            owner,
        })
    }
}

struct Listener {
    client: Listeners,
    runtime: Handle,
    name: Arc<str>,
    owner: OwnerId,
}

#[async_trait]
impl Waiter for Listener {
    async fn wait(&mut self, blocker: Option<OwnerId>, _: u32) -> Woken {
        let permit = self.client.permits.clone().try_acquire_owned();
        let (Some(blocker), Ok(permit)) = (blocker, permit) else {
            return Woken::Unknown;
        };
        let listen = listen(self.client.clone(), self.name.clone(), self.owner, blocker);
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

impl Drop for Listener {
    fn drop(&mut self) {
        (self.client.database.dialect().named_locks).release(self.owner);
        let releaser = self.client.releaser.clone();
        self.runtime.spawn(async move { releaser.call(()).await });
    }
}

/// Waits a moment for the named lock of `blocker`, and reads two rows in the same round trip.
async fn listen(
    client: Listeners,
    name: Arc<str>,
    owner: OwnerId,
    blocker: OwnerId,
) -> Result<Woken> {
    let Some(mut connection) = client.connection().await? else {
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

/// Lets go of the named locks that are left when a release has run on another session. As a batch,
/// one loop serves all the owners that leave.
struct Releaser(Arc<Database>);

#[async_trait]
impl BatchRunner for Releaser {
    type Call = ();
    type Reply = ();

    async fn run(&self, calls: Vec<()>) -> Result<Vec<Result<()>>> {
        let Self(database) = self;
        let mut poller = Poller::between(GRACE, 50 * GRACE);
        while database.dialect().named_locks.has_releases() {
            sleep(poller.next_pause()).await;
            while (database.run_on_idle(Session::has_releases, "DO 0".to_owned())).await? {}
        }
        Ok(vec![Ok(()); calls.len()])
    }
}
