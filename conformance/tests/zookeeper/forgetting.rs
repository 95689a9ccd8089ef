//! Each thing that rule 13 rests on, apart from the others that would make up for it.

use std::time::Duration;

use anyhow::{Result, ensure};
use fencelock_conformance::eventually;
use fencelock_conformance::proxy::Direction;
use fencelock_zookeeper::{ErrorKind, Guard, Locks, ZooKeeper};
use futures_util::future::try_join_all;
use tokio::time::{Instant, sleep, timeout};
use zookeeper_client::Client;

use crate::checks::{fails_with, is_kept_out, late_record, take_free};
use crate::nodes::counted;
use crate::site::{PATIENCE, Site, children, granted, queue_reaches, renews, wait_for};

const HOUR: Duration = Duration::from_hours(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(35);

async fn backed_up(site: Site) -> Result<(Site, Locks)> {
    let site = site.apart(|server| server).await?;
    let locks = site.locks().await?;
    site.server.back_up().await?;
    Ok((site, locks))
}

async fn restore(site: &Site) -> Result<()> {
    site.crash(|_| site.server.restore()).await
}

/// The word in the record for why its epoch began.
async fn cause(site: &Site, raw: &Client) -> Result<String> {
    let record = String::from_utf8(raw.get_data(&site.path("%fencelock/record")).await?.0)?;
    Ok(record.split(' ').nth(3).unwrap_or_default().to_owned())
}

async fn shows_only(locks: &Locks, guard: &Guard) -> Result<()> {
    let is_shown = async || {
        let holders = locks.status(guard.held().name()).await?.holders;
        Ok(holders.iter().map(|it| it.token).eq([Some(guard.token())]))
    };
    eventually(PATIENCE, "the status shows the holder", is_shown).await
}

pub(crate) async fn a_restart_that_loses_nothing_keeps_the_queue_and_pauses_briefly(
    site: Site,
) -> Result<()> {
    let (site, holder) = backed_up(site).await?;
    let mut guard = take_free(holder.mutex("x").ttl(HOUR)).await?;
    let mut waiters = Vec::new();
    for place in 2..6 {
        let locks = site.locks().await?;
        waiters.push(wait_for(locks.mutex("x").ttl(HOUR)));
        queue_reaches(&site.raw().await?, &site.path("x"), place).await?;
        // Only a waiter that has had an answer sits out an outage, and this try returns after that.
        is_kept_out(&locks, "x").await?;
    }
    site.crash(|_| Ok(())).await?;

    let newcomer = site.locks().await?;
    take_free(newcomer.mutex("free")).await?.release().await?;
    renews(&guard).await?;
    ensure!(cause(&site, &site.raw().await?).await? == "restart");
    for waiter in waiters {
        shows_only(&newcomer, &guard).await?;
        let token = guard.token();
        guard.release().await?;
        guard = granted(waiter).await?;
        ensure!(guard.token() > token, "{guard:?} followed {token}");
    }
    Ok(guard.release().await?)
}

pub(crate) async fn restarts_leave_a_holder_with_one_session(site: Site) -> Result<()> {
    let (site, _) = backed_up(site).await?;
    let (locks, link) = site.linked("max_sessions=1").await?;
    let guard = take_free(locks.mutex("x").ttl(HOUR)).await?;
    for _ in 0..3 {
        site.crash(|_| Ok(())).await?;
        renews(&guard).await?;
    }
    // The driver comes back by itself only after a pause.
    sleep(Duration::from_secs(5)).await;
    let has_one = async || Ok(link.traffic().open_connections == 1);
    eventually(PATIENCE, "one session is left", has_one).await?;
    Ok(guard.release().await?)
}

pub(crate) async fn a_client_dials_past_a_connection_that_is_never_answered(
    site: Site,
) -> Result<()> {
    let (locks, link) = site.linked("").await?;
    let guard = take_free(locks.mutex("x").ttl(HOUR)).await?;
    link.silence(Direction::Both);
    link.reset();
    let (start, before) = (Instant::now(), link.traffic().connections);
    // The driver and a lone dial would each make one connection in 5 s.
    let has_redialled = async || {
        let traffic = link.traffic();
        ensure!(traffic.open_connections <= 7, "{traffic:?}");
        Ok(traffic.connections >= before + 12)
    };
    eventually(PATIENCE, "it dials again and again", has_redialled).await?;
    ensure!(start.elapsed() < Duration::from_secs(15), "it dials slowly");
    link.heal();
    renews(&guard).await
}

pub(crate) async fn tokens_rise_after_a_restore_that_no_client_was_running_for(
    site: Site,
) -> Result<()> {
    let (site, locks) = backed_up(site).await?;
    for _ in 0..20 {
        take_free(locks.mutex("x")).await?.release().await?;
    }
    let last = take_free(locks.mutex("x")).await?.token();
    locks.close().await;
    restore(&site).await?;
    let next = take_free(site.locks().await?.mutex("x")).await?.token();
    ensure!(next > last, "{next} followed {last}");
    Ok(())
}

/// The rival holds nothing, so no missing lease gives the loss away.
pub(crate) async fn a_client_that_saw_lost_writes_pauses_for_a_holder_that_is_cut_off(
    site: Site,
) -> Result<()> {
    let (site, rival) = backed_up(site).await?;
    let (holder, link) = site.linked("").await?;
    let guard = take_free(holder.mutex("x").ttl(HOUR)).await?;
    is_kept_out(&rival, "x").await?;
    link.silence(Direction::Both);
    restore(&site).await?;

    let tried = rival.mutex("x").try_lock().await;
    fails_with(ErrorKind::Recovering, "", tried)?;
    let next = rival.mutex("x").lock_timeout(LONGEST_PAUSE).await?;
    ensure!(!guard.is_held(), "two holders");
    ensure!(next.token() > guard.token());
    Ok(())
}

pub(crate) async fn a_loss_that_a_newcomer_took_for_a_restart_still_comes_to_light(
    site: Site,
) -> Result<()> {
    let (site, _) = backed_up(site).await?;
    let (veteran, link) = site.linked("").await?;
    take_free(veteran.mutex("x")).await?.release().await?;
    link.refuse();
    restore(&site).await?;
    let (_newcomer, raw) = (site.locks().await?, site.raw().await?);
    ensure!(cause(&site, &raw).await? == "restart");

    // The short pause is drawn out, so that the veteran is in time on a slow machine too.
    let path = site.path("%fencelock/record");
    let record = String::from_utf8(raw.get_data(&path).await?.0)?;
    let mut fields: Vec<_> = record.split(' ').map(str::to_owned).collect();
    fields[2] = (fields[2].parse::<u64>()? + 25_000_000).to_string();
    raw.set_data(&path, fields.join(" ").as_bytes(), None)
        .await?;
    link.heal();
    let is_loss = async || Ok(cause(&site, &raw).await? == "loss");
    eventually(PATIENCE / 2, "the veteran reports the loss", is_loss).await
}

/// The copy has a holder and two waiters, of which the first holds by the time of the restore.
pub(crate) async fn a_reclaimed_holder_stands_first_and_shows_its_token(site: Site) -> Result<()> {
    let (site, a) = backed_up(site).await?;
    let (b, c, lock) = (site.locks().await?, site.locks().await?, site.path("x"));
    let first = take_free(a.mutex("x").ttl(HOUR)).await?;
    let second = wait_for(b.mutex("x").ttl(HOUR));
    queue_reaches(&site.raw().await?, &lock, 2).await?;
    let third = wait_for(c.mutex("x").ttl(HOUR));
    queue_reaches(&site.raw().await?, &lock, 3).await?;
    site.server.back_up().await?;
    first.release().await?;
    let guard = granted(second).await?;
    let brief = take_free(a.mutex("brief").ttl(HOUR)).await?;
    restore(&site).await?;

    // The server refuses this holder's session, and still pauses.
    brief.release().await?;
    let newcomer = site.locks().await?;
    shows_only(&newcomer, &guard).await?;
    ensure!(newcomer.status("x").await?.recovering.is_some());
    drop(newcomer.mutex("free").lock_timeout(LONGEST_PAUSE).await?);
    is_kept_out(&newcomer, "x").await?;
    shows_only(&newcomer, &guard).await?;
    ensure!(guard.is_held() && !third.is_finished());
    let token = guard.token();
    guard.release().await?;
    ensure!(granted(third).await?.token() > token);
    Ok(())
}

pub(crate) async fn a_broken_lock_is_not_written_back_beside_its_successor(
    site: Site,
) -> Result<()> {
    let (site, a) = backed_up(site).await?;
    let b = site.locks().await?;
    let broken = take_free(a.mutex("x").ttl(HOUR)).await?;
    b.force_release("x").await?;
    let successor = take_free(b.mutex("x").ttl(HOUR)).await?;
    site.server.back_up().await?;
    take_free(b.mutex("later")).await?.release().await?;
    restore(&site).await?;

    let cause = timeout(PATIENCE, broken.lost()).await?;
    fails_with::<()>(ErrorKind::Lost, "no longer has it", Err(cause))?;
    renews(&successor).await?;
    queue_reaches(&site.raw().await?, &site.path("x"), 1).await?;
    shows_only(&b, &successor).await
}

pub(crate) async fn a_node_that_an_unnoticed_restore_brought_back_is_removed_in_time(
    site: Site,
) -> Result<()> {
    let (site, locks) = backed_up(site).await?;
    let guard = take_free(locks.mutex("x").ttl(HOUR)).await?;
    site.server.back_up().await?;
    guard.release().await?;
    locks.close().await;
    restore(&site).await?;

    let (back, raw) = (Instant::now(), site.raw().await?);
    let newcomer = site.locks().await?;
    ensure!(children(&raw, &site.path("x")).await?.len() == 1);
    ensure!(cause(&site, &raw).await? == "restart");
    is_kept_out(&newcomer, "x").await?;
    let limit = LONGEST_PAUSE.saturating_sub(back.elapsed());
    let _guard = newcomer.mutex("x").lock_timeout(limit).await?;
    // A holder that is cut off would trust such a node for this long.
    ensure!(back.elapsed() > Duration::from_secs(30));
    Ok(())
}

pub(crate) async fn a_repeated_write_of_the_record_hides_no_flush(site: Site) -> Result<()> {
    let (backend, raw) = (ZooKeeper::connect(&site.url()).await?, site.raw().await?);
    let side = site.path("%fencelock");
    let flush = async || {
        let mut step = raw.new_multi_writer();
        for node in children(&raw, &side).await? {
            if node == "record" || node.starts_with("epoch-") {
                step.add_delete(&format!("{side}/{node}"), None)?;
            }
        }
        Ok(step.commit().await.map(drop)?)
    };
    late_record::hides_no_flush(&backend, flush).await?;
    let is_tidy = async || {
        let nodes = children(&raw, &side).await?;
        Ok(!nodes.iter().any(|node| node.starts_with("stamp-")))
    };
    eventually(PATIENCE, "no stamp is left", is_tidy).await
}

pub(crate) async fn the_heartbeat_is_two_reads_a_second_however_many_locks_are_held(
    site: Site,
) -> Result<()> {
    const SECONDS: u64 = 5;
    let (site, locks) = backed_up(site).await?;
    let takes = (0..50).map(|name| take_free(locks.mutex(name.to_string()).ttl(HOUR)));
    let _guards = try_join_all(takes).await?;
    let count = async |kind| {
        let counter = format!("zk_cnt_{}_{kind}_per_namespace", &site.root[1..]);
        counted(&site.server, |name| name == counter).await
    };
    let (start, before) = (
        Instant::now(),
        (count("read").await?, count("write").await?),
    );
    sleep(Duration::from_secs(SECONDS)).await;
    let (reads, writes) = (
        count("read").await? - before.0,
        count("write").await? - before.1,
    );
    let most = 2 * (start.elapsed().as_secs() + 1);
    ensure!((2..=most).contains(&reads), "{reads} reads");
    ensure!(writes == 0, "{writes} writes");
    Ok(())
}
