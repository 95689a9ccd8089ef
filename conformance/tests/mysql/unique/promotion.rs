//! A release that passes the lock on.

use anyhow::Result;
use fencelock_conformance::Context;
use fencelock_mysql_unique::MySqlUnique;
use sqlx::{Connection, Executor, MySqlConnection};

use crate::database::Database;
use crate::ledger;
use crate::shared::Env;

fencelock_conformance::cases! {
    with Env;
    NoStarvation: [waiters_are_promoted_in_their_order, a_long_queue_is_served_in_its_order],
    Exclusion: [nobody_is_promoted_who_may_not_hold, an_outdated_promotion_grants_nothing],
    CancelSafety: [a_waiter_that_leaves_during_a_slow_hand_over_leaves_no_row],
    HonestAnswers: [a_release_that_promotes_does_not_wait_for_a_counter],
}

async fn connect(cx: &Context, env: &Env) -> Result<(Database, MySqlUnique)> {
    let db = Database::new(cx, env).await?;
    let backend = MySqlUnique::connect(&db.url).await?;
    Ok((db, backend))
}

async fn waiters_are_promoted_in_their_order(cx: Context, env: Env) -> Result<()> {
    ledger::waiters_are_promoted_in_their_order(&connect(&cx, &env).await?.1).await
}

async fn a_long_queue_is_served_in_its_order(cx: Context, env: Env) -> Result<()> {
    ledger::a_long_queue_is_served_in_its_order(&connect(&cx, &env).await?.1).await
}

async fn nobody_is_promoted_who_may_not_hold(cx: Context, env: Env) -> Result<()> {
    let (db, backend) = connect(&cx, &env).await?;
    ledger::nobody_is_promoted_who_may_not_hold(&backend, async |it: &str| db.value(it).await).await
}

async fn an_outdated_promotion_grants_nothing(cx: Context, env: Env) -> Result<()> {
    let (db, backend) = connect(&cx, &env).await?;
    ledger::an_outdated_promotion_grants_nothing(&backend, async |it: &str| db.value(it).await)
        .await
}

async fn lock_counters(db: &Database, which: &str) -> Result<MySqlConnection> {
    let mut blocker = MySqlConnection::connect(&db.plain_url()).await?;
    let lock = format!("BEGIN; SELECT * FROM fencelock_tokens WHERE {which} FOR UPDATE");
    blocker.execute(sqlx::AssertSqlSafe(lock)).await?;
    Ok(blocker)
}

async fn a_release_that_promotes_does_not_wait_for_a_counter(cx: Context, env: Env) -> Result<()> {
    let (db, backend) = connect(&cx, &env).await?;
    ledger::a_release_does_not_wait_for_a_counter(&backend, lock_counters(&db, "TRUE")).await
}

async fn a_waiter_that_leaves_during_a_slow_hand_over_leaves_no_row(
    cx: Context,
    env: Env,
) -> Result<()> {
    let (db, backend) = connect(&cx, &env).await?;
    let block = lock_counters(&db, ledger::EARLIER_COUNTER);
    ledger::a_waiter_that_leaves_during_a_slow_hand_over_leaves_no_row(&backend, block).await
}
