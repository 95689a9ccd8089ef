//! Gets a call to the primary that serves its keys.
//!
//! fred speaks the wire protocol on single connections that never reconnect or resend. Finding the
//! primary, following redirects and reconnecting happen here, so each call is sent once, and a
//! `WAIT` is sure to follow its write on one connection.

mod batch;
mod cluster;
mod connection;
mod errors;
mod link;
mod node;
mod sentinel;
mod uncontended;

use std::sync::Arc;

use fencelock_core::{Error, ErrorKind, Result};
use fred::types::Value;
use fred::types::config::ServerConfig;

pub(crate) use self::batch::Call;
use self::batch::Reply;
pub(crate) use self::cluster::Cluster;
use self::connection::Role;
pub(crate) use self::errors::{unproven, unserved};
pub(crate) use self::node::Node;
use self::node::Nodes;
use self::sentinel::Sentinels;
pub(crate) use self::uncontended::{Step, Uncontended};
use crate::RedisOptions;
use crate::keys::Keyspace;

const MOST_REDIRECTS: usize = 5;

pub(crate) enum Router {
    Single(Arc<Node>),
    Sentinel(Sentinels),
    Cluster(Cluster),
}

impl Router {
    pub(crate) fn new(options: &RedisOptions, keyspace: &Keyspace) -> Result<Self> {
        let config = &options.config;
        let hosts = config.server.hosts();
        let Some(first) = hosts.first().cloned() else {
            return Err(Error::new(
                ErrorKind::InvalidInput,
                "the configuration names no host",
            ));
        };
        let nodes = |role| Nodes::new(options, keyspace, role);
        Ok(match &config.server {
            ServerConfig::Clustered { .. } => {
                Self::Cluster(Cluster::new(nodes(Role::Shard), hosts))
            }
            ServerConfig::Sentinel {
                service_name,
                username,
                password,
                ..
            } => {
                let mut login = config.clone();
                (login.username, login.password) = (username.clone(), password.clone());
                login.database = None;
                Self::Sentinel(Sentinels::new(
                    nodes(Role::Primary),
                    login,
                    hosts,
                    service_name,
                ))
            }
            _ => Self::Single(nodes(Role::Primary).at(first)),
        })
    }

    pub(crate) fn cluster(&self) -> Option<&Cluster> {
        match self {
            Self::Cluster(cluster) => Some(cluster),
            _ => None,
        }
    }

    /// The primary that serves `slot`, as far as is known.
    pub(crate) async fn node(&self, slot: u16) -> Result<Arc<Node>> {
        match self {
            Self::Single(node) => Ok(node.clone()),
            // Boxed, so that the future of every call does not carry their size.
            Self::Sentinel(sentinels) => Box::pin(sentinels.primary()).await,
            Self::Cluster(cluster) => Box::pin(cluster.node(slot)).await,
        }
    }

    /// Every primary, each with the lowest slot that it serves, in the order of those slots.
    pub(crate) async fn primaries(&self) -> Result<Vec<(u16, Arc<Node>)>> {
        match self {
            Self::Cluster(cluster) => cluster.primaries().await,
            _ => Ok(vec![(0, self.node(0).await?)]),
        }
    }

    pub(crate) async fn call(&self, slot: u16, call: Call) -> Result<Value> {
        let reply = match self {
            Self::Single(node) => node.call(call, false).await?,
            Self::Sentinel(_) => self.node(slot).await?.call(call, false).await?,
            Self::Cluster(cluster) => return Box::pin(Self::follow(cluster, slot, call)).await,
        };
        match reply {
            Reply::Value(value) => Ok(value),
            Reply::Moved(_) | Reply::Ask(_) => Err(errors::is_a_cluster()),
        }
    }

    async fn follow(cluster: &Cluster, slot: u16, call: Call) -> Result<Value> {
        let (mut node, mut asking) = (cluster.node(slot).await?, false);
        for _ in 0..MOST_REDIRECTS {
            (node, asking) = match node.call(call.clone(), asking).await? {
                Reply::Value(value) => return Ok(value),
                Reply::Moved(to) => (cluster.moved(slot, &node, &to).await?, false),
                Reply::Ask(to) => (cluster.named(&node, &to)?, true),
            };
        }
        Err(Error::new(
            ErrorKind::Unreachable,
            format!(
                "the Cluster's nodes disagree on who serves slot {slot}; try again once it has settled"
            ),
        ))
    }

    /// Closes every connection. A later call opens new ones.
    pub(crate) fn disconnect(&self) {
        match self {
            Self::Single(node) => node.link().disconnect(),
            Self::Sentinel(sentinels) => sentinels.disconnect(),
            Self::Cluster(cluster) => cluster.disconnect(),
        }
    }
}
