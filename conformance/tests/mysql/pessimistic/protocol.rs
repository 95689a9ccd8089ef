//! Rows, waits and connections, and the lease that both backends share.

use std::cell::Cell;
use std::time::Duration;

use anyhow::{Result, ensure};
use fencelock_conformance::proxy::{Direction, Link};
use fencelock_conformance::{Context, eventually};
use fencelock_core::{ErrorKind, Locks};
use fencelock_mysql_unique::MySqlUnique;
use futures_util::future::try_join_all;
use tokio::time::{Instant, sleep};

use super::Database;
use crate::checks::{fails_with, is_kept_out};
use crate::shared::{Env, PATIENCE, take};

fencelock_conformance::cases! {
    with Env;
    Exclusion: [
        the_two_backends_exclude_each_other,
    ],
    BoundedStorage: [
        a_holder_has_its_row_locked_and_leaves_none,
    ],
    HonestAnswers: [
        callers_take_turns_to_log_in_to_a_slow_server,
        a_wait_outlasts_innodb_lock_wait_timeout,
        the_default_limit_serves_36_holders_and_then_says_so,
    ],
    Expiry: [
        a_session_that_outlasts_its_lease_is_ended_by_the_next_holder,
    ],
    NoStarvation: [
        local_waiters_on_one_name_share_their_connections,
    ],
}

async fn the_two_backends_exclude_each_other(cx: Context, env: Env) -> Result<()> {
    let db = Database::new(&cx, &env).await?;
    let pessimistic = db.connect().await?;
    let unique = Locks::new(MySqlUnique::connect(&db.plain_url()).await?);
    for (a, b) in [(&pessimistic, &unique), (&unique, &pessimistic)] {
        let (first, lock) = (take(a, "x").await?, b.rwlock("x"));
        let token = first.token();
        is_kept_out(b, "x").await?;
        ensure!(lock.try_read().await?.is_none(), "a reader joined a mutex");
        let release = async {
            let is_queued = async || Ok(a.status("x").await?.waiters == Some(1));
            eventually(PATIENCE, "the other backend queues", is_queued).await?;
            anyhow::Ok(first.release().await?)
        };
        let (second, ()) =
            tokio::try_join!(async { Ok(lock.write_timeout(PATIENCE).await?) }, release)?;
        ensure!(second.token() > token, "the token fell");
        second.release().await?;
    }
    Ok(())
}

async fn a_holder_has_its_row_locked_and_leaves_none(cx: Context, env: Env) -> Result<()> {
    let db = Database::new(&cx, &env).await?;
    let guard = take(&db.connect().await?, "x").await?;
    let lock = "SELECT name FROM fencelock_locks WHERE name = 'x' FOR UPDATE NOWAIT";
    ensure!(db.value(lock).await.is_err(), "the row is not locked");
    guard.release().await?;
    let is_gone = async || Ok(db.value(lock).await.is_ok_and(|row| row.is_empty()));
    eventually(PATIENCE, "the row is gone", is_gone).await
}

/// Two log in at a time, and a login that takes longer than a second gives up its turn.
async fn callers_take_turns_to_log_in_to_a_slow_server(cx: Context, env: Env) -> Result<()> {
    let (db, link) = (Database::new(&cx, &env).await?, Link::new());
    let locks = db.connect_via(&link).await?;
    let (before, started) = (link.traffic().connections, Instant::now());
    link.silence(Direction::Replies);
    let cycle = async |index: u32| locks.mutex(index.to_string()).lock().await?.release().await;
    let count = async {
        sleep(Duration::from_millis(1500)).await;
        let logins = link.traffic().connections - before;
        let most = 2 * (started.elapsed().as_secs() + 1);
        link.heal();
        ensure!(logins <= most, "{logins} logins began, not {most}");
        Ok(())
    };
    let (served, counted) = tokio::join!(try_join_all((0..30).map(cycle)), count);
    served?;
    counted
}

/// The server's timeout is 1 s, and that of the backend's sessions 10 s.
async fn a_wait_outlasts_innodb_lock_wait_timeout(cx: Context, env: Env) -> Result<()> {
    let url = env.url_as(env.db.hostile().await?, "app", "fencelock") + "?ssl-mode=disabled";
    let (a, b, name) = (
        env.connect(&url).await?,
        env.connect(&url).await?,
        cx.name("x"),
    );
    let (guard, mutex) = (take(&a, &name).await?, b.mutex(&name));
    let release = async {
        sleep(Duration::from_secs(12)).await;
        guard.release().await
    };
    let (next, ()) = tokio::try_join!(mutex.lock_timeout(PATIENCE), release)?;
    Ok(next.release().await?)
}

/// The holder releases over a new connection, and its old session stays at the server.
async fn a_session_that_outlasts_its_lease_is_ended_by_the_next_holder(
    cx: Context,
    env: Env,
) -> Result<()> {
    let (db, link) = (Database::new(&cx, &env).await?, Link::new());
    let (a, b) = (db.connect_via(&link).await?, db.connect().await?);
    let guard = a.mutex("x").ttl(Duration::from_hours(1)).lock().await?;
    link.strand();
    drop(guard);
    Ok(b.mutex("x").lock_timeout(PATIENCE).await?.release().await?)
}

async fn local_waiters_on_one_name_share_their_connections(cx: Context, env: Env) -> Result<()> {
    const FOR_SHORT_CALLS: u64 = 4;
    const FOR_WAKE_UPS: u64 = 1;
    let (db, link) = (Database::new(&cx, &env).await?, Link::new());
    let (a, b) = (db.connect_via(&link).await?, db.connect().await?);
    let (first, mutex, most) = (take(&b, "x").await?, a.mutex("x"), Cell::new(0));
    let wait = async |_| {
        let guard = mutex.lock().await?;
        most.set(most.get().max(link.traffic().open_connections));
        anyhow::Ok(guard.release().await?)
    };
    let release = async {
        let is_queued = async || Ok(b.status("x").await?.waiters == Some(1));
        eventually(PATIENCE, "one waiter is at the server", is_queued).await?;
        Ok(first.release().await?)
    };
    tokio::try_join!(try_join_all((0..100).map(wait)), release)?;
    ensure!(
        most.get() <= FOR_SHORT_CALLS + FOR_WAKE_UPS + 1,
        "{most:?} connections"
    );
    Ok(())
}

async fn the_default_limit_serves_36_holders_and_then_says_so(cx: Context, env: Env) -> Result<()> {
    let locks = Database::new(&cx, &env).await?.connect().await?;
    let mut guards = Vec::new();
    for index in 0..36 {
        guards.push(take(&locks, &index.to_string()).await?);
    }
    let refusal = locks.mutex("one more").try_lock().await;
    fails_with(
        ErrorKind::OutOfConnections,
        "raise max-connections",
        refusal,
    )?;
    try_join_all(guards.iter().map(|guard| guard.extend(PATIENCE))).await?;
    try_join_all(guards.into_iter().map(|guard| guard.release())).await?;
    Ok(take(&locks, "one more").await?.release().await?)
}
