//! From a request to a hold: the turn in the process, then the turn at the server.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::OptionFuture;
use tokio::time::{sleep, timeout};

use crate::backend::{Attempt, Grant, Request};
use crate::claim::{Answer, Claim};
use crate::client::Client;
use crate::handles::Options;
use crate::hold::Hold;
use crate::limits::{CALL_TIMEOUT, PATIENCE, WAITER_PATIENCE, call_timeout};
use crate::retry::Outage;
use crate::{Error, ErrorKind, Result};

/// A waiter with a long ttl still notices a dead link this soon.
const SLOWEST_HEARTBEAT: Duration = Duration::from_secs(10);

/// How often a waiter looks whether the server's pause is over, which costs no request.
const PAUSE_POLL: Duration = Duration::from_millis(500);

/// Takes one name. `None` refuses a request that does not wait.
pub(crate) async fn acquire(
    client: &Arc<Client>,
    request: Request,
    options: &Options,
) -> Result<Option<Arc<Hold>>> {
    let (waits, ttl) = (request.waits, request.ttl);
    let claim = Claim::new(client, request)?;
    let Some((mut claim, mut fetched)) = client.queues.join(claim, options.max_waiters).await?
    else {
        return Ok(None);
    };
    let mut outage = Outage::new();
    let (mut every_call_answered, mut granted_late) = (true, false);
    let mut limit = call_timeout(ttl);
    loop {
        let Answer { sent, result } = match fetched.take() {
            Some(answer) => answer,
            None => {
                let answer;
                (claim, answer) = claim.acquire(limit).await;
                answer
            }
        };
        let waited = client.clock.since(sent);
        let server_failed = result.is_err();
        // A slow server looks silent, and would fail every call if none were given longer.
        limit = match server_failed && waited >= limit {
            true => (2 * call_timeout(ttl)).min(CALL_TIMEOUT),
            false => call_timeout(ttl),
        };
        let error = match result {
            Ok(Attempt::Granted(grant)) if waited < grant.ttl / 2 => {
                return Ok(Some(Hold::start(claim, grant, sent, options)));
            }
            // Asking again only starts the ttl again, which is quicker than the grant was.
            Ok(Attempt::Granted(_)) if !granted_late => {
                (every_call_answered, granted_late) = (false, true);
                continue;
            }
            Ok(Attempt::Granted(grant)) => too_slow(waited, grant.ttl),
            Ok(Attempt::Busy { .. }) if !waits => {
                claim.needs_release = !every_call_answered;
                if let Some(turn) = claim.turn.take() {
                    turn.done();
                }
                return Ok(None);
            }
            Ok(Attempt::Busy { retry_in }) => {
                let heartbeat = (ttl / 3).min(SLOWEST_HEARTBEAT).saturating_sub(waited);
                let pause = retry_in.map_or(heartbeat, |soon| soon.min(heartbeat));
                // A wake-up confirms nothing, so the deadline counts from `sent`. If that is long
                // ago, the next `acquire` starts the ttl again.
                if let Some(grant) = wait(&mut claim, pause).await
                    && client.clock.since(sent) < grant.ttl / 20
                {
                    return Ok(Some(Hold::start(claim, grant, sent, options)));
                }
                if let Some(turn) = &claim.turn {
                    turn.asking();
                }
                outage = Outage::new();
                continue;
            }
            Err(error) if error.kind() == ErrorKind::Recovering => {
                every_call_answered = false;
                if let Some(turn) = &claim.turn {
                    turn.paused(&error);
                }
                if !waits && !error.is_brief_pause() {
                    return Err(error);
                }
                let left = error.time_left().unwrap_or(Duration::MAX);
                sleep(left.clamp(PAUSE_POLL / 50, PAUSE_POLL)).await;
                outage = Outage::new();
                continue;
            }
            Err(error) => error,
        };
        every_call_answered = false;
        let reached_before = claim.turn.as_ref().is_some_and(|turn| turn.failed(&error));
        let patience = if waits && reached_before {
            WAITER_PATIENCE
        } else {
            PATIENCE
        };
        if let Err(error) = outage.endure(error, patience).await {
            // A try gives up sooner than the waiters behind it are entitled to, and a ttl that is
            // too short for the link is this request's own.
            let speaks_for_all =
                server_failed && error.kind().is_transient() && (waits || !reached_before);
            if let Some(turn) = claim.turn.as_ref().filter(|_| speaks_for_all) {
                turn.fail_waiters(&error);
            }
            return Err(error);
        }
    }
}

/// Sleeps until the lock may be free, `pause` is over, or a newcomer needs a fresher answer.
async fn wait(claim: &mut Claim, pause: Duration) -> Option<Grant> {
    let newcomer = OptionFuture::from(claim.turn.as_ref().map(|turn| turn.refused(pause)));
    tokio::select! {
        biased;
        woken = timeout(pause, claim.lease.wait()) => woken.ok().flatten(),
        Some(()) = newcomer => None,
    }
}

fn too_slow(waited: Duration, ttl: Duration) -> Error {
    Error::new(
        ErrorKind::Unreachable,
        format!(
            "the server took {waited:.1?} to grant a ttl of {ttl:?}, which leaves too little of it; \
             check the link or raise the ttl"
        ),
    )
}
