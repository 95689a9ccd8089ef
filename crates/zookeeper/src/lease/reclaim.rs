//! Moving an owner's node to a new epoch, and writing it back if the server has forgotten it.

use std::sync::Arc;

use fencelock_core::backend::Epoch;
use fencelock_core::{Mode, Result};
use zookeeper_client::CreateMode;

use super::NodeLease;
use super::node::{NewNode, Node, Written};
use crate::error::{AtPath, disconnected, found};
use crate::queue::{Entry, NodeData, Queue, moved_node_data, node_kind};
use crate::session::Session;

impl NodeLease {
    /// Replaces the node by one that has `epoch` in its name, with the same token and place, in a
    /// session that is connected. False if there is no node and none may be written back.
    pub(super) async fn move_node(&mut self, epoch: &Epoch, restores: bool) -> Result<bool> {
        let Some(node) = self.node.clone().filter(|_| self.attend()) else {
            return Ok(false);
        };
        let session = self.connected_session().await?;
        let mut with_container = false;
        let (path, sequence) = loop {
            let current = self.check(&session, epoch).await?;
            let names = session.find(&self.claim).await?;
            if !session.is_in(&current) {
                return Err(disconnected());
            }
            let entries = names.iter().filter_map(|it| Entry::parse(it.clone()).ok());
            let mut places = entries.map(|entry| entry.sequence);
            let place = places.find(|&place| self.granted || place == node.sequence);
            // Whoever joins later gets a number above 0, since this create uses one up.
            let Some(sequence) = restores.then_some(0).or(place) else {
                return Ok(false);
            };
            self.written_back |= place.is_none();
            // No two attempts share a name, so one that arrives late finds nothing to delete.
            self.moves += 1;
            let (prefix, kind) = (&self.claim.prefix, node_kind(&self.request)?);
            let name = format!(
                "{prefix}e{}.{}-{kind}{sequence:010}",
                current.number, self.moves
            );
            let new = NewNode {
                path: self.path_of(&name),
                data: moved_node_data(&self.request, node.token, node.joined),
                mode: CreateMode::Ephemeral,
                with_container: with_container && names.is_empty(),
                replaces: names.iter().map(|name| self.path_of(name)).collect(),
            };
            match self.write(&session, &current, new).await? {
                Written::Node { path, .. } => break (path, sequence),
                Written::NoNode => with_container = true,
                Written::ContainerExists => with_container = false,
                Written::EpochOver => return Err(disconnected()),
            }
        };
        self.node = Some(Node {
            path,
            sequence,
            front: None,
            ..node
        });
        (self.epoch, self.watch) = (epoch.number(), None);
        let attended = self.attend();
        if let Some((former, _)) = self.former.take() {
            former.claims.leave(&self.claim);
        }
        Ok(attended)
    }

    /// The lease's session or, if that has no connection, one that has. A server refuses a session
    /// that has seen later writes than it has, and the driver is slow to come back in any case.
    async fn connected_session(&mut self) -> Result<Arc<Session>> {
        // An unanswered move may have put the node in the present session.
        let stays =
            |session: &Arc<Session>| self.former.is_some() || session.connection().is_some();
        if let Some(session) = self.live_session().filter(stays) {
            return Ok(session);
        }
        let session = self.sessions.connected(self.request.ttl()).await?;
        let chosen = Arc::clone(&session);
        if !(self.live_session()).is_some_and(|own| Arc::ptr_eq(&own, &chosen)) {
            let room = session.claims.enter(&self.claim, &self.revocation)?;
            let left = self.session.replace((session, room));
            self.former = self.former.take().or(left);
        }
        Ok(chosen)
    }

    /// Deletes the conflicting nodes with lower tokens, which were released before the server went
    /// back. False if this node was written back and a later one shows that it had been broken, or
    /// another library's client may have taken the lock since.
    pub(super) async fn prevails(&self, session: &Session, node: &Node) -> Result<bool> {
        let (client, lock) = (session.client()?, &self.claim.lock);
        let conflicts = |entry: &&Entry| {
            !entry.node.starts_with(&self.claim.prefix)
                && [entry.mode, self.request.mode()].contains(&Mode::Exclusive)
        };
        'listing: loop {
            let children = found(client.list_children(lock).await).at(lock)?;
            let queue = Queue::parse(lock, children.unwrap_or_default())?;
            for entry in queue.entries.iter().filter(conflicts) {
                let path = self.path_of(&entry.node);
                let Some((data, stat)) = found(client.get_data(&path).await).at(&path)? else {
                    continue 'listing;
                };
                let ours = NodeData::parse(&data, &stat).filter(|_| entry.epoch.is_some());
                let is_later = match &ours {
                    Some(other) => other.token > node.token,
                    None => stat.ctime >= node.joined,
                };
                if is_later && self.written_back {
                    return Ok(false);
                }
                let is_released = ours.is_some() && !is_later;
                if is_released && found(client.delete(&path, None).await).at(&path)?.is_none() {
                    continue 'listing;
                }
            }
            return Ok(true);
        }
    }
}
