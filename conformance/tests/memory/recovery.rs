//! The core's recovery, to the millisecond, on a server that forgets on command.

use std::cell::RefCell;
use std::error::Error as _;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Result, ensure};
use fencelock_conformance::proxy::{Direction, Link};
use fencelock_conformance::{Client, Context, Incident, Target};
use fencelock_core::backend::kit::HORIZON;
use fencelock_core::backend::{Backend, async_trait};
use fencelock_core::{ErrorKind, Verdict};
use futures_util::future::try_join_all;
use tokio::time::{Instant, sleep};

use crate::forgetful::{Data, Server};
use crate::{late_record, mutants};

const SECOND: Duration = Duration::from_secs(1);
const HOUR: Duration = Duration::from_hours(1);

fencelock_conformance::cases! {
    Forgetting: [
        only_the_first_client_of_an_empty_server_waits,
        a_try_is_told_how_long_the_pause_lasts,
        a_durable_restart_fails_no_try_and_costs_no_lock,
        a_broken_lock_is_not_reclaimed,
        a_repeated_write_of_the_record_hides_no_flush,
        a_release_of_a_forgotten_lock_is_no_loss,
        a_holder_that_hears_nothing_stops_at_the_horizon_for_good,
        a_holder_that_misses_a_first_start_is_told_at_its_next_answer,
        the_newest_of_many_locks_objects_within_the_short_pause,
        a_thousand_long_leases_cost_two_requests_a_second,
        a_lock_after_a_long_idle_time_takes_one_request,
        a_closed_client_sends_nothing,
    ],
}

pub(crate) fn add(target: Target) -> Target {
    let target = target
        .incident("a_flush_gives_no_two_holders", || event(false, flush))
        .incident("a_crash_gives_no_two_holders", || event(false, go_back))
        .incident("a_restored_durable_disk_gives_no_two_holders", || {
            event(true, go_back)
        });
    let target = target
        .incident(
            "a_copy_that_was_started_long_ago_gives_no_two_holders",
            || event(false, switch_to_a_copy),
        )
        .incident(
            "a_durable_copy_that_was_started_long_ago_gives_no_two_holders",
            || event(true, switch_to_a_copy),
        );
    mutants::forgetting::add(target, || event(false, go_back)).cases(cases())
}

/// What happens to a server, given its data as they were earlier.
type Strike = fn(&Server, Data);

fn flush(server: &Server, _: Data) {
    server.state().data = Data::default();
}

fn go_back(server: &Server, snapshot: Data) {
    let mut state = server.state();
    (state.data, state.boot) = (snapshot, state.boot + 1);
}

fn switch_to_a_copy(server: &Server, snapshot: Data) {
    go_back(server, snapshot);
    server.state().uptime = HOUR;
}

struct Event {
    server: Server,
    snapshot: RefCell<Data>,
    strike: Strike,
}

async fn event(durable: bool, strike: Strike) -> Result<Event> {
    let server = Server::new();
    server.state().durable = durable;
    Ok(Event {
        server,
        snapshot: RefCell::default(),
        strike,
    })
}

#[async_trait(?Send)]
impl Incident for Event {
    async fn connect(&self, link: &Link) -> Result<Arc<dyn Backend>> {
        Ok(self.server.connect(link).await?)
    }

    async fn prepare(&self) -> Result<()> {
        self.snapshot.replace(self.server.state().data.clone());
        Ok(())
    }

    async fn strike(&self) -> Result<()> {
        (self.strike)(&self.server, self.snapshot.take());
        Ok(())
    }
}

async fn client(server: &Server) -> Result<Client> {
    let link = Link::new();
    Ok(Client::new(server.connect(&link).await?, link))
}

async fn only_the_first_client_of_an_empty_server_waits(_: Context) -> Result<()> {
    let (server, start) = (Server::new(), Instant::now());
    let first = client(&server).await?;
    let connected = start.elapsed();
    ensure!(
        (2 * SECOND..=3 * SECOND).contains(&connected),
        "{connected:?}"
    );
    for (name, client) in [("a", first), ("b", client(&server).await?)] {
        ensure!(client.mutex(name).try_lock().await?.is_some());
    }
    ensure!(start.elapsed() == connected);
    Ok(())
}

async fn a_try_is_told_how_long_the_pause_lasts(_: Context) -> Result<()> {
    let server = Server::new();
    let client = client(&server).await?;
    flush(&server, Data::default());
    let (mutex, start) = (client.mutex("a"), Instant::now());
    let refused = async {
        sleep(10 * SECOND).await;
        let error = mutex
            .try_lock()
            .await
            .err()
            .context("a try got an answer")?;
        ensure!(error.kind() == ErrorKind::Recovering && error.kind().is_transient());
        ensure!(start.elapsed() <= 11 * SECOND, "the try waited");
        let status = client.status("a").await?;
        for left in [error.time_left(), status.recovering] {
            ensure!(
                (Some(21 * SECOND)..=Some(22 * SECOND)).contains(&left),
                "{left:?}"
            );
        }
        let timed = mutex.lock_timeout(SECOND).await.err();
        ensure!(timed.map(|error| error.kind()) == Some(ErrorKind::Recovering));
        let findings = client.check_settings().await?;
        ensure!(
            matches!(&findings[..], [it] if it.setting == "recovery" && it.verdict == Verdict::Warning)
        );
        Ok(())
    };
    let (guard, refused) = tokio::join!(mutex.lock(), refused);
    refused?;
    ensure!(guard?.is_held() && (HORIZON..35 * SECOND).contains(&start.elapsed()));
    ensure!(client.status("a").await?.recovering.is_none());
    ensure!(client.check_settings().await?.is_empty());
    Ok(())
}

