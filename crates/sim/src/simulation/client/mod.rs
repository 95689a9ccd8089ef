//! The backend through which the core reaches the simulated server.

mod lease;
mod link;

use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, SystemTime};

use fencelock_core::backend::{
    Backend, Capabilities, Clock, Draft, Lease, Marker, Randomness, Reading, Record, RecordStore,
    Recovery, Request, async_trait,
};
use fencelock_core::{Locks, Result};
use tokio::time::sleep;

use self::lease::SimulatedLease;
pub(super) use self::link::sleep_until;
use self::link::{call, out_of_place};
use super::clock::{RUNNING, SIMULATED_CLOCK};
use super::plan::Memory;
use super::protocol::{Message, Reply};
use super::world;

/// Connects the running process, trying until the server can be reached.
pub(super) async fn connect() -> Locks {
    let memory = world::with(|world| world.plan.server.memory);
    let recovery = (memory != Memory::Perfect).then(|| Recovery::new(Store::default()));
    while let Some(recovery) = &recovery
        && recovery.start().await.is_err()
    {
        sleep(Duration::from_millis(500)).await;
    }
    Locks::new(Simulated { recovery })
}

struct Simulated {
    recovery: Option<Recovery>,
}

#[async_trait]
impl Backend for Simulated {
    fn name(&self) -> &'static str {
        "simulated"
    }

    fn capabilities(&self) -> Capabilities {
        let mut offered = Capabilities::ALL;
        offered.operators = false;
        offered
    }

    fn lease(&self, request: Request) -> Result<Box<dyn Lease>> {
        Ok(Box::new(SimulatedLease::new(
            &request,
            self.recovery.clone(),
        )))
    }

    async fn marker(&self, _name: &str) -> Result<Marker> {
        match call(Message::ReadMarker).await? {
            Reply::Marker(marker) => Ok(marker),
            reply => out_of_place(&reply),
        }
    }

    async fn raise_marker(&self, _: &str, at: SystemTime, keep_until: SystemTime) -> Result<()> {
        call(Message::RaiseMarker { at, keep_until })
            .await
            .map(drop)
    }

    fn recoveries(&self) -> Vec<Recovery> {
        Vec::from_iter(self.recovery.clone())
    }

    async fn close(&self) {
        world::with(|world| world.checker.backend_closed(RUNNING.get().0));
    }

    fn clock(&self) -> Clock {
        SIMULATED_CLOCK
    }

    fn randomness(&self) -> Randomness {
        Randomness::Custom(|| world::with(|world| world.rngs[RUNNING.get().0].u64(..)))
    }
}

#[derive(Default)]
struct Store {
    /// As the latest reading counted them.
    evictions: AtomicU32,
}

#[async_trait]
impl RecordStore for Store {
    async fn read(&self) -> Result<Reading> {
        match call(Message::ReadRecord).await? {
            Reply::Reading { reading, evictions } => {
                self.evictions.store(evictions, Ordering::Relaxed);
                Ok(*reading)
            }
            reply => out_of_place(&reply),
        }
    }

    async fn replace(&self, old: Option<&Record>, new: &Draft) -> Result<()> {
        let replace = Message::ReplaceRecord {
            old: old.cloned().map(Box::new),
            new: Box::new(new.clone()),
            evictions: self.evictions.load(Ordering::Relaxed),
        };
        call(replace).await.map(drop)
    }

    fn clock(&self) -> Clock {
        SIMULATED_CLOCK
    }
}
