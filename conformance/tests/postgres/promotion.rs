//! A release that passes the lock on, with a pooler or without.

use anyhow::Result;
use fencelock_conformance::Context;
use fencelock_postgres::Postgres;
use sqlx::{AssertSqlSafe, Connection, Executor, PgConnection};

use crate::ledger::{self, Sql};
use crate::shared::{Route, own, server, sql};

fencelock_conformance::cases! {
    with Route;
    NoStarvation: [waiters_are_promoted_in_their_order, a_long_queue_is_served_in_its_order],
    Exclusion: [nobody_is_promoted_who_may_not_hold, an_outdated_promotion_grants_nothing],
    CancelSafety: [a_waiter_that_leaves_during_a_slow_hand_over_leaves_no_row],
    HonestAnswers: [a_release_that_promotes_does_not_wait_for_a_counter],
}

async fn connect(cx: &Context, route: Route) -> Result<Postgres> {
    let url = format!("{}?schema={}", route.front().await?.url(), own(cx));
    Ok(Postgres::connect(&url).await?)
}

fn in_own_schema(cx: &Context) -> impl Sql + use<> {
    let schema = own(cx);
    async move |statement: &str| sql(&format!("SET search_path = {schema}; {statement}")).await
}

async fn waiters_are_promoted_in_their_order(cx: Context, route: Route) -> Result<()> {
    ledger::waiters_are_promoted_in_their_order(&connect(&cx, route).await?).await
}

async fn a_long_queue_is_served_in_its_order(cx: Context, route: Route) -> Result<()> {
    ledger::a_long_queue_is_served_in_its_order(&connect(&cx, route).await?).await
}

async fn nobody_is_promoted_who_may_not_hold(cx: Context, route: Route) -> Result<()> {
    let backend = connect(&cx, route).await?;
    ledger::nobody_is_promoted_who_may_not_hold(&backend, in_own_schema(&cx)).await
}

async fn an_outdated_promotion_grants_nothing(cx: Context, route: Route) -> Result<()> {
    let backend = connect(&cx, route).await?;
    ledger::an_outdated_promotion_grants_nothing(&backend, in_own_schema(&cx)).await
}

async fn lock_counters(cx: &Context, which: &str) -> Result<PgConnection> {
    let (mut blocker, schema) = (
        PgConnection::connect(&server().await?.url()).await?,
        own(cx),
    );
    let lock = format!("BEGIN; SELECT FROM {schema}.fencelock_tokens WHERE {which} FOR UPDATE");
    blocker.execute(AssertSqlSafe(lock)).await?;
    Ok(blocker)
}

async fn a_release_that_promotes_does_not_wait_for_a_counter(
    cx: Context,
    route: Route,
) -> Result<()> {
    let backend = connect(&cx, route).await?;
    ledger::a_release_does_not_wait_for_a_counter(&backend, lock_counters(&cx, "TRUE")).await
}

async fn a_waiter_that_leaves_during_a_slow_hand_over_leaves_no_row(
    cx: Context,
    route: Route,
) -> Result<()> {
    let backend = connect(&cx, route).await?;
    let block = lock_counters(&cx, ledger::EARLIER_COUNTER);
    ledger::a_waiter_that_leaves_during_a_slow_hand_over_leaves_no_row(&backend, block).await
}
