//! The holder's own SQL in the lock's transaction.

use std::time::Duration;

use anyhow::{Result, anyhow, bail, ensure};
use fencelock_conformance::proxy::{Direction, Link};
use fencelock_conformance::servers::Server;
use fencelock_conformance::{Context, eventually};
use fencelock_core::{ErrorKind, Locks, RunError, Several};
use fencelock_mysql_pessimistic::Transaction;
use fencelock_mysql_unique::MySqlUnique;
use sqlx::mysql::MySqlQueryResult;
use sqlx::{Connection, Executor, MySqlConnection};
use tokio::time::timeout;

use super::Database;
use crate::checks::{fails_with, is_kept_out};
use crate::shared::{Env, PATIENCE, take};

fencelock_conformance::cases! {
    with Env;
    Atomicity: [
        work_and_lock_commit_together,
        work_does_not_commit_once_its_lease_has_gone,
        one_transaction_covers_several_names,
        work_does_not_commit_once_any_of_its_names_has_gone,
        the_next_holder_of_any_name_ends_the_work_of_the_last,
    ],
    Exclusion: [
        a_nested_sqlx_transaction_is_a_savepoint,
        a_dropped_link_rolls_the_work_back_and_lets_no_rival_in,
        a_restart_rolls_the_work_back_and_lets_no_rival_in,
        the_holders_session_settings_do_not_outlive_its_transaction,
    ],
    CancelSafety: [
        a_dropped_transaction_and_failed_work_roll_back,
        a_statement_dropped_midway_loses_the_lock_and_rolls_back,
        close_waits_for_a_commit_in_flight,
    ],
    Renewal: [
        renewals_run_between_the_holders_statements,
        a_statement_may_outlast_the_ttl,
        a_transaction_that_ends_before_any_work_is_begun_again,
    ],
    HolderKnowsFirst: [
        a_deadlock_victim_loses_the_lock_and_further_sql_is_refused,
        an_implicit_commit_loses_the_lock_and_further_sql_is_refused,
    ],
    HonestAnswers: [
        a_commit_on_a_killed_connection_is_an_error,
        a_lost_reply_to_commit_is_an_unknown_outcome,
        only_an_exclusive_guard_has_a_transaction,
        a_nested_guard_has_no_transaction,
        a_plain_dump_beside_open_work_ends_and_the_holder_is_told_why,
    ],
}

pub(super) const TTL: Duration = Duration::from_secs(3);
const STOCK: &str = "CREATE TABLE stock (id INT PRIMARY KEY, count INT);
                     INSERT INTO stock VALUES (1, 0), (2, 0)";
pub(super) const ADD_ONE: &str = "UPDATE stock SET count = count + 1 WHERE id = 1";
const COUNT: &str = "SELECT count FROM stock WHERE id = 1";

pub(super) async fn shop(cx: &Context, env: &Env) -> Result<(Database, Locks)> {
    let db = Database::new(cx, env).await?;
    db.value(STOCK).await?;
    let locks = db.connect().await?;
    Ok((db, locks))
}

async fn run<N>(tx: &mut Transaction<N>, sql: &'static str) -> Result<(), RunError<sqlx::Error>> {
    tx.sql(async |db| db.execute(sql).await.map(drop)).await
}

pub(super) async fn open(locks: &Locks, ttl: Duration) -> Result<Transaction> {
    let guard = locks.mutex("x").ttl(ttl).lock_timeout(PATIENCE).await?;
    Ok(Transaction::new(guard)?)
}

/// A transaction on `x` that has added one.
async fn begin(locks: &Locks, ttl: Duration) -> Result<Transaction> {
    let mut tx = open(locks, ttl).await?;
    run(&mut tx, ADD_ONE).await?;
    Ok(tx)
}

/// Waits until the lock is free, and checks the count.
pub(super) async fn ends_with(db: &Database, count: u32) -> Result<()> {
    let guard = db
        .connect()
        .await?
        .mutex("x")
        .lock_timeout(PATIENCE)
        .await?;
    let found = db.value(COUNT).await?;
    ensure!(
        found == count.to_string(),
        "the count is {found}, not {count}"
    );
    Ok(guard.release().await?)
}

pub(super) async fn refuses_more<N>(mut tx: Transaction<N>) -> Result<()> {
    ensure!(!tx.guard().is_held(), "the guard is still held");
    let more = run(&mut tx, ADD_ONE).await;
    ensure!(matches!(more, Err(RunError::Lost(_))), "{more:?}");
    fails_with(ErrorKind::Lost, "lost", tx.commit().await)
}

