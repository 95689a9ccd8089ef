//! The named lock that wakes a waiter. An owner lets it go before its release has committed.

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use fencelock_conformance::{Context, eventually};
use fencelock_core::Guard;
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
        every_named_lock_is_let_go_whichever_session_has_it,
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

/// A guard that needs no renewal during a case.
async fn holder_that_waited(db: &Database) -> Result<Guard> {
    let (first, locks) = (take(&db.connect().await?, "x").await?, db.connect().await?);
    let release = async {
        let has_it = async || Ok(!db.value(SESSION).await?.is_empty());
        eventually(PATIENCE, "the waiter has its named lock", has_it).await?;
        anyhow::Ok(first.release().await?)
    };
    let mutex = locks.mutex("x").ttl(20 * PATIENCE);
    Ok(tokio::try_join!(async { Ok(mutex.lock().await?) }, release)?.0)
}

/// A session's own `wait_timeout` is 30 s. Without the named lock, every waiter would poll.
async fn a_quiet_holder_keeps_the_named_lock_that_wakes_its_waiters(
    cx: Context,
    env: Env,
) -> Result<()> {
    let db = Database::new(&cx, &env).await?;
    let guard = holder_that_waited(&db).await?;
    sleep(Duration::from_secs(33)).await;
    ensure!(!db.value(SESSION).await?.is_empty(), "no session has it");
    Ok(guard.release().await?)
}

async fn a_named_lock_is_taken_again_when_its_session_ends(cx: Context, env: Env) -> Result<()> {
    let db = Database::new(&cx, &env).await?;
    let guard = holder_that_waited(&db).await?;
    let killed = db.value(SESSION).await?;
    db.value(&format!("KILL {killed}")).await?;
    let is_back = async || Ok(!["", &killed].contains(&&*db.value(SESSION).await?));
    eventually(PATIENCE, "another session has it", is_back).await?;
    Ok(guard.release().await?)
}

/// The renewals keep several sessions busy, so that a release may run on any of them.
async fn every_named_lock_is_let_go_whichever_session_has_it(cx: Context, env: Env) -> Result<()> {
    let db = Database::new(&cx, &env).await?;
    let (rival, locks) = (db.connect().await?, db.connect().await?);
    let names = Vec::from_iter((0..40).map(|index| format!("x{index}")));
    let (_held, other) = (rival.all(&names).lock().await?, take(&locks, "y").await?);
    let wait = async |name| locks.mutex(name).lock().await;
    let renew = async |_| loop {
        if let Err(error) = other.extend(PATIENCE).await {
            break Err::<(), _>(error);
        }
    };
    let waiters = "SELECT LOWER(HEX(owner)) FROM fencelock_leases WHERE token = 0 AND LENGTH(name)";
    let free = async |owners: &str| {
        let each = |owner| format!(" + IS_FREE_LOCK('fencelock:{owner}')");
        let sum = String::from_iter(owners.split(' ').map(each));
        anyhow::Ok(
            db.value(&format!("SELECT 0{sum}"))
                .await?
                .parse::<usize>()?,
        )
    };
    let are_taken = async || {
        let owners = db.value(waiters).await?;
        Ok(owners.split(' ').count() == names.len() && free(&owners).await? == 0)
    };
    let taken = async {
        eventually(PATIENCE, "each waiter has its named lock", are_taken).await?;
        db.value(waiters).await
    };
    let owners = tokio::select! {
        early = try_join_all(names.iter().map(wait)) => bail!("{early:?} beside the holder"),
        failed = try_join_all([(); 4].map(renew)) => bail!("{failed:?}"),
        owners = taken => owners?,
    };
    let are_free = async || Ok(free(&owners).await? == names.len());
    // Not much later, the pool would close the idle sessions.
    eventually(Duration::from_secs(5), "they are all let go", are_free).await
}
