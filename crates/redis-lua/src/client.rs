//! What a backend's clones and leases share.

use std::sync::Arc;

use fencelock_core::Result;

use crate::RedisOptions;
use crate::crowds::Crowds;
use crate::inbox::Inbox;
use crate::keys::Keyspace;
use crate::options::ReplicaAcks;
use crate::shards::Shards;
use crate::transport::Router;

pub(crate) struct Client {
    pub(crate) router: Arc<Router>,
    pub(crate) keyspace: Keyspace,
    pub(crate) shards: Shards,
    pub(crate) inbox: Inbox,
    pub(crate) crowds: Crowds,
    pub(crate) acks: Option<ReplicaAcks>,
}

impl Client {
    pub(crate) fn new(options: &RedisOptions) -> Result<Self> {
        options.check()?;
        let keyspace = Keyspace::new(&options.prefix, options.config.server.is_clustered());
        let router = Arc::new(Router::new(options, &keyspace)?);
        Ok(Self {
            shards: Shards::new(router.clone(), keyspace.clone()),
            router,
            keyspace,
            inbox: Inbox::new(),
            crowds: Crowds::new(),
            acks: options.acks(),
        })
    }
}