/// Checks that `victim`, which has changed row 1 of the stock and now wants row 2, meets a deadlock.
pub(super) async fn loses_a_deadlock(
    db: &Database,
    victim: impl Future<Output = Result<MySqlQueryResult, RunError<sqlx::Error>>>,
) -> Result<()> {
    // InnoDB rolls back the transaction that has changed less.
    let mut rival = MySqlConnection::connect(&db.plain_url()).await?;
    let heavy = "BEGIN; UPDATE stock SET count = 9 WHERE id = 2;
                 INSERT INTO stock WITH RECURSIVE n (i) AS (SELECT 3 UNION SELECT i + 1 FROM n WHERE i < 300)
                 SELECT i, 0 FROM n";
    rival.execute(heavy).await?;
    let (victim, won) = tokio::join!(victim, rival.execute(ADD_ONE));
    won?;
    match victim {
        Err(RunError::Work(error)) if error.to_string().contains("Deadlock") => {}
        other => bail!("expected a deadlock, got {other:?}"),
    }
    rival.execute("ROLLBACK").await?;
    Ok(())
}

async fn work_and_lock_commit_together(cx: Context, env: Env) -> Result<()> {
    let (db, locks) = shop(&cx, &env).await?;
    let mut tx = begin(&locks, PATIENCE).await?;
    let duplicate = run(&mut tx, "INSERT INTO stock VALUES (1, 0)").await;
    ensure!(matches!(duplicate, Err(RunError::Work(_))), "{duplicate:?}");
    ensure!(
        db.value(COUNT).await? == "0",
        "the work shows before its commit"
    );
    is_kept_out(&db.connect().await?, "x").await?;
    let held = tx.guard().held();
    tx.commit().await?;
    ensure!(!held.is_held(), "the guard outlives the commit");
    ends_with(&db, 1).await?;

    let tx = Transaction::new(take(&locks, "x").await?)?;
    let work = tokio::spawn(tx.run(async |tx| {
        run(tx, ADD_ONE).await?;
        tx.sql(async |db| sqlx::query_scalar::<_, i32>(COUNT).fetch_one(db).await)
            .await
    }));
    ensure!(work.await?? == 2);
    ensure!(db.value(LEFT_OVER).await?.is_empty());
    ends_with(&db, 2).await
}

async fn a_nested_sqlx_transaction_is_a_savepoint(cx: Context, env: Env) -> Result<()> {
    let (db, locks) = shop(&cx, &env).await?;
    let mut tx = begin(&locks, PATIENCE).await?;
    for commits in [true, false] {
        let nested = tx.sql(async |db| {
            let mut nested = db.begin().await?;
            nested.execute(ADD_ONE).await?;
            if commits {
                nested.commit().await
            } else {
                Ok(())
            }
        });
        nested.await?;
    }
    ensure!(db.value(COUNT).await? == "0", "the work was committed");
    tx.commit().await?;
    ends_with(&db, 2).await
}

async fn a_dropped_transaction_and_failed_work_roll_back(cx: Context, env: Env) -> Result<()> {
    let (db, locks) = shop(&cx, &env).await?;
    drop(begin(&locks, 4 * PATIENCE).await?);
    begin(&locks, 4 * PATIENCE).await?.rollback().await?;
    let tx = begin(&locks, 4 * PATIENCE).await?;
    let failed = tx.run(async |tx| run(tx, "not SQL").await).await;
    ensure!(matches!(failed, Err(RunError::Work(_))), "{failed:?}");
    ends_with(&db, 0).await
}

async fn a_statement_dropped_midway_loses_the_lock_and_rolls_back(
    cx: Context,
    env: Env,
) -> Result<()> {
    let (db, locks) = shop(&cx, &env).await?;
    let mut tx = begin(&locks, 4 * PATIENCE).await?;
    let cut = timeout(Duration::from_millis(300), run(&mut tx, "DO SLEEP(100)")).await;
    ensure!(cut.is_err(), "{cut:?}");
    refuses_more(tx).await?;
    ends_with(&db, 0).await
}

