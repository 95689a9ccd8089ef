//! One backend's server, and its counters.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, Result};
use fencelock_conformance::servers::{Product, Server};

use crate::contenders;
use crate::plan::{Backend, Contender};
use crate::relay::Relay;
use crate::usage;

pub(crate) struct MeasuredServer {
    pub(crate) backend: Backend,
    pub(crate) process: Server,
    pub(crate) relay: Relay,
    pooler: Option<Server>,
}

/// What the server has spent since it started.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Spent {
    /// PostgreSQL does not count them, so there the relay counts those that it carries.
    pub(crate) requests: Option<u64>,
    /// Unknown for a server in a container, or one of many processes.
    pub(crate) cpu: Option<Duration>,
}

impl Spent {
    pub(crate) fn requests_since(self, before: Self) -> Option<u64> {
        Some(self.requests? - before.requests?)
    }
}

impl MeasuredServer {
    pub(crate) async fn start(backend: Backend) -> Result<Self> {
        let server = match backend {
            Backend::RedisLua => Server::start(&Product::redis()).await?,
            Backend::Zookeeper => {
                let server = Server::builder(&Product::zookeeper())
                    .arg("-XX:TieredStopAtLevel=4")
                    // The server's own default, which spares a lock in use its container's removal.
                    .arg("-Dznode.container.checkIntervalMs=60000");
                let server = server.start().await?;
                contenders::zookeeper::prepare(server.addr()).await?;
                server
            }
            Backend::MysqlUnique | Backend::MysqlPessimistic => {
                let server = Server::start(&Product::mysql()).await?;
                server.sql(&contenders::mysql::schema()).await?;
                server
            }
            Backend::Postgres => {
                // 200 clients may open five connections each.
                let server = Server::builder(&Product::postgres()).config("max_connections = 1100");
                let server = server.start().await?;
                server.sql(contenders::postgres::SCHEMA).await?;
                server
            }
        };
        let pooler = match backend {
            Backend::Postgres => Some(Server::pgbouncer(server.addr()).start().await?),
            _ => None,
        };
        Ok(Self {
            backend,
            pooler,
            relay: Relay::to(server.addr())?,
            process: server,
        })
    }

    /// The server's URL, through the relay if it is to be `far`.
    pub(crate) fn url(&self, far: bool) -> String {
        let direct = self.process.addr();
        plain_url(&self.process, if far { self.relay.addr } else { direct })
    }

    /// The URL that `contender` connects to.
    pub(crate) fn url_for(&self, contender: Contender, far: bool) -> String {
        match (&self.pooler, contender) {
            (Some(pooler), Contender::Pgbouncer) => pooler.url(),
            _ => self.url(far),
        }
    }

    pub(crate) async fn spent(&self, contender: Contender, far: bool) -> Result<Spent> {
        let requests = match self.backend {
            Backend::Postgres => {
                return Ok(Spent {
                    requests: far.then(|| self.relay.messages()),
                    cpu: None,
                });
            }
            Backend::RedisLua => {
                let stats = self.process.redis(&["INFO", "commandstats"]).await?;
                redis_requests(&stats, contender)
            }
            Backend::Zookeeper => self.zookeeper_status("Received").await?,
            Backend::MysqlUnique | Backend::MysqlPessimistic => {
                (self.sql_number("SHOW GLOBAL STATUS LIKE 'Questions'")).await?
            }
        };
        Ok(Spent {
            requests: Some(requests),
            cpu: self.process.pid().and_then(usage::cpu_time),
        })
    }

    /// How many are open, with the one that asks.
    pub(crate) async fn connections(&self) -> Result<u64> {
        let query = match self.backend {
            Backend::RedisLua => return self.redis_info("connected_clients").await,
            Backend::Zookeeper => return self.zookeeper_status("Connections").await,
            Backend::Postgres => {
                "SELECT count(*) FROM pg_stat_activity WHERE backend_type = 'client backend'"
            }
            Backend::MysqlUnique | Backend::MysqlPessimistic => {
                "SHOW GLOBAL STATUS LIKE 'Threads_connected'"
            }
        };
        self.sql_number(query).await
    }

    pub(crate) async fn redis_info(&self, name: &str) -> Result<u64> {
        field(&self.process.redis(&["INFO"]).await?, name)
    }

    async fn zookeeper_status(&self, name: &str) -> Result<u64> {
        field(&self.process.four_letter_word("srvr").await?, name)
    }

    /// The last column of the first row.
    async fn sql_number(&self, query: &str) -> Result<u64> {
        let rows = self.process.sql(query).await?;
        let number = rows.first().and_then(|row| row.last()?.parse().ok());
        number.with_context(|| format!("the server gave no number for {query}"))
    }
}

/// MySQL's URL is without TLS, as the others are.
pub(crate) fn plain_url(server: &Server, via: SocketAddr) -> String {
    match server.url_via(via) {
        url if url.starts_with("mysql:") => format!("{url}?ssl-mode=disabled"),
        url => url,
    }
}

/// The number in a line such as `name: 7`.
fn field(status: &str, name: &str) -> Result<u64> {
    let value = |line: &str| {
        line.strip_prefix(name)?
            .strip_prefix(':')?
            .trim()
            .parse()
            .ok()
    };
    let value = status.lines().find_map(value);
    value.with_context(|| format!("the server's status has no {name}"))
}

/// Redis counts a script's own calls with its clients', so only commands that clients send are
/// added up. fencelock calls `SET` from scripts alone, and the others never do.
fn redis_requests(commandstats: &str, contender: Contender) -> u64 {
    let calls = commandstats.lines().filter_map(|line| {
        let (command, rest) = line.strip_prefix("cmdstat_")?.split_once(":calls=")?;
        let sent_by_clients = matches!(command, "delex" | "eval" | "evalsha" | "ping" | "wait")
            || command.ends_with("subscribe")
            || (command == "set" && !contender.is_ours());
        (rest.split(',').next()?.parse::<u64>().ok()).filter(|_| sent_by_clients)
    });
    calls.sum()
}
