//! Versions 1 and 2 of the stored format, spelled out. These literals never change.

use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};
use fencelock_zookeeper::{ErrorKind, Mode, Outcome, ZooKeeper};
use zookeeper_client::{Acls, Client, CreateMode};

use crate::checks::{fails_with, is_kept_out, take_free};
use crate::site::{Site, children, granted, queue_reaches, wait_for};

const OWNER: &str = "_c_6f1c1b1e-8a5d-4c1e-9d0b-2f6a7c3e5b41";
/// Long enough that no run of the tests meets the end of one.
const DECADE: Duration = Duration::from_secs(3650 * 24 * 3600);

async fn write(raw: &Client, path: &str, data: &str, mode: CreateMode) -> Result<i64> {
    let options = mode.with_acls(Acls::anyone_all());
    Ok(raw.create(path, data.as_bytes(), &options).await?.0.czxid)
}

pub(crate) async fn version_1_written_by_literal_commands_is_honoured(site: Site) -> Result<()> {
    use CreateMode::{Container, EphemeralSequential, Persistent};

    let raw = site.raw().await?;
    write(&raw, &site.root, "", Persistent).await?;
    let now = SystemTime::UNIX_EPOCH.elapsed()?.as_micros();
    let marker = format!("%fencelock/periods/job/{now}-{}", now + DECADE.as_micros());
    for (node, data, mode) in [
        ("%fencelock", "1", Persistent),
        ("%fencelock/periods", "", Persistent),
        ("%fencelock/periods/job", "", Container),
        (&marker, "", Persistent),
    ] {
        write(&raw, &site.path(node), data, mode).await?;
    }
    let locks = site.locks().await?;
    // A client of version 1 refuses any other.
    ensure!(raw.get_data(&site.path("%fencelock")).await?.0 == b"2");
    for (name, node, kind, mode) in [
        ("a/b", "a%2Fb", "", Mode::Exclusive),
        ("shelf", "shelf", "read-", Mode::Shared { limit: None }),
        ("pool", "pool", "permit2-", Mode::Shared { limit: Some(2) }),
    ] {
        write(&raw, &site.path(node), "", Container).await?;
        let node = site.path(&format!("{node}/{OWNER}-{kind}lock-"));
        let czxid = write(&raw, &node, "fencelock 1\nhost:7", EphemeralSequential).await?;
        is_kept_out(&locks, name).await?;
        let holder = &locks.status(name).await?.holders[0];
        let token = holder.token.map(|token| token.get() as i64);
        let found = (holder.mode, holder.label.as_deref(), token);
        ensure!(found == (mode, Some("host:7"), Some(czxid)), "{holder:?}");
    }
    ensure!(locks.rwlock("shelf").try_read().await?.is_some());
    let pool = locks.semaphore("pool", 2);
    let (second, third) = (pool.try_acquire().await?, pool.try_acquire().await?);
    ensure!(second.is_some() && third.is_none());
    let run = locks.once_per("job", DECADE).try_start().await?;
    ensure!(matches!(run, Outcome::AlreadyRan), "{run:?}");

    let waiter = wait_for(locks.mutex("a/b"));
    let holder = site.path(&format!("a%2Fb/{OWNER}-lock-0000000000"));
    raw.delete(&holder, None).await?;
    granted(waiter).await.map(drop)
}

/// Such a client reads the version only as its session opens, so it cannot be refused.
pub(crate) async fn a_running_client_of_version_1_shares_the_queue_and_the_order_of_tokens(
    site: Site,
) -> Result<()> {
    use CreateMode::{EphemeralSequential, Persistent};

    let (old, lock) = (site.raw().await?, site.path("x"));
    write(&old, &site.root, "", Persistent).await?;
    write(&old, &site.path("%fencelock"), "1", Persistent).await?;
    write(&old, &lock, "", Persistent).await?;
    let node = format!("{lock}/{OWNER}-lock-");
    let join = async || write(&old, &node, "fencelock 1\n", EphemeralSequential).await;

    let first = join().await?;
    let locks = site.locks().await?;
    let waiter = wait_for(locks.mutex("x"));
    queue_reaches(&old, &lock, 2).await?;
    ensure!(!waiter.is_finished(), "granted beside version 1");
    old.delete(&format!("{node}0000000000"), None).await?;
    let guard = granted(waiter).await?;
    let (second, third) = (i64::from(guard.token()), join().await?);
    ensure!(first < second && second < third, "{first} {second} {third}");
    // Version 1 orders the nodes by what follows "lock-".
    let nodes = children(&old, &lock).await?;
    let first = nodes.iter().min_by_key(|it| it.rsplit("lock-").next());
    ensure!(first.is_some_and(|it| !it.starts_with(OWNER)), "{nodes:?}");
    Ok(())
}

