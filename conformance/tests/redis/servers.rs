//! The servers that cases share. Each starts when a case first needs it.

use std::sync::Arc;

use anyhow::Result;
use fencelock_conformance::servers::{Product, RedisCluster, Server, ServerBuilder};
use tokio::sync::Mutex;

use crate::acl;

static SINGLE: Mutex<Option<Arc<Server>>> = Mutex::const_new(None);
static CLUSTER: Mutex<Option<Arc<RedisCluster>>> = Mutex::const_new(None);

/// The settings of a server of a case's own: the one that `FENCELOCK_SERVER` names, or Redis 8.
pub(crate) fn settings() -> Result<ServerBuilder> {
    Ok(Server::builder(&Product::redis().or_chosen()?))
}

pub(crate) async fn single() -> Result<Arc<Server>> {
    let start = settings()?.config(acl::suite_user("")).start();
    shared(&SINGLE, start).await
}

pub(crate) async fn cluster() -> Result<Arc<RedisCluster>> {
    let settings = settings()?.config(acl::suite_user(acl::CLUSTER_RIGHTS));
    // No case fails this one over, so a busy machine must not either.
    let settings = settings.config("cluster-node-timeout 60000");
    shared(&CLUSTER, RedisCluster::start(settings)).await
}

pub(crate) fn remove_shared() {
    SINGLE.blocking_lock().take();
    CLUSTER.blocking_lock().take();
}

async fn shared<T>(
    slot: &Mutex<Option<Arc<T>>>,
    start: impl Future<Output = Result<T>>,
) -> Result<Arc<T>> {
    let mut slot = slot.lock().await;
    match &*slot {
        Some(started) => Ok(started.clone()),
        None => Ok(slot.insert(Arc::new(start.await?)).clone()),
    }
}
