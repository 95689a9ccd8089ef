//! Wakes a waiter with a notification when its turn has come.
//!
//! Behind a pooler that lends a session for one transaction, `LISTEN` succeeds and nothing arrives.
//! So the listener first proves that a notification reaches it. Until then, waiters poll.
//!
//! A notification wakes every session that listens, on any channel. So a client whose waiters are all
//! far back in their queues stops listening, and polls until one is near its turn.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use fencelock_core::Result;
use fencelock_core::backend::async_trait;
use fencelock_sql::dialect::{Waiter, WakeUps, Woken};
use fencelock_sql::{Database, OwnerId, stored_token};
use parking_lot::Mutex;
use sqlx::postgres::{PgListener, PgPoolOptions};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tokio_util::task::AbortOnDropHandle;

use crate::driver::Pg;
use crate::error::from_driver;
use crate::sql::CHANNEL;

/// A waiter reads its queue this often anyway, as a session can end before it has notified.
const SLOW_POLL: Duration = Duration::from_millis(500);
const PROOF_TIMEOUT: Duration = Duration::from_secs(5);
/// How often the listener proves itself again, or leaves if nobody waits.
const BETWEEN_PROOFS: Duration = Duration::from_secs(15);
const AFTER_A_FAILURE: Duration = Duration::from_secs(1);
/// Each try leaves one of a pooler's sessions listening on a channel that nobody uses.
const BEHIND_A_POOLER: Duration = Duration::from_secs(600);

/// A waiter is far back from so many turns on, and near again from so many.
const FAR: u32 = 32;
const NEAR: u32 = 8;

#[derive(Clone)]
pub(crate) struct Notifications {
    waiters: Arc<Waiters>,
    listener: Arc<Mutex<Option<AbortOnDropHandle<()>>>>,
}

struct Waiters {
    database: Arc<Database<Pg>>,
    /// By their owners, in hex.
    wakers: Mutex<HashMap<String, watch::Sender<Woken>>>,
    is_listening: watch::Sender<bool>,
    count: watch::Sender<Count>,
}

/// How many waiters there are, and how many of them are far back.
#[derive(Default)]
struct Count {
    all: usize,
    far: usize,
}

impl Count {
    fn are_all_far(&self) -> bool {
        self.all > 0 && self.far == self.all
    }
}

impl Notifications {
    pub(crate) fn new(database: Arc<Database<Pg>>) -> Self {
        Self {
            waiters: Arc::new(Waiters {
                database,
                wakers: Mutex::default(),
                is_listening: watch::Sender::new(false),
                count: watch::Sender::default(),
            }),
            listener: Arc::default(),
        }
    }

    /// Closes the listener's connection. The next waiter opens another.
    pub(crate) fn stop(&self) {
        *self.listener.lock() = None;
        self.waiters.is_listening.send_replace(false);
    }
}

impl WakeUps for Notifications {
    fn join(&self, _: &str, owner: OwnerId) -> Box<dyn Waiter> {
        let (waiters, owner) = (self.waiters.clone(), hex::encode(owner));
        let (wake, woken) = watch::channel(Woken::MayFit);
        waiters.wakers.lock().insert(owner.clone(), wake);
        waiters.count.send_modify(|count| count.all += 1);
        let mut listener = self.listener.lock();
        if listener.as_ref().is_none_or(|task| task.is_finished()) {
            waiters.is_listening.send_replace(false);
            let task = tokio::spawn(waiters.clone().serve(format!("{CHANNEL}_{owner}")));
            *listener = Some(AbortOnDropHandle::new(task));
        }
        let is_listening = waiters.is_listening.subscribe();
        Box::new(Subscription {
            waiters,
            owner,
            woken,
            is_listening,
            is_far: false,
        })
    }
}

impl Waiters {
    /// Listens for as long as anyone waits. `own_channel` is one that no other client uses.
    async fn serve(self: Arc<Self>, own_channel: String) {
        while !self.wakers.lock().is_empty() {
            let pause = self.listen(&own_channel).await.unwrap_or_else(|error| {
                tracing::debug!(%error, "no notifications arrive, so waiters poll");
                AFTER_A_FAILURE
            });
            self.is_listening.send_replace(false);
            sleep(pause).await;
        }
    }

