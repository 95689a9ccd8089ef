//! What a release that passes the lock on must do, on every server of the SQL ledger.

use std::time::Duration;

use anyhow::{Context as _, Result, bail, ensure};
use fencelock_conformance::eventually;
use fencelock_core::backend::{Attempt, Backend, Lease, Request};
use fencelock_core::{Mode, Token};
use futures_util::future::try_join_all;
use tokio::time::{sleep, timeout};

const PATIENCE: Duration = Duration::from_secs(30);
const HOUR: Duration = Duration::from_hours(1);
const NAME: &str = "x";

/// Runs SQL where the backend has its tables.
pub(crate) trait Sql: AsyncFn(&str) -> Result<String> {}

impl<F: AsyncFn(&str) -> Result<String>> Sql for F {}

fn lease(backend: &dyn Backend) -> Result<Box<dyn Lease>> {
    Ok(backend.lease(Request::new(NAME, Mode::Exclusive, HOUR, true)?)?)
}

async fn queued(backend: &dyn Backend) -> Result<Box<dyn Lease>> {
    let mut lease = lease(backend)?;
    let attempt = lease.acquire().await?;
    ensure!(matches!(attempt, Attempt::Busy { .. }), "{attempt:?}");
    Ok(lease)
}

async fn take(lease: &mut dyn Lease) -> Result<Token> {
    match lease.acquire().await? {
        Attempt::Granted(grant) => Ok(grant.token()),
        busy => bail!("{busy:?}"),
    }
}

/// A holder that has had to wait, and whose release therefore promotes.
async fn holder_that_waited(backend: &dyn Backend) -> Result<(Box<dyn Lease>, Token)> {
    let mut first = lease(backend)?;
    take(&mut *first).await?;
    let mut holder = queued(backend).await?;
    first.release().await?;
    let token = take(&mut *holder).await?;
    Ok((holder, token))
}

async fn holders(backend: &dyn Backend) -> Result<Vec<Token>> {
    let holders = backend.status(NAME).await?.holders;
    Ok(holders.iter().filter_map(|holder| holder.token).collect())
}

/// The waiters send no further request, so only a release can have given them their tokens.
pub(crate) async fn waiters_are_promoted_in_their_order(backend: &dyn Backend) -> Result<()> {
    let (mut holder, mut last) = holder_that_waited(backend).await?;
    for mut waiter in [queued(backend).await?, queued(backend).await?] {
        ensure!(holder.release().await?.was_held());
        let grant = timeout(PATIENCE, waiter.wait()).await?;
        let token = grant.context("the waiter was not promoted")?.token();
        ensure!(token > last, "{token} follows {last}");
        ensure!(holders(backend).await? == [token]);
        ensure!(waiter.renew(HOUR).await?.ttl() == Some(HOUR));
        (holder, last) = (waiter, token);
    }
    ensure!(holder.release().await?.was_held());
    Ok(())
}

pub(crate) async fn nobody_is_promoted_who_may_not_hold(
    backend: &dyn Backend,
    sql: impl Sql,
) -> Result<()> {
    let waiter = "name = 'x' AND token = 0";
    let changes = [
        format!("UPDATE fencelock_leases SET expires_at = '2000-01-01' WHERE {waiter}"),
        format!("UPDATE fencelock_leases SET epoch = epoch - 1 WHERE {waiter}"),
        // The holder was broken, and its row is now another's.
        "UPDATE fencelock_leases SET owner = 'sixteen bytes...', place = token
         WHERE name = 'x' AND token > 0"
            .to_owned(),
        // It comes last, because it begins a pause.
        "DELETE FROM fencelock_markers".to_owned(),
    ];
    for change in changes {
        let (mut holder, _) = holder_that_waited(backend).await?;
        let _waiter = queued(backend).await?;
        sql(&change).await?;
        holder.release().await?;
        let waiters = sql(&format!(
            "SELECT COUNT(*) FROM fencelock_leases WHERE {waiter}"
        ))
        .await?;
        ensure!(waiters == "1", "promoted after {change}");
        sql("DELETE FROM fencelock_leases WHERE name = 'x'").await?;
    }
    Ok(())
}

