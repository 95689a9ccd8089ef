//! Hosts, logins, TLS and poolers.

use std::time::Duration;

use anyhow::{Result, ensure};
use fencelock_conformance::proxy::{Direction, Link};
use fencelock_conformance::servers::{Certificates, Port, Replicated, Server};
use fencelock_conformance::{Context, eventually};
use fencelock_core::ErrorKind::{
    Misconfigured, OutOfConnections, ReadOnly, Unauthenticated, Unreachable,
};
use fencelock_core::backend::{Backend, Request};
use fencelock_core::{Mode, Verdict};
use fencelock_postgres::Postgres;

use crate::checks::fails_with;
use crate::shared::{
    PATIENCE, Route, connect, has_waiters, own, product, server, sql, take, works,
};

fencelock_conformance::cases! {
    HonestAnswers: [
        a_refused_login_names_its_cause,
        a_standby_is_refused_and_of_several_hosts_the_primary_is_found,
        tls_verifies_what_libpq_would,
    ],
    Exclusion: [a_roles_defaults_do_not_matter, a_socket_directory_can_be_the_host],
    NoStarvation: [
        waiters_are_notified_direct_and_through_a_session_pooler,
        a_client_listens_only_while_it_has_a_waiter_near_its_turn,
        a_transaction_pooler_is_not_left_listening_for_other_clients_wake_ups,
    ],
}

async fn a_refused_login_names_its_cause(cx: Context) -> Result<()> {
    for route in [Route::Direct, Route::Pooled] {
        let url = route.front().await?.url();
        let wrong = connect(&format!("{url}?password=hunter2")).await;
        fails_with(Unauthenticated, "check the user, the password", wrong)?;
        let absent = connect(&format!("{url}?dbname=absent")).await;
        fails_with(Misconfigured, "create the database", absent)?;
        let in_clear = connect(&format!("{url}?sslmode=require")).await;
        fails_with(Misconfigured, "does not support TLS", in_clear)?;
        let options = connect(&format!("{url}?options=-c%20absent%3D1")).await;
        fails_with(Misconfigured, "URL", options)?;
    }
    let (role, server, closed) = (own(&cx), server().await?, Port::reserve()?);
    sql(&format!(
        "CREATE USER {role} PASSWORD 'hunter2' CONNECTION LIMIT 0"
    ))
    .await?;
    let full = connect(&format!("{}?user={role}&password=hunter2", server.url())).await;
    fails_with(OutOfConnections, "too many connections", full)?;
    let down = connect(&server.url_via(closed.addr())).await;
    fails_with(Unreachable, &closed.addr().to_string(), down)
}

async fn a_standby_is_refused_and_of_several_hosts_the_primary_is_found(_: Context) -> Result<()> {
    let pair = Replicated::start(&product()?).await?;
    let (primary, standby) = (pair.primary().await, pair.replica().await?);
    fails_with(ReadOnly, "as a standby is", connect(&standby.url()).await)?;

    let (closed, link) = (Port::reserve()?, Link::new());
    let silent = link.proxy(primary.addr()).await?.addr();
    link.silence(Direction::Both);
    let hosts = [closed.addr(), silent, standby.addr(), primary.addr()].map(|it| it.to_string());
    let url = primary.url().replace(&hosts[3], &hosts.join(","));
    let locks = connect(&format!("{url}?target_session_attrs=read-write")).await?;
    let guard = take(&locks, "x").await?;

    pair.fail_over().await?;
    let reclaimed = "SELECT 1 FROM fencelock_leases lease, fencelock_leases record
                     WHERE lease.name = 'x' AND record.name = '' AND lease.epoch = record.token
                       AND encode(record.label, 'escape') LIKE '% loss true 00000002 %'";
    let has_followed = async || Ok(!standby.sql(reclaimed).await?.is_empty());
    eventually(PATIENCE, "the holder follows the primary", has_followed).await?;
    Ok(guard.release().await?)
}

