//! The ways in which a running server loses its data.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use fencelock_conformance::servers::Server;
use tempfile::TempDir;
use tokio::process::Command;

use crate::backend::Backend;

/// A copy of a server's files, as a crash would have left them.
pub(super) struct Backup(TempDir);

impl Backup {
    pub(super) async fn of(server: &Server, backend: Backend) -> Result<Self> {
        let copy = TempDir::new()?;
        if backend == Backend::RedisLua {
            server.redis(&["SAVE"]).await?;
        }
        server.pause().await?;
        let copied = copy_into(copy.path(), data(server.dir())).await;
        server.resume().await?;
        copied.map(|()| Self(copy))
    }

    /// Crashes the server, and starts it from the copy.
    pub(super) async fn restore(self, server: &Server) -> Result<()> {
        crash_and_delete(server).await?;
        copy_into(server.dir(), data(self.0.path())).await?;
        server.restart().await
    }
}

/// Leaves the server with nothing of fencelock's.
pub(super) async fn empty(server: &Server, backend: Backend, variant: usize) -> Result<()> {
    match backend {
        Backend::RedisLua => {
            let command = ["FLUSHALL", "FLUSHDB"][variant % 2];
            server.redis(&[command]).await?;
        }
        // A table with locked rows cannot be dropped, and its rows say nothing.
        Backend::MysqlUnique | Backend::MysqlPessimistic => {
            let tables =
                "SELECT GROUP_CONCAT('fencelock.', table_name) FROM information_schema.tables
                          WHERE table_schema = 'fencelock' AND table_name <> 'fencelock_locks'";
            let tables = server.sql(tables).await?.concat().concat();
            server.sql(&format!("DROP TABLE {tables}")).await?;
        }
        Backend::Zookeeper => {
            crash_and_delete(server).await?;
            server.restart().await?;
        }
    }
    Ok(())
}

/// Makes Redis evict every key that one of its policies allows.
pub(super) async fn evict(server: &Server, variant: usize) -> Result<()> {
    let policies = [
        "volatile-lru",
        "allkeys-lru",
        "volatile-ttl",
        "allkeys-random",
    ];
    let policy = policies[variant % policies.len()];
    for (policy, limit) in [(policy, "1"), ("noeviction", "0")] {
        let settings = [
            "CONFIG",
            "SET",
            "maxmemory-policy",
            policy,
            "maxmemory",
            limit,
        ];
        server.redis(&settings).await?;
    }
    Ok(())
}

/// The files in which any of the servers keeps its data.
fn data(dir: &Path) -> Vec<PathBuf> {
    let paths = ["dump.rdb", "appendonlydir", "data", "version-2"].map(|name| dir.join(name));
    paths.into_iter().filter(|path| path.exists()).collect()
}

async fn crash_and_delete(server: &Server) -> Result<()> {
    server.kill().await?;
    run(Command::new("rm").arg("-r").args(data(server.dir()))).await
}

async fn copy_into(dir: &Path, paths: Vec<PathBuf>) -> Result<()> {
    run(Command::new("cp").arg("-a").args(paths).arg(dir)).await
}

async fn run(command: &mut Command) -> Result<()> {
    let status = command.status().await?;
    ensure!(status.success(), "{command:?} failed ({status})");
    Ok(())
}
