//! Telling a lock that was broken from one that the server forgot, and taking the latter back.

use std::time::Duration;

use crate::Result;
use crate::backend::Epoch;
use crate::claim::Claim;
use crate::client::Client;
use crate::clock::Moment;

/// The server's word that a lease lasts for `ttl` from `sent`.
pub(crate) struct Confirmation {
    pub(crate) sent: Moment,
    pub(crate) ttl: Duration,
    /// The epoch that it stands under from now on, if that has changed.
    pub(crate) epoch: Option<Epoch>,
}

/// Confirms a lease of the epoch `old` under the current one. `None` says that it is lost.
pub(crate) async fn reclaim(
    claim: &mut Claim,
    old: &Epoch,
    ttl: Duration,
) -> Result<Option<Confirmation>> {
    let Some(recovery) = claim.client.backend.recovery(&claim.request.name) else {
        return Ok(None);
    };
    let mut epoch = recovery.check().await?;
    // A server that has forgotten nothing lacks a lease only if it was broken.
    if epoch.number() == old.number() && !old.is_superseded() {
        return Ok(None);
    }
    loop {
        let sent = claim.client.clock.now();
        if let Some(ttl) = claim.lease.reclaim(&epoch, ttl).await? {
            let epoch = Some(epoch);
            return Ok(Some(Confirmation { sent, ttl, epoch }));
        }
        if !epoch.is_pausing_briefly() {
            return Ok(None);
        }
        epoch = recovery.extend_pause().await?;
    }
}

/// Whether a lease that its release did not find was forgotten, with nobody granted it since.
pub(crate) async fn was_forgotten(client: &Client, name: &str, old: &Epoch) -> Result<bool> {
    let Some(recovery) = client.backend.recovery(name) else {
        return Ok(false);
    };
    let mut epoch = recovery.check().await?;
    if epoch.is_pausing_briefly() {
        epoch = recovery.extend_pause().await?;
    }
    Ok(epoch.number() != old.number() && epoch.restores_leases())
}
