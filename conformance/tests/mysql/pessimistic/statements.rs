//! Single statements in the lock's transaction, after which its session may serve another lock.

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use fencelock_conformance::Context;
use fencelock_core::{ErrorKind, Locks, RunError};
use fencelock_mysql_pessimistic::Transaction;
use fencelock_mysql_unique::MySqlUnique;
use sqlx::{Connection, Row, query};
use tokio::time::{sleep, timeout};

use super::transaction::{
    ADD_ONE, LEFT_OVER, TTL, ends_with, loses_a_deadlock, open, refuses_more, shop,
};
use crate::checks::fails_with;
use crate::shared::{Env, PATIENCE};

fencelock_conformance::cases! {
    with Env;
    Atomicity: [
        plain_statements_commit_or_roll_back_and_keep_their_session,
        a_plain_statement_does_not_commit_once_its_lease_has_gone,
        a_savepoint_after_a_plain_statement_commits_nothing,
    ],
    Exclusion: [what_a_statement_sets_in_its_session_reaches_no_other_lock],
    CancelSafety: [a_plain_statement_dropped_midway_loses_the_lock_and_rolls_back],
    Renewal: [
        a_session_that_has_committed_outlasts_the_ttl_of_its_lock,
        an_extension_just_before_a_plain_statement_reaches_its_session,
        a_transaction_that_ends_before_its_first_statement_is_begun_again,
    ],
    HonestAnswers: [a_missing_argument_is_named_at_once],
    HolderKnowsFirst: [a_plain_statement_that_ends_the_transaction_loses_the_lock],
}

/// A transaction on `x` that has added one.
async fn begin(locks: &Locks, ttl: Duration) -> Result<Transaction> {
    let mut tx = open(locks, ttl).await?;
    ensure!(tx.execute(query(ADD_ONE)).await?.rows_affected() == 1);
    Ok(tx)
}

async fn value(tx: &mut Transaction, expression: &str) -> Result<String> {
    let select = sqlx::AssertSqlSafe(format!("SELECT CAST(({expression}) AS CHAR)"));
    Ok(tx.fetch_all(query(select)).await?[0].try_get(0)?)
}

async fn plain_statements_commit_or_roll_back_and_keep_their_session(
    cx: Context,
    env: Env,
) -> Result<()> {
    let (db, locks) = shop(&cx, &env).await?;
    db.value("CREATE TABLE sales (id SERIAL, item TEXT)")
        .await?;
    let mut sessions = Vec::new();
    for commits in [true, false, true] {
        let mut tx = begin(&locks, PATIENCE).await?;
        sessions.push(value(&mut tx, "CONNECTION_ID()").await?);
        ensure!(value(&mut tx, "LAST_INSERT_ID()").await? == "0");
        let sale = query("INSERT INTO sales (item) VALUES (?)").bind("a@b; 'c'");
        ensure!(tx.execute(sale).await?.last_insert_id() > 0);
        let duplicate = tx.execute("INSERT INTO stock VALUES (1, 0)").await;
        ensure!(matches!(duplicate, Err(RunError::Work(_))), "{duplicate:?}");
        match commits {
            true => tx.commit().await?,
            false => tx.rollback().await?,
        }
    }
    ensure!(sessions.iter().all(|it| *it == sessions[0]), "{sessions:?}");
    ensure!(db.value("SELECT item FROM sales").await? == "a@b; 'c' a@b; 'c'");
    ensure!(db.value(LEFT_OVER).await?.is_empty());
    ends_with(&db, 2).await
}

async fn a_plain_statement_does_not_commit_once_its_lease_has_gone(
    cx: Context,
    env: Env,
) -> Result<()> {
    let (db, locks) = shop(&cx, &env).await?;
    let operator = Locks::new(MySqlUnique::connect(&db.plain_url()).await?);
    let mut tx = open(&locks, 4 * PATIENCE).await?;
    ensure!(operator.force_release("x").await?.len() == 1);
    tx.execute(query(ADD_ONE)).await?;
    fails_with(ErrorKind::Lost, "rolled back", tx.commit().await)?;
    ends_with(&db, 0).await
}

async fn a_savepoint_after_a_plain_statement_commits_nothing(cx: Context, env: Env) -> Result<()> {
    let (db, locks) = shop(&cx, &env).await?;
    let mut tx = begin(&locks, PATIENCE).await?;
    tx.sql(async |db| db.begin().await?.commit().await).await?;
    tx.rollback().await?;
    ends_with(&db, 0).await
}

