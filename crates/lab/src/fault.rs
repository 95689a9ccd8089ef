//! The kinds of fault.

use std::fmt;

use serde::{Deserialize, Serialize};

/// Something done to a worker, its links or the servers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Fault {
    /// `kill -9` of a worker, which is then replaced.
    KillWorker,
    /// `SIGSTOP` of a worker, then `SIGCONT`.
    FreezeWorker,
    /// A worker's links go silent, in one direction or both.
    CutLink,
    /// A worker's links deliver late.
    SlowLink,
    /// A worker's connections are reset.
    KillConnections,
    /// An operator breaks a worker's lock. No other fault may take a lock away.
    Break,
    /// The servers close every client's connections.
    KillClients,
    /// Redis forgets its scripts.
    FlushScripts,
    /// The server shuts down in good order and starts again.
    Restart,
    /// `kill -9` of the server, which then starts again.
    Crash,
    /// The server loses everything: Redis is flushed, tables are dropped, ZooKeeper starts empty.
    Empty,
    /// `kill -9` of the server, which then starts from an older copy of its files.
    Restore,
    /// Redis evicts all that a policy allows.
    Evict,
    /// `kill -9` of a primary, whose replica takes over.
    CrashFailover,
    /// A replica takes over from a running primary.
    ManualFailover,
    /// A lock's hash slot moves to another shard.
    MigrateSlot,
    /// `kill -9` of the ZooKeeper leader, which then rejoins.
    KillLeader,
    /// A ZooKeeper follower is cut off from its peers while a holder is connected to it.
    CutFollower,
}

impl Fault {
    /// Whether it hits only a worker or its links.
    pub fn spares_servers(self) -> bool {
        use Fault::{Break, CutLink, FreezeWorker, KillConnections, KillWorker, SlowLink};
        matches!(
            self,
            KillWorker | FreezeWorker | CutLink | SlowLink | KillConnections | Break
        )
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::KillWorker => "kill worker",
            Self::FreezeWorker => "freeze worker",
            Self::CutLink => "cut link",
            Self::SlowLink => "slow link",
            Self::KillConnections => "kill connections",
            Self::Break => "break lock",
            Self::KillClients => "kill all clients",
            Self::FlushScripts => "flush scripts",
            Self::Restart => "restart server",
            Self::Crash => "kill -9 server",
            Self::Empty => "empty server",
            Self::Restore => "restore server",
            Self::Evict => "evict keys",
            Self::CrashFailover => "crash failover",
            Self::ManualFailover => "manual failover",
            Self::MigrateSlot => "migrate slot",
            Self::KillLeader => "kill leader",
            Self::CutFollower => "cut follower",
        })
    }
}
