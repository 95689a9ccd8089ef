//! Fair, fenced distributed locks on ZooKeeper.
//!
//! ```no_run
//! use fencelock_zookeeper::{Locks, ZooKeeper};
//!
//! # async fn example() -> fencelock_zookeeper::Result<()> {
//! let locks = Locks::new(ZooKeeper::connect("zookeeper://zk1,zk2,zk3/locks").await?);
//! let guard = locks.mutex("invoices").lock().await?;
//! println!("token {}", guard.token());
//! guard.release().await?;
//! # Ok(())
//! # }
//! ```
//!
//! # Protocol
//!
//! 1. A lock is the container node `/root/<name>`, and its children are the queue.
//! 2. An owner creates the ephemeral sequential child `_c_<owner>-lock-<sequence>`, as Apache
//!    Curator does. It lists the children, unless the node's number shows that it is first.
//! 3. It holds the lock once no node ahead of it conflicts. Until then it watches the nearest one
//!    that does. Its token is its node's `czxid`.
//! 4. It releases by deleting its node. If it dies, the node goes with its session, whose timeout
//!    is the ttl.
//!
//! Nodes only ever join the queue at its end, so even a stale listing that shows the way clear is
//! right. A node's name holds its owner's id, so an unanswered create is found again, and a late
//! delete touches nobody else. A grant or a renewal reports only the time for which the session is
//! proven to last, which on an ensemble is less than its timeout.

mod claims;
mod config;
mod containers;
mod error;
mod front;
mod horizon;
mod lease;
mod markers;
mod operate;
mod paths;
mod queue;
mod root;
mod session;
mod sessions;
mod settings;
mod zookeeper;

pub use fencelock_core::*;

pub use crate::zookeeper::ZooKeeper;
