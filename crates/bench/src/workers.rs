//! The worker processes of one contender, as the measuring process sees them.

use std::ops::Range;
use std::time::Duration;

use anyhow::{Context, Result};
use fencelock_conformance::servers::tools;
use fencelock_lab::harness::WorkerProcess;
use futures_util::future::try_join_all;
use tokio::io::AsyncReadExt;
use tokio::process::Command;
use tokio::time::timeout;

use crate::plan::{Contender, Shape};
use crate::server::MeasuredServer;
use crate::turn::{Cycle, Turn};
use crate::usage::{cpu_time, now, resident_bytes};
use crate::worker::Order;

/// Time for every worker to read its order and start its threads before the turn begins.
const LEAD_TIME: Duration = Duration::from_millis(10);
const WARM_UP: Duration = Duration::from_millis(100);
const JVM_WARM_UP: Duration = Duration::from_secs(3);
pub(crate) const STUCK_AFTER: Duration = Duration::from_secs(40);

/// Curator's workers outlive a row, so that each JVM warms up once.
#[derive(Default)]
pub(crate) struct IdleJvms(Vec<Worker>);

struct Worker(WorkerProcess);

impl Worker {
    async fn start(server: &MeasuredServer, contender: Contender, shape: Shape) -> Result<Self> {
        let mut command;
        if contender == Contender::Curator {
            let source = server.process.dir().join("CuratorWorker.java");
            if !source.exists() {
                std::fs::write(&source, include_str!("contenders/CuratorWorker.java"))?;
            }
            command = Command::from(tools::curator().await?);
            command.arg("-XX:TieredStopAtLevel=4").arg(source);
        } else if matches!(contender, Contender::Python | Contender::RedisPy) {
            let dir = server.process.dir();
            if !dir.join("fencelock").exists() {
                let package = concat!(env!("CARGO_MANIFEST_DIR"), "/../python/fencelock");
                tools::stage_python_package(package.as_ref(), dir)?;
            }
            command = Command::from(tools::redis_py().await?);
            let worker = include_str!("contenders/python_worker.py");
            command
                .current_dir(dir)
                .args(["-c", worker, &contender.to_string()]);
        } else {
            command = Command::new(std::env::current_exe()?);
            command.args([
                "worker",
                &server.backend.to_string(),
                &contender.to_string(),
            ]);
            command.args(shape.updates.then_some("--updates"));
        }
        WorkerProcess::spawn(&mut command).map(Self)
    }

    async fn run(
        &mut self,
        url: &str,
        shape: Shape,
        window: &Range<u64>,
    ) -> Result<Vec<Vec<Cycle>>> {
        let WorkerProcess {
            orders, reports, ..
        } = &mut self.0;
        orders.send(&Order {
            url: url.into(),
            tasks: shape.tasks,
            names: if shape.contended { 1 } else { shape.tasks },
            hold: shape.hold.as_nanos() as u64,
            start: window.start,
            end: window.end,
        });
        let mut answer = vec![Vec::new(); shape.tasks];
        for cycles in &mut answer {
            for _ in 0..reports.0.read_u64().await? {
                cycles.push(Cycle {
                    asked: reports.0.read_u64().await?,
                    granted: reports.0.read_u64().await?,
                    given_up: reports.0.read_u64().await?,
                });
            }
        }
        Ok(answer)
    }
}

pub(crate) struct Workers {
    pub(crate) contender: Contender,
    /// The first worker's resident memory after its warm-up.
    pub(crate) memory: Option<u64>,
    pub(crate) shape: Shape,
    url: String,
    processes: Vec<Worker>,
}

impl Workers {
    /// Starts the workers, connects them and warms them up.
    pub(crate) async fn start(
        server: &MeasuredServer,
        jvms: &mut IdleJvms,
        contender: Contender,
        shape: Shape,
    ) -> Result<Self> {
        let url = server.url_for(contender, shape.far);
        let is_jvm = contender == Contender::Curator;
        let idle = jvms.0.extract_if(.., |_| is_jvm);
        let mut workers: Vec<_> = idle.take(shape.processes).collect();
        let is_cold = workers.len() < shape.processes;
        while workers.len() < shape.processes {
            workers.push(Worker::start(server, contender, shape).await?);
        }
        let mut this = Self {
            contender,
            memory: None,
            url,
            shape,
            processes: workers,
        };
        // The first turn connects, and the second waits out the pause of a new server.
        this.turn(Duration::ZERO).await?;
        this.turn(LEAD_TIME).await?;
        if is_jvm && is_cold {
            // Many names give the compiler many cycles to learn from.
            this.shape = Shape {
                tasks: 32,
                contended: shape.processes > 1,
                hold: Duration::ZERO,
                ..shape
            };
            this.turn(JVM_WARM_UP).await?;
            this.shape = shape;
        }
        this.turn(WARM_UP).await?;
        this.memory = this.processes[0].0.child.id().and_then(resident_bytes);
        Ok(this)
    }

    pub(crate) async fn turn(&mut self, length: Duration) -> Result<Turn> {
        let start = now() + LEAD_TIME.as_nanos() as u64;
        let window = start..start + length.as_nanos() as u64;
        let runs =
            (self.processes.iter_mut()).map(|worker| worker.run(&self.url, self.shape, &window));
        let answers = timeout(length + STUCK_AFTER, try_join_all(runs)).await;
        let answers = answers.map_err(Into::into).and_then(|answers| answers);
        let answers = answers.with_context(|| format!("a worker of {} failed", self.contender))?;
        Ok(Turn::of(&answers.concat(), &window, self.shape.contended))
    }

    /// What the workers have used since they started.
    pub(crate) fn cpu(&self) -> Option<Duration> {
        let workers = self.processes.iter();
        workers.map(|worker| cpu_time(worker.0.child.id()?)).sum()
    }

    pub(crate) fn finish(self, jvms: &mut IdleJvms) {
        if self.contender == Contender::Curator {
            jvms.0.splice(..0, self.processes);
        }
    }
}
