//! One owner's node in one lock's queue.

use std::any::Any;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use fencelock_core::backend::{Attempt, Grant, Lease, Request, async_trait};
use fencelock_core::support::uptime;
use fencelock_core::{Error, ErrorKind, Result, Token};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use uuid::Uuid;
use zookeeper_client::{Client, CreateMode, Error as ZkError, MultiWriteResult, MultiWriter};

use crate::claims::{Claim, Room};
use crate::error::{AtPath, found, may_have_happened, translate};
use crate::front::Place;
use crate::horizon::Moment;
use crate::queue::{Entry, LAST_SEQUENCE, Obstacle, Queue, node_data, node_prefix};
use crate::root;
use crate::session::Session;
use crate::sessions::{InUse, Sessions};

/// The least pause of a waiter that has no watch.
const POLL: Duration = Duration::from_millis(250);

pub(crate) struct NodeLease {
    sessions: Arc<Sessions>,
    request: Request,
    claim: Claim,
    session: Option<(InUse, Room)>,
    node: Option<Node>,
    /// A create went unanswered, so the server may have a node that `node` does not name.
    in_doubt: bool,
    granted: bool,
    /// The lock's container is this lease's to remove, unless others have joined by then.
    removes_container: bool,
    watch: Option<Watch>,
}

struct Watch {
    obstacle: Obstacle,
    fired: BoxFuture<'static, ()>,
    _room: Room,
}

#[derive(Clone)]
struct Node {
    path: String,
    czxid: i64,
    /// Set once the node has been seen to be first in its queue.
    front: Option<Place>,
}

impl Node {
    fn new(path: String, czxid: i64) -> Self {
        let front = None;
        Self { path, czxid, front }
    }
}

impl NodeLease {
    pub(crate) fn new(sessions: Arc<Sessions>, request: Request) -> Result<Self> {
        Ok(Self {
            claim: Claim {
                lock: sessions.config.paths.lock(request.name()),
                prefix: node_prefix(&request, request.owner())?,
            },
            sessions,
            request,
            session: None,
            node: None,
            in_doubt: false,
            granted: false,
            removes_container: false,
            watch: None,
        })
    }

    /// Begins a call. If the session has ended or has given the claim up, the lease starts again.
    async fn session(&mut self) -> Result<Arc<Session>> {
        if let Some(session) = self.live_session() {
            if !session.claims.attend(&self.claim) {
                let prefix = node_prefix(&self.request, Uuid::new_v4())?;
                self.leave_session();
                self.claim.prefix = prefix;
            } else if self.may_have_node() || !session.is_stalled() {
                return Ok(session);
            }
        }
        self.leave_session();
        let session = self.sessions.for_ttl(self.request.ttl()).await?;
        let room = session.claims.enter(&self.claim)?;
        Ok(Arc::clone(&self.session.insert((session, room)).0))
    }

    fn live_session(&self) -> Option<Arc<Session>> {
        let (session, _) = self.session.as_ref()?;
        (!session.is_over()).then(|| Arc::clone(session))
    }

    fn may_have_node(&self) -> bool {
        self.node.is_some() || self.in_doubt
    }

    /// The session may outlive this lease, and would keep its node.
    fn leave_session(&mut self) {
        if let Some((session, _)) = self.session.take() {
            session.claims.leave(&self.claim);
            if self.may_have_node() {
                session.adopt(self.claim.clone());
            }
        }
        self.forget();
    }

    fn forget(&mut self) {
        (self.node, self.watch) = (None, None);
        (self.in_doubt, self.granted) = (false, false);
    }

    fn path_of(&self, node: &str) -> String {
        format!("{}/{node}", self.claim.lock)
    }

    /// Joins the queue unless this owner is in it, and lists it.
    async fn enter(&mut self, session: &Session) -> Result<Vec<String>> {
        let client = session.client()?;
        if self.node.is_none() && self.in_doubt {
            self.recover(session, &client).await?;
        }
        if self.node.is_some() {
            return self.list(session).await;
        }
        if !self.create(session, &client).await? {
            self.create_with_container(session, &client).await?;
        }
        let vacated = session.vacated.take(&self.claim.lock);
        self.list_after_create(session, vacated).await
    }

