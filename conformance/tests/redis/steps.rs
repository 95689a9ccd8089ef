//! Steps that the cases of several files share.

use std::time::Duration;

use anyhow::{Context as _, Result, bail, ensure};
use fencelock_conformance::eventually;
use fencelock_conformance::servers::Server;
use fencelock_redis_lua::{ErrorKind, Guard, Locks, RedisLua};
use tokio::task::{JoinHandle, spawn_local};
use tokio::time::timeout;

use crate::checks::{fails_with, is_kept_out, take_free};

/// The ttl of a lease that a case watches being renewed or lost.
pub(crate) const SHORT: Duration = Duration::from_secs(3);
/// The ttl of a lease whose expiry must play no part.
pub(crate) const LONG: Duration = Duration::from_secs(300);
/// How long anything that is due may take on a busy machine.
pub(crate) const PATIENCE: Duration = Duration::from_secs(30);
/// The same for a grant after the server may have forgotten.
pub(crate) const RECOVERY: Duration = Duration::from_secs(45);
/// The key of a lone server's record and ledger, with no prefix.
pub(crate) const STATE: &str = "#fencelock:state";

pub(crate) async fn connect(url: &str) -> Result<Locks> {
    Ok(Locks::new(RedisLua::connect(url).await?))
}

pub(crate) async fn connect_two(url: &str) -> Result<(Locks, Locks)> {
    tokio::try_join!(connect(url), connect(url))
}

/// Takes a lock that must be free.
pub(crate) async fn take(locks: &Locks, name: &str) -> Result<Guard> {
    take_for(locks, name, LONG).await
}

pub(crate) async fn take_for(locks: &Locks, name: &str, ttl: Duration) -> Result<Guard> {
    take_free(locks.mutex(name).ttl(ttl)).await
}

/// Checks that the server still has `guard`, by renewing it.
pub(crate) async fn renew(guard: &Guard) -> Result<()> {
    guard.extend(guard.ttl()).await?;
    Ok(())
}

/// Checks that the holder is told at its next renewal.
pub(crate) async fn is_taken_away(guard: &Guard) -> Result<()> {
    let renewal = guard.extend(guard.ttl()).await;
    fails_with(ErrorKind::Lost, "no longer has it", renewal)?;
    ensure!(!guard.is_held(), "a lost guard is held");
    Ok(())
}

/// A wait for a mutex, in a task of its own.
pub(crate) struct Waiter(JoinHandle<fencelock_redis_lua::Result<Guard>>);

/// Returns once the server shows the waiter.
pub(crate) async fn queue(locks: &Locks, name: &str) -> Result<Waiter> {
    let before = locks.status(name).await?.waiters;
    let mutex = locks.mutex(name).ttl(LONG);
    let waiter = Waiter(spawn_local(async move { mutex.lock().await }));
    let is_queued = async || Ok(locks.status(name).await?.waiters > before);
    eventually(PATIENCE, "the waiter queues", is_queued).await?;
    Ok(waiter)
}

impl Waiter {
    pub(crate) fn has_ended(&self) -> bool {
        self.0.is_finished()
    }

    pub(crate) async fn granted(self) -> Result<Guard> {
        let ended = timeout(RECOVERY, self.0).await;
        Ok(ended.context("the waiter was not granted the lock")???)
    }

    /// Releases `guard`, whose lock must then come to this waiter with a greater token.
    pub(crate) async fn succeeds(self, guard: Guard) -> Result<Guard> {
        ensure!(!self.has_ended(), "the wait ended under the holder");
        let token = guard.token();
        guard.release().await?;
        let next = self.granted().await?;
        ensure!(next.token() > token, "{} follows {token}", next.token());
        Ok(next)
    }
}

/// Takes `name`, hands it to a waiter of `second`, and renews and releases it there.
pub(crate) async fn hand_off(first: &Locks, second: &Locks, name: &str) -> Result<()> {
    let guard = take(first, name).await?;
    is_kept_out(second, name).await?;
    let next = queue(second, name).await?.succeeds(guard).await?;
    renew(&next).await?;
    Ok(next.release().await?)
}

/// Hands a lock over once every earlier proof of the primary is too old to grant by.
pub(crate) async fn goes_on_granting(first: &Locks, second: &Locks) -> Result<()> {
    tokio::time::sleep(Duration::from_secs(6)).await;
    hand_off(first, second, "x").await
}

pub(crate) async fn count_keys(server: &Server, word: &str) -> Result<u64> {
    let pattern = format!("*{word}*");
    let keys = server.redis_values(&[b"KEYS", pattern.as_bytes()]).await?;
    Ok(keys.len() as u64)
}

/// Counts the ledger's entries too.
pub(crate) async fn count_stored(server: &Server, word: &str) -> Result<u64> {
    let mut count = count_keys(server, word).await?;
    let states = server.redis(&["KEYS", "#fencelock:*state"]).await?;
    // A replica in a Cluster redirects the reading, and its primary has the same entries.
    if send(server, "ROLE").await?.starts_with("master") {
        for state in states.lines() {
            let fields = server.redis(&["HKEYS", state]).await?;
            count += fields.lines().filter(|it| it.contains(word)).count() as u64;
        }
    }
    Ok(count)
}

/// Makes the replicas of `primary` miss all that it is sent from now on.
pub(crate) async fn stop_replication(primary: &Server) -> Result<()> {
    send(primary, "ACL SETUSER default -psync -sync").await?;
    send(primary, "CLIENT KILL TYPE replica").await.map(drop)
}

/// Checks that a try is refused, by the holder or by a pause.
pub(crate) async fn is_not_granted(locks: &Locks, name: &str) -> Result<()> {
    match locks.mutex(name).try_lock().await {
        Err(error) if error.kind() == ErrorKind::Recovering => Ok(()),
        Ok(Some(guard)) => bail!("{guard:?} was granted while it was taken"),
        other => Ok(other.map(drop)?),
    }
}

/// Sends a command whose words are divided by spaces, and in which `\xFF` stands for that byte.
pub(crate) async fn send(server: &Server, command: &str) -> Result<String> {
    let bytes = |word: &str| {
        let parts: Vec<_> = word.split(r"\xFF").map(str::as_bytes).collect();
        parts.join(&0xFF)
    };
    let words: Vec<_> = command.split(' ').map(bytes).collect();
    let words: Vec<_> = words.iter().map(Vec::as_slice).collect();
    let reply = server.redis_values(&words).await?.join(&b' ');
    let parts = reply.split(|&byte| byte == 0xFF);
    let parts: Vec<_> = parts.map(String::from_utf8_lossy).collect();
    Ok(parts.join(r"\xFF"))
}

/// How often the server has run `command`, in scripts too.
pub(crate) async fn calls(server: &Server, command: &str) -> Result<u64> {
    let stats = send(server, "INFO commandstats").await?;
    let Some((_, rest)) = stats.split_once(&format!("cmdstat_{command}:calls=")) else {
        return Ok(0);
    };
    Ok(rest.split(',').next().unwrap_or_default().parse()?)
}