/// The promotion is announced, but the waiter's next request replaces its token, and is then broken.
pub(crate) async fn an_outdated_promotion_grants_nothing(
    backend: &dyn Backend,
    sql: impl Sql,
) -> Result<()> {
    let (mut holder, _) = holder_that_waited(backend).await?;
    let mut waiter = queued(backend).await?;
    // Its client begins to listen meanwhile.
    ensure!(
        timeout(Duration::from_secs(1), waiter.wait())
            .await
            .is_err()
    );
    holder.release().await?;
    sleep(Duration::from_millis(200)).await;
    sql("UPDATE fencelock_leases SET owner = 'sixteen bytes...' WHERE name = 'x'").await?;
    ensure!(matches!(waiter.acquire().await?, Attempt::Busy { .. }));
    let grant = timeout(Duration::from_secs(1), waiter.wait()).await;
    ensure!(!matches!(grant, Ok(Some(_))), "{grant:?}");
    Ok(())
}

/// `block` locks the counters, and gives what frees them when it is dropped.
pub(crate) async fn a_release_does_not_wait_for_a_counter<T>(
    backend: &dyn Backend,
    block: impl Future<Output = Result<T>>,
) -> Result<()> {
    let (mut holder, token) = holder_that_waited(backend).await?;
    let (mut waiter, mut local) = (queued(backend).await?, lease(backend)?);
    let blocker = block.await?;
    let handed = timeout(PATIENCE / 10, holder.hand_over(&mut *local)).await??;
    ensure!(handed.release.was_held() && handed.next.is_none());
    ensure!(holders(backend).await?.is_empty());
    drop(blocker);
    // The rest of the hand-over now runs by itself.
    let has_run = async || Ok(backend.status(NAME).await?.is_held());
    eventually(PATIENCE, "the waiter is promoted", has_run).await?;
    ensure!(take(&mut *waiter).await? > token);
    local.release().await?;
    waiter.release().await?;
    let status = backend.status(NAME).await?;
    ensure!(!status.is_held() && status.waiters == Some(0), "{status:?}");
    Ok(())
}

/// The counter of the name `a`, which is drawn before that of [`NAME`].
pub(crate) const EARLIER_COUNTER: &str = "slot = 288";

/// The hand-over shares its batch with a request for `a`, whose counter `block` locks.
pub(crate) async fn a_waiter_that_leaves_during_a_slow_hand_over_leaves_no_row<T>(
    backend: &dyn Backend,
    block: impl Future<Output = Result<T>>,
) -> Result<()> {
    let mut other = backend.lease(Request::new("a", Mode::Exclusive, HOUR, true)?)?;
    // Only a counter that has been used has a row to lock.
    backend
        .raise_tokens("a", Token::new(1).context("no token")?)
        .await?;
    let (mut holder, mut local) = (lease(backend)?, lease(backend)?);
    take(&mut *holder).await?;
    let blocker = block.await?;
    let leave = async {
        ensure!(holder.hand_over(&mut *local).await?.release.was_held());
        Ok(local.release().await?)
    };
    let unblock = async {
        sleep(Duration::from_secs(1)).await;
        drop(blocker);
        Ok(())
    };
    tokio::try_join!(take(&mut *other), leave, unblock)?;
    let status = backend.status(NAME).await?;
    ensure!(!status.is_held() && status.waiters == Some(0), "{status:?}");
    Ok(())
}

/// Most of the waiters poll, and some leave from the middle of the queue. None asks again by the
/// clock, so each must find out by itself that its turn has come.
pub(crate) async fn a_long_queue_is_served_in_its_order(backend: &dyn Backend) -> Result<()> {
    let (mut holder, _) = holder_that_waited(backend).await?;
    let mut waiters = Vec::new();
    for _ in 0..60 {
        waiters.push(queued(backend).await?);
    }
    let turn = async |(index, mut waiter): (usize, Box<dyn Lease>)| {
        let token = loop {
            if index % 7 == 3 {
                sleep(Duration::from_millis(100)).await;
                break None;
            }
            if let Some(grant) = waiter.wait().await {
                break Some(grant.token());
            }
            if let Attempt::Granted(grant) = waiter.acquire().await? {
                break Some(grant.token());
            }
        };
        ensure!(waiter.release().await?.was_held() == token.is_some());
        Ok(token)
    };
    holder.release().await?;
    let turns = try_join_all(waiters.into_iter().enumerate().map(turn));
    let tokens = Vec::from_iter(timeout(2 * PATIENCE, turns).await??.into_iter().flatten());
    ensure!(tokens.is_sorted_by(|a, b| a < b), "{tokens:?}");
    Ok(())
}
