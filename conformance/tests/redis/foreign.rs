//! Sharing a lock with other clients.

use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context as _, Result, ensure};
use fencelock_conformance::servers::tools;
use fencelock_conformance::{Context, eventually};
use fencelock_redis_lua::ErrorKind;
use futures_util::TryStreamExt;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::Command;
use tokio::time::{Instant, sleep};

use crate::checks::{fails_with, is_kept_out};
use crate::servers;
use crate::steps::*;

fencelock_conformance::cases! {
    Exclusion: [
        redis_py_and_our_mutex_exclude_each_other_both_ways,
        the_plain_recipe_and_our_mutex_exclude_each_other_both_ways,
        a_foreign_holder_is_waited_out_whatever_its_value_and_ttl,
    ],
    NoStarvation: [a_waiter_behind_a_foreign_key_costs_under_50_commands_a_second],
    RwLock: [readers_and_permits_keep_a_foreign_set_nx_out],
    Operators: [a_foreign_key_is_shown_but_not_listed_and_is_broken_only_by_force],
}

const COMPARE_AND_DELETE: &str =
    "if redis.call('get', KEYS[1]) == ARGV[1] then return redis.call('del', KEYS[1]) end return 0";

/// `other` answers `try`, `wait` and `release` as `redis_py.py` does.
async fn exclude_each_other(
    cx: &Context,
    mut other: impl AsyncFnMut(&str) -> Result<String>,
) -> Result<()> {
    let (locks, name) = (cx.client().await?, cx.name("x"));
    ensure!(other("try").await? == "granted");
    is_kept_out(&locks, &name).await?;
    ensure!(locks.rwlock(&name).try_read().await?.is_none());
    let waiter = queue(&locks, &name).await?;
    ensure!(!waiter.has_ended(), "the wait ended under the holder");
    ensure!(other("release").await? == "released");
    let guard = waiter.granted().await?;

    ensure!(other("try").await? == "refused");
    let (answer, released) = tokio::join!(other("wait"), guard.release());
    released?;
    ensure!(answer? == "granted");
    is_kept_out(&locks, &name).await?;
    ensure!(other("release").await? == "released");
    Ok(())
}

async fn redis_py_and_our_mutex_exclude_each_other_both_ways(cx: Context) -> Result<()> {
    let mut python = Command::from(tools::redis_py().await?)
        .args(["-c", include_str!("redis_py.py")])
        .args([servers::single().await?.url(), cx.name("x")])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .kill_on_drop(true)
        .spawn()?;
    let mut commands = python.stdin.take().context("no input")?;
    let mut answers = BufReader::new(python.stdout.take().context("no output")?).lines();
    exclude_each_other(&cx, async |command: &str| {
        commands
            .write_all(format!("{command}\n").as_bytes())
            .await?;
        answers.next_line().await?.context("Python has ended")
    })
    .await
}

async fn the_plain_recipe_and_our_mutex_exclude_each_other_both_ways(cx: Context) -> Result<()> {
    let (server, name) = (servers::single().await?, cx.name("x"));
    let set = async || Ok(send(&server, &format!("SET {name} me NX PX 300000")).await? == "OK");
    exclude_each_other(&cx, async |command: &str| {
        let answer = match command {
            "try" if set().await? => "granted",
            "try" => "refused",
            "wait" => eventually(PATIENCE, "SET NX", &set)
                .await
                .map(|()| "granted")?,
            _ => {
                let release = ["EVAL", COMPARE_AND_DELETE, "1", &name, "me"];
                ensure!(server.redis(&release).await? == "1", "it had lost the lock");
                "released"
            }
        };
        Ok(answer.to_owned())
    })
    .await
}

async fn a_foreign_holder_is_waited_out_whatever_its_value_and_ttl(cx: Context) -> Result<()> {
    let (server, locks) = (servers::single().await?, cx.client().await?);
    for (index, value) in [r"\xFF\xFF", "", "fencelock", "fencelock:1:x:"]
        .iter()
        .enumerate()
    {
        let name = cx.name(index);
        send(&server, &format!("SET {name} {value}")).await?;
        is_kept_out(&locks, &name).await?;
        let waiter = queue(&locks, &name).await?;
        ensure!(send(&server, &format!("GET {name}")).await? == *value);
        ensure!(send(&server, &format!("PTTL {name}")).await? == "-1");
        send(&server, &format!("PEXPIRE {name} 50")).await?;
        waiter.granted().await?.release().await?;
    }
    Ok(())
}

/// The count includes the commands inside scripts. A busy machine only makes it smaller.
async fn a_waiter_behind_a_foreign_key_costs_under_50_commands_a_second(_: Context) -> Result<()> {
    let server = servers::settings()?.start().await?;
    let locks = connect(&server.url()).await?;
    send(&server, "SET x theirs").await?;
    let waiter = queue(&locks, "x").await?;
    sleep(Duration::from_secs(1)).await;
    let began = Instant::now();
    send(&server, "CONFIG RESETSTAT").await?;
    sleep(Duration::from_secs(3)).await;
    let stats = send(&server, "INFO stats").await?;
    let allowed = 50.0 * began.elapsed().as_secs_f64();
    let mut lines = stats.lines();
    let commands = lines.find_map(|line| line.strip_prefix("total_commands_processed:"));
    let commands: f64 = commands.context("no count")?.trim().parse()?;
    ensure!(commands < allowed, "it ran {commands} commands");
    let polls = calls(&server, "mget").await?;
    ensure!(polls >= 3, "it looked at the key {polls} times");
    send(&server, "DEL x").await?;
    Ok(waiter.granted().await?.release().await?)
}

async fn readers_and_permits_keep_a_foreign_set_nx_out(cx: Context) -> Result<()> {
    let (server, locks, name) = (servers::single().await?, cx.client().await?, cx.name("x"));
    let set = format!("SET {name} me NX PX 300000");
    let reader = locks.rwlock(&name).ttl(LONG).read().await?;
    ensure!(send(&server, &set).await?.is_empty(), "it passed a reader");
    let permit = locks.semaphore(&name, 2).ttl(LONG).acquire().await?;
    reader.release().await?;
    renew(&permit).await?;
    ensure!(send(&server, &set).await?.is_empty(), "it passed a permit");
    permit.release().await?;
    ensure!(
        send(&server, &set).await? == "OK",
        "the free lock was refused"
    );
    Ok(())
}

async fn a_foreign_key_is_shown_but_not_listed_and_is_broken_only_by_force(
    cx: Context,
) -> Result<()> {
    let (server, locks, name) = (servers::single().await?, cx.client().await?, cx.name("x"));
    send(&server, &format!("SET {name} data EX 600")).await?;
    let status = locks.status(&name).await?;
    let is_foreign =
        matches!(&status.holders[..], [it] if it.token.is_none() && it.time_left.is_some());
    ensure!(is_foreign, "{status:?}");
    ensure!(locks.list(cx.scope()).try_next().await?.is_none());
    let refusal = locks.force_release(&name).await;
    fails_with(ErrorKind::ForeignData, "may be data", refusal)?;
    ensure!(send(&server, &format!("GET {name}")).await? == "data");
    ensure!(locks.force_release(&name).even_if_foreign().await?.len() == 1);
    Ok(take(&locks, &name).await?.release().await?)
}