pub(crate) async fn version_2_written_by_literal_commands_is_honoured(site: Site) -> Result<()> {
    use CreateMode::{Container, Ephemeral, EphemeralSequential, Persistent};

    let raw = site.raw().await?;
    write(&raw, &site.root, "", Persistent).await?;
    let record = format!(
        "70 50 0 restart true zookeeper 0/{}\n9000 60 3",
        raw.session_id().0
    );
    let mut began = 0;
    for (node, data) in [
        ("%fencelock", "2"),
        ("%fencelock/record", &record),
        ("%fencelock/epoch-70", ""),
    ] {
        began = write(&raw, &site.path(node), data, Persistent).await?;
    }
    let locks = site.locks().await?;
    for (name, node, data, mode) in [
        ("joined", "e70-lock-", "czxid 500", EphemeralSequential),
        ("moved", "e70.1-read-lock-0000000000", "42 7", Ephemeral),
        ("outlived", "e40-lock-", "czxid 1", EphemeralSequential),
    ] {
        write(&raw, &site.path(name), "", Container).await?;
        let node = site.path(&format!("{name}/{OWNER}-{node}"));
        let czxid = write(&raw, &node, &format!("fencelock 2\n{data}\na\nb"), mode).await?;
        let holders = locks.status(name).await?.holders;
        let found = holders
            .first()
            .map(|it| (it.label.as_deref(), it.token.map(i64::from)));
        let token = match name {
            "joined" => Some(czxid + 500),
            "moved" => Some(42),
            _ => None,
        };
        ensure!(
            found == token.map(|it| (Some("a\nb"), Some(it))),
            "{holders:?}"
        );
        ensure!(locks.mutex(name).try_lock().await?.is_none() == token.is_some());
    }
    let guard = take_free(locks.mutex("new")).await?;
    let (_, epoch) = raw.get_data(&site.path("%fencelock/epoch-70")).await?;
    ensure!(i64::from(guard.token()) == 9000 + epoch.mzxid - began);
    Ok(())
}

pub(crate) async fn what_is_written_is_version_2(site: Site) -> Result<()> {
    let (locks, raw) = (site.locks().await?, site.raw().await?);
    let _guards = (
        take_free(locks.mutex("mutex").label("me")).await?,
        locks.rwlock("shelf").label("me").read().await?,
        locks.semaphore("pool", 3).label("me").acquire().await?,
    );
    ensure!(raw.get_data(&site.path("%fencelock")).await?.0 == b"2");
    let record = String::from_utf8(raw.get_data(&site.path("%fencelock/record")).await?.0)?;
    let epoch: i64 = record.split(' ').next().context("no epoch")?.parse()?;
    let start = format!(
        "{epoch} {epoch} {} first true zookeeper 0/",
        epoch + 2_500_000
    );
    let is_record = record.starts_with(&start) && record.ends_with(&format!("\n{epoch} 0 0"));
    ensure!(is_record, "{record:?}");
    let (_, began) = (raw.get_data(&site.path(&format!("%fencelock/epoch-{epoch}")))).await?;
    let expected = format!("fencelock 2\nczxid {}\nme", epoch - began.czxid);
    for (lock, kind) in [("mutex", ""), ("shelf", "read-"), ("pool", "permit3-")] {
        let node = &children(&raw, &site.path(lock)).await?[0];
        let owner = node.strip_suffix(&format!("-e{epoch}-{kind}lock-0000000000"));
        let is_owner = |owner: &str| owner.starts_with("_c_") && owner.len() == OWNER.len();
        ensure!(owner.is_some_and(is_owner), "{node}");
        let (data, _) = raw.get_data(&site.path(&format!("{lock}/{node}"))).await?;
        ensure!(data == expected.as_bytes(), "{data:?}");
    }

    let before = SystemTime::UNIX_EPOCH.elapsed()?.as_millis() * 1000;
    let _run = locks.once_per("job", DECADE).try_start().await?;
    let after = SystemTime::UNIX_EPOCH.elapsed()?.as_micros();
    let markers = children(&raw, &site.path("%fencelock/periods/job")).await?;
    let times = markers.iter().flat_map(|node| node.split('-'));
    let times = times.map(str::parse).collect::<Result<Vec<u128>, _>>()?;
    let is_marker = matches!(times[..], [at, keep] if (before..=after).contains(&at) && keep > at);
    ensure!(is_marker, "{markers:?}");
    Ok(())
}

pub(crate) async fn a_newer_format_is_refused_and_never_overwritten(site: Site) -> Result<()> {
    let (raw, format) = (site.raw().await?, site.path("%fencelock"));
    write(&raw, &site.root, "", CreateMode::Persistent).await?;
    write(&raw, &format, "3", CreateMode::Persistent).await?;
    let refused = ZooKeeper::connect(&site.url()).await;
    fails_with(ErrorKind::Misconfigured, "upgrade fencelock", refused)?;
    let lazy = fencelock_zookeeper::Locks::new(ZooKeeper::connect_lazy(&site.url())?);
    let tried = lazy.mutex("x").try_lock().await;
    fails_with(ErrorKind::Misconfigured, "upgrade fencelock", tried)?;
    ensure!(raw.get_data(&format).await?.0 == b"3");
    ensure!(children(&raw, &site.root).await? == ["%fencelock"]);
    Ok(())
}
