//! Runs one row: the contenders take turns in each round, so that all meet the same noise.

use std::time::Duration;

use anyhow::{Context, Result};

use crate::plan::{Backend, Contender, Pace, Shape, Workload};
use crate::row::{Baseline, Figures, Row, Sample};
use crate::server::MeasuredServer;
use crate::targets;
use crate::workers::{IdleJvms, Workers};

struct Entrant {
    workers: Workers,
    rounds: u32,
    samples: Vec<Sample>,
}

pub(crate) async fn row(
    server: &MeasuredServer,
    jvms: &mut IdleJvms,
    workload: Workload,
    contenders: &[Contender],
    pace: Pace,
) -> Result<Row> {
    let backend = server.backend;
    let shape = workload.shape(backend).context("this row has no workers")?;
    let rounds_of = |contender| match targets::names(backend, workload, contender) {
        true => pace.rounds,
        false => pace.fewer_rounds,
    };
    let mut entries: Vec<_> = (contenders.iter())
        .map(|&contender| (contender, shape, rounds_of(contender)))
        .collect();
    if workload.is_hand_off() {
        let rounds = rounds_of(Contender::Fencelock).div_ceil(2);
        entries.extend(probes(backend, shape).map(|(probe, shape)| (probe, shape, rounds)));
    }
    let mut entrants = Vec::new();
    for (contender, shape, rounds) in entries {
        entrants.push(Entrant {
            workers: Workers::start(server, jvms, contender, shape).await?,
            rounds,
            samples: Vec::new(),
        });
    }
    take_turns(server, &mut entrants, pace).await?;
    let (contending, probes) = entrants.split_at(contenders.len());
    let figures = |entrant: &Entrant| Figures::of(&entrant.workers, &entrant.samples);
    let row = Row {
        backend,
        workload,
        pace,
        figures: contending.iter().map(figures).collect(),
        baseline: (probes.first())
            .map(|bare| Baseline::of(&bare.samples, probes.get(1).map(|write| &*write.samples))),
    };
    for entrant in entrants {
        entrant.workers.finish(jvms);
    }
    Ok(row)
}

/// Lone tasks that idle as a holder does, and whose releases are timed. The floor's release is a
/// bare round trip. On a server that commits, the plain recipe's is that and one commit.
fn probes(backend: Backend, shape: Shape) -> impl Iterator<Item = (Contender, Shape)> {
    let alone = Shape {
        processes: 1,
        ..shape
    };
    let writing = Shape {
        updates: backend == Backend::MysqlPessimistic,
        ..alone
    };
    let write = (backend != Backend::RedisLua).then_some((Contender::Plain, writing));
    [(Contender::Floor, alone)].into_iter().chain(write)
}

async fn take_turns(server: &MeasuredServer, entrants: &mut [Entrant], pace: Pace) -> Result<()> {
    let mut order: Vec<_> = (0..entrants.len()).collect();
    for round in 0..pace.rounds {
        // A server may still be tidying up after the last turn, so nobody has a fixed predecessor.
        fastrand::shuffle(&mut order);
        for &place in &order {
            let entrant = &mut entrants[place];
            // Fewer rounds are spread evenly over the row.
            if round * entrant.rounds % pace.rounds < entrant.rounds {
                let sample = sample(server, &mut entrant.workers, round, pace).await?;
                entrant.samples.push(sample);
            }
        }
    }
    Ok(())
}

async fn sample(
    server: &MeasuredServer,
    workers: &mut Workers,
    round: u32,
    pace: Pace,
) -> Result<Sample> {
    let (contender, far) = (workers.contender, workers.shape.far);
    let (before, client) = (server.spent(contender, far).await?, workers.cpu());
    let turn = workers.turn(Duration::from_millis(pace.turn_ms)).await?;
    let spent = server.spent(contender, far).await?;
    let since = |before: Option<Duration>, now: Option<Duration>| Some(now? - before?);
    Ok(Sample {
        round,
        turn,
        requests: spent.requests_since(before),
        server_cpu: since(before.cpu, spent.cpu),
        client_cpu: since(client, workers.cpu()),
    })
}
