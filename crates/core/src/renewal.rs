//! Keeping a hold alive.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::sleep;

use crate::backend::Lease;
use crate::error::timed;
use crate::hold::{Hold, Loss};
use crate::limits::{CALL_TIMEOUT, PATIENCE};
use crate::reclaim::{Confirmation, reclaim};
use crate::retry::Outage;
use crate::support::Backoff;
use crate::{ErrorKind, Result};

/// Attends to a hold that is due: renews it, whatever the errors, until its deadline.
pub(crate) async fn attend(hold: Arc<Hold>) {
    let mut backoff = Backoff::up_to((hold.ttl() / 20).min(Duration::from_secs(1)));
    while let Ok(left) = hold.time_left() {
        let Some(ttl) = hold.due_renewal() else {
            return;
        };
        if renew(&hold, ttl, None).await.is_ok() {
            return;
        }
        sleep(backoff.next_pause().min(left)).await;
    }
    hold.lose(Loss::Unconfirmed);
}

/// A renewal that the user asked for.
pub(crate) async fn extend(hold: &Arc<Hold>, ttl: Duration) -> Result<()> {
    let mut outage = Outage::new();
    while let Err(error) = renew(hold, ttl, Some(ttl)).await {
        let outcome = outage.endure(error, PATIENCE).await;
        outcome.map_err(|error| error.with_name(&hold.name))?;
    }
    Ok(())
}

async fn renew(hold: &Arc<Hold>, ttl: Duration, extension: Option<Duration>) -> Result<()> {
    // Half of the time that is left goes to this attempt, so that a silent one leaves room for
    // another.
    let left = hold.time_left()?;
    let limit = (left / 2).clamp(left.min(Duration::from_millis(250)), CALL_TIMEOUT);
    let result = timed(limit, async {
        let mut claim = hold.claim.lock().await;
        hold.time_left()?;
        let Some(claim) = claim.as_mut() else {
            return Ok(());
        };
        // A request for less than is left could end the lease before the deadline in force.
        let ttl = ttl.max(hold.lease_left());
        claim.longest_ttl = claim.longest_ttl.max(ttl);
        match confirm(hold, &mut *claim.lease, ttl).await? {
            Some(confirmation) => hold.renewed(confirmation, extension),
            None => {
                hold.lose(Loss::TakenAway);
                hold.time_left().map(drop)
            }
        }
    })
    .await;
    result.inspect_err(|error| {
        if error.kind() != ErrorKind::Lost {
            hold.renewal_failed(error);
        }
    })
}

/// Renews the lease, or reclaims it if the server may have forgotten it. `None` says that it is lost.
async fn confirm(
    hold: &Hold,
    lease: &mut dyn Lease,
    ttl: Duration,
) -> Result<Option<Confirmation>> {
    if !hold.epoch().is_some_and(|epoch| epoch.is_superseded()) {
        let sent = hold.client.clock.now();
        if let Some(ttl) = lease.renew(ttl).await? {
            let epoch = None;
            return Ok(Some(Confirmation { sent, ttl, epoch }));
        }
    }
    reclaim(hold, lease, ttl).await
}
