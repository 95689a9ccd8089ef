//! Rule 13: each way in which a server forgets.

use std::net::SocketAddr;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, UNIX_EPOCH};

use anyhow::{Context as _, Result, ensure};
use fencelock_conformance::proxy::{Direction, Link};
use fencelock_conformance::servers::{Product, Replicated, Server};
use fencelock_conformance::{Context, Incident, Target, eventually};
use fencelock_core::backend::kit::FULL_PAUSE;
use fencelock_core::backend::{Attempt, Backend, Draft, Record, Request, async_trait};
use fencelock_core::{ErrorKind, Locks, Mode};
use tokio::time::sleep;

use crate::checks::{fails_with, is_kept_out, late_record};
use crate::shared::{Env, Flavour, PATIENCE, take, url};
use crate::{mutants, unique};

fencelock_conformance::cases! {
    with Env;
    Forgetting: [
        a_restart_costs_the_full_pause_only_if_flushing_is_relaxed,
        the_granting_statement_itself_refuses_after_a_loss,
        tokens_stay_above_a_reclaimed_one_when_the_clock_is_behind,
        a_repeated_write_of_the_record_hides_no_flush,
        a_write_of_the_record_that_waits_for_a_flush_has_a_whole_pause,
    ],
}

/// Its `performance_schema` is off, as on some managed services.
const RELAXED: &str = "innodb-flush-log-at-trx-commit=0\nsync-binlog=0\nperformance-schema=OFF";
const HOUR: Duration = Duration::from_hours(1);

#[derive(Clone, Copy)]
enum Event {
    /// The server is killed, and its disk has lost what came after some moment.
    PowerCut,
    /// The same on a server that flushes each commit, so that it passes for a restart.
    OldDataDirectory,
    /// A dump is loaded, with time for clients to act between its tables. The function edits it.
    Dump(fn(String) -> String),
    Sql(&'static str),
}

pub(crate) fn incidents(target: Target, flavour: &'static Flavour) -> Target {
    let events = [
        ("a_power_cut_with_relaxed_flushing", Event::PowerCut),
        ("an_old_copy_of_the_data_directory", Event::OldDataDirectory),
        (
            "a_dump_loaded_onto_the_running_server",
            Event::Dump(|dump| dump),
        ),
        ("dropping_every_table", DROP_ALL),
        (
            "dropping_the_leases",
            Event::Sql("DROP TABLE fencelock_leases"),
        ),
        (
            "dropping_the_markers_and_the_counters",
            Event::Sql("DROP TABLE fencelock_markers, fencelock_tokens"),
        ),
    ];
    let target = events.into_iter().fold(target, |target, (name, event)| {
        let name = format!("{name}_gives_no_second_holder");
        target.incident(&name, move || Single::start(flavour, event))
    });
    target.incident(
        "a_failover_to_a_lagging_replica_gives_no_second_holder",
        move || Failover::start(flavour),
    )
}

const DROP_ALL: Event = Event::Sql(
    "DROP TABLE IF EXISTS fencelock_leases, fencelock_locks, fencelock_markers, fencelock_tokens",
);

/// Both backends have one ledger, so one of them is enough to show its mutants.
pub(crate) fn mutants(target: Target) -> Target {
    let servers = [
        (
            "a_dump_check_that_survives_a_dump",
            Event::Dump(|dump| dump.replace(",1234570)", ",1234567)")),
        ),
        (
            "a_record_that_outlives_the_leases",
            Event::Sql("DELETE FROM fencelock_leases WHERE name <> ''"),
        ),
        (
            "a_dump_check_that_outlives_the_markers",
            Event::Sql("DELETE FROM fencelock_markers WHERE name <> ''"),
        ),
    ];
    let target = servers.into_iter().fold(target, |target, (name, event)| {
        target.incident_mutant(name, move || Single::start(&unique::FLAVOUR, event))
    });
    mutants::forgetting::add(target, || Single::start(&unique::FLAVOUR, DROP_ALL))
}

async fn connect(
    flavour: &Flavour,
    server: &Server,
    addr: SocketAddr,
    link: &Link,
) -> Result<Arc<dyn Backend>> {
    let url = url(flavour.scheme, server, link.proxy(addr).await?.addr());
    Ok((flavour.backend)(url).await?)
}

struct Single {
    flavour: &'static Flavour,
    event: Event,
    server: Server,
    dump: OnceLock<String>,
}

impl Single {
    async fn start(flavour: &'static Flavour, event: Event) -> Result<Self> {
        let settings = match event {
            Event::PowerCut => RELAXED,
            _ => "",
        };
        let server = Server::builder(&Product::mysql().or_chosen()?).config(settings);
        Ok(Self {
            flavour,
            event,
            server: server.start().await?,
            dump: OnceLock::new(),
        })
    }

