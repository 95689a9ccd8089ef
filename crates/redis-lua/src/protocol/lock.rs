//! One name in one deployment, and how a script run for it begins.

use std::fmt::Display;
use std::sync::Arc;

use fencelock_core::{Result, Token};
use fred::types::Value;

use super::deployment::Deployment;
use super::keys::Keys;
use super::recovery::{Admission, Shard};
use super::scripts::{FOREIGN, QUEUE, RAISE_TOKENS, STATUS};
use crate::client::{Run, Script, reply};

pub(crate) struct Lock {
    pub(super) deployment: Arc<Deployment>,
    pub(super) keys: Keys,
}

impl Lock {
    pub(crate) fn new(deployment: &Arc<Deployment>, name: &str) -> Result<Self> {
        Ok(Self {
            keys: deployment.keyspace.of_lock(name)?,
            deployment: deployment.clone(),
        })
    }

    pub(super) async fn shard(&self) -> Result<Shard> {
        self.deployment.shards.of(self.keys.slot()).await
    }

    pub(super) async fn admit(&self) -> Result<Admission> {
        self.deployment.shards.admit(self.keys.slot()).await
    }

    pub(super) fn state_key(&self, shard: &Shard) -> String {
        self.deployment.keyspace.state_key(shard.state_slot())
    }

    pub(super) fn counter(&self) -> String {
        self.deployment.keyspace.counter(self.keys.slot())
    }

    pub(super) async fn call(&self, run: Run) -> Result<Value> {
        self.deployment.client.call(self.keys.slot(), run).await
    }

    /// A run of `queue.lua`, as far as its action.
    pub(super) fn queue(&self, shard: &Shard, action: &str) -> Run {
        self.begin_with_all_keys(&QUEUE, shard).arg(action)
    }

    /// Whether its holder is one whose release sends no message.
    pub(super) async fn has_foreign_holder(&self) -> Result<bool> {
        let reply = self.call(FOREIGN.run().key(&self.keys.main)).await?;
        Ok(reply::number::<u8>(&reply)? == 1)
    }

    pub(super) async fn status(&self) -> Result<Value> {
        let shard = self.shard().await?;
        self.call(self.begin_with_all_keys(&STATUS, &shard)).await
    }

    pub(crate) async fn raise_tokens(&self, token: Token) -> Result<()> {
        let run = self.begin_with_all_keys(&RAISE_TOKENS, &self.shard().await?);
        self.call(run.arg(token)).await.map(drop)
    }

    /// Removes `owners`, lets waiters in, and gives what each owner held, or nil.
    pub(super) async fn leave(&self, owners: &[impl Display + Sync]) -> Result<Vec<Value>> {
        let run = self.queue(&self.shard().await?, "leave").args(owners);
        let reply = self.call(run).await?;
        Ok(reply::items(&reply)?.iter().skip(1).cloned().collect())
    }

    fn begin_with_all_keys(&self, script: &'static Script, shard: &Shard) -> Run {
        let sides = ["queue", "waiters", "sharers", "expiries"];
        self.begin(script, shard, &sides).key(&self.counter())
    }

    /// A run on the lock key and its `sides`, as far as the slot.
    pub(super) fn begin(&self, script: &'static Script, shard: &Shard, sides: &[&str]) -> Run {
        let mut run = script.run().key(&self.keys.main);
        for side in sides {
            run = run.key(&self.keys.side(side));
        }
        match self.keys.cluster_slot {
            Some(slot) => run.arg(self.state_key(shard)).arg(slot),
            None => run.arg(self.state_key(shard)).arg(""),
        }
    }
}