async fn a_durable_restart_fails_no_try_and_costs_no_lock(_: Context) -> Result<()> {
    let server = Server::new();
    server.state().durable = true;
    let (holder, other) = (client(&server).await?, client(&server).await?);
    let guard = holder.mutex("a").ttl(HOUR).lock().await?;
    server.state().boot += 1;
    let start = Instant::now();
    ensure!(other.mutex("b").try_lock().await?.is_some());
    ensure!(start.elapsed() < 2 * SECOND);
    sleep(2 * HORIZON).await;
    ensure!(guard.is_held() && other.mutex("a").try_lock().await?.is_none());
    Ok(())
}

async fn a_broken_lock_is_not_reclaimed(_: Context) -> Result<()> {
    let server = Server::new();
    let (holder, operator) = (client(&server).await?, client(&server).await?);
    let guard = holder.mutex("a").lock().await?;
    // Not even during a pause, once its holder has taken it back.
    flush(&server, Data::default());
    sleep(SECOND).await;
    operator.force_release("a").await?;
    sleep(11 * SECOND).await;
    ensure!(!guard.is_held());
    Ok(())
}

async fn a_repeated_write_of_the_record_hides_no_flush(_: Context) -> Result<()> {
    let server = Server::new();
    let flushes = async || {
        flush(&server, Data::default());
        Ok(())
    };
    late_record::hides_no_flush(&*server.connect(&Link::new()).await?, flushes).await
}

async fn a_release_of_a_forgotten_lock_is_no_loss(_: Context) -> Result<()> {
    let server = Server::new();
    let guard = client(&server).await?.mutex("a").lock().await?;
    flush(&server, Data::default());
    Ok(guard.release().await?)
}

async fn a_holder_that_hears_nothing_stops_at_the_horizon_for_good(_: Context) -> Result<()> {
    let holder = client(&Server::new()).await?;
    let guard = holder.mutex("a").fixed_lease(HOUR).lock().await?;
    sleep(3 * HORIZON).await;
    ensure!((HORIZON - SECOND..HORIZON).contains(&guard.time_left()));
    ensure!(guard.lease_left() > HOUR - 5 * HORIZON);

    holder.link().silence(Direction::Both);
    let start = Instant::now();
    let cause = guard.lost().await.source().map(ToString::to_string);
    ensure!(cause.is_some_and(|cause| cause.contains("did not answer")));
    ensure!((HORIZON - SECOND..HORIZON).contains(&start.elapsed()));
    holder.link().heal();
    sleep(10 * SECOND).await;
    ensure!(!guard.is_held() && holder.mutex("a").try_lock().await?.is_some());
    Ok(())
}

/// Two faults at once, which no client can cover.
async fn a_holder_that_misses_a_first_start_is_told_at_its_next_answer(_: Context) -> Result<()> {
    let server = Server::new();
    let holder = client(&server).await?;
    let guard = holder.mutex("a").ttl(HOUR).lock().await?;
    holder.link().refuse();
    holder.link().reset();
    flush(&server, Data::default());
    let rival = client(&server).await?.mutex("a").lock().await?;
    ensure!(rival.token() > guard.token());
    rival.release().await?;
    holder.link().heal();
    sleep(SECOND).await;
    ensure!(!guard.is_held());
    Ok(())
}

/// On this link, reclaiming the older locks takes longer than that pause.
async fn the_newest_of_many_locks_objects_within_the_short_pause(_: Context) -> Result<()> {
    let server = Server::new();
    server.state().durable = true;
    let holder = client(&server).await?;
    let mutexes = Vec::from_iter((0..2000).map(|n| holder.mutex(n.to_string()).ttl(HOUR)));
    let older = try_join_all(mutexes.iter().map(|mutex| mutex.lock())).await?;
    sleep(HORIZON).await;
    let snapshot = server.state().data.clone();
    let newest = holder.mutex("newest").ttl(HOUR).lock().await?;
    sleep(10 * SECOND).await;
    (holder.link()).delay(Direction::Both, Duration::from_millis(75));
    go_back(&server, snapshot);
    sleep(2 * HORIZON).await;
    ensure!(newest.is_held() && older.iter().all(|guard| guard.is_held()));
    Ok(())
}

async fn a_thousand_long_leases_cost_two_requests_a_second(_: Context) -> Result<()> {
    let server = Server::new();
    let holder = client(&server).await?;
    let mutexes = Vec::from_iter((0..1000).map(|n| holder.mutex(n.to_string()).ttl(HOUR)));
    let guards = try_join_all(mutexes.iter().map(|mutex| mutex.lock())).await?;
    server.state().requests = 0;
    sleep(100 * SECOND).await;
    let requests = server.state().requests;
    ensure!(requests <= 200, "{requests} requests in 100 s");
    ensure!(guards.iter().all(|guard| guard.is_held()));
    Ok(())
}

async fn a_lock_after_a_long_idle_time_takes_one_request(_: Context) -> Result<()> {
    let server = Server::new();
    let client = client(&server).await?;
    sleep(10 * HORIZON + SECOND / 10).await;
    server.state().requests = 0;
    let guard = client.mutex("a").lock().await?;
    ensure!(server.state().requests == 1 && guard.time_left() > HORIZON - 3 * SECOND);
    Ok(())
}

async fn a_closed_client_sends_nothing(_: Context) -> Result<()> {
    let server = Server::new();
    let client = client(&server).await?;
    client.close().await;
    server.state().requests = 0;
    sleep(HORIZON).await;
    ensure!(server.state().requests == 0);
    Ok(())
}
