//! What happens between a handle's call and the backend: acquiring, holding, and markers.

mod acquiring;
mod bridge;
mod client;
mod engines;
mod holding;
mod job_records;
mod markers;
mod options;
mod retries;
mod run_to_end;
mod server_clock;

use std::sync::Arc;

use self::acquiring::{Claim, Queues, acquire};
pub(crate) use self::bridge::{Bridge, true_holders};
pub(crate) use self::client::Client;
pub(crate) use self::engines::Engines;
pub(crate) use self::holding::{ActiveLease, Setbacks, extend};
use self::holding::{Registry, Timers};
use self::markers::Markers;
pub(crate) use self::options::{Options, Waiting};
use self::server_clock::ServerClock;
use crate::Result;
use crate::backend::{Backend, Request};

/// What all the handles of one `Locks` share.
pub(crate) struct Engine {
    pub(crate) client: Arc<Client>,
    pub(crate) queues: Arc<Queues<Claim>>,
    pub(crate) timers: Arc<Timers<ActiveLease>>,
    pub(crate) leases: Arc<Registry<ActiveLease>>,
    pub(crate) markers: Markers,
    server_clock: ServerClock,
}

impl Engine {
    pub(crate) fn new(backend: Box<dyn Backend>) -> Self {
        let client = Arc::new(Client::new(backend));
        Self {
            queues: Arc::default(),
            timers: Arc::new(Timers::new(client.clock)),
            leases: Arc::new(Registry::new()),
            markers: Markers::new(client.clone()),
            server_clock: ServerClock::new(client.clone()),
            client,
        }
    }

    /// Takes one name. `None` refuses a request that does not wait.
    pub(crate) async fn take(
        &self,
        request: Request,
        waiting: Waiting,
        options: &Options,
    ) -> Result<Option<Arc<ActiveLease>>> {
        let claim = Claim::new(&self.client, request, waiting)?;
        let granted = acquire(&self.queues, claim, options.max_waiters).await?;
        let start = |granted| ActiveLease::start(granted, options, &self.timers, &self.leases);
        Ok(granted.map(start))
    }
}