async fn close_waits_for_a_commit_in_flight(cx: Context, env: Env) -> Result<()> {
    let ((db, _), link) = (shop(&cx, &env).await?, Link::new());
    let locks = db.connect_via(&link).await?;
    let tx = begin(&locks, PATIENCE).await?;
    link.delay(Direction::Requests, Duration::from_millis(500));
    let commit = tokio::spawn(tx.commit());
    locks.close().await;
    ensure!(commit.is_finished(), "close returned under a commit");
    commit.await??;
    ends_with(&db, 1).await
}

async fn renewals_run_between_the_holders_statements(cx: Context, env: Env) -> Result<()> {
    let (db, locks) = shop(&cx, &env).await?;
    let mut tx = begin(&locks, TTL).await?;
    for _ in 0..30 {
        run(&mut tx, "DO SLEEP(0.2)").await?;
    }
    tx.commit().await?;
    ends_with(&db, 1).await
}

async fn a_statement_may_outlast_the_ttl(cx: Context, env: Env) -> Result<()> {
    let (db, locks) = shop(&cx, &env).await?;
    let mut tx = begin(&locks, TTL).await?;
    run(&mut tx, "DO SLEEP(7)").await?;
    tx.commit().await?;
    ends_with(&db, 1).await
}

/// Checks a transaction whose connection has died, for longer than its next renewal takes to come.
async fn is_rolled_back_and_held(mut tx: Transaction, rival: &Locks) -> Result<()> {
    let mutex = rival.mutex("x");
    fails_with(
        ErrorKind::TimedOut,
        "x",
        mutex.lock_timeout(PATIENCE / 2).await,
    )?;
    ensure!(tx.guard().is_held(), "the lock went with its connection");
    let more = run(&mut tx, ADD_ONE).await;
    ensure!(matches!(more, Err(RunError::Lost(_))), "{more:?}");
    refuses_more(tx).await?;
    let mut next = Transaction::new(mutex.lock_timeout(PATIENCE).await?)?;
    let count = sqlx::query_scalar::<_, i32>(COUNT);
    ensure!(
        next.sql(async |db| count.fetch_one(db).await).await? == 0,
        "the work was kept"
    );
    Ok(())
}

async fn a_dropped_link_rolls_the_work_back_and_lets_no_rival_in(
    cx: Context,
    env: Env,
) -> Result<()> {
    let ((db, rival), link) = (shop(&cx, &env).await?, Link::new());
    let tx = begin(&db.connect_via(&link).await?, PATIENCE).await?;
    link.reset();
    is_rolled_back_and_held(tx, &rival).await
}

async fn a_restart_rolls_the_work_back_and_lets_no_rival_in(_: Context, env: Env) -> Result<()> {
    let server = Server::start(&env.db.product).await?;
    server.sql(&format!("USE fencelock; {STOCK}")).await?;
    let tx = begin(&env.connect(&env.url(&server)).await?, PATIENCE).await?;
    server.kill().await?;
    server.restart().await?;
    is_rolled_back_and_held(tx, &env.connect(&env.url(&server)).await?).await
}

async fn a_transaction_that_ends_before_any_work_is_begun_again(
    cx: Context,
    env: Env,
) -> Result<()> {
    let (db, locks) = shop(&cx, &env).await?;
    let mut tx = Transaction::new(take(&locks, "x").await?)?;
    db.kill_the_holder().await?;
    run(&mut tx, ADD_ONE).await?;
    tx.commit().await?;
    ends_with(&db, 1).await
}

/// mysql-unique leaves the holder's session alone, so only the commit's own check stands in the way.
async fn work_does_not_commit_once_its_lease_has_gone(cx: Context, env: Env) -> Result<()> {
    let (db, locks) = shop(&cx, &env).await?;
    let operator = Locks::new(MySqlUnique::connect(&db.plain_url()).await?);
    let mut tx = begin(&locks, 4 * PATIENCE).await?;
    run(&mut tx, "SET sql_mode = '', sql_select_limit = 0").await?;
    ensure!(operator.force_release("x").await?.len() == 1);
    fails_with(ErrorKind::Lost, "rolled back", tx.commit().await)?;
    ends_with(&db, 0).await
}

async fn a_deadlock_victim_loses_the_lock_and_further_sql_is_refused(
    cx: Context,
    env: Env,
) -> Result<()> {
    let (db, locks) = shop(&cx, &env).await?;
    let mut tx = begin(&locks, PATIENCE).await?;
    let victim = tx.sql(async |db| {
        let deadlock = db.execute("UPDATE stock SET count = 1 WHERE id = 2").await;
        // Work that carries on regardless is in no position to commit.
        db.execute("INSERT INTO stock VALUES (-1, 0)").await?;
        deadlock
    });
    loses_a_deadlock(&db, victim).await?;
    refuses_more(tx).await?;
    ensure!(db.value("SELECT COUNT(*) FROM stock").await? == "2");
    ends_with(&db, 0).await
}

