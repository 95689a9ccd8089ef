//! Which node of a Cluster serves which slot.

use std::collections::HashMap;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use fencelock_core::{Error, ErrorKind, Result};
use fred::types::Value;
use fred::types::config::Server;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use parking_lot::Mutex;
use tokio::time::{Instant, timeout_at};

use super::errors;
use super::node::{Node, Nodes};
use crate::reply;

/// How long a node has to give the slot map before the next is asked as well.
const HEAD_START: Duration = Duration::from_millis(100);
/// How long the other primaries have to say who serves a slot.
const TIME_TO_VOUCH: Duration = Duration::from_secs(2);

pub(crate) struct Cluster {
    nodes: Nodes,
    seeds: Vec<Server>,
    map: Mutex<Map>,
    /// Held during a refresh. It says when the last one ended, and how.
    refreshed: tokio::sync::Mutex<Option<(Instant, Result<()>)>>,
}

#[derive(Default)]
struct Map {
    /// In the order of their slots.
    ranges: Vec<(RangeInclusive<u16>, Arc<Node>)>,
    /// Replicas too, since any node can say who has taken over.
    known: HashMap<Server, Arc<Node>>,
}

impl Cluster {
    pub(super) fn new(nodes: Nodes, seeds: Vec<Server>) -> Self {
        Self {
            nodes,
            seeds,
            map: Mutex::default(),
            refreshed: tokio::sync::Mutex::default(),
        }
    }

    /// A node without a connection may have been replaced, so the map is read again first. Calls
    /// to the other shards never wait for that.
    pub(super) async fn node(&self, slot: u16) -> Result<Arc<Node>> {
        if let Some(node) = self.owner(slot).filter(|node| node.is_connected()) {
            return Ok(node);
        }
        self.refresh(None).await?;
        self.owner(slot).ok_or_else(|| errors::unserved(slot))
    }

    pub(super) async fn primaries(&self) -> Result<Vec<(u16, Arc<Node>)>> {
        self.refresh(None).await?;
        Ok(self.known_primaries())
    }

    /// Each with its lowest slot, by the map as it was last read.
    pub(crate) fn known_primaries(&self) -> Vec<(u16, Arc<Node>)> {
        let mut primaries = Vec::<(u16, Arc<Node>)>::new();
        for (slots, node) in &self.map.lock().ranges {
            if !primaries.iter().any(|(_, seen)| Arc::ptr_eq(seen, node)) {
                primaries.push((*slots.start(), node.clone()));
            }
        }
        primaries
    }

    pub(crate) fn slots_of(&self, node: &Node) -> Vec<RangeInclusive<u16>> {
        let map = self.map.lock();
        let own = map.ranges.iter().filter(|(_, owner)| owner.is(node));
        own.map(|(slots, _)| slots.clone()).collect()
    }

    /// Succeeds once a majority of the primaries, `node` among them, say that it serves `slot`. A
    /// replica is elected by such a majority, and a primary that is cut off learns of that late.
    pub(crate) async fn vouch_for(&self, node: &Node, slot: u16) -> Result<()> {
        let primaries = self.known_primaries();
        let mut missing = primaries.len() / 2;
        let others = primaries.into_iter().filter(|(_, other)| !other.is(node));
        let mut answers: FuturesUnordered<_> = others
            .map(|(_, other)| async move {
                let arguments = vec!["SLOTS".into()];
                let slots = other.link().unwatched_command("CLUSTER", arguments).await;
                (other, slots)
            })
            .collect();
        let deadline = Instant::now() + TIME_TO_VOUCH;
        while missing > 0 {
            let Ok(Some((other, slots))) = timeout_at(deadline, answers.next()).await else {
                break;
            };
            let Ok(slots) = slots else { continue };
            // The newest map also leads the next reading to a successor.
            self.adopt(&other, &slots)?;
            if self.owner(slot).is_some_and(|owner| owner.is(node)) {
                missing -= 1;
            } else {
                break;
            }
        }
        if missing == 0 {
            return Ok(());
        }
        Err(errors::unproven(
            node,
            "a replica of it is silent, and no majority of the primaries vouches for it; check the Cluster",
        ))
    }

    /// Follows a `MOVED`, and learns what else has moved from the node that it names.
    pub(super) async fn moved(&self, slot: u16, from: &Node, to: &str) -> Result<Arc<Node>> {
        let node = self.named(from, to)?;
        if !self
            .owner(slot)
            .is_some_and(|owner| Arc::ptr_eq(&owner, &node))
        {
            self.refresh(Some(node.clone())).await?;
        }
        Ok(node)
    }