    /// Serves on one connection, and returns how long to pause before another.
    async fn listen(&self, own_channel: &str) -> Result<Duration> {
        let primary = self.database.dialect().connector.primary().clone();
        let pool = PgPoolOptions::new().max_connections(1);
        let pool = pool
            .acquire_timeout(PROOF_TIMEOUT)
            .connect_lazy_with(primary);
        let mut listener = PgListener::connect_with(&pool).await.map_err(from_driver)?;
        listener.eager_reconnect(false);
        // The shared channel comes later, or a pooler would pass its notifications to other clients.
        subscribe(&mut listener, own_channel).await?;
        if !self.prove(&mut listener, own_channel).await? {
            return Ok(BEHIND_A_POOLER);
        }
        subscribe(&mut listener, CHANNEL).await?;
        let mut count = self.count.subscribe();
        loop {
            self.is_listening
                .send_if_modified(|it| !std::mem::replace(it, true));
            let are_all_far = tokio::select! {
                result = self.pass_on(&mut listener, own_channel, BETWEEN_PROOFS) => result.map(|_| false)?,
                _ = count.wait_for(Count::are_all_far) => true,
            };
            if are_all_far {
                self.is_listening.send_replace(false);
                (within_proof_timeout(listener.unlisten_all()).await?).map_err(from_driver)?;
                let _ = count.wait_for(|count| !count.are_all_far()).await;
                let both = listener.listen_all([own_channel, CHANNEL]);
                (within_proof_timeout(both).await?).map_err(from_driver)?;
            } else if self.wakers.lock().is_empty()
                || !self.prove(&mut listener, own_channel).await?
            {
                return Ok(Duration::ZERO);
            }
        }
    }

    /// Whether a notification from another session arrives.
    async fn prove(&self, listener: &mut PgListener, own_channel: &str) -> Result<bool> {
        self.database.until_idle().await;
        let notify = format!("SELECT pg_notify('{own_channel}', '')");
        within_proof_timeout(self.database.run(notify)).await??;
        self.pass_on(listener, own_channel, PROOF_TIMEOUT).await
    }

    /// Wakes waiters until `limit` has passed, or a proof has arrived, and says whether one has.
    async fn pass_on(
        &self,
        listener: &mut PgListener,
        own_channel: &str,
        limit: Duration,
    ) -> Result<bool> {
        let end = Instant::now() + limit;
        while let Ok(received) = timeout_at(end, listener.try_recv()).await {
            let closed = || sqlx::Error::Io(std::io::ErrorKind::ConnectionAborted.into());
            let notification = received.and_then(|it| it.ok_or_else(closed));
            let notification = notification.map_err(from_driver)?;
            // A pooler passes on the proofs of other clients while it lends us their session.
            if notification.channel() == own_channel {
                return Ok(true);
            }
            if let Some((owner, woken)) = parse(notification.payload())
                && let Some(wake) = self.wakers.lock().get(owner)
            {
                wake.send_replace(woken);
            }
        }
        Ok(false)
    }
}

/// The owner that a notification is for, and what it says.
fn parse(payload: &str) -> Option<(&str, Woken)> {
    let (owner, row) = payload.split_once(' ')?;
    let (token, serial) = row.split_once(' ')?;
    let (token, serial) = (
        stored_token(token.parse().ok()?).ok()?,
        serial.parse().ok()?,
    );
    let promoted = token.map(|token| Woken::Promoted { token, serial });
    Some((owner, promoted.unwrap_or(Woken::MayFit)))
}

async fn subscribe(listener: &mut PgListener, channel: &str) -> Result<()> {
    (within_proof_timeout(listener.listen(channel)).await?).map_err(from_driver)
}

async fn within_proof_timeout<T>(call: impl Future<Output = T>) -> Result<T> {
    let answer = timeout(PROOF_TIMEOUT, call).await;
    answer.map_err(|_| fencelock_core::Error::silence(PROOF_TIMEOUT))
}

struct Subscription {
    waiters: Arc<Waiters>,
    owner: String,
    woken: watch::Receiver<Woken>,
    is_listening: watch::Receiver<bool>,
    is_far: bool,
}

impl Subscription {
    fn set_far(&mut self, is_far: bool) {
        if std::mem::replace(&mut self.is_far, is_far) != is_far {
            self.waiters.count.send_modify(|count| match is_far {
                true => count.far += 1,
                false => count.far -= 1,
            });
        }
    }
}

#[async_trait]
impl Waiter for Subscription {
    /// Whenever the listener changes, a notification may have been missed, so it polls once.
    async fn wait(&mut self, _: Option<OwnerId>, turns: u32) -> Woken {
        self.set_far(turns >= FAR || self.is_far && turns > NEAR);
        if !*self.is_listening.borrow() {
            return Woken::Unknown;
        }
        tokio::select! {
            biased;
            Ok(()) = self.woken.changed() => *self.woken.borrow_and_update(),
            _ = self.is_listening.changed() => Woken::MayHaveMissed,
            () = sleep(SLOW_POLL) => Woken::MayHaveMissed,
        }
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        self.waiters.wakers.lock().remove(&self.owner);
        self.set_far(false);
        self.waiters.count.send_modify(|count| count.all -= 1);
    }
}

#[test]
fn only_a_notification_with_a_token_promotes() {
    let (token, serial) = (fencelock_core::Token::new(7).unwrap(), 2);
    let promoted = Woken::Promoted { token, serial };
    assert_eq!(parse("ab 7 2"), Some(("ab", promoted)));
    assert_eq!(parse("ab 0 2"), Some(("ab", Woken::MayFit)));
    assert_eq!(parse("ab"), None);
}