async fn an_implicit_commit_loses_the_lock_and_further_sql_is_refused(
    cx: Context,
    env: Env,
) -> Result<()> {
    let (db, locks) = shop(&cx, &env).await?;
    for (commits, statement) in (1..).zip(["CREATE TABLE other (id INT)", "COMMIT; BEGIN"]) {
        let mut tx = begin(&locks, PATIENCE).await?;
        let ended = run(&mut tx, statement).await;
        ensure!(matches!(ended, Err(RunError::Lost(_))), "{ended:?}");
        refuses_more(tx).await?;
        ends_with(&db, commits).await?;
        ensure!(
            db.value("SELECT name FROM fencelock_locks")
                .await?
                .is_empty()
        );
    }
    Ok(())
}

async fn a_commit_on_a_killed_connection_is_an_error(cx: Context, env: Env) -> Result<()> {
    let (db, locks) = shop(&cx, &env).await?;
    let tx = begin(&locks, 4 * PATIENCE).await?;
    db.kill_the_holder().await?;
    fails_with(ErrorKind::Lost, "rolled back", tx.commit().await)?;
    ends_with(&db, 0).await
}

async fn a_lost_reply_to_commit_is_an_unknown_outcome(cx: Context, env: Env) -> Result<()> {
    let ((db, _), link) = (shop(&cx, &env).await?, Link::new());
    let tx = begin(&db.connect_via(&link).await?, 4 * PATIENCE).await?;
    // The proof arrives after 2 s, and the commit after 4 s.
    link.delay(Direction::Requests, Duration::from_secs(2));
    let held = tx.guard().held();
    let lose_the_reply = async {
        let is_sent = async || Ok(!held.is_held());
        eventually(PATIENCE, "the commit is sent", is_sent).await?;
        link.silence(Direction::Replies);
        let is_committed = async || Ok(db.value(COUNT).await? == "1");
        eventually(PATIENCE, "the server commits", is_committed).await?;
        link.reset();
        anyhow::Ok(())
    };
    let (outcome, lost) = tokio::join!(tx.commit(), lose_the_reply);
    lost?;
    fails_with(ErrorKind::OutcomeUnknown, "may or may not", outcome)?;
    ends_with(&db, 1).await
}

async fn the_holders_session_settings_do_not_outlive_its_transaction(
    cx: Context,
    env: Env,
) -> Result<()> {
    let (_db, locks) = shop(&cx, &env).await?;
    let read = "SELECT CONCAT(@@sql_safe_updates, ' ', @@wait_timeout, ' ', @@autocommit)";
    for commits in [true, false, true] {
        let mut tx = begin(&locks, PATIENCE).await?;
        let settings = tx.sql(async |db| sqlx::query_scalar(read).fetch_one(db).await);
        let settings: String = settings.await?;
        ensure!(settings.replace("OFF", "0") == "0 30 0", "{settings}");
        run(&mut tx, "SET sql_safe_updates = 1, wait_timeout = 1000").await?;
        match commits {
            true => tx.commit().await?,
            false => tx.rollback().await?,
        }
    }
    Ok(())
}

async fn only_an_exclusive_guard_has_a_transaction(cx: Context, env: Env) -> Result<()> {
    let (_db, locks) = shop(&cx, &env).await?;
    for guard in [
        locks.rwlock("x").read().await?,
        Locks::in_memory().mutex("x").lock().await?,
    ] {
        fails_with(
            ErrorKind::Unsupported,
            "no transaction",
            Transaction::new(guard),
        )?;
    }
    Ok(Transaction::new(locks.rwlock("x").write().await?)?
        .commit()
        .await?)
}

async fn a_nested_guard_has_no_transaction(cx: Context, env: Env) -> Result<()> {
    let (db, locks) = shop(&cx, &env).await?;
    let rival = db.connect().await?;
    let work = take(&locks, "x").await?.run(async |_| {
        let one = Transaction::new(locks.mutex("x").reentrant().lock().await?);
        fails_with(ErrorKind::Unsupported, "nested", one)?;
        let several = Transaction::new(locks.all(NAMES).reentrant().lock().await?);
        fails_with(ErrorKind::Unsupported, "nested", several)?;
        is_kept_out(&rival, "x").await
    });
    work.await.map_err(|error| anyhow!("{error:?}"))
}