    /// The node at the `host:port` that `from` gave in a redirect.
    pub(super) fn named(&self, from: &Node, address: &str) -> Result<Arc<Node>> {
        let (host, port) = address.rsplit_once(':').ok_or_else(reply::malformed)?;
        let server = self.address(from, host, port.parse().map_err(|_| reply::malformed())?);
        Ok(self.at(&mut self.map.lock(), server))
    }

    pub(super) fn disconnect(&self) {
        self.map
            .lock()
            .known
            .values()
            .for_each(|node| node.link().disconnect());
    }

    pub(crate) fn owner(&self, slot: u16) -> Option<Arc<Node>> {
        let map = self.map.lock();
        let (slots, node) = map
            .ranges
            .get(map.ranges.partition_point(|(slots, _)| *slots.end() < slot))?;
        slots.contains(&slot).then(|| node.clone())
    }

    fn at(&self, map: &mut Map, server: Server) -> Arc<Node> {
        let node = map
            .known
            .entry(server)
            .or_insert_with_key(|server| self.nodes.at(server.clone()));
        node.clone()
    }

    /// A node that does not know its own address leaves the host out.
    fn address(&self, from: &Node, host: &str, port: u16) -> Server {
        let host = if host.is_empty() {
            &from.link().server().host
        } else {
            host
        };
        self.nodes.announced(host, port)
    }

    /// Callers that arrive during a refresh share its result.
    pub(crate) async fn refresh(&self, first: Option<Arc<Node>>) -> Result<()> {
        let arrived = Instant::now();
        let mut refreshed = self.refreshed.lock().await;
        if let Some((at, result)) = &*refreshed
            && *at > arrived
        {
            return result.clone();
        }
        let result = self.ask_around(first).await;
        *refreshed = Some((Instant::now(), result.clone()));
        result
    }

    async fn ask_around(&self, first: Option<Arc<Node>>) -> Result<()> {
        let mut candidates: Vec<_> = {
            let mut map = self.map.lock();
            for seed in &self.seeds {
                self.at(&mut map, seed.clone());
            }
            map.known.values().cloned().collect()
        };
        // The best come last. Shuffling keeps one node's stale view from being read every time.
        fastrand::shuffle(&mut candidates);
        candidates.sort_by_cached_key(|node| node.is_connected());
        candidates.extend(first);

        let mut asked = FuturesUnordered::new();
        let mut failure = reply::malformed();
        loop {
            asked.extend(candidates.pop().map(|node| async move {
                let slots = node
                    .link()
                    .unwatched_command("CLUSTER", vec!["SLOTS".into()])
                    .await?;
                self.adopt(&node, &slots)
            }));
            match tokio::time::timeout(HEAD_START, asked.next()).await {
                Ok(Some(Ok(()))) => return Ok(()),
                Ok(Some(Err(error))) => failure = error,
                Ok(None) => return Err(failure),
                Err(_) => {}
            }
        }
    }

    fn adopt(&self, from: &Node, slots: &Value) -> Result<()> {
        let number = |value| u16::try_from(reply::integer(value)?).map_err(|_| reply::malformed());
        let ranges = reply::items(slots)?;
        // A node that was removed from the Cluster goes on answering, with an empty map.
        if ranges.is_empty() {
            return Err(Error::new(
                ErrorKind::Unreachable,
                format!(
                    "Redis at {} knows of no slots; name a node that is part of the Cluster",
                    from.link().server()
                ),
            ));
        }
        let mut map = self.map.lock();
        let mut next = Map::default();
        for range in ranges {
            let [start, end, members @ ..] = reply::items(range)? else {
                return Err(reply::malformed());
            };
            for (rank, member) in members.iter().enumerate() {
                let [host, port, ..] = reply::items(member)? else {
                    return Err(reply::malformed());
                };
                let server = self.address(from, reply::text(host), number(port)?);
                let node = self.at(&mut map, server.clone());
                if rank == 0 {
                    next.ranges
                        .push((number(start)?..=number(end)?, node.clone()));
                }
                next.known.insert(server, node);
            }
        }
        next.ranges.sort_by_key(|(slots, _)| *slots.start());
        *map = next;
        Ok(())
    }
}
