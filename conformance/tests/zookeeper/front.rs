//! Grants without a listing, and what must not be taken for a clear way.

use anyhow::{Context, Result, ensure};
use fencelock_conformance::eventually;
use fencelock_zookeeper::Locks;

use crate::checks::{is_kept_out, take_free};
use crate::nodes::PERSISTENT;
use crate::site::{PATIENCE, Site, children, granted, wait_for};

/// Enough for a lock's numbers to outgrow the transactions between two takes on a quiet server.
const ROUNDS: usize = 20;

/// A quiet server, a client that takes `x` without a listing by now, and one that has not used it.
/// The parent of `x` is persistent, so that it is never removed as an empty container.
async fn warmed_up(site: Site) -> Result<(Site, Locks, Locks)> {
    let site = site.apart(|server| server).await?;
    let raw = site.raw().await?;
    raw.mkdir(&site.path("x"), &PERSISTENT).await?;
    drop(raw);
    let (locks, other) = (site.locks().await?, site.locks().await?);
    take_and_release(&locks, ROUNDS).await?;
    Ok((site, locks, other))
}

async fn take_and_release(locks: &Locks, times: usize) -> Result<()> {
    for _ in 0..times {
        take_free(locks.mutex("x")).await?.release().await?;
    }
    Ok(())
}

/// How many reads the server has answered under the root, and their bytes, from one report.
async fn reads(site: &Site) -> Result<(u64, u64)> {
    let report = site.server.four_letter_word("mntr").await?;
    let value = |kind| {
        let name = format!("zk_{kind}_{}_read_per_namespace\t", &site.root[1..]);
        let value = report.lines().find_map(|line| line.strip_prefix(&name));
        anyhow::Ok(value.context("the server counts no reads")?.parse()?)
    };
    Ok((value("cnt")?, value("sum")?))
}

pub(crate) async fn a_new_name_a_name_taken_again_and_a_hand_over_need_no_listing(
    site: Site,
) -> Result<()> {
    let (site, locks, other) = warmed_up(site).await?;
    // Heartbeats are reads too. They all have one size, which an idle moment shows.
    let idle = reads(&site).await?;
    let has_beaten = async || Ok(reads(&site).await?.0 > idle.0);
    eventually(PATIENCE, "a heartbeat is counted", has_beaten).await?;
    let before = reads(&site).await?;
    let heartbeat = (before.1 - idle.1) / (before.0 - idle.0);
    let only_heartbeats = async || {
        let (count, bytes) = reads(&site).await?;
        anyhow::Ok(bytes - before.1 == (count - before.0) * heartbeat)
    };

    take_free(locks.mutex("new")).await?.release().await?;
    let again = take_free(locks.mutex("x")).await?;
    let waiter = wait_for(locks.mutex("x"));
    tokio::task::yield_now().await;
    again.release().await?;
    granted(waiter).await?.release().await?;
    ensure!(only_heartbeats().await?, "a lock was listed");

    take_and_release(&other, 1).await?;
    ensure!(!only_heartbeats().await?, "a listing is not counted");
    Ok(())
}

pub(crate) async fn an_owner_that_joined_since_the_last_release_keeps_the_next_take_out(
    site: Site,
) -> Result<()> {
    let (_site, locks, other) = warmed_up(site).await?;
    let _holder = take_free(other.mutex("x")).await?;
    is_kept_out(&locks, "x").await?;
    // The first try's node had the number before this one's, but it was not first.
    is_kept_out(&locks, "x").await
}

pub(crate) async fn a_parent_made_again_and_counted_up_to_the_same_number_is_listed(
    site: Site,
) -> Result<()> {
    let (site, locks, other) = warmed_up(site).await?;
    let (raw, lock) = (site.raw().await?, site.path("x"));

    raw.delete(&lock, None).await?;
    raw.create(&lock, b"", &PERSISTENT).await?;
    take_and_release(&other, ROUNDS - 1).await?;
    let _holder = take_free(other.mutex("x")).await?;
    let nodes = children(&raw, &lock).await?;
    ensure!(nodes[0].ends_with(&format!("{:010}", ROUNDS - 1)));
    is_kept_out(&locks, "x").await
}

pub(crate) async fn a_reader_that_left_from_behind_another_does_not_clear_the_way(
    site: Site,
) -> Result<()> {
    let (_site, locks, other) = warmed_up(site).await?;
    let _reader = other.rwlock("x").read().await?;
    locks.rwlock("x").read().await?.release().await?;
    is_kept_out(&locks, "x").await
}
