//! What the statements must do, with a pooler or without.

use std::time::Duration;

use anyhow::{Result, ensure};
use fencelock_conformance::Context;
use fencelock_conformance::servers::Server;
use fencelock_core::backend::{Attempt, Backend, Request};
use fencelock_core::{ErrorKind, Mode};
use fencelock_postgres::Postgres;
use futures_util::future::try_join_all;

use crate::checks::{fails_with, late_record};
use crate::shared::{Route, connect, own, product, sql, take};

fencelock_conformance::cases! {
    with Route;
    Forgetting: [
        the_granting_statement_itself_refuses_after_a_loss,
        a_repeated_write_of_the_record_hides_no_flush,
    ],
    HonestAnswers: [locks_work_on_sessions_that_have_lost_their_prepared_statements],
    Exclusion: [clients_that_start_at_once_make_the_tables_once_and_a_vacuum_is_no_loss],
}

async fn a_repeated_write_of_the_record_hides_no_flush(cx: Context, route: Route) -> Result<()> {
    let (url, schema) = (route.front().await?.url(), own(&cx));
    let backend = Postgres::connect(&format!("{url}?schema={schema}")).await?;
    for table in ["fencelock_leases", "fencelock_markers"] {
        let empty = format!("DELETE FROM {schema}.{table}");
        late_record::hides_no_flush(&backend, async || sql(&empty).await.map(drop)).await?;
    }
    Ok(())
}

/// The leases ask at once, before a heartbeat can have noticed.
async fn the_granting_statement_itself_refuses_after_a_loss(
    cx: Context,
    route: Route,
) -> Result<()> {
    let losses = [
        "UPDATE fencelock_leases SET serial = 0 WHERE name = ''",
        "UPDATE fencelock_leases SET dump_check = pg_current_xact_id()::xid,
             label = replace(encode(label, 'escape'), ' true 0', ' true 1')::bytea WHERE name = ''",
        "DELETE FROM fencelock_leases WHERE name = ''",
        "DELETE FROM fencelock_markers",
    ];
    let url = route.front().await?.url();
    let refuses = async |(index, loss)| {
        let schema = format!("{}{index}", own(&cx));
        let backend = Postgres::connect(&format!("{url}?schema={schema}")).await?;
        let hour = Duration::from_hours(1);
        let lease = || backend.lease(Request::new("x", Mode::Exclusive, hour, true)?);
        let (mut holder, mut next) = (lease()?, lease()?);
        ensure!(matches!(holder.acquire().await?, Attempt::Granted(_)));
        ensure!(matches!(next.acquire().await?, Attempt::Busy { .. }));
        holder.release().await?;
        sql(&format!("SET search_path = {schema}; {loss}")).await?;
        fails_with(ErrorKind::Recovering, "may have lost", next.acquire().await)?;
        let granted = format!("SELECT token FROM {schema}.fencelock_leases WHERE name = 'x'");
        ensure!(sql(&granted).await? == "0", "granted after {loss}");
        Ok(())
    };
    let all = losses.into_iter().enumerate().map(refuses);
    try_join_all(all).await.map(drop)
}

async fn clients_that_start_at_once_make_the_tables_once_and_a_vacuum_is_no_loss(
    cx: Context,
    route: Route,
) -> Result<()> {
    let schema = own(&cx);
    let url = format!("{}?schema={schema}", route.front().await?.url());
    let clients = try_join_all((0..6).map(|_| connect(&url))).await?;
    let guard = take(&clients[0], "x").await?;
    for table in ["leases", "markers"] {
        sql(&format!("VACUUM (FULL, FREEZE) {schema}.fencelock_{table}")).await?;
    }
    let status = clients[1].status("x").await?;
    ensure!(
        status.is_held() && status.recovering.is_none(),
        "{status:?}"
    );
    guard.release().await?;
    Ok(take(&clients[2], "x").await?.release().await?)
}

async fn locks_work_on_sessions_that_have_lost_their_prepared_statements(
    _: Context,
    _: Route,
) -> Result<()> {
    let server = Server::start(&product()?).await?;
    let discard = "server_reset_query = DISCARD ALL\nserver_reset_query_always = 1";
    let pooler = Server::pgbouncer(server.addr()).config(discard);
    let pooler = pooler.start().await?;
    let [a, b] = [connect(&pooler.url()).await?, connect(&pooler.url()).await?];
    let guard = take(&a, "x").await?;
    ensure!(b.mutex("x").try_lock().await?.is_none());
    guard.release().await?;
    Ok(take(&b, "x").await?.release().await?)
}