async fn tls_verifies_what_libpq_would(_: Context) -> Result<()> {
    let (ours, other) = (Certificates::generate()?, Certificates::generate()?);
    let tls = "ssl = on\nssl_cert_file = '{dir}/server.crt'\nssl_key_file = '{dir}/server.key'
               ssl_ca_file = '{dir}/ca.crt'\nhba_file = '{dir}/hba.conf'\nfsync = off";
    let hba = "local all all trust\nhostssl all fencelock all cert\nhostssl all all all md5\n";
    let builder = Server::builder(&product()?).certificates(&ours)?;
    let server = builder.config(tls).file("hba.conf", hba).start().await?;
    server.sql("CREATE USER fencelock SUPERUSER").await?;
    let with = async |query: &str| connect(&format!("{}?{query}", server.url())).await;
    let file = |name| ours.path(name).display().to_string();
    let (ca, cert, key) = (file("ca.crt"), file("client.crt"), file("client.key"));
    for query in [
        "sslmode=allow".to_owned(),
        "sslmode=require".to_owned(),
        format!("sslmode=require&sslrootcert={ca}"),
        format!("sslmode=verify-full&sslrootcert={ca}"),
        format!("sslmode=require&user=fencelock&sslcert={cert}&sslkey={key}"),
    ] {
        take(&with(&query).await?, "x").await?.release().await?;
    }
    for query in [
        format!(
            "sslmode=require&sslrootcert={}",
            other.path("ca.crt").display()
        ),
        format!("sslmode=verify-full&sslrootcert={ca}&host=other.test&hostaddr=127.0.0.1"),
        format!("sslmode=verify-full&sslrootcert={ca}.absent"),
        "sslrootcert=system".to_owned(),
    ] {
        fails_with(Misconfigured, "check sslmode", with(&query).await)?;
    }
    fails_with(
        Unauthenticated,
        "pg_hba.conf",
        with("sslmode=disable").await,
    )?;

    let findings = with("").await?.check_settings().await?;
    let fsync = findings.iter().find(|it| it.setting == "fsync");
    let tells = fsync.is_some_and(|it| it.verdict == Verdict::Fine && it.detail.contains("pause"));
    ensure!(tells, "{findings:?}");
    Ok(())
}

async fn a_roles_defaults_do_not_matter(cx: Context) -> Result<()> {
    let role = own(&cx);
    let defaults = [
        "default_transaction_isolation = serializable",
        "synchronous_commit = off",
        "lock_timeout = 1",
        "bytea_output = escape",
        "search_path = absent",
        "DateStyle = German",
        "IntervalStyle = sql_standard",
        "standard_conforming_strings = off",
    ];
    let defaults = defaults.map(|it| format!("ALTER ROLE {role} SET {it};"));
    // The trigger fails a write that has kept one of them.
    let set_up = format!(
        "CREATE USER {role} SUPERUSER PASSWORD 'hunter2'; {}
         {}
         CREATE FUNCTION {role}.judge() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
             ASSERT current_setting('synchronous_commit') = 'on';
             ASSERT current_setting('transaction_isolation') = 'read committed';
             ASSERT current_setting('lock_timeout') = '0';
             RETURN NULL;
         END $$;
         CREATE TRIGGER judge AFTER INSERT OR UPDATE OR DELETE ON {role}.fencelock_leases
         EXECUTE FUNCTION {role}.judge()",
        defaults.concat(),
        fencelock_postgres::Postgres::schema(&format!("postgres://?schema={role}"))?,
    );
    sql(&set_up).await?;
    let url = server().await?.url();
    let url = format!("{url}?user={role}&password=hunter2&schema={role}");
    works(&url, "a\\'b\0é").await
}

async fn a_socket_directory_can_be_the_host(cx: Context) -> Result<()> {
    let server = server().await?;
    let (dir, port) = (server.dir().display(), server.addr().port());
    let url = format!("postgresql://postgres@/postgres?host={dir}&port={port}");
    works(&url, &cx.name("x")).await
}