    /// DDL waits for open transactions, so an operator ends those first.
    async fn alter(&self, sql: &str) -> Result<()> {
        let open = "SELECT trx_mysql_thread_id FROM information_schema.innodb_trx";
        for session in self.server.sql(open).await?.concat() {
            // It may have ended by itself meanwhile.
            let _ = self.server.sql(&format!("KILL {session}")).await;
        }
        let sql = format!("USE fencelock; {}", sql.trim());
        self.server.sql(&sql).await.map(drop)
    }
}

#[async_trait(?Send)]
impl Incident for Single {
    async fn connect(&self, link: &Link) -> Result<Arc<dyn Backend>> {
        connect(self.flavour, &self.server, self.server.addr(), link).await
    }

    async fn prepare(&self) -> Result<()> {
        match self.event {
            Event::PowerCut | Event::OldDataDirectory => self.server.back_up().await,
            Event::Dump(edit) => {
                let dump = edit(self.server.dump("fencelock").await?);
                ensure!(dump.contains("INSERT INTO `fencelock_leases`"), "{dump}");
                self.dump
                    .get_or_init(|| dump.replace("DROP TABLE", "DO SLEEP(2); DROP TABLE"));
                Ok(())
            }
            Event::Sql(_) => Ok(()),
        }
    }

