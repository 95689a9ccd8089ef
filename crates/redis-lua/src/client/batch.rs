//! Sends one batch of script runs: those that can be merged as one, all of them in a pipeline, and
//! one `WAIT` for them all.

use fencelock_core::backend::async_trait;
use fencelock_core::backend::kit::BatchRunner;
use fencelock_core::{Error, ErrorKind, Result};
use fred::types::Value;
use futures_util::future::join_all;

use super::connection::Connection;
use super::link::Link;
use super::script::Run;
use super::settings::{ReplicaAcks, Role};
use super::{errors, reply};

pub(crate) enum Reply {
    Value(Value),
    /// The slot is served at this `host:port`.
    Moved(String),
    /// The slot is migrating, and these keys are at this `host:port`.
    Ask(String),
}

impl Reply {
    /// For a caller that expects no redirect.
    pub(super) fn into_value(self) -> Result<Value> {
        match self {
            Self::Value(value) => Ok(value),
            Self::Moved(_) | Self::Ask(_) => Err(errors::is_a_cluster()),
        }
    }
}

#[async_trait]
impl BatchRunner for Link {
    type Call = Run;
    type Reply = Reply;

    async fn run(&self, runs: Vec<Run>) -> Result<Vec<Result<Reply>>> {
        let connection = self.connection().await?;
        // In a Cluster a run names one slot, and only a run on one key works during a migration.
        let (groups, group_of_each) = group(&runs, self.settings().role != Role::Shard);
        let replies = groups.iter().map(|it| evaluate_together(&connection, it));
        let replies = join_all(replies).await;
        let mut replies: Vec<_> = replies.into_iter().map(Vec::into_iter).collect();
        let in_order = group_of_each.iter().filter_map(|&at| replies[at].next());
        let mut replies: Vec<_> = in_order.collect();

        let Some(acks) = self.settings().acks else {
            return Ok(replies);
        };
        let unconfirmed: Vec<_> = (runs.iter().zip(&mut replies))
            .filter(|(run, reply)| matches!(reply, Ok(Reply::Value(it)) if (run.needs_ack)(it)))
            .collect();
        if !unconfirmed.is_empty()
            && let Err(error) = wait_for_replicas(&connection, acks).await
        {
            for (_, reply) in unconfirmed {
                *reply = Err(error.clone());
            }
        }
        Ok(replies)
    }
}

/// The runs that travel as one, and the number of each run's group.
fn group(runs: &[Run], may_merge: bool) -> (Vec<Vec<&Run>>, Vec<usize>) {
    let mut groups: Vec<Vec<&Run>> = Vec::new();
    let numbers = runs.iter().map(|run| {
        let found = may_merge.then(|| groups.iter().position(|it| it[0].merges_with(run)));
        let number = found.flatten().unwrap_or_else(|| {
            groups.push(Vec::new());
            groups.len() - 1
        });
        groups[number].push(run);
        number
    });
    let numbers = numbers.collect();
    (groups, numbers)
}

async fn evaluate_apart(connection: &Connection, runs: &[&Run]) -> Vec<Result<Reply>> {
    join_all(runs.iter().map(|run| evaluate(connection, run, &[]))).await
}

/// Gives each run the reply that it would have had alone.
async fn evaluate_together(connection: &Connection, runs: &[&Run]) -> Vec<Result<Reply>> {
    let Some((first, others)) = runs.split_first() else {
        return Vec::new();
    };
    let reply = evaluate(connection, first, others).await;
    if others.is_empty() {
        return vec![reply];
    }
    let error = match reply.and_then(Reply::into_value) {
        Ok(Value::Array(items)) if items.len() == runs.len() => {
            let alone = |item| Ok(Reply::Value(Value::Array(vec![item])));
            return items.into_iter().map(alone).collect();
        }
        Ok(_) => reply::malformed(),
        // The ACL refuses a whole run, before it starts, for one key. That must not fail the runs
        // that travelled with it.
        Err(error) if errors::is_refused_key(&error) => {
            return evaluate_apart(connection, runs).await;
        }
        Err(error) => error,
    };
    runs.iter().map(|_| Err(error.clone())).collect()
}

/// Makes `run`, merged with `others`.
pub(super) async fn evaluate(connection: &Connection, run: &Run, others: &[&Run]) -> Result<Reply> {
    let reply = if run.is_asking {
        Box::pin(connection.send_asking("EVAL", run.by_source(others))).await
    } else {
        match connection.send("EVALSHA", run.by_sha(others)).await {
            Err(error) if error.details().starts_with("NOSCRIPT") => {
                connection.send("EVAL", run.by_source(others)).await
            }
            reply => reply,
        }
    };
    let error = match reply {
        Ok(value) => return Ok(Reply::Value(value)),
        Err(error) => error,
    };
    match *error.details().split(' ').collect::<Vec<_>>() {
        ["MOVED", _, address] => Ok(Reply::Moved(address.to_owned())),
        ["ASK", _, address] => Ok(Reply::Ask(address.to_owned())),
        _ => Err(connection.explain(error)),
    }
}

async fn wait_for_replicas(connection: &Connection, acks: ReplicaAcks) -> Result<()> {
    let ReplicaAcks { replicas, timeout } = acks;
    let (count, millis) = (replicas.to_string(), timeout.as_millis().to_string());
    let answered: u32 = reply::number(&connection.command("WAIT", &[&count, &millis]).await?)?;
    if answered >= replicas {
        return Ok(());
    }
    Err(Error::new(
        ErrorKind::Unreachable,
        format!(
            "only {answered} of {replicas} replicas acknowledged the write in {timeout:?}; check that they are up and in sync"
        ),
    ))
}
