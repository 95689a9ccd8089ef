//! Which rows a run has, who contends in each, and for how long.

use clap::ValueEnum;

use crate::plan::{Backend, Contender, Pace, Workload};
use crate::targets;

#[derive(Debug, clap::Args)]
pub(crate) struct Selection {
    /// Only these backends
    #[arg(long, value_delimiter = ',', ignore_case = true)]
    backend: Vec<Backend>,
    /// Only these rows
    #[arg(long, value_delimiter = ',', ignore_case = true)]
    row: Vec<Workload>,
    /// Only these contenders, beside fencelock
    #[arg(long, value_delimiter = ',', ignore_case = true)]
    contender: Vec<Contender>,
    /// Only the rows and contenders that a target names, in few and short rounds
    #[arg(long)]
    pub(crate) quick: bool,
    /// Rounds for every contender [default: 21 if a target names it, else 5; 3 for scale]
    #[arg(long, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: Option<u32>,
    /// One contender's turn in a round, in milliseconds [default: 200]
    #[arg(long, value_parser = clap::value_parser!(u64).range(10..=60_000))]
    turn_ms: Option<u64>,
}

impl Selection {
    pub(crate) fn backends(&self) -> impl Iterator<Item = Backend> {
        let all = Backend::value_variants().iter().copied();
        all.filter(|backend| self.backend.is_empty() || self.backend.contains(backend))
    }

    pub(crate) fn workloads(&self, backend: Backend) -> Vec<Workload> {
        use Workload::*;
        let is_wanted = |workload: Workload| match (backend, workload) {
            _ if !self.row.is_empty() => self.row.contains(&workload),
            _ if workload.shape(backend).is_none() => true,
            _ if self.quick => !targets::of(backend, workload).is_empty(),
            // These have no target, with latency or without.
            (Backend::MysqlPessimistic, Contended | FarContended) => false,
            (Backend::Zookeeper, Spread | FarSpread) => false,
            _ => true,
        };
        let all = Workload::value_variants().iter().copied();
        all.filter(|&workload| workload.runs_on(backend) && is_wanted(workload))
            .collect()
    }

    /// fencelock comes first. The other libraries run only in the rows that have a target.
    pub(crate) fn contenders(&self, backend: Backend, workload: Workload) -> Vec<Contender> {
        use Contender::*;
        let is_wanted = |contender: Contender| match contender {
            Fencelock => true,
            _ if !self.contender.is_empty() => self.contender.contains(&contender),
            _ if targets::of(backend, workload).is_empty() => {
                matches!(contender, Plain | Curator | Pgbouncer)
            }
            _ => !self.quick || targets::names(backend, workload, contender),
        };
        let all = Contender::value_variants().iter().copied();
        all.filter(|&contender| contender.takes_part(backend, workload) && is_wanted(contender))
            .collect()
    }

    pub(crate) fn pace(&self, workload: Workload) -> Pace {
        let (rounds, fewer_rounds, turn_ms) = match self.quick {
            true if workload.is_hand_off() => (3, 3, 200),
            true => (3, 3, 100),
            false => (21, 5, 200),
        };
        Pace {
            rounds: self.rounds.unwrap_or(rounds),
            fewer_rounds: self.rounds.unwrap_or(fewer_rounds),
            turn_ms: self.turn_ms.unwrap_or(turn_ms),
        }
    }

    pub(crate) fn scale_rounds(&self) -> u32 {
        self.rounds.unwrap_or(if self.quick { 1 } else { 3 })
    }
}
