//! Each primary's recovery, and which of them a name is under. Outside a Cluster there is one.

mod slots;
mod store;

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use fencelock_core::Result;
use fencelock_core::backend::{Epoch, Recovery};
use fred::bytes::Bytes;
use futures_util::future::{join, join_all};
use parking_lot::Mutex;
use tokio::time::Instant;

use self::slots::Slots;
use self::store::Store;
use crate::keys::Keyspace;
use crate::transport::{Cluster, Node, Router, unserved};

/// How long a proof that a server is the primary lets it grant. An old primary would grant a lock
/// once it expires there, while its holder renews it on the new one. An idle client's heartbeat
/// comes sooner than this.
const PROOF_LIFE: Duration = Duration::from_secs(3);

pub(crate) struct Shards {
    router: Arc<Router>,
    keyspace: Keyspace,
    known: Mutex<Vec<Shard>>,
    are_started: AtomicBool,
}

/// A primary, and whichever replica succeeds it.
#[derive(Clone)]
pub(crate) struct Shard {
    pub(crate) recovery: Recovery,
    view: Arc<Mutex<View>>,
}

/// What this client last saw of a shard.
struct View {
    /// Its primary. `None` where all names share a slot, since the shard is then that slot's.
    node: Option<Arc<Node>>,
    /// The slot of its state key.
    home: u16,
    state_key: Bytes,
    /// When the latest reading that proved it the primary began.
    proven: Option<Instant>,
    /// The slots in which this client has had a lease or a marker there.
    used: HashSet<u16>,
    saw_format_1: bool,
}

impl Shards {
    pub(crate) fn new(router: Arc<Router>, keyspace: Keyspace) -> Self {
        Self {
            router,
            keyspace,
            known: Mutex::default(),
            are_started: AtomicBool::new(false),
        }
    }

    /// Reads every shard's record, so that their first pauses pass together. Only one must answer.
    pub(crate) async fn start(&self) -> Result<()> {
        let first = self.of(self.keyspace.only_slot().unwrap_or(0)).await?;
        self.are_started.store(true, Relaxed);
        let mut others = self.discover();
        others.retain(|other| !Arc::ptr_eq(&other.view, &first.view));
        let others = join_all(others.iter().map(|other| other.recovery.start()));
        join(first.recovery.start(), others).await.0
    }

    /// The shard of `slot`, and the epoch under which it may grant now.
    pub(crate) async fn admit(&self, slot: u16) -> Result<(Shard, Epoch)> {
        let shard = self.of(slot).await?;
        // A shard whose record came much later than the others' would seem to have lost it.
        if !self.are_started.swap(true, Relaxed) {
            for Shard { recovery, .. } in self.discover() {
                tokio::spawn(async move { recovery.check().await });
            }
        }
        if !shard.is_proven() {
            shard.recovery.check().await?;
        }
        let epoch = shard.recovery.admit().await?;
        Ok((shard, epoch))
    }

    pub(crate) async fn of(&self, slot: u16) -> Result<Shard> {
        if let Some(shard) = self.find(slot) {
            return Ok(shard);
        }
        Box::pin(self.router.node(slot)).await?;
        self.find(slot).ok_or_else(|| unserved(slot))
    }

    /// The shard of `slot`, if the slot map has been read.
    pub(crate) fn find(&self, slot: u16) -> Option<Shard> {
        let mut known = self.known.lock();
        let Some(cluster) = self.cluster() else {
            if known.is_empty() {
                known.push(self.shard(None, self.keyspace.only_slot()?));
            }
            return known.first().cloned();
        };
        let owner = cluster.owner(slot)?;
        let is_owner = |node: &Arc<Node>| node.is(&owner);
        let has_owner = |shard: &&Shard| shard.view.lock().node.as_ref().is_some_and(is_owner);
        let follows_owner = |shard: &&Shard| {
            let primary = shard.view.lock().primary(cluster);
            primary.as_ref().is_some_and(is_owner)
        };
        let found = known.iter().find(has_owner);
        if let Some(shard) = found.or_else(|| known.iter().find(follows_owner)) {
            return Some(shard.clone());
        }
        let home = Slots::from(cluster.slots_of(&owner)).home()?;
        known.push(self.shard(Some(owner), home));
        known.last().cloned()
    }

    pub(crate) fn recoveries(&self) -> Vec<Recovery> {
        let known = self.known.lock();
        known.iter().map(|shard| shard.recovery.clone()).collect()
    }

    /// Whether any shard has been seen with a token counter of format 1.
    pub(crate) fn saw_format_1(&self) -> bool {
        let known = self.known.lock();
        known.iter().any(|shard| shard.view.lock().saw_format_1)
    }

    /// Drops the recoveries, which the core has stopped. A later call makes new ones.
    pub(crate) fn forget(&self) {
        let stopped = std::mem::take(&mut *self.known.lock());
        drop(stopped);
    }

    /// The Cluster, if names are spread over its slots.
    fn cluster(&self) -> Option<&Cluster> {
        let is_spread = self.keyspace.only_slot().is_none();
        self.router.cluster().filter(|_| is_spread)
    }

    fn discover(&self) -> Vec<Shard> {
        let primaries = self.cluster().map(Cluster::known_primaries);
        let slots = primaries.into_iter().flatten().map(|(slot, _)| slot);
        slots.filter_map(|slot| self.find(slot)).collect()
    }

    fn shard(&self, node: Option<Arc<Node>>, home: u16) -> Shard {
        let view = Arc::new(Mutex::new(View {
            node,
            home,
            state_key: self.keyspace.state_key(home),
            proven: None,
            used: HashSet::new(),
            saw_format_1: false,
        }));
        let store = Store::new(self.router.clone(), self.keyspace.clone(), view.clone());
        let recovery = Recovery::new(store);
        Shard { recovery, view }
    }
}

impl Shard {
    /// The key of its record and its ledger.
    pub(crate) fn state_key(&self) -> Bytes {
        self.view.lock().state_key.clone()
    }

    pub(crate) fn is_proven(&self) -> bool {
        let proven = self.view.lock().proven;
        proven.is_some_and(|at| at.elapsed() < PROOF_LIFE)
    }

    /// Makes this client's holders and markers follow if `slot` leaves the shard. It is called
    /// after the call that used the slot, so that no reading in between clears it.
    pub(crate) fn note_use(&self, slot: u16) {
        let mut view = self.view.lock();
        if view.node.is_some() {
            view.used.insert(slot);
        }
    }
}

impl View {
    /// Moves on from a node that is no longer a primary to the one that has its state key's slot.
    fn primary(&mut self, cluster: &Cluster) -> Option<Arc<Node>> {
        if cluster.slots_of(self.node.as_ref()?).is_empty() {
            self.node = Some(cluster.owner(self.home)?);
            self.proven = None;
        }
        self.node.clone()
    }
}
