//! Keeping a lease alive.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::sleep;

use super::ActiveLease;
use super::backlog::Place;
use super::reclaim::{Confirmation, LastKnown};
use super::timers::Timed;
use crate::backend::{Epoch, Lease, Renewal};
use crate::engine::retries::Retries;
use crate::error::timed;
use crate::limits::PATIENCE;
use crate::loss::Loss;
use crate::{ErrorKind, Result};

impl Timed for ActiveLease {
    fn fired(self: &Arc<Self>) -> Option<Duration> {
        let Ok(left) = self.time_left() else {
            return Some(Duration::ZERO);
        };
        self.due_renewal()?;
        let is_reclaim = self.last_known().epoch.is_some_and(|it| it.is_superseded());
        Some(match is_reclaim {
            // The newest go first. An old copy lacks those, which must show within the short pause.
            true => (left / 2).min(self.held_for() / 4),
            false => left / 2,
        })
    }

    fn run(self: Arc<Self>, place: Place) {
        tokio::spawn(async move {
            renew_in_background(&self).await;
            drop(place);
        });
    }
}

/// Renews a lease if that is still due, whatever the errors, until its deadline.
async fn renew_in_background(active: &Arc<ActiveLease>) {
    let longest_pause = (active.ttl() / 20).min(Duration::from_secs(1));
    let mut backoff = active.client.backoff(longest_pause);
    while let Ok(left) = active.time_left() {
        let Some(ttl) = active.due_renewal() else {
            return;
        };
        if renew(active, ttl, None).await.is_ok() {
            return;
        }
        sleep(backoff.next_pause().min(left)).await;
    }
    active.lose(Loss::Unconfirmed);
}

/// A renewal that the user asked for.
pub(crate) async fn extend(active: &Arc<ActiveLease>, ttl: Duration) -> Result<()> {
    let mut retries = Retries::new(&*active.client.backend);
    while let Err(error) = renew(active, ttl, Some(ttl)).await {
        let outcome = retries.pause_or_fail(error, PATIENCE).await;
        outcome.map_err(|error| error.with_name(&active.request.name))?;
    }
    Ok(())
}

async fn renew(
    active: &Arc<ActiveLease>,
    ttl: Duration,
    extension: Option<Duration>,
) -> Result<()> {
    let limit = active.begin_renewal()?;
    let result = timed(limit, async {
        let mut claim = active.claim.lock().await;
        active.time_left()?;
        let Some(claim) = claim.as_mut() else {
            return Ok(());
        };
        let known = active.last_known();
        // A request for less than is left could end the lease before the deadline in force.
        let ttl = ttl.max(known.expiry.saturating_sub(known.client.clock.now()));
        claim.longest_ttl = claim.longest_ttl.max(ttl);
        match confirm(&known, &mut *claim.lease, ttl).await? {
            Some(confirmation) => active.renewed(confirmation, extension),
            None => {
                active.lose(Loss::TakenAway);
                active.time_left().map(drop)
            }
        }
    })
    .await;
    result.inspect_err(|error| {
        if error.kind() != ErrorKind::Lost {
            active.renewal_failed(error);
        }
    })
}

/// Renews the lease, or reclaims it if the server may have forgotten it. `None` says that it is lost.
async fn confirm(
    known: &LastKnown<'_>,
    lease: &mut dyn Lease,
    ttl: Duration,
) -> Result<Option<Confirmation>> {
    if !known.epoch.as_ref().is_some_and(Epoch::is_superseded) {
        let sent = known.client.clock.now();
        if let Renewal::Confirmed(ttl) = lease.renew(ttl).await? {
            let epoch = None;
            return Ok(Some(Confirmation { sent, ttl, epoch }));
        }
    }
    known.reclaim(lease, ttl).await
}