    async fn list(&mut self, session: &Session) -> Result<Vec<String>> {
        let (client, sent) = (session.client()?, uptime());
        let children = found(client.list_children(&self.claim.lock).await);
        let children = children.at(&self.claim.lock)?;
        session.read(sent);
        Ok(children.unwrap_or_default())
    }

    /// A node that is sure to be first stands for the whole queue, since those behind do not matter.
    ///
    /// Sending the listing right behind the create would save nothing: the driver leaves Nagle's
    /// algorithm on, which holds the second request back until the first is answered.
    async fn list_after_create(
        &mut self,
        session: &Session,
        vacated: Option<Place>,
    ) -> Result<Vec<String>> {
        let Some(node) = &self.node else {
            return Ok(Vec::new());
        };
        let name = node.path.rsplit('/').next().unwrap_or_default();
        if let Ok(entry) = Entry::parse(name.to_owned()) {
            let (sequence, czxid) = (entry.sequence, node.czxid);
            if !self.in_doubt && (Place { sequence, czxid }).is_surely_first(vacated) {
                return Ok(vec![entry.node]);
            }
        }
        self.list(session).await
    }

    /// Looks for the node of an unanswered create.
    async fn recover(&mut self, session: &Session, client: &Client) -> Result<()> {
        if let Some(node) = session.find(&self.claim).await?.first() {
            let path = self.path_of(node);
            let stat = client.check_stat(&path).await.at(&path)?;
            self.node = stat.map(|stat| Node::new(path, stat.czxid));
        }
        Ok(())
    }

    /// Creates the node. False if the lock has no container.
    async fn create(&mut self, session: &Session, client: &Client) -> Result<bool> {
        let (prefix, data) = (self.path_of(&self.claim.prefix), node_data(&self.request));
        let options = CreateMode::EphemeralSequential.with_acls(self.sessions.config.acls);
        let (doubted, sent) = (std::mem::replace(&mut self.in_doubt, true), uptime());
        let created = client.create(&prefix, &data, &options).await;
        self.in_doubt = doubted || created.as_ref().is_err_and(may_have_happened);
        let Some((stat, sequence)) = found(created).at(&self.claim.lock)? else {
            return Ok(false);
        };
        session.wrote(sent);
        self.node = Some(Node::new(format!("{prefix}{sequence}"), stat.czxid));
        Ok(true)
    }

    /// The server never removes a container that has had no child, so both come in one step. It
    /// leaves no node if the container has been made meanwhile, or the root had to be.
    async fn create_with_container(&mut self, session: &Session, client: &Client) -> Result<()> {
        let (lock, config) = (self.claim.lock.clone(), Arc::clone(&self.sessions.config));
        let mut first = client.new_multi_writer();
        let container = CreateMode::Container.with_acls(config.acls);
        first.add_create(&lock, &[], &container).at(&lock)?;
        first.add_set_data(&lock, &[], None).at(&lock)?;
        match self.create_after(session, first).await {
            Ok(()) => self.removes_container = !self.sessions.containers.may_leave_one(uptime()),
            Err(ZkError::NodeExists) => {}
            Err(ZkError::NoNode) => root::prepare(client, &config).await?,
            Err(cause) => return Err(translate(cause, &lock)),
        }
        Ok(())
    }

    /// Creates the node at the end of a transaction.
    ///
    /// Before ZooKeeper 3.9 a create in a transaction returns no `czxid`. So the transaction must
    /// hold a `setData`, whose `mzxid` is the same number.
    async fn create_after(
        &mut self,
        session: &Session,
        mut transaction: MultiWriter<'_>,
    ) -> Result<(), ZkError> {
        let (prefix, data) = (self.path_of(&self.claim.prefix), node_data(&self.request));
        let options = CreateMode::EphemeralSequential.with_acls(self.sessions.config.acls);
        transaction.add_create(&prefix, &data, &options)?;
        let (doubted, sent) = (std::mem::replace(&mut self.in_doubt, true), uptime());
        let results = transaction.commit().await;
        let mut results = results.map_err(ZkError::from).inspect_err(|cause| {
            self.in_doubt = doubted || may_have_happened(cause);
        })?;
        session.wrote(sent);
        let czxid = results.iter().find_map(|result| match result {
            MultiWriteResult::SetData { stat } => Some(stat.mzxid),
            _ => None,
        });
        if let (Some(czxid), Some(MultiWriteResult::Create { path, .. })) = (czxid, results.pop()) {
            (self.node, self.in_doubt) = (Some(Node::new(path, czxid)), doubted);
        }
        Ok(())
    }

