//! Servers that restart, or forget.

use std::time::Duration;

use anyhow::{Result, ensure};
use fencelock_conformance::servers::Port;
use fencelock_conformance::{Context, eventually};
use fencelock_core::ErrorKind;
use fencelock_core::backend::kit::HORIZON;
use fencelock_core::backend::kit::TOKEN_LEAD;
use fencelock_redis_lua::RedisLua;
use tokio::time::{Instant, sleep};

use crate::checks::{fails_with, is_kept_out, late_record};
use crate::servers;
use crate::steps::*;

fencelock_conformance::cases! {
    Renewal: [
        script_flush_between_calls_costs_nothing,
        holders_and_waiters_survive_a_restart_in_good_order,
        a_crash_of_a_server_that_flushes_every_write_costs_no_full_pause,
        a_lock_key_made_persistent_gets_its_ttl_back,
    ],
    Forgetting: [
        a_try_is_told_the_time_left_and_a_release_works_during_a_pause,
        a_restart_that_is_long_past_costs_no_full_pause,
        a_first_replica_costs_no_pause,
        a_promotion_that_keeps_the_connection_lets_no_grant_through,
        a_broken_lock_is_not_reclaimed,
        a_repeated_write_of_the_record_hides_no_flush,
    ],
    Fencing: [
        tokens_keep_rising_when_the_clock_is_behind_the_last_one,
        a_token_is_at_least_the_servers_clock_in_microseconds,
    ],
}

async fn script_flush_between_calls_costs_nothing(_: Context) -> Result<()> {
    let server = servers::settings()?.start().await?;
    let (a, b) = connect_two(&server.url()).await?;
    let guard = take(&a, "x").await?;
    let waiter = queue(&b, "x").await?;
    send(&server, "SCRIPT FLUSH").await?;
    renew(&guard).await?;
    send(&server, "SCRIPT FLUSH").await?;
    let next = waiter.succeeds(guard).await?;
    send(&server, "SCRIPT FLUSH").await?;
    Ok(next.release().await?)
}

async fn survive(config: &str, crash: bool) -> Result<Duration> {
    let server = servers::settings()?.config(config).start().await?;
    let (a, b) = connect_two(&server.url()).await?;
    let (guard, reader) = (take(&a, "x").await?, a.rwlock("r").ttl(LONG).read().await?);
    let waiter = queue(&b, "x").await?;
    if crash {
        server.kill().await?;
    }
    server.restart().await?;
    let back = Instant::now();
    is_not_granted(&b, "r").await?;
    renew(&reader).await?;
    renew(&guard).await?;
    waiter.succeeds(guard).await?.release().await?;
    is_kept_out(&b, "r").await?;
    Ok(back.elapsed())
}

async fn holders_and_waiters_survive_a_restart_in_good_order(_: Context) -> Result<()> {
    survive("", false).await.map(drop)
}

async fn a_crash_of_a_server_that_flushes_every_write_costs_no_full_pause(
    _: Context,
) -> Result<()> {
    let took = survive("appendonly yes\nappendfsync always", true).await?;
    ensure!(took < HORIZON / 3, "the waiter was served after {took:?}");
    Ok(())
}

async fn a_lock_key_made_persistent_gets_its_ttl_back(cx: Context) -> Result<()> {
    let (server, name) = (servers::single().await?, cx.name("x"));
    let guard = take(&*cx.client().await?, &name).await?;
    send(&server, &format!("PERSIST {name}")).await?;
    renew(&guard).await?;
    let left: i64 = send(&server, &format!("PTTL {name}")).await?.parse()?;
    ensure!(left > 0, "PTTL is {left}");
    Ok(guard.release().await?)
}

async fn a_try_is_told_the_time_left_and_a_release_works_during_a_pause(_: Context) -> Result<()> {
    let server = servers::settings()?.start().await?;
    let (a, b) = connect_two(&server.url()).await?;
    let guard = take(&a, "x").await?;
    send(&server, "FLUSHALL").await?;
    let refusal = b.mutex("free").try_lock().await;
    let left = refusal.as_ref().err().and_then(|error| error.time_left());
    ensure!(left > Some(HORIZON / 2), "{refusal:?}");
    renew(&guard).await?;
    ensure!(b.status("x").await?.is_held(), "it was not written back");
    guard.release().await?;
    ensure!(!b.status("x").await?.is_held(), "it was not released");
    Ok(())
}

