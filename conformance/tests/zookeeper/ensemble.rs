//! Three servers, of which one is cut off or dies.

use std::time::{Duration, SystemTime};

use anyhow::{Result, ensure};
use fencelock_conformance::proxy::Direction;
use fencelock_conformance::servers::{Ensemble, Server};
use fencelock_zookeeper::Verdict;
use tokio::time::timeout;

use crate::checks::{is_kept_out, take_free};
use crate::settings::finds;
use crate::site::{
    PATIENCE, STARTING, Site, children, connect, granted, queue_reaches, raw, renews, wait_for,
};

/// Followers and the leader bear a silent link between them for two minutes.
async fn start(site: &Site) -> Result<Ensemble> {
    let _turn = STARTING.lock().await;
    Ensemble::start(Server::builder(site.server.product()).config("syncLimit=600")).await
}

pub(crate) async fn a_holder_on_a_follower_that_is_cut_off_is_told_first(site: Site) -> Result<()> {
    const TTL: Duration = Duration::from_secs(6);
    let ensemble = start(&site).await?;
    let (leader, follower) = (ensemble.leader().await?, ensemble.follower().await?);
    let near = connect(&site.url_at(leader.addr())).await?;
    let far = connect(&site.url_at(follower.addr())).await?;
    let witness = raw(follower.addr()).await?;

    // In the second round the follower still hears the leader, which no longer hears it.
    for (name, direction) in [("both", Direction::Both), ("one", Direction::Requests)] {
        let guard = far.mutex(name).ttl(TTL).lock_timeout(PATIENCE).await?;
        let nodes = children(&witness, &site.path(name)).await?;
        let lost = timeout(TTL, guard.lost()).await;
        ensure!(lost.is_err(), "a follower does not renew: {lost:?}");
        ensure!(guard.ttl() < TTL, "a follower cannot prove all of {TTL:?}");

        ensemble.link(follower)?.silence(direction);
        let next = granted(wait_for(near.mutex(name))).await?;
        ensure!(!guard.is_held(), "two holders");
        ensure!(next.token() > guard.token());
        if direction == Direction::Both {
            // So a renewal by a read would have succeeded until now.
            let stale = children(&witness, &site.path(name)).await?;
            ensure!(stale == nodes, "the follower knows of {stale:?}");
        }
        ensemble.heal();
        // A write through the follower is answered once it has caught up.
        is_kept_out(&far, name).await?;
    }
    Ok(())
}

pub(crate) async fn a_holder_and_a_waiter_outlive_the_leader(site: Site) -> Result<()> {
    let ensemble = start(&site).await?;
    let url = ensemble.url();
    let (a, b) = (connect(&url).await?, connect(&url).await?);
    let sound = [
        ("ensemble", Verdict::Fine),
        ("minSessionTimeout", Verdict::Unknown),
    ];
    finds(&a, &sound).await?;
    let guard = take_free(a.mutex("x").ttl(2 * PATIENCE)).await?;
    let waiter = wait_for(b.mutex("x").ttl(2 * PATIENCE));
    let witness = raw(ensemble.follower().await?.addr()).await?;
    queue_reaches(&witness, "/fencelock/x", 2).await?;
    // Only a waiter that has had an answer sits out an outage, and this try returns after that.
    is_kept_out(&b, "x").await?;

    ensemble.crash_leader().await?;
    renews(&guard).await?;
    ensure!(!waiter.is_finished(), "{:?}", waiter.await);
    // A try sits a short pause out, and is refused during a full one.
    is_kept_out(&connect(&url).await?, "x").await?;
    let first = guard.token();
    guard.release().await?;
    let guard = granted(waiter).await?;
    let second = guard.token();
    guard.release().await?;
    let third = a.mutex("x").lock_timeout(PATIENCE).await?.token();
    ensure!(first < second && second < third);
    // Each epoch takes its tokens from the clock, which the zxid of a new leader would leave behind.
    let clock = SystemTime::UNIX_EPOCH.elapsed()?.as_micros();
    ensure!(
        u128::from(third.get()) < clock,
        "{third} is ahead of {clock}"
    );
    Ok(())
}
