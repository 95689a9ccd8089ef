//! What can be measured: backends, workloads and contenders.

use std::fmt;
use std::time::Duration;

use clap::ValueEnum;
pub(crate) use fencelock_lab::backend::Backend;
use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Workload {
    /// 1 task
    Single,
    /// single, with 0.5 ms added to each round trip
    FarSingle,
    /// 32 tasks on 32 names; on Redis, 64 on 64
    Spread,
    /// spread, with 0.5 ms added
    FarSpread,
    /// 32 tasks on one name
    Contended,
    /// contended, with 0.5 ms added
    FarContended,
    /// 4 processes of 1 task on one name, 1 ms hold
    Processes,
    /// 4 processes of 8 tasks on one name, 1 ms hold
    Crowd,
    /// From one process's release to another's guard, 20 ms hold
    HandOff,
    /// hand-off, with 0.5 ms added
    FarHandOff,
    /// Scale: 1 to 10,000 local waiters on one name
    Waiters,
    /// Scale: 100 and 1,000 readers of one name, on mysql-unique and postgres
    Readers,
    /// Scale: 100 and 1,000 permits of one name, on mysql-unique and postgres
    Permits,
    /// Scale: a wake-up of work under `all` of 1,000 and 10,000 names, on Redis
    WakeUp,
    /// Scale: a waiter behind another library's key for 1 and 10 s, on Redis
    Foreign,
    /// Scale: 20 and 200 separate clients on one name
    Clients,
    /// Scale: many locks held through a crash and restart, on Redis and SQL
    Held,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Shape {
    pub(crate) processes: usize,
    /// In each process.
    pub(crate) tasks: usize,
    /// Whether all tasks want one name. Otherwise each has its own.
    pub(crate) contended: bool,
    /// Whether the holder runs an `UPDATE` in the lock's transaction, and commits it.
    pub(crate) updates: bool,
    pub(crate) hold: Duration,
    /// Whether it goes through the relay.
    pub(crate) far: bool,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub(crate) struct Pace {
    /// For a contender that one of the row's targets names.
    pub(crate) rounds: u32,
    /// For any other.
    pub(crate) fewer_rounds: u32,
    /// One contender's part of a round.
    pub(crate) turn_ms: u64,
}

impl Workload {
    /// `None` for the scale measurements, which have no worker processes and no peers.
    pub(crate) fn shape(self, backend: Backend) -> Option<Shape> {
        use Workload::*;
        let (processes, tasks, contended, hold_ms) = match self {
            Single | FarSingle => (1, 1, false, 0),
            Spread | FarSpread if backend == Backend::RedisLua => (1, 64, false, 0),
            Spread | FarSpread => (1, 32, false, 0),
            Contended | FarContended => (1, 32, true, 0),
            Processes => (4, 1, true, 1),
            Crowd => (4, 8, true, 1),
            HandOff | FarHandOff => (2, 1, true, 20),
            Waiters | Readers | Permits | WakeUp | Foreign | Clients | Held => return None,
        };
        Some(Shape {
            processes,
            tasks,
            contended,
            updates: backend == Backend::MysqlPessimistic && !self.is_hand_off(),
            hold: Duration::from_millis(hold_ms),
            far: matches!(self, FarSingle | FarSpread | FarContended | FarHandOff),
        })
    }

    pub(crate) fn is_hand_off(self) -> bool {
        matches!(self, Self::HandOff | Self::FarHandOff)
    }

    pub(crate) fn runs_on(self, backend: Backend) -> bool {
        match self {
            // mysql-pessimistic's readers and permits are mysql-unique's.
            Self::Readers | Self::Permits => {
                matches!(backend, Backend::MysqlUnique | Backend::Postgres)
            }
            Self::WakeUp | Self::Foreign => backend == Backend::RedisLua,
            Self::Held => backend != Backend::Zookeeper,
            _ => true,
        }
    }

    pub(crate) fn title(self, backend: Backend) -> String {
        let Some(shape) = self.shape(backend) else {
            return self.unit(backend).to_owned();
        };
        let mut title = match (shape.processes, shape.tasks, shape.contended) {
            _ if self.is_hand_off() => "hand-off".to_owned(),
            (1, 1, _) => "1 task".to_owned(),
            (1, tasks, false) => format!("{tasks} tasks on {tasks} names"),
            (1, tasks, true) => format!("{tasks} tasks on one name"),
            (processes, 1, _) => format!("{processes} processes on one name"),
            (processes, tasks, _) => format!("{processes} × {tasks} tasks on one name"),
        };
        if shape.updates {
            title += ", UPDATE";
        }
        if !shape.hold.is_zero() {
            title += &format!(", {} ms hold", shape.hold.as_millis());
        }
        title + if shape.far { ", +0.5 ms" } else { ", loopback" }
    }

    /// What the size of a scale measurement counts.
    fn unit(self, backend: Backend) -> &'static str {
        match self {
            Self::Waiters => "local waiters",
            Self::Readers => "readers",
            Self::Permits => "permits",
            Self::WakeUp => "names under `all`",
            Self::Foreign => "seconds behind a foreign key",
            Self::Clients => "clients on one name",
            _ if backend == Backend::MysqlPessimistic => "read locks held through a restart",
            _ => "locks held through a restart",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Contender {
    Fencelock,
    /// fencelock through PgBouncer in transaction mode
    Pgbouncer,
    /// The plain recipe
    Plain,
    Rslock,
    /// rslock with its retry delay at 10 ms
    #[value(name = "rslock-10ms")]
    #[serde(rename = "rslock-10ms")]
    Rslock10ms,
    DistributedLock,
    Curator,
    /// fencelock's Python package, a thread for each task
    Python,
    /// redis-py's Lock, a thread for each task
    RedisPy,
    /// pg_advisory_lock, which has no ttl and no token
    AdvisoryLock,
    /// A bare round trip for each step of a cycle, and no lock
    Floor,
}

impl Contender {
    pub(crate) fn is_ours(self) -> bool {
        matches!(self, Self::Fencelock | Self::Pgbouncer | Self::Python)
    }

    pub(crate) fn takes_part(self, backend: Backend, workload: Workload) -> bool {
        use {Backend::*, Workload::*};
        let Some(shape) = workload.shape(backend) else {
            return self == Self::Fencelock;
        };
        let runs = match self {
            Self::Fencelock | Self::Plain => true,
            Self::Pgbouncer => backend == Postgres && !shape.far,
            Self::Rslock => backend == RedisLua,
            Self::Rslock10ms => backend == RedisLua && shape.contended,
            Self::DistributedLock => matches!(backend, RedisLua | MysqlUnique),
            Self::Curator => backend == Zookeeper && shape.processes <= 2,
            Self::Python | Self::RedisPy => {
                backend == RedisLua && matches!(workload, Single | Contended)
            }
            Self::AdvisoryLock => backend == Postgres,
            Self::Floor => matches!(workload, Single | FarSingle),
        };
        runs && !(workload.is_hand_off() && self.polls(backend))
    }

    /// Where waiters poll, the holder takes the lock straight back, and nothing is handed off.
    fn polls(self, backend: Backend) -> bool {
        match backend {
            Backend::RedisLua => !self.is_ours(),
            Backend::MysqlUnique | Backend::Postgres => self == Self::Plain,
            Backend::MysqlPessimistic | Backend::Zookeeper => false,
        }
    }
}

impl fmt::Display for Contender {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let value = self.to_possible_value();
        f.pad(value.as_ref().map_or("", |value| value.get_name()))
    }
}