async fn a_restart_that_is_long_past_costs_no_full_pause(_: Context) -> Result<()> {
    let server = servers::settings()?.start().await?;
    connect(&server.url()).await?.close().await;
    server.restart().await?;
    ensure!(send(&server, &format!("EXISTS {STATE}")).await? == "1");
    sleep(HORIZON + Duration::from_secs(4)).await;
    let locks = connect(&server.url()).await?;
    Ok(take(&locks, "x").await?.release().await?)
}

/// It changes the server's replication id, as a promotion does.
async fn a_first_replica_costs_no_pause(_: Context) -> Result<()> {
    let server = servers::settings()?.start().await?;
    let locks = connect(&server.url()).await?;
    let guard = take(&locks, "x").await?;
    let follow = format!("replicaof 127.0.0.1 {}", server.addr().port());
    let replica = servers::settings()?.config(follow).start().await?;
    let has_copied = async || Ok(send(&replica, "EXISTS x").await.is_ok_and(|it| it == "1"));
    eventually(PATIENCE, "the replica copies", has_copied).await?;
    renew(&guard).await?;
    Ok(take(&locks, "y").await?.release().await?)
}

/// The calls come before the client's next heartbeat, on the connection that it already had.
async fn a_promotion_that_keeps_the_connection_lets_no_grant_through(_: Context) -> Result<()> {
    let (server, elsewhere) = (servers::settings()?.start().await?, Port::reserve()?);
    let (a, b) = connect_two(&server.url()).await?;
    send(
        &server,
        &format!("REPLICAOF 127.0.0.1 {}", elsewhere.number()),
    )
    .await?;
    send(&server, "REPLICAOF NO ONE").await?;
    let (mutex, rwlock) = (a.mutex("x"), b.rwlock("r"));
    let (write, read) = tokio::join!(mutex.try_lock(), rwlock.try_read());
    fails_with(ErrorKind::Recovering, "", write)?;
    fails_with(ErrorKind::Recovering, "", read)
}

async fn a_repeated_write_of_the_record_hides_no_flush(_: Context) -> Result<()> {
    let server = servers::settings()?.start().await?;
    let flush = async || send(&server, "FLUSHALL").await.map(drop);
    late_record::hides_no_flush(&RedisLua::connect(&server.url()).await?, flush).await
}

async fn a_broken_lock_is_not_reclaimed(_: Context) -> Result<()> {
    let server = servers::settings()?.start().await?;
    let (a, b) = connect_two(&server.url()).await?;
    let (old, reader) = (take(&a, "x").await?, a.rwlock("r").ttl(LONG).read().await?);
    b.force_release("x").await?;
    b.force_release("r").await?;
    is_taken_away(&reader).await?;
    // The old holder has not heard of the break, so it reclaims too, and the greater token wins.
    let new = take(&b, "x").await?;
    send(&server, "FLUSHALL").await?;
    renew(&new).await?;
    is_taken_away(&old).await?;
    Ok(new.release().await?)
}

async fn tokens_keep_rising_when_the_clock_is_behind_the_last_one(cx: Context) -> Result<()> {
    const AHEAD: u64 = 8_000_000_000_000_000;
    let (server, prefix) = (servers::single().await?, cx.name(""));
    send(&server, &format!("SET {prefix}#fencelock:tokens 2:{AHEAD}")).await?;
    let (a, b) = connect_two(&format!("{}?prefix={prefix}", server.url())).await?;
    let guard = take(&a, "x").await?;
    ensure!(guard.token().get() == AHEAD + 1, "{}", guard.token());
    let next = queue(&b, "x").await?.succeeds(guard).await?;
    ensure!(next.token().get() == AHEAD + 2, "{}", next.token());
    Ok(())
}

async fn a_token_is_at_least_the_servers_clock_in_microseconds(cx: Context) -> Result<()> {
    let (server, locks) = (servers::single().await?, cx.client().await?);
    let time = send(&server, "TIME").await?;
    let (seconds, micros) = time.split_once(' ').unwrap_or_default();
    let clock = seconds.parse::<u64>()? * 1_000_000 + micros.parse::<u64>()?;
    let writer = take(&locks, &cx.name("x")).await?;
    let reader = locks.rwlock(cx.name("r")).read().await?;
    // MySQL's tokens are as far ahead, and a move from there must not lower them.
    let least = clock + TOKEN_LEAD.as_micros() as u64;
    ensure!(writer.token().get().min(reader.token().get()) >= least);
    Ok(())
}
