//! Telling a lock that was broken from one that the server forgot, and taking the latter back.

use std::time::Duration;

use crate::Result;
use crate::backend::{Epoch, Lease, Recovery};
use crate::clock::Moment;
use crate::hold::Hold;

/// The server's word that a lease lasts for `ttl` from `sent`.
pub(crate) struct Confirmation {
    pub(crate) sent: Moment,
    pub(crate) ttl: Duration,
    /// The epoch that it stands under from now on, if that has changed.
    pub(crate) epoch: Option<Epoch>,
}

/// Confirms the lease of `hold` under the current epoch. `None` says that it is lost.
pub(crate) async fn reclaim(
    hold: &Hold,
    lease: &mut dyn Lease,
    ttl: Duration,
) -> Result<Option<Confirmation>> {
    let Some((recovery, mut epoch)) = new_epoch(hold).await? else {
        return Ok(None);
    };
    loop {
        let sent = hold.client.clock.now();
        if let Some(ttl) = lease.reclaim(&epoch, ttl).await? {
            let epoch = Some(epoch);
            return Ok(Some(Confirmation { sent, ttl, epoch }));
        }
        if !shows_a_loss(hold, &epoch) {
            return Ok(None);
        }
        epoch = recovery.extend_pause().await?;
    }
}

/// Whether a lease that its release did not find was forgotten, with nobody granted it since.
pub(crate) async fn was_forgotten(hold: &Hold) -> Result<bool> {
    let Some((recovery, mut epoch)) = new_epoch(hold).await? else {
        return Ok(false);
    };
    if shows_a_loss(hold, &epoch) {
        epoch = recovery.extend_pause().await?;
    }
    Ok(epoch.restores_leases())
}

/// The current epoch, unless it is still that of `hold`: a server that has forgotten nothing lacks
/// a lease only if it was broken.
async fn new_epoch(hold: &Hold) -> Result<Option<(Recovery, Epoch)>> {
    let Some(old) = hold.epoch() else {
        return Ok(None);
    };
    let recovery = hold.client.recovery(&hold.name)?;
    let epoch = recovery.check().await?;
    let is_new = epoch.number() != old.number() || old.is_superseded();
    Ok(is_new.then_some((recovery, epoch)))
}

/// Whether a missing lease shows that the short pause of `epoch` must be a full one. One that may
/// have expired shows nothing.
fn shows_a_loss(hold: &Hold, epoch: &Epoch) -> bool {
    epoch.is_pausing_briefly() && !hold.lease_left().is_zero()
}