const NAMES: [&str; 3] = ["x", "y", "z"];
pub(super) const LEFT_OVER: &str =
    "SELECT name FROM fencelock_locks UNION SELECT name FROM fencelock_leases WHERE name <> ''";

/// A transaction on all the names that has added one. No renewal comes during a case.
async fn begin_on_all(locks: &Locks) -> Result<Transaction<Several>> {
    let all = locks.all(NAMES).ttl(20 * PATIENCE);
    let mut tx = Transaction::new(all.lock_timeout(PATIENCE).await?)?;
    run(&mut tx, ADD_ONE).await?;
    Ok(tx)
}

async fn one_transaction_covers_several_names(cx: Context, env: Env) -> Result<()> {
    let (db, locks) = shop(&cx, &env).await?;
    let (rival, counts) = (db.connect().await?, "SELECT count FROM stock ORDER BY id");
    begin_on_all(&locks).await?.rollback().await?;
    let mut tx = begin_on_all(&locks).await?;
    run(&mut tx, "UPDATE stock SET count = -1 WHERE id = 2").await?;
    ensure!(db.value(counts).await? == "0 0", "the work shows too early");
    for name in NAMES {
        is_kept_out(&rival, name).await?;
    }
    tx.commit().await?;
    ensure!(db.value(counts).await? == "1 -1");
    ensure!(db.value(LEFT_OVER).await?.is_empty());

    let without_work = Transaction::new(rival.all(NAMES).lock_timeout(PATIENCE).await?)?;
    without_work.commit().await?;
    ensure!(db.value(LEFT_OVER).await?.is_empty());

    let mut tx = begin_on_all(&locks).await?;
    let ended = run(&mut tx, "COMMIT; BEGIN").await;
    ensure!(matches!(ended, Err(RunError::Lost(_))), "{ended:?}");
    refuses_more(tx).await?;
    let is_tidy = async || Ok(db.value(LEFT_OVER).await?.is_empty());
    eventually(PATIENCE, "no row is left", is_tidy).await
}

/// As with one name, only the commit's own check stands in the way.
async fn work_does_not_commit_once_any_of_its_names_has_gone(cx: Context, env: Env) -> Result<()> {
    let (db, locks) = shop(&cx, &env).await?;
    let operator = Locks::new(MySqlUnique::connect(&db.plain_url()).await?);
    for name in NAMES {
        let tx = begin_on_all(&locks).await?;
        ensure!(operator.force_release(name).await?.len() == 1);
        ensure!(tx.guard().is_held(), "the holder was told");
        fails_with(ErrorKind::Lost, "rolled back", tx.commit().await)?;
    }
    let next = locks.all(NAMES).lock_timeout(PATIENCE).await?;
    ensure!(db.value(COUNT).await? == "0", "the work was committed");
    Ok(next.release().await?)
}

/// Otherwise the last holder's row locks would keep the next one from the data.
async fn the_next_holder_of_any_name_ends_the_work_of_the_last(
    cx: Context,
    env: Env,
) -> Result<()> {
    let (db, locks) = shop(&cx, &env).await?;
    let operator = Locks::new(MySqlUnique::connect(&db.plain_url()).await?);
    let stale = begin_on_all(&locks).await?;
    ensure!(operator.force_release("z").await?.len() == 1);
    let rival = db.connect().await?.mutex("z");
    let mut next = Transaction::new(rival.lock_timeout(PATIENCE).await?)?;
    run(&mut next, ADD_ONE).await?;
    next.commit().await?;
    fails_with(ErrorKind::Lost, "rolled back", stale.commit().await)?;
    ends_with(&db, 1).await
}

/// The dump waits for the work, and the renewals wait for the dump.
async fn a_plain_dump_beside_open_work_ends_and_the_holder_is_told_why(
    cx: Context,
    env: Env,
) -> Result<()> {
    let ((db, locks), server) = (shop(&cx, &env).await?, env.db.server().await?);
    // The first dump may have to install its program.
    server.dump(&db.name).await?;
    let tx = begin(&locks, PATIENCE / 2).await?;
    timeout(2 * PATIENCE, server.dump_with_table_locks(&db.name)).await??;
    fails_with(ErrorKind::Lost, "--single-transaction", tx.commit().await)?;
    ends_with(&db, 0).await
}