/// The plain statement that follows each must not make its session fit for the pool again.
async fn what_a_statement_sets_in_its_session_reaches_no_other_lock(
    cx: Context,
    env: Env,
) -> Result<()> {
    let (_db, locks) = shop(&cx, &env).await?;
    let changes = [
        "SET time_zone = '+05:00'",
        "SELECT 7 INTO @tenant",
        "SELECT 1; SET foreign_key_checks = 0",
        "CREATE TEMPORARY TABLE stock (id INT, count INT)",
    ];
    let state = "CONCAT_WS(' ', @@time_zone, @tenant, @@foreign_key_checks,
                           (SELECT COUNT(*) FROM stock))";
    for (change, commits) in changes.iter().flat_map(|it| [(*it, true), (*it, false)]) {
        let mut tx = open(&locks, PATIENCE).await?;
        let before = value(&mut tx, state).await?;
        tx.rollback().await?;

        let mut tx = open(&locks, PATIENCE).await?;
        tx.execute(change).await?;
        tx.execute("SELECT 1").await?;
        match commits {
            true => tx.commit().await?,
            false => tx.rollback().await?,
        }

        let mut tx = open(&locks, PATIENCE).await?;
        let after = value(&mut tx, state).await?;
        ensure!(after == before, "{change} made {before:?} {after:?}");
        tx.rollback().await?;
    }
    Ok(())
}

async fn a_plain_statement_dropped_midway_loses_the_lock_and_rolls_back(
    cx: Context,
    env: Env,
) -> Result<()> {
    let (db, locks) = shop(&cx, &env).await?;
    let mut tx = begin(&locks, 4 * PATIENCE).await?;
    let cut = timeout(Duration::from_millis(300), tx.execute("SELECT SLEEP(100)")).await;
    ensure!(cut.is_err(), "{cut:?}");
    refuses_more(tx).await?;
    ends_with(&db, 0).await
}

/// The session would otherwise end after the first ttl, long before the next renewal.
async fn an_extension_just_before_a_plain_statement_reaches_its_session(
    cx: Context,
    env: Env,
) -> Result<()> {
    let (db, locks) = shop(&cx, &env).await?;
    let guard = locks.mutex("x").fixed_lease(TTL).lock().await?;
    let mut tx = Transaction::new(guard)?;
    tx.execute(query(ADD_ONE)).await?;
    tx.guard().extend(20 * TTL).await?;
    tx.execute("SELECT SLEEP(0.5)").await?;
    sleep(2 * TTL).await;
    tx.commit().await?;
    ends_with(&db, 1).await
}

async fn a_transaction_that_ends_before_its_first_statement_is_begun_again(
    cx: Context,
    env: Env,
) -> Result<()> {
    let (db, locks) = shop(&cx, &env).await?;
    let mut tx = open(&locks, 4 * PATIENCE).await?;
    db.kill_the_holder().await?;
    sleep(Duration::from_millis(50)).await;
    tx.execute(query(ADD_ONE)).await?;
    tx.commit().await?;
    ends_with(&db, 1).await
}

async fn a_plain_statement_that_ends_the_transaction_loses_the_lock(
    cx: Context,
    env: Env,
) -> Result<()> {
    let (db, locks) = shop(&cx, &env).await?;
    let mut tx = begin(&locks, PATIENCE).await?;
    let victim = tx.execute("UPDATE stock SET count = 1 WHERE id = 2");
    loses_a_deadlock(&db, victim).await?;
    refuses_more(tx).await?;
    ends_with(&db, 0).await
}

async fn a_missing_argument_is_named_at_once(cx: Context, env: Env) -> Result<()> {
    let (db, locks) = shop(&cx, &env).await?;
    let mut tx = begin(&locks, 4 * PATIENCE).await?;
    match timeout(PATIENCE, tx.execute(query("SELECT ?"))).await? {
        Err(RunError::Work(error)) if error.to_string().contains("parameters") => {}
        other => bail!("expected a missing argument, got {other:?}"),
    }
    refuses_more(tx).await?;
    ends_with(&db, 0).await
}

/// It has the pool's settings again, of which `wait_timeout` is one.
async fn a_session_that_has_committed_outlasts_the_ttl_of_its_lock(
    cx: Context,
    env: Env,
) -> Result<()> {
    let (db, locks) = shop(&cx, &env).await?;
    let mut tx = begin(&locks, TTL).await?;
    let session = value(&mut tx, "CONNECTION_ID()").await?;
    tx.commit().await?;
    sleep(TTL * 3 / 2).await;
    let is_open = format!("SELECT id FROM information_schema.processlist WHERE id = {session}");
    ensure!(db.value(&is_open).await? == session, "the server closed it");
    Ok(())
}
