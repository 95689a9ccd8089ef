//! Ownership of a lease: whoever drops it, wherever, it is released.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::time::Duration;

use tokio::runtime::Handle;
use tokio_util::task::task_tracker::TaskTrackerToken;

use crate::backend::{Attempt, Lease, Request};
use crate::client::Client;
use crate::clock::Moment;
use crate::error::timed;
use crate::finish::Finish;
use crate::limits::{PATIENCE, call_timeout};
use crate::queue::Turn;
use crate::retry::Outage;
use crate::{Error, Result, telemetry};

/// A lease that is released in the background if it is dropped while the server may know of it.
pub(crate) struct Claim(Option<Box<Parts>>);

pub(crate) struct Parts {
    pub(crate) lease: Box<dyn Lease>,
    pub(crate) request: Request,
    pub(crate) client: Arc<Client>,
    pub(crate) runtime: Handle,
    /// The right to be at the server for this name.
    pub(crate) turn: Option<Turn>,
    /// Whether the server may have a lock or a place in the queue for this owner.
    pub(crate) needs_release: bool,
    pub(crate) granted: bool,
    /// The longest ttl that the server was asked for, after which nothing is left to release.
    pub(crate) longest_ttl: Duration,
    _user: TaskTrackerToken,
}

/// A call to `acquire`: when it left, and what came of it.
pub(crate) struct Answer {
    pub(crate) sent: Moment,
    pub(crate) result: Result<Attempt>,
}

impl Claim {
    pub(crate) fn new(client: &Arc<Client>, request: Request) -> Result<Self> {
        let user = client.enter()?;
        let runtime = Handle::try_current().map_err(|error| {
            Error::invalid("locks are taken inside a tokio runtime").with_source(error)
        })?;
        Ok(Self(Some(Box::new(Parts {
            lease: client.backend.lease(request.clone())?,
            longest_ttl: request.ttl,
            request,
            client: client.clone(),
            runtime,
            turn: None,
            needs_release: false,
            granted: false,
            _user: user,
        }))))
    }

    /// Asks the server once.
    pub(crate) fn acquire(mut self, limit: Duration) -> Finish<(Self, Answer)> {
        Finish::new(self.runtime.clone(), async move {
            self.needs_release = true;
            let sent = self.client.clock.now();
            let result = timed(limit, self.lease.acquire()).await;
            // The line learns of an answer even if its caller has gone, or would count it as silence.
            if let Some(turn) = self.turn.as_ref().filter(|_| result.is_ok()) {
                turn.heard();
            }
            (self, Answer { sent, result })
        })
    }

    /// Releases a grant. The answer is false if the server says that it was lost already. After an
    /// error, the attempts go on in the background.
    pub(crate) async fn release(mut self) -> Result<bool> {
        let mut outage = Outage::new();
        let first = self.hand_over().await;
        self.turn = None;
        let held = match first {
            Ok(held) => held,
            Err(error) => {
                self.release_again(error, &mut outage, PATIENCE).await?;
                // The unanswered attempt may be what freed it.
                true
            }
        };
        self.needs_release = false;
        Ok(held)
    }

    /// Releases, and lets the backend ask for the next local waiter in the same round trip.
    async fn hand_over(&mut self) -> Result<bool> {
        let Some(mut next) = self
            .turn
            .take_if(|turn| turn.has_waiters())
            .and_then(Turn::hand_over)
        else {
            return self.release_once().await;
        };
        next.claim.needs_release = true;
        let sent = self.client.clock.now();
        let limit = call_timeout(self.request.ttl);
        let (held, attempt) = match timed(limit, self.lease.hand_over(&mut *next.claim.lease)).await
        {
            Ok((held, attempt)) => (Ok(held), attempt.map(Ok)),
            Err(error) => {
                // The waiter must know that a request of its own may be under way.
                let unknown = error.kind().is_transient().then(|| Err(error.clone()));
                (Err(error), unknown)
            }
        };
        next.admit(attempt.map(|result| Answer { sent, result }));
        held
    }
}

impl Parts {
    async fn release_once(&mut self) -> Result<bool> {
        timed(call_timeout(self.request.ttl), self.lease.release()).await
    }

    async fn release_again(
        &mut self,
        mut error: Error,
        outage: &mut Outage,
        patience: Duration,
    ) -> Result<()> {
        loop {
            outage.endure(error, patience).await?;
            match self.release_once().await {
                Ok(_) => return Ok(()),
                Err(next) => error = next,
            }
        }
    }

    /// Clears up after a lease that nobody waits for.
    async fn reap(mut self: Box<Self>) {
        // An outage leaves a lease of unknown state for each failed call, so those slow down.
        let mut outage = match self.granted {
            true => Outage::new(),
            false => Outage::pausing_up_to(self.longest_ttl / 10),
        };
        let first = self.release_once().await;
        // The next local waiter goes after this attempt, so that it does not queue behind a ghost.
        if let Some(turn) = self.turn.take().filter(|_| first.is_ok()) {
            turn.done();
        }
        let patience = self.longest_ttl;
        if let Err(error) = first
            && let Err(error) = self.release_again(error, &mut outage, patience).await
        {
            telemetry::release_failed(&self.request.name, &error);
        }
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        if let Some(parts) = self.0.take().filter(|parts| parts.needs_release) {
            if let Some(turn) = &parts.turn {
                turn.leaving();
            }
            parts.runtime.clone().spawn(parts.reap());
        }
    }
}

impl Deref for Claim {
    type Target = Parts;

    fn deref(&self) -> &Parts {
        self.0.as_ref().expect("only drop takes the parts")
    }
}

impl DerefMut for Claim {
    fn deref_mut(&mut self) -> &mut Parts {
        self.0.as_mut().expect("only drop takes the parts")
    }
}
