use std::any::Any;
use std::fmt;
use std::future::poll_fn;
use std::marker::PhantomData;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::{Duration, SystemTime};

use super::leases::Leases;
use super::reentry;
use crate::engine::ActiveLease;
use crate::{Error, Result, Token};

/// A view of a [`Guard`](crate::Guard) for the work that runs under it.
///
/// It is cheap to clone, and keeps nothing held: once the guard is released or dropped, it reports
/// the lock as lost.
pub struct Held<N = One> {
    /// At least one.
    pub(super) leases: Leases,
    period_start: Option<SystemTime>,
    names: PhantomData<fn() -> N>,
}

/// Marks a [`Held`], a guard or a mutex of one name, which has one token.
#[derive(Clone, Copy, Debug)]
pub enum One {}

/// Marks a [`Held`], a guard or a mutex from [`Locks::all`](crate::Locks::all).
///
/// Each of its names has a token of its own, so it has `token_of` and no `token`:
///
/// ```compile_fail,E0599
/// # async fn transfer(locks: fencelock_core::Locks) -> fencelock_core::Result<()> {
/// let token = locks.all(["account:9", "account:4"]).lock().await?.token();
/// # Ok(()) }
/// ```
#[derive(Clone, Copy, Debug)]
pub enum Several {}

impl Held {
    /// The fencing token.
    pub fn token(&self) -> Token {
        self.leases[self.leases.len() - 1].token
    }

    /// In the work of a job, the start of the period that it runs for.
    pub fn period_start(&self) -> Option<SystemTime> {
        self.period_start
    }

    pub(super) fn for_period(mut self, start: SystemTime) -> Self {
        self.period_start = Some(start);
        self
    }
}

impl<N> Held<N> {
    pub(super) fn new(leases: Leases) -> Self {
        Self {
            leases,
            period_start: None,
            names: PhantomData,
        }
    }

    /// Runs `work` as work under this lock, which therefore cannot
    /// [wait for itself](crate::ErrorKind::AlreadyHeld). [`Guard::run`](crate::Guard::run) does that
    /// and more, so this is for a guard that you keep yourself.
    pub async fn enclose<T>(&self, work: impl Future<Output = T>) -> T {
        reentry::under(&self.leases, work).await
    }

    /// The lock's name; with several, the first in byte order.
    pub fn name(&self) -> &str {
        &self.leases[0].request.name
    }

    /// The fencing token of one of several names.
    pub fn token_of(&self, name: &str) -> Option<Token> {
        self.leases.of_name(name).last().map(|lease| lease.token)
    }

    /// The ttl that the server really granted, which may differ from the one asked for.
    pub fn ttl(&self) -> Duration {
        self.leases
            .iter()
            .map(|lease| lease.ttl())
            .min()
            .unwrap_or_default()
    }

    /// Whether the lock is still held. Once false, it stays false.
    ///
    /// It turns false before the server can grant the lock to another. It asks no server and reads
    /// a clock that counts suspend, so it is right even when the runtime has stalled.
    pub fn is_held(&self) -> bool {
        self.leases.are_held()
    }

    /// How long [`is_held`](Self::is_held) stays true if the server is not heard from again. On a
    /// real server that is at most 30 s, whatever the ttl.
    pub fn time_left(&self) -> Duration {
        self.least(ActiveLease::time_left).unwrap_or_default()
    }

    /// How long the lease lasts unless it is renewed or extended, given a server that can be
    /// reached. It says when a fixed lease needs extending.
    pub fn lease_left(&self) -> Duration {
        self.least(ActiveLease::lease_left).unwrap_or_default()
    }

    /// Resolves once [`is_held`](Self::is_held) is false, to an error that names the cause.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future changes nothing.
    pub async fn lost(&self) -> Error {
        self.leases.ended().await
    }

    /// Fails unless the lock is still held. Call it just before a side effect.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> fencelock_core::Result<()> {
    /// # let held = &fencelock_core::Locks::in_memory().mutex("order:7").lock().await?;
    /// # async fn charge() {}
    /// held.check()?;
    /// charge().await;
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// [`Lost`](crate::ErrorKind::Lost), which names the cause.
    pub fn check(&self) -> Result<()> {
        self.leases.check()
    }

    /// For a backend's own API: what it [attached](crate::backend::Grant::with_attachment) to each
    /// grant, in the byte order of the names. `None` unless every name has a `T`.
    pub fn attachments<T: Any + Send + Sync>(&self) -> Option<Vec<Arc<T>>> {
        let attached = |lease: &Arc<ActiveLease>| lease.attachment.clone()?.downcast().ok();
        let names = self
            .leases
            .chunk_by(|a, b| a.request.name == b.request.name);
        let newest = |leases: &[_]| leases.iter().rev().find_map(attached);
        names.map(newest).collect()
    }

    /// For a backend's own API: whether a reentrant call has left one of the names with several
    /// guards, so that releasing this one would not end the hold.
    pub fn is_reentered(&self) -> bool {
        self.leases.iter().any(|lease| lease.has_several_guards())
    }

    /// Why renewals are failing, if the server or its driver has said so.
    pub fn renewal_failure(&self) -> Option<Error> {
        (self.leases.iter()).find_map(|lease| lease.reported_failure())
    }

    pub(crate) fn least(
        &self,
        time: impl Fn(&ActiveLease) -> Result<Duration>,
    ) -> Result<Duration> {
        let mut leases = self.leases.iter();
        leases.try_fold(Duration::MAX, |least, lease| Ok(time(lease)?.min(least)))
    }

    /// Polls `work` only while the lock is held, and leaves the lock as it is.
    ///
    /// # Errors
    ///
    /// [`Lost`](crate::ErrorKind::Lost), and the work is dropped.
    pub async fn while_held<T>(&self, work: impl Future<Output = T>) -> Result<T> {
        let (mut work, mut lost) = (pin!(work), pin!(self.lost()));
        poll_fn(|cx| {
            self.check()?;
            match work.as_mut().poll(cx) {
                Poll::Ready(output) => Poll::Ready(Ok(output)),
                Poll::Pending => lost.as_mut().poll(cx).map(Err),
            }
        })
        .await
    }
}

/// For code that takes views of one name and of several alike.
impl From<Held> for Held<Several> {
    fn from(held: Held) -> Self {
        Self::new(held.leases)
    }
}

impl<N> Clone for Held<N> {
    fn clone(&self) -> Self {
        Self {
            period_start: self.period_start,
            ..Self::new(self.leases.clone())
        }
    }
}

impl<N> fmt::Debug for Held<N> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Held")
            .field("name", &self.name())
            .field("token", &self.token_of(self.name()).map_or(0, Token::get))
            .field("is_held", &self.is_held())
            .finish_non_exhaustive()
    }
}