    /// Acts on a listing. `None` asks for another, because this one is out of date.
    async fn decide(
        &mut self,
        session: &Session,
        children: Vec<String>,
        start: Moment,
    ) -> Result<Option<Attempt>> {
        let Some(node) = self.node.clone() else {
            return Ok(None);
        };
        let queue = match Queue::parse(&self.claim.lock, children) {
            Ok(queue) => queue,
            Err(foreign) => return self.release().await.and(Err(foreign)),
        };
        let ours = |entry: &str| entry.starts_with(&self.claim.prefix);
        let Some(index) = queue.entries.iter().position(|entry| ours(&entry.node)) else {
            // Somebody deleted the node.
            (self.node, self.granted) = (None, false);
            return Ok(None);
        };
        if queue.entries[index + 1..]
            .iter()
            .any(|entry| ours(&entry.node))
            || !node.path.ends_with(&queue.entries[index].node)
        {
            // A create that was given up for lost has arrived after all.
            self.in_doubt = true;
            return self.release().await.map(|_| None);
        }
        let (sequence, czxid) = (queue.entries[index].sequence, node.czxid);
        if sequence >= LAST_SEQUENCE {
            return self.renumber(session).await;
        }
        if let (0, Some(node)) = (index, &mut self.node) {
            node.front = Some(Place { sequence, czxid });
        }
        match queue.obstacle(index) {
            None => self.grant(session, &node, start).await,
            Some(_) if !self.request.waits() => {
                self.release().await?;
                Ok(Some(Attempt::Busy { retry_in: None }))
            }
            Some(obstacle) => self.watch(session, obstacle, &queue, index).await,
        }
    }

    async fn grant(
        &mut self,
        session: &Session,
        node: &Node,
        start: Moment,
    ) -> Result<Option<Attempt>> {
        let token = u64::try_from(node.czxid).ok().and_then(Token::new);
        let token = token.ok_or_else(|| {
            Error::new(ErrorKind::Other, "ZooKeeper gave a node a negative czxid")
        })?;
        session.saw(node.czxid);
        let ttl = session.prove(&node.path, start).await?;
        (self.granted, self.watch) = (ttl.is_some(), None);
        let grant = |ttl| Grant::new(token, ttl).revoked_by(session.revocation.clone());
        Ok(ttl.map(grant).map(Attempt::Granted))
    }

    /// Withdraws from a queue that has run out of numbers, and removes its container once empty.
    async fn renumber(&mut self, session: &Session) -> Result<Option<Attempt>> {
        self.release().await?;
        match session.client()?.delete(&self.claim.lock, None).await {
            Ok(()) | Err(ZkError::NoNode) => Ok(None),
            Err(ZkError::NotEmpty) => Ok(Some(poll_soon())),
            Err(cause) => Err(translate(cause, &self.claim.lock)),
        }
    }

    /// Watches what keeps this owner out. `None` if that has changed since the listing.
    async fn watch(
        &mut self,
        session: &Session,
        obstacle: Obstacle,
        listed: &Queue,
        index: usize,
    ) -> Result<Option<Attempt>> {
        // The core's heartbeat follows the ttl asked for, which the server may have clamped.
        let retry_in = Some(session.timeout / 3);
        let watching = Attempt::Busy { retry_in };
        if (self.watch.as_ref()).is_some_and(|watch| watch.obstacle == obstacle) {
            return Ok(Some(watching));
        }
        self.watch = None;
        let Some(room) = session.claims.room_to_watch(&self.claim) else {
            return Ok(Some(poll_soon()));
        };
        let (client, lock) = (session.client()?, &self.claim.lock);
        let watcher = match &obstacle {
            Obstacle::Node(node) => {
                let path = self.path_of(node);
                let watched = found(client.get_and_watch_data(&path).await).at(&path)?;
                watched.map(|(_, _, watcher)| (watcher, true))
            }
            Obstacle::Crowd => {
                let watched = found(client.list_and_watch_children(lock).await).at(lock)?;
                watched.map(|(children, watcher)| {
                    let children: std::collections::HashSet<_> = children.into_iter().collect();
                    let mut ahead = listed.entries[..index].iter();
                    (watcher, ahead.all(|entry| children.contains(&entry.node)))
                })
            }
        };
        let Some((watcher, unchanged)) = watcher else {
            return Ok(None);
        };
        // The driver panics here if its runtime has shut down.
        let fired = AssertUnwindSafe(watcher.changed()).catch_unwind();
        self.watch = Some(Watch {
            obstacle,
            fired: fired.map(drop).boxed(),
            _room: room,
        });
        Ok(unchanged.then_some(watching))
    }
}