    async fn strike(&self) -> Result<()> {
        match self.event {
            Event::PowerCut | Event::OldDataDirectory => {
                self.server.kill().await?;
                self.server.restore()?;
                self.server.restart().await
            }
            Event::Dump(_) => self.alter(self.dump.get().context("no dump")?).await,
            Event::Sql(sql) => self.alter(sql).await,
        }
    }
}

struct Failover(&'static Flavour, Replicated);

impl Failover {
    async fn start(flavour: &'static Flavour) -> Result<Self> {
        let pair = Replicated::start(&Product::mysql().or_chosen()?).await?;
        Ok(Self(flavour, pair))
    }
}

#[async_trait(?Send)]
impl Incident for Failover {
    async fn connect(&self, link: &Link) -> Result<Arc<dyn Backend>> {
        connect(self.0, &*self.1.primary().await, self.1.addr(), link).await
    }

    async fn prepare(&self) -> Result<()> {
        self.1.settle().await?;
        self.1.replication_link().silence(Direction::Both);
        Ok(())
    }

    async fn strike(&self) -> Result<()> {
        self.1.crash_primary().await
    }
}

/// No client lives through the restart, so only the record can tell of it.
async fn a_restart_costs_the_full_pause_only_if_flushing_is_relaxed(
    _: Context,
    env: Env,
) -> Result<()> {
    let server = Server::start(&env.db.product).await?;
    let after_a_crash = async |settings: &str| {
        server.sql(settings).await?;
        env.connect(&env.url(&server)).await?.close().await;
        server.sql("FLUSH ENGINE LOGS").await?;
        server.kill().await?;
        server.restart().await?;
        anyhow::Ok(env.connect(&env.url(&server)).await?)
    };
    let locks = after_a_crash("DO 0").await?;
    take(&locks, "x").await?.release().await?;
    locks.close().await;

    let locks = after_a_crash("SET GLOBAL innodb_flush_log_at_trx_commit = 2").await?;
    ensure!(
        locks.status("x").await?.recovering.is_some(),
        "status shows no pause"
    );
    fails_with(
        ErrorKind::Recovering,
        "may have lost",
        locks.mutex("x").try_lock().await,
    )
}

/// The leases ask at once, before a heartbeat can have noticed.
async fn the_granting_statement_itself_refuses_after_a_loss(cx: Context, env: Env) -> Result<()> {
    let server = env.db.server().await?;
    let losses = [
        "UPDATE fencelock_leases SET dump_check = 1234570 WHERE name = ''",
        "UPDATE fencelock_leases SET label = REPLACE(label, ' true ', ' true another-') WHERE name = ''",
        "DELETE FROM fencelock_leases WHERE name = ''",
        "DELETE FROM fencelock_markers",
    ];
    for (index, (loss, waited)) in losses
        .iter()
        .flat_map(|it| [(it, false), (it, true)])
        .enumerate()
    {
        let database = format!("{}{index}", cx.scope());
        let backend = (env.flavour.backend)(env.database(&database).await?).await?;
        let lease = || backend.lease(Request::new("x", Mode::Exclusive, HOUR, true)?);
        let (mut holder, mut next) = (lease()?, lease()?);
        ensure!(matches!(holder.acquire().await?, Attempt::Granted(_)));
        if waited {
            ensure!(matches!(next.acquire().await?, Attempt::Busy { .. }));
        }
        holder.release().await?;
        server.sql(&format!("USE `{database}`; {loss}")).await?;
        fails_with(ErrorKind::Recovering, "may have lost", next.acquire().await)?;
        let granted = format!(
            "SELECT token FROM `{database}`.fencelock_leases WHERE name = 'x' AND token > 0"
        );
        ensure!(
            server.sql(&granted).await?.is_empty(),
            "a row was granted after {loss}"
        );
    }
    Ok(())
}

async fn tokens_stay_above_a_reclaimed_one_when_the_clock_is_behind(
    cx: Context,
    env: Env,
) -> Result<()> {
    let (server, url) = (env.db.server().await?, env.database(cx.scope()).await?);
    let sql = async |sql: &str| server.sql(&format!("USE `{}`; {sql}", cx.scope())).await;
    let holder = env.connect(&url).await?;
    take(&holder, "x").await?.release().await?;
    sql("UPDATE fencelock_tokens SET token = 4000000000000000").await?;
    let guard = take(&holder, "x").await?;
    sql("DELETE FROM fencelock_tokens; DELETE FROM fencelock_leases").await?;
    let is_back = async || {
        Ok(!sql("SELECT 1 FROM fencelock_leases WHERE name = 'x'")
            .await?
            .is_empty())
    };
    eventually(PATIENCE, "the lease is reclaimed", is_back).await?;

    let rival: Locks = env.connect(&url).await?;
    rival
        .mutex("y")
        .lock_timeout(2 * PATIENCE)
        .await?
        .release()
        .await?;
    is_kept_out(&rival, "x").await?;
    let old = guard.token();
    guard.release().await?;
    let new = take(&rival, "x").await?.token();
    ensure!(
        old.get() > 4_000_000_000_000_000 && new > old,
        "{new} follows {old}"
    );
    Ok(())
}

async fn a_repeated_write_of_the_record_hides_no_flush(cx: Context, env: Env) -> Result<()> {
    let (server, url) = (env.db.server().await?, env.database(cx.scope()).await?);
    let backend = (env.flavour.backend)(url).await?;
    for table in ["fencelock_leases", "fencelock_markers"] {
        let empty = format!("DELETE FROM `{}`.{table}", cx.scope());
        let flush = async || server.sql(&empty).await.map(drop);
        late_record::hides_no_flush(&*backend, flush).await?;
    }
    Ok(())
}

/// Holders still read the old record until the flush commits.
async fn a_write_of_the_record_that_waits_for_a_flush_has_a_whole_pause(
    cx: Context,
    env: Env,
) -> Result<()> {
    let (server, url) = (env.db.server().await?, env.database(cx.scope()).await?);
    let backend = (env.flavour.backend)(url).await?;
    let recovery = backend.recovery("x").context("no recovery")?;
    let mut reading = recovery.store().read().await?;
    let known = reading.record.take().map(|record| record.epoch());
    let draft = Draft::new(&reading, Record::due(&reading, known, false));
    let flush = format!(
        "BEGIN; DELETE FROM `{}`.fencelock_leases; DO SLEEP(1);
         SELECT TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6)); COMMIT",
        cx.scope()
    );
    let write = async {
        sleep(Duration::from_millis(500)).await;
        Ok(recovery.store().replace(None, &draft).await?)
    };
    let (clock, ()) = tokio::try_join!(server.sql(&flush), write)?;
    let flushed = UNIX_EPOCH + Duration::from_micros(clock.concat().concat().parse()?);
    let pause = recovery.check().await?.record().pause_left(flushed);
    ensure!(pause >= Some(FULL_PAUSE), "the pause is only {pause:?}");
    Ok(())
}
