//! What a lock is on the server: its nodes, their numbers and their watches.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use fencelock_conformance::eventually;
use fencelock_conformance::proxy::Direction;
use fencelock_conformance::servers::Server;
use fencelock_zookeeper::{ErrorKind, Guard};
use futures_util::TryStreamExt;
use tokio::task::JoinSet;
use tokio::time::timeout;
use zookeeper_client::{Acls, Client, CreateMode, CreateOptions};

use crate::checks::{fails_with, is_kept_out, take_free};
use crate::site::{PATIENCE, Site, children, connect, granted, queue_reaches, wait_for};

pub(crate) const PERSISTENT: CreateOptions = CreateMode::Persistent.with_acls(Acls::anyone_all());

pub(crate) async fn each_name_is_one_node_under_a_root_that_is_created(site: Site) -> Result<()> {
    let names = [
        ("invoices", "invoices"),
        ("invoice:42 é", "invoice:42 é"),
        ("a", "a"),
        ("a/b", "a%2Fb"),
        ("a%2Fb", "a%252Fb"),
        (".", "%2E"),
        ("..", "%2E."),
        ("../up", "..%2Fup"),
        ("/", "%2F"),
        ("zookeeper", "zookeeper"),
        ("%fencelock", "%25fencelock"),
        ("\0\n\u{7f}", "%00%0A%7F"),
        ("🔒", "%F0%9F%94%92"),
    ];
    let locks = connect(&format!("{}/deep/root", site.url())).await?;
    let mut guards = Vec::new();
    for (name, _) in names {
        guards.push(take_free(locks.mutex(name)).await?);
    }

    let (raw, root) = (site.raw().await?, site.path("deep/root"));
    ensure!(children(&raw, &site.root).await? == ["deep"]);
    ensure!(children(&raw, &site.path("deep")).await? == ["root"]);
    let nodes = names.iter().map(|(_, node)| *node).chain(["%fencelock"]);
    let (expected, found) = (BTreeSet::from_iter(nodes), children(&raw, &root).await?);
    ensure!(found.iter().eq(expected), "{found:?}");
    let listed = locks.list("").map_ok(|status| status.name);
    let listed: BTreeSet<_> = listed.try_collect().await?;
    ensure!(listed == names.map(|(name, _)| name.into()).into());

    drop(guards);
    queue_reaches(&raw, &root, 1).await
}

pub(crate) async fn at_the_top_of_the_tree_the_servers_own_node_is_left_alone(
    site: Site,
) -> Result<()> {
    let locks = connect(&format!("zookeeper://{}", site.server.addr())).await?;
    let (_guard, raw) = (
        take_free(locks.mutex("zookeeper")).await?,
        site.raw().await?,
    );
    ensure!(children(&raw, "/zookeeper").await? == ["config", "quota"]);
    queue_reaches(&raw, "/%7Aookeeper", 1).await
}

pub(crate) async fn a_node_that_holds_other_data_is_an_error_and_is_left_alone(
    site: Site,
) -> Result<()> {
    let (locks, raw) = (site.locks().await?, site.raw().await?);
    raw.mkdir(&site.path("tree/leaf"), &PERSISTENT).await?;
    let ephemeral = CreateMode::Ephemeral.with_acls(Acls::anyone_all());
    raw.create(&site.path("member"), b"", &ephemeral).await?;
    for name in ["tree", "member"] {
        let tried = locks.mutex(name).try_lock().await;
        fails_with(ErrorKind::ForeignData, "not part of a lock", tried)?;
    }
    let broken = locks.force_release("tree").even_if_foreign().await;
    fails_with(ErrorKind::ForeignData, "tree/leaf", broken)?;
    ensure!(children(&raw, &site.path("tree")).await? == ["leaf"]);
    ensure!(locks.list("").try_next().await?.is_none());
    Ok(())
}

/// The path of the one node under `lock`, whose `czxid` and offset must add up to the guard's token.
async fn only_node(raw: &Client, lock: &str, guard: &Guard) -> Result<String> {
    let nodes = children(raw, lock).await?;
    ensure!(nodes.len() == 1, "{nodes:?}");
    let path = format!("{lock}/{}", nodes[0]);
    let (data, stat) = raw.get_data(&path).await?;
    let data = String::from_utf8(data)?;
    let offset = data.lines().find_map(|line| line.strip_prefix("czxid "));
    let token = stat.czxid + offset.context("no offset")?.parse::<i64>()?;
    ensure!(i64::from(guard.token()) == token, "{data:?}, {stat:?}");
    ensure!(stat.ephemeral_owner != 0, "{stat:?}");
    Ok(path)
}

pub(crate) async fn the_token_follows_the_czxid_however_the_node_was_made(
    site: Site,
) -> Result<()> {
    let (locks, raw) = (site.locks().await?, site.raw().await?);
    let with_its_container = take_free(locks.mutex("x")).await?;
    only_node(&raw, &site.path("x"), &with_its_container).await?;

    let waiter = wait_for(locks.mutex("x"));
    tokio::task::yield_now().await;
    with_its_container.release().await?;
    let handed_over = granted(waiter).await?;
    only_node(&raw, &site.path("x"), &handed_over).await?;

    raw.create(&site.path("y"), b"", &PERSISTENT).await?;
    let by_itself = take_free(locks.mutex("y")).await?;
    only_node(&raw, &site.path("y"), &by_itself).await.map(drop)
}

