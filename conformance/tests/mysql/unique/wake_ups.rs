//! The named lock that wakes a waiter. An owner lets it go before its release has committed.

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use fencelock_conformance::{Context, eventually};
use fencelock_core::{Guard, Locks};
use futures_util::future::try_join_all;
use sqlx::{AssertSqlSafe, Connection, MySqlConnection, raw_sql};
use tokio::time::{sleep, timeout};

use crate::database::Database;
use crate::shared::{Env, PATIENCE, take};

fencelock_conformance::cases! {
    with Env;
    Exclusion: [
        a_release_that_rolls_back_after_its_wake_up_lets_nobody_in,
    ],
    NoStarvation: [
        a_quiet_holder_keeps_the_named_lock_that_wakes_its_waiters,
        a_named_lock_is_taken_again_when_its_session_ends,
        a_named_lock_is_let_go_when_its_release_runs_on_another_session,
    ],
}

async fn a_release_that_rolls_back_after_its_wake_up_lets_nobody_in(
    cx: Context,
    env: Env,
) -> Result<()> {
    let (server, database) = (env.db.server().await?, cx.scope());
    let url = env.database(database).await?;
    let locks = env.connect(&url).await?;
    let mut holder = MySqlConnection::connect(&url.replacen("+unique", "", 1)).await?;
    let mut run = async |script: String| raw_sql(AssertSqlSafe(script)).execute(&mut holder).await;
    let sees = async |what, condition: &str| {
        let query = format!(
            "SELECT 1 FROM information_schema.processlist WHERE db = '{database}' AND {condition}"
        );
        let is_there = async || Ok(!server.sql(&query).await?.is_empty());
        eventually(PATIENCE, what, is_there).await
    };
    let named_lock = "CONCAT('fencelock:', LOWER(HEX(@owner)))";
    let release = "DELETE FROM fencelock_leases WHERE name = 'x' AND owner = @owner";
    run(format!(
        "SET @owner = UNHEX(REPLACE(UUID(), '-', ''));
         INSERT INTO fencelock_leases (name, owner, token, capacity, beat, since, expires_at, label)
         VALUES ('x', @owner, 1, 0, 0, '2000-01-01', '2100-01-01', '');
         DO GET_LOCK({named_lock}, 0)"
    ))
    .await?;

    let mutex = locks.mutex("x");
    let mut waiter = Box::pin(mutex.lock());
    let fail_to_release = async {
        sees("the waiter listens", "state = 'User lock'").await?;
        run(format!("BEGIN; {release}; DO RELEASE_LOCK({named_lock})")).await?;
        let at_the_row = "info LIKE 'SELECT 1 FROM fencelock_leases%'";
        sees("the waiter awaits the commit", at_the_row).await?;
        anyhow::Ok(run("ROLLBACK".to_owned()).await?)
    };
    tokio::select! {
        early = &mut waiter => bail!("{early:?} before the release has committed"),
        done = fail_to_release => done?,
    };
    let early = timeout(Duration::from_millis(300), &mut waiter).await;
    ensure!(early.is_err(), "{early:?} after a release that rolled back");
    run(release.to_owned()).await?;
    Ok(timeout(PATIENCE, waiter).await??.release().await?)
}

/// The session that has the named lock of an owner of `x`.
const SESSION: &str = "SELECT IS_USED_LOCK(CONCAT('fencelock:', LOWER(HEX(owner)))) AS id
                       FROM fencelock_leases WHERE name = 'x' HAVING id IS NOT NULL";

/// A client, and its guard that needs no renewal during a case.
async fn holder_that_waited(db: &Database) -> Result<(Locks, Guard)> {
    let (first, locks) = (take(&db.connect().await?, "x").await?, db.connect().await?);
    let release = async {
        let has_it = async || Ok(!db.value(SESSION).await?.is_empty());
        eventually(PATIENCE, "the waiter has its named lock", has_it).await?;
        anyhow::Ok(first.release().await?)
    };
    let mutex = locks.mutex("x").ttl(20 * PATIENCE);
    let (guard, ()) = tokio::try_join!(async { Ok(mutex.lock().await?) }, release)?;
    Ok((locks, guard))
}

/// A session's own `wait_timeout` is 30 s. Without the named lock, every waiter would poll.
async fn a_quiet_holder_keeps_the_named_lock_that_wakes_its_waiters(
    cx: Context,
    env: Env,
) -> Result<()> {
    let db = Database::new(&cx, &env).await?;
    let (_locks, guard) = holder_that_waited(&db).await?;
    sleep(Duration::from_secs(33)).await;
    ensure!(!db.value(SESSION).await?.is_empty(), "no session has it");
    Ok(guard.release().await?)
}

async fn a_named_lock_is_taken_again_when_its_session_ends(cx: Context, env: Env) -> Result<()> {
    let db = Database::new(&cx, &env).await?;
    let (_locks, guard) = holder_that_waited(&db).await?;
    let killed = db.value(SESSION).await?;
    db.value(&format!("KILL {killed}")).await?;
    let is_back = async || Ok(!["", &killed].contains(&&*db.value(SESSION).await?));
    eventually(PATIENCE, "another session has it", is_back).await?;
    Ok(guard.release().await?)
}

/// A client uses the session that came free last. Two renewals are held up to make that a new one.
async fn a_named_lock_is_let_go_when_its_release_runs_on_another_session(
    cx: Context,
    env: Env,
) -> Result<()> {
    let db = Database::new(&cx, &env).await?;
    let (locks, guard) = holder_that_waited(&db).await?;
    let mut held_up = Vec::new();
    for name in ["y", "z"] {
        let other = take(&locks, name).await?;
        let mut gate = MySqlConnection::connect(&db.plain_url()).await?;
        let lock =
            format!("BEGIN; SELECT 1 FROM fencelock_leases WHERE name = '{name}' FOR UPDATE");
        raw_sql("SET TRANSACTION ISOLATION LEVEL READ COMMITTED")
            .execute(&mut gate)
            .await?;
        raw_sql(AssertSqlSafe(lock)).execute(&mut gate).await?;
        held_up.push((other, gate));
    }
    let renew = async |((other, gate), millis): ((Guard, MySqlConnection), u64)| {
        let open = async {
            sleep(Duration::from_millis(millis)).await;
            anyhow::Ok(gate.close().await?)
        };
        let extend = async {
            sleep(Duration::from_millis(millis / 4)).await;
            Ok(other.extend(PATIENCE).await?)
        };
        tokio::try_join!(open, extend).map(|_| other)
    };
    let _others = try_join_all(held_up.into_iter().zip([600, 1200]).map(renew)).await?;

    let owner = "SELECT LOWER(HEX(owner)) FROM fencelock_leases WHERE name = 'x'";
    let owner = db.value(owner).await?;
    guard.release().await?;
    let is_free = format!("SELECT IS_FREE_LOCK('fencelock:{owner}')");
    let is_free = async || Ok(db.value(&is_free).await? == "1");
    // Not much later, the pool would close the idle session.
    eventually(Duration::from_secs(5), "it is let go", is_free).await
}
