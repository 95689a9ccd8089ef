//! A release that passes the lock on, with a pooler or without.

use anyhow::Result;
use fencelock_conformance::Context;
use fencelock_postgres::Postgres;
use sqlx::{AssertSqlSafe, Connection, Executor, PgConnection};

use crate::ledger::{self, Sql};
use crate::shared::{Route, own, server, sql};

fencelock_conformance::cases! {
    with Route;
    NoStarvation: [waiters_are_promoted_in_their_order],
    Exclusion: [nobody_is_promoted_who_may_not_hold, an_outdated_promotion_grants_nothing],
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

async fn nobody_is_promoted_who_may_not_hold(cx: Context, route: Route) -> Result<()> {
    let backend = connect(&cx, route).await?;
    ledger::nobody_is_promoted_who_may_not_hold(&backend, in_own_schema(&cx)).await
}

async fn an_outdated_promotion_grants_nothing(cx: Context, route: Route) -> Result<()> {
    let backend = connect(&cx, route).await?;
    ledger::an_outdated_promotion_grants_nothing(&backend, in_own_schema(&cx)).await
}

async fn a_release_that_promotes_does_not_wait_for_a_counter(
    cx: Context,
    route: Route,
) -> Result<()> {
    let backend = connect(&cx, route).await?;
    let block = async {
        let mut blocker = PgConnection::connect(&server().await?.url()).await?;
        let block = format!(
            "BEGIN; SELECT FROM {}.fencelock_tokens FOR UPDATE",
            own(&cx)
        );
        blocker.execute(AssertSqlSafe(block)).await?;
        Ok(blocker)
    };
    ledger::a_release_does_not_wait_for_a_counter(&backend, block).await
}