/// Makes a stopped server's log say that the parent of `node` had used `sequence` numbers with it.
fn forge_sequence(dir: &Path, node: &str, sequence: i32) -> Result<()> {
    const FILE_HEADER: usize = 16;
    let file = dir.join("version-2/log.1");
    let (mut log, mut at) = (fs::read(&file)?, FILE_HEADER);
    // An entry is a checksum, a length, the transaction and an end mark.
    loop {
        let length = u32::from_be_bytes(log[at + 8..at + 12].try_into()?) as usize;
        ensure!(length > 0, "the log does not create {node}");
        let (head, entry) = log[at..at + 12 + length].split_at_mut(12);
        if entry.windows(node.len()).any(|it| it == node.as_bytes()) {
            // The ACL, the flag "ephemeral", then the parent's counter.
            let acl = entry.windows(6).position(|it| it == b"anyone");
            let counter = acl.context("no ACL")? + 7;
            entry[counter..counter + 4].copy_from_slice(&sequence.to_be_bytes());
            let (low, high) = entry.iter().fold((1, 0), |(low, high), byte| {
                let low = (low + u64::from(*byte)) % 65_521;
                (low, (high + low) % 65_521)
            });
            head[..8].copy_from_slice(&(high << 16 | low).to_be_bytes());
            return Ok(fs::write(file, log)?);
        }
        at += 12 + length + 1;
    }
}

pub(crate) async fn a_queue_that_runs_out_of_numbers_drains_and_starts_again(
    site: Site,
) -> Result<()> {
    let site = site.apart(|it| it.arg("-Dzookeeper.digest.enabled=false"));
    let site = site.await?;
    let (raw, lock, first) = (site.raw().await?, site.path("x"), site.path("x/first"));
    raw.mkdir(&lock, &PERSISTENT).await?;
    raw.create(&first, b"", &PERSISTENT).await?;
    site.crash(|dir| forge_sequence(dir, &first, 1_999_999_999))
        .await?;
    let raw = site.raw().await?;
    raw.delete(&first, None).await?;

    let (a, b) = (site.locks().await?, site.locks().await?);
    let last = take_free(a.mutex("x")).await?;
    let node = only_node(&raw, &lock, &last).await?;
    ensure!(node.ends_with("-lock-1999999999"), "{node}");
    is_kept_out(&b, "x").await?;
    let (waiter, token) = (wait_for(b.mutex("x")), last.token());
    last.release().await?;
    let next = granted(waiter).await?;
    let node = only_node(&raw, &lock, &next).await?;
    ensure!(node.ends_with("-lock-0000000000"), "{node}");
    ensure!(next.token() > token);
    Ok(())
}

pub(crate) async fn a_create_whose_reply_is_lost_is_found_again(site: Site) -> Result<()> {
    let ((locks, link), raw) = (site.linked("").await?, site.raw().await?);
    let lock = site.path("x");
    raw.create(&lock, b"", &PERSISTENT).await?;
    // No reply gets through, whichever request it answers, until the node exists.
    link.silence(Direction::Replies);
    let waiter = wait_for(locks.mutex("x"));
    queue_reaches(&raw, &lock, 1).await?;
    link.reset();
    link.heal();
    let guard = granted(waiter).await?;
    let node = only_node(&raw, &lock, &guard).await?;
    ensure!(node.ends_with("-lock-0000000000"), "{node} is a second one");
    guard.release().await?;
    ensure!(children(&raw, &lock).await?.is_empty(), "a ghost is left");
    Ok(())
}

pub(crate) async fn a_holder_whose_node_is_deleted_is_told(site: Site) -> Result<()> {
    let (locks, raw) = (site.locks().await?, site.raw().await?);
    let guard = take_free(locks.mutex("x").ttl(Duration::from_secs(9))).await?;
    let node = only_node(&raw, &site.path("x"), &guard).await?;
    raw.delete(&node, None).await?;
    let cause = timeout(PATIENCE, guard.lost()).await?;
    fails_with::<()>(ErrorKind::Lost, "no longer has it", Err(cause))
}

/// The sum of the server's counters whose names pass `test`.
pub(crate) async fn counted(server: &Server, test: impl Fn(&str) -> bool) -> Result<u64> {
    let counters = server.four_letter_word("mntr").await?;
    let counters = counters.lines().filter_map(|line| line.split_once('\t'));
    let wanted = counters.filter(|(name, _)| test(name));
    wanted.map(|(_, value)| Ok(value.parse::<u64>()?)).sum()
}

pub(crate) async fn with_100_waiters_one_release_fires_one_watch(site: Site) -> Result<()> {
    let site = site.apart(|server| server).await?;
    let guard = take_free(site.locks().await?.mutex("x")).await?;
    let mut waiters = JoinSet::new();
    for _ in 0..100 {
        let mutex = site.locks().await?.mutex("x");
        waiters.spawn(async move { mutex.lock().await });
    }
    let set = async || counted(&site.server, |name| name == "zk_watch_count").await;
    eventually(PATIENCE, "each sets a watch", async || {
        Ok(set().await? == 100)
    })
    .await?;
    let is_fired = |name: &str| name.starts_with("zk_sum_node_") && name.ends_with("_watch_count");
    ensure!(counted(&site.server, is_fired).await? == 0);

    guard.release().await?;
    let next = timeout(PATIENCE, waiters.join_next()).await?;
    let _next = next.context("no waiter")???;
    let (fired, left) = (counted(&site.server, is_fired).await?, set().await?);
    ensure!((fired, left) == (1, 99), "{fired} fired, {left} are left");
    Ok(())
}
