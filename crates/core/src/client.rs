//! What all the handles and guards of one `Locks` share.

use std::sync::Arc;

use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tokio_util::task::task_tracker::TaskTrackerToken;

use crate::backend::{Backend, Epoch, Recovery};
use crate::clock::Stopwatch;
use crate::error::timed;
use crate::limits::{CALL_TIMEOUT, PATIENCE};
use crate::markers::Markers;
use crate::queue::Queues;
use crate::retry::Outage;
use crate::schedule::Schedule;
use crate::{Error, ErrorKind, Result};

pub(crate) struct Client {
    pub(crate) backend: Box<dyn Backend>,
    pub(crate) clock: Stopwatch,
    pub(crate) queues: Arc<Queues>,
    pub(crate) schedule: Arc<Schedule>,
    pub(crate) markers: Markers,
    pub(crate) default_label: Arc<str>,
    pub(crate) closing: CancellationToken,
    pub(crate) closed: CancellationToken,
    /// Counts the leases and calls that still need the backend.
    pub(crate) users: TaskTracker,
}

impl Client {
    pub(crate) fn new(backend: Box<dyn Backend>) -> Self {
        let clock = Stopwatch::new(backend.clock());
        let host = gethostname::gethostname();
        Self {
            backend,
            clock,
            queues: Arc::default(),
            schedule: Arc::new(Schedule::new(clock)),
            markers: Markers::default(),
            default_label: format!("{}:{}", host.to_string_lossy(), std::process::id()).into(),
            closing: CancellationToken::new(),
            closed: CancellationToken::new(),
            users: TaskTracker::new(),
        }
    }

    /// Keeps the backend open until the token is dropped.
    pub(crate) fn enter(&self) -> Result<TaskTrackerToken> {
        // The token comes first, so that `close` either sees it or is seen here.
        let token = self.users.token();
        if self.closing.is_cancelled() {
            return Err(Error::closed());
        }
        Ok(token)
    }

    /// The epoch of the server that has `name`, as it was last read.
    pub(crate) fn known_epoch(&self, name: &str) -> Option<Epoch> {
        self.backend.recovery(name)?.known()
    }

    /// The recovery for `name`, on a backend that is known to have one.
    pub(crate) fn recovery(&self, name: &str) -> Result<Recovery> {
        self.backend.recovery(name).ok_or_else(|| {
            let message =
                "no shard has this name just now; try again once the servers have settled";
            Error::new(ErrorKind::Unreachable, message)
        })
    }

    /// Makes a call that is safe to repeat, with a timeout and retries.
    pub(crate) async fn retried<T, F>(&self, call: impl Fn() -> F) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        let mut outage = Outage::new();
        loop {
            match timed(CALL_TIMEOUT, call()).await {
                Ok(answer) => return Ok(answer),
                Err(error) => outage.endure(error, PATIENCE).await?,
            }
        }
    }
}
