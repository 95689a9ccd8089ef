//! A waiter's place in the queue: what wakes it, and how often it asks.

use std::time::Duration;

use fencelock_core::backend::kit::Poller;
use tokio::time::sleep;

use super::inbox::{HandOff, Registration};
use super::lock::Lock;

/// Paces the first waiter when no message will come. The nth asks n times less often.
const POLLER: Poller = Poller::between(Duration::from_millis(20), Duration::from_millis(100));
/// How often the first waiter asks even so, in case a message was lost or the key was deleted.
const SLOW_POLL: Duration = Duration::from_secs(1);

pub(super) struct Place {
    registration: Registration,
    poller: Poller,
    /// How many wait ahead of it, if they all wait for a holder whose release sends no message.
    behind_foreign: Option<u32>,
}

impl Place {
    pub(super) fn new(registration: Registration) -> Self {
        Self {
            registration,
            poller: POLLER,
            behind_foreign: None,
        }
    }

    /// Discards what the request about to be sent makes stale.
    pub(super) fn asking(&mut self) {
        self.registration.forget_news();
    }

    /// Resolves when the lock may have come free, to the hand-off if there was one.
    pub(super) async fn woken(&mut self, lock: &Lock) -> Option<HandOff> {
        let foreigner_leaves = async {
            let Some(waiters_ahead) = self.behind_foreign else {
                return std::future::pending().await;
            };
            loop {
                sleep(paced(self.poller.next_pause(), waiters_ahead)).await;
                // After an error or a silence it asks, so that the core learns of the outage.
                let Ok(true) = lock.has_foreign_holder().await else {
                    return;
                };
            }
        };
        tokio::select! {
            biased;
            hand_off = self.registration.news() => hand_off,
            () = foreigner_leaves => None,
        }
    }

    /// How long it may go without asking, after the server has queued it.
    pub(super) fn queued(
        &mut self,
        waiters_ahead: u32,
        is_announced: bool,
        is_listening: bool,
    ) -> Duration {
        self.behind_foreign = (!is_announced).then_some(waiters_ahead);
        match (is_announced, is_listening) {
            (false, _) => Duration::MAX,
            (true, true) => paced(SLOW_POLL, waiters_ahead),
            (true, false) => paced(self.poller.next_pause(), waiters_ahead),
        }
    }
}

fn paced(pause: Duration, waiters_ahead: u32) -> Duration {
    pause.saturating_mul(waiters_ahead.saturating_add(1))
}