async fn waiters_are_notified_direct_and_through_a_session_pooler(cx: Context) -> Result<()> {
    let server = server().await?;
    let by_session = "pool_mode = session\ndefault_pool_size = 20";
    let pooler = Server::pgbouncer(server.addr())
        .config(by_session)
        .start()
        .await?;
    for (index, front) in [server, &pooler].into_iter().enumerate() {
        let (name, holder) = (format!("{}{index}", own(&cx)), cx.client().await?);
        let locks = connect(&format!("{}?application_name={name}", front.url())).await?;
        let guard = take(&holder, &name).await?;
        let mutex = locks.mutex(&name).ttl(Duration::from_hours(1));
        let waiter = tokio::spawn(async move { mutex.lock().await });
        let listens = async || Ok(listeners(server, &name).await? == 1);
        eventually(PATIENCE, "the waiter listens", listens).await?;

        let mut listener = sqlx::postgres::PgListener::connect(&server.url()).await?;
        listener.listen("fencelock").await?;
        let row = "SELECT encode(owner, 'hex'), token, serial FROM fencelock_leases";
        let row = format!("{row} WHERE token = 0 AND name = '{name}'");
        let payload = server.sql(&row).await?.concat().join(" ");
        guard.release().await?;
        let notified = async {
            while listener.recv().await?.payload() != payload {}
            anyhow::Ok(())
        };
        tokio::time::timeout(PATIENCE, notified).await??;
        waiter.await??.release().await?;

        locks.close().await;
        let has_left = async || Ok(listeners(server, &name).await? == 0);
        eventually(PATIENCE, "the listener has left", has_left).await?;
    }
    Ok(())
}

async fn a_client_listens_only_while_it_has_a_waiter_near_its_turn(cx: Context) -> Result<()> {
    let (server, name) = (server().await?, own(&cx));
    let others = Postgres::connect(&server.url()).await?;
    let mut ahead = Vec::new();
    for _ in 0..40 {
        let request = Request::new(&name, Mode::Exclusive, Duration::from_hours(1), true)?;
        let mut lease = others.lease(request)?;
        lease.acquire().await?;
        ahead.push(lease);
    }
    let locks = connect(&format!("{}?application_name={name}", server.url())).await?;
    let mutex = locks.mutex(&name);
    let waiter = tokio::spawn(async move { mutex.lock().await });
    let last_sent = async |query: &str| {
        let sessions = format!(
            "SELECT FROM pg_stat_activity WHERE application_name = '{name}' AND query LIKE '{query}'"
        );
        Ok(server.sql(&sessions).await?.len() == 1)
    };
    eventually(PATIENCE, "it stops", async || last_sent("UNLISTEN *").await).await?;
    for mut lease in ahead.split_off(1) {
        lease.release().await?;
    }
    let listens = async || last_sent("LISTEN %LISTEN \"fencelock\"%").await;
    eventually(PATIENCE, "it listens again", listens).await?;
    ahead[0].release().await?;
    Ok(waiter.await??.release().await?)
}

/// How many sessions of `application` last subscribed to the shared channel.
async fn listeners(server: &Server, application: &str) -> Result<usize> {
    let sessions = format!(
        "SELECT FROM pg_stat_activity
         WHERE application_name = '{application}' AND query = 'LISTEN \"fencelock\"'"
    );
    Ok(server.sql(&sessions).await?.len())
}

async fn a_transaction_pooler_is_not_left_listening_for_other_clients_wake_ups(
    cx: Context,
) -> Result<()> {
    use sqlx::{ConnectOptions, Executor, Row, postgres::PgConnectOptions};

    let pooler = Server::pgbouncer(server().await?.addr()).config("default_pool_size = 1");
    let (pooler, name) = (pooler.start().await?, cx.name("x"));
    let (holder, rival) = (connect(&pooler.url()).await?, connect(&pooler.url()).await?);
    let guard = take(&holder, &name).await?;
    let mutex = rival.mutex(&name);
    let waiter = tokio::spawn(async move { mutex.lock().await });
    has_waiters(&holder, &name, 1).await?;
    // Longer than a listener waits for its proof.
    tokio::time::sleep(Duration::from_secs(6)).await;
    guard.release().await?;
    waiter.await??.release().await?;

    let options = pooler.url().parse::<PgConnectOptions>()?;
    let mut other = options.extra_float_digits(None).connect().await?;
    let channels = other.fetch_all("SELECT pg_listening_channels()").await?;
    let is_shared = |row: &sqlx::postgres::PgRow| row.get::<&str, _>(0) == "fencelock";
    ensure!(!channels.iter().any(is_shared), "{channels:?}");
    Ok(())
}