fn poll_soon() -> Attempt {
    Attempt::Busy {
        retry_in: Some(POLL.mul_f64(1.0 + fastrand::f64())),
    }
}

#[async_trait]
impl Lease for NodeLease {
    async fn acquire(&mut self) -> Result<Attempt> {
        let start = uptime();
        let session = self.session().await?;
        let is_queued = self.request.waits() && self.node.is_some() && !self.granted;
        if is_queued && session.is_stalled() && !self.sessions.any().await?.is_stalled() {
            // The server is back before the driver is, and the node keeps its place meanwhile.
            return Ok(poll_soon());
        }
        loop {
            let children = self.enter(&session).await?;
            if let Some(attempt) = self.decide(&session, children, start).await? {
                return Ok(attempt);
            }
        }
    }

    async fn wait(&mut self) -> Option<Grant> {
        let (Some((session, _)), Some(watch)) = (&self.session, &mut self.watch) else {
            return std::future::pending().await;
        };
        tokio::select! {
            biased;
            () = session.ended() => {}
            () = &mut watch.fired => {}
        }
        self.watch = None;
        None
    }

    /// A node cannot change sessions, so the time granted follows the session's timeout.
    async fn renew(&mut self, _ttl: Duration) -> Result<Option<Duration>> {
        let start = uptime();
        let (Some(session), Some(node)) = (self.live_session(), &self.node) else {
            return Ok(None);
        };
        if !session.claims.attend(&self.claim) || !session.confirm(&node.path).await? {
            return Ok(None);
        }
        session.prove(&node.path, start).await
    }

    async fn release(&mut self) -> Result<bool> {
        self.watch = None;
        let removed = match (self.live_session(), &self.node) {
            (Some(session), _) if self.in_doubt => session.remove(&self.claim).await?,
            (Some(session), Some(Node { path, front, .. })) => {
                let (client, sent) = (session.client()?, uptime());
                let deleted = client.delete(path, None);
                if self.removes_container {
                    // The driver sends it at once, and its answer is of no use.
                    drop(client.delete(&self.claim.lock, None));
                }
                let deleted = found(deleted.await).at(path)?;
                if let Some(place) = deleted.and(*front) {
                    session.vacated.note(&self.claim.lock, place);
                }
                deleted.map(|()| session.wrote(sent)).is_some()
            }
            _ => false,
        };
        let held = self.granted && removed;
        self.forget();
        Ok(held)
    }

    /// One transaction, and so one write to the server's log, deletes this node and creates the next.
    async fn hand_over(&mut self, next: &mut dyn Lease) -> Result<(bool, Option<Attempt>)> {
        let start = uptime();
        let next = (next as &mut dyn Any).downcast_mut::<Self>();
        let next = next.filter(|next| next.request.ttl() == self.request.ttl() && !self.in_doubt);
        let (Some(next), Some(session), Some(node)) = (next, self.live_session(), &self.node)
        else {
            return Ok((self.release().await?, None));
        };
        if !Arc::ptr_eq(&session, &next.session().await?) {
            return Ok((self.release().await?, None));
        }
        let (client, path, vacated) = (session.client()?, &node.path, node.front);
        let mut transaction = client.new_multi_writer();
        transaction.add_set_data(path, &[], None).at(path)?;
        transaction.add_delete(path, None).at(path)?;
        let committed = found(next.create_after(&session, transaction).await).at(path)?;
        let held = self.granted && committed.is_some();
        next.removes_container = self.removes_container;
        self.forget();
        if committed.is_none() {
            return Ok((held, None));
        }
        // The release is done. What fails from here on is left to the next lease's own `acquire`.
        let Ok(children) = next.list_after_create(&session, vacated).await else {
            return Ok((held, None));
        };
        let attempt = next.decide(&session, children, start).await;
        Ok((held, attempt.unwrap_or_default()))
    }
}

impl Drop for NodeLease {
    fn drop(&mut self) {
        self.leave_session();
    }
}
