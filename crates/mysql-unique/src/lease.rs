//! One acquisition: its row, from the end of the queue to the front.

use std::any::Any;
use std::sync::Arc;
use std::time::Duration;

use fencelock_core::Result;
use fencelock_core::backend::{Attempt, Grant, Lease, Request, async_trait};
use fencelock_mysql_common::ledger::{Call, OwnerId, Permits, Place, Poller, Standing, Ticket};

use crate::doorbell::Bell;
use crate::mysql_unique::Shared;

pub(crate) struct RowLease {
    shared: Arc<Shared>,
    request: Request,
    ticket: Ticket,
    /// The rows ahead. It is set only once the latest `acquire` has started the ttl again.
    ahead: Option<Vec<Place>>,
    poller: Poller,
    bell: Option<Bell>,
}

impl RowLease {
    pub(crate) fn new(shared: Arc<Shared>, request: Request) -> Self {
        Self {
            shared,
            ticket: Ticket::new(request.clone()),
            request,
            ahead: None,
            poller: Poller::default(),
            bell: None,
        }
    }

    fn answer(&mut self, standing: Standing) -> Attempt {
        let ahead = match standing {
            Standing::Admitted(token) => {
                return Attempt::Granted(Grant::new(token, self.request.ttl()));
            }
            Standing::Absent => return Attempt::Busy { retry_in: None },
            Standing::Behind(ahead) => ahead,
        };
        let retry_in = ahead.iter().map(|place| place.time_left).min();
        self.ahead = Some(ahead);
        if self.bell.is_none() {
            self.bell = Some(self.shared.doorbells.hang(self.ticket.owner));
        }
        Attempt::Busy { retry_in }
    }

    /// The owner whose leaving can let this one in. For a permit it may be any holder.
    fn blocker(&self, ahead: &[Place]) -> Option<OwnerId> {
        let last = match Permits::of(self.request.mode()) {
            Permits::EXCLUSIVE | Permits(1) => ahead.last(),
            _ => ahead
                .iter()
                .rfind(|place| place.permits == Permits::EXCLUSIVE),
        };
        last.map(|place| place.owner)
    }

    /// The queue, after a bell or a pause.
    async fn look_again(&mut self, blocker: Option<OwnerId>) -> Result<Vec<Place>> {
        if let Some(blocker) = blocker
            && let Some(heard) = self
                .shared
                .doorbells
                .listen(self.ticket.name.clone(), blocker)
                .await
        {
            if !heard.bell && heard.queue.iter().any(|place| place.owner == blocker) {
                self.poller.pause().await;
            }
            return Ok(heard.queue);
        }
        self.poller.pause().await;
        Ok(self
            .shared
            .ledger
            .call(Call::read(&self.ticket.name))
            .await?
            .queue)
    }
}

#[async_trait]
impl Lease for RowLease {
    async fn acquire(&mut self) -> Result<Attempt> {
        self.ahead = None;
        let standing = self.ticket.acquire(&self.shared.ledger).await?;
        self.shared.sweeper.start_if_due();
        Ok(self.answer(standing))
    }

    async fn wait(&mut self) -> Option<Grant> {
        loop {
            let Some(ahead) = &self.ahead else {
                return std::future::pending().await;
            };
            let before = ahead.len();
            let queue = self.look_again(self.blocker(ahead)).await.ok()?;
            match self.ticket.standing(&queue) {
                Standing::Admitted(token) => return Some(Grant::new(token, self.request.ttl())),
                Standing::Behind(ahead) if ahead.iter().all(|p| !p.time_left.is_zero()) => {
                    if ahead.len() < before {
                        self.poller = Poller::default();
                    }
                    self.ahead = Some(ahead);
                }
                _ => return None,
            }
        }
    }

    async fn renew(&mut self, ttl: Duration) -> Result<Option<Duration>> {
        self.ticket.renew(&self.shared.ledger, ttl).await
    }

    async fn release(&mut self) -> Result<bool> {
        (self.ahead, self.bell) = (None, None);
        self.ticket.release(&self.shared.ledger).await
    }

    async fn hand_over(&mut self, next: &mut dyn Lease) -> Result<(bool, Option<Attempt>)> {
        let Some(next) = (next as &mut dyn Any).downcast_mut::<Self>() else {
            return Ok((self.release().await?, None));
        };
        let call = self.ticket.hand_over(&mut next.ticket);
        self.bell = None;
        let answer = self.shared.ledger.call(call).await?;
        if !answer.changed {
            return Ok((self.release().await?, None));
        }
        // Whatever takes a further round trip is left to the next `acquire`.
        let attempt = match next.ticket.standing(&answer.queue) {
            Standing::Absent => None,
            standing => Some(next.answer(standing)),
        };
        self.shared.sweeper.start_if_due();
        Ok((self.ticket.is_admitted(), attempt))
    }
}
