//! What each row must reach, and what it aims for.

use serde::Serialize;

use self::Limit::{AtLeast, AtMost, Under};
use crate::plan::{Backend, Contender, Workload};
use crate::scale::Gauge;

/// How much more a larger size may cost and still count as the same.
const NOISE: f64 = 1.5;

#[derive(Clone, Copy, Debug, Serialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Limit {
    AtLeast(f64),
    AtMost(f64),
    Under(f64),
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Measure {
    /// The first contender's cycles a second, over the second's.
    Speed(Contender, Contender),
    /// fencelock's median hand-off, less one commit, in round trips.
    HandOff,
    JainProcesses,
}

/// A measure with its *must* and its *aim*.
pub(crate) type Target = (Measure, Option<Limit>, Option<Limit>);

pub(crate) fn of(backend: Backend, workload: Workload) -> Vec<Target> {
    use {Backend::*, Contender::*, Measure::Speed, Workload::*};
    let beside = |peer, must, aim| {
        let speed = Speed(Fencelock, peer);
        (speed, Some(AtLeast(must)), Some(AtLeast(aim)))
    };
    let must = |measure, must| (measure, Some(AtLeast(must)), None);
    let aim = |measure, aim| (measure, None, Some(AtLeast(aim)));
    match (backend, workload) {
        (RedisLua, FarSingle) => vec![beside(Plain, 0.95, 1.0)],
        (RedisLua, Single) => vec![beside(Plain, 0.75, 0.9), must(Speed(Python, RedisPy), 1.0)],
        (RedisLua, Spread) => vec![
            must(Speed(Fencelock, Plain), 1.2),
            aim(Speed(Fencelock, Rslock), 1.5),
        ],
        (RedisLua, FarContended) => vec![beside(Plain, 1.8, 10.0)],
        (RedisLua, Contended) => vec![must(Speed(Python, RedisPy), 2.0)],
        (MysqlUnique | Postgres, FarSingle) => vec![beside(Plain, 0.9, 1.0)],
        (MysqlUnique | Postgres, FarSpread) => vec![beside(Plain, 1.2, 3.0)],
        (MysqlUnique | Postgres, FarContended) => vec![beside(Plain, 3.0, 20.0)],
        (Postgres, Single) => vec![must(Speed(Pgbouncer, Fencelock), 0.8)],
        (MysqlPessimistic, FarSingle) => vec![beside(Plain, 0.45, 0.7)],
        (MysqlPessimistic, FarSpread) => vec![beside(Plain, 0.5, 0.9)],
        (Zookeeper, FarSingle) => vec![beside(Curator, 1.1, 1.5)],
        (Zookeeper, FarContended) => vec![beside(Curator, 2.0, 10.0)],
        (_, FarHandOff) => vec![(Measure::HandOff, Some(AtMost(2.0)), Some(AtMost(1.0)))],
        (_, Processes) => vec![beside(Plain, 0.85, 1.0), must(Measure::JainProcesses, 0.95)],
        _ => Vec::new(),
    }
}

/// Whether a target of the row depends on this contender.
pub(crate) fn names(backend: Backend, workload: Workload, contender: Contender) -> bool {
    of(backend, workload).iter().any(|target| match target.0 {
        Measure::Speed(ours, theirs) => [ours, theirs].contains(&contender),
        Measure::HandOff | Measure::JainProcesses => contender == Contender::Fencelock,
    })
}

/// What the *must* of a scale measurement applies to.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Scope {
    EverySize,
    LargerSizes,
    /// Each larger size's value, over the smallest's.
    Growth,
}

pub(crate) fn of_scale(gauge: Gauge) -> Option<(Scope, Limit)> {
    Some(match gauge {
        Gauge::Lost => (Scope::EverySize, AtMost(0.0)),
        Gauge::PeakKibEach => (Scope::EverySize, AtMost(2.0)),
        Gauge::Requests | Gauge::WakeUpMicros => (Scope::Growth, AtMost(NOISE)),
        Gauge::GrantsPerSecond => (Scope::Growth, AtLeast(0.7)),
        Gauge::ConnectionsEach => (Scope::EverySize, AtMost(2.0)),
        Gauge::TakingMillis => (Scope::Growth, AtMost(12.0)),
        Gauge::CommandsPerSecond => (Scope::LargerSizes, Under(50.0)),
        Gauge::KibEach | Gauge::CpuMicrosEach | Gauge::RequestsPerSecond => return None,
    })
}
