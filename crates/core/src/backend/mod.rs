//! What a backend implements. Users of locks need nothing from here.
//!
//! The core decides and a backend speaks. Timeouts, retries, renewal, the holder's deadline, the
//! queue inside the process and the clean-up after a cancel are the core's. A backend turns each
//! call into its server's protocol, once, and reports what the server said.
//!
//! Three rules cover every method:
//!
//! - **Any call can be dropped at any await**, which is how the core times it out. The next call
//!   must work whatever the dropped one did, and must not wait for ever behind a silent link.
//! - **An error means "unknown".** The core repeats a call whose error
//!   [is transient](crate::ErrorKind::is_transient), and reports any other at once.
//! - **Only the server's clock decides expiry.**
//!
//! [`Backend::lease`] and three methods of [`Lease`] make a working mutex. For fairness, the server
//! must keep a first-come queue of the requests that [wait](Request::waits), whose places expire
//! after their ttl. A backend that keeps connections also needs [`Backend::close`], and one
//! whose server can lose acknowledged writes needs a [`Recovery`]. The crate
//! `fencelock-conformance` holds it to the contract.
//!
//! ```
//! use std::time::Duration;
//!
//! use fencelock_core::backend::{Attempt, Backend, Grant, Lease, Owner, Request, async_trait};
//! use fencelock_core::{Error, ErrorKind, Mode, Result, Token};
//! # #[derive(Clone)] struct Server;
//! # impl Server {
//! #     async fn take_or_queue(&self, _: &str, _: Owner, _: Duration, _: bool) -> Result<Option<Token>> { Ok(None) }
//! #     async fn prolong(&self, _: &str, _: Owner, _: Duration) -> Result<bool> { Ok(true) }
//! #     async fn free(&self, _: &str, _: Owner) -> Result<bool> { Ok(true) }
//! #     async fn disconnect(&self) {}
//! # }
//!
//! struct Mine(Server);
//! struct MyLease(Server, Request);
//!
//! #[async_trait]
//! impl Backend for Mine {
//!     fn name(&self) -> &'static str {
//!         "mine"
//!     }
//!
//!     fn lease(&self, request: Request) -> Result<Box<dyn Lease>> {
//!         if request.mode() != Mode::Exclusive {
//!             return Err(Error::new(ErrorKind::Unsupported, "only the mutex is offered"));
//!         }
//!         Ok(Box::new(MyLease(self.0.clone(), request)))
//!     }
//!
//!     async fn close(&self) {
//!         self.0.disconnect().await;
//!     }
//! }
//!
//! #[async_trait]
//! impl Lease for MyLease {
//!     async fn acquire(&mut self) -> Result<Attempt> {
//!         let Self(server, request) = self;
//!         let (name, owner, ttl) = (request.name(), request.owner(), request.ttl());
//!         Ok(match server.take_or_queue(name, owner, ttl, request.waits()).await? {
//!             Some(token) => Attempt::Granted(Grant::new(token, ttl)),
//!             None => Attempt::Busy { retry_in: Some(Duration::from_millis(20)) },
//!         })
//!     }
//!
//!     async fn renew(&mut self, ttl: Duration) -> Result<Option<Duration>> {
//!         Ok(self.0.prolong(self.1.name(), self.1.owner(), ttl).await?.then_some(ttl))
//!     }
//!
//!     async fn release(&mut self) -> Result<bool> {
//!         self.0.free(self.1.name(), self.1.owner()).await
//!     }
//! }
//! ```

mod marker;
mod recovery;
mod request;
mod revocation;

use std::any::Any;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

/// The attribute that both traits are implemented with.
pub use async_trait::async_trait;

pub use self::marker::Marker;
pub(crate) use self::recovery::Dependant;
pub use self::recovery::{Epoch, Reading, Record, RecordStore, Recovery};
pub use self::request::{Owner, Request};
pub use self::revocation::Revocation;
pub use crate::clock::Clock;
pub use crate::limits::HORIZON;
use crate::{Error, Finding, Holder, Result, Status, Token};

/// A server that grants locks.
///
/// The core validates every name before it calls: 1 to 255 bytes, to be compared byte for byte.
#[async_trait]
pub trait Backend: Any + Send + Sync {
    /// A short fixed name for logs and metrics, such as `redis-lua`.
    fn name(&self) -> &'static str;

    /// Prepares one acquisition. It does no I/O, so the core owns the clean-up before anything is
    /// sent.
    ///
    /// # Errors
    ///
    /// [`Unsupported`](crate::ErrorKind::Unsupported) for a mode, and
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) for a name, that it cannot honour.
    fn lease(&self, request: Request) -> Result<Box<dyn Lease>>;

    /// Who holds `name` now. Expired holders are left out.
    async fn status(&self, name: &str) -> Result<Status> {
        Err(Error::unsupported(self.name(), "status").with_name(name))
    }

    /// One page of the held locks whose names start with `prefix`, from a cursor that an earlier
    /// page gave. A page may be empty and still have a successor.
    async fn list(&self, _prefix: &str, _cursor: Option<&str>) -> Result<Page> {
        Err(Error::unsupported(self.name(), "list"))
    }

    /// Takes `name` away from its holders, lets the next waiter in, and returns who lost it.
    async fn force_release(&self, name: &str, _scope: BreakScope) -> Result<Vec<Holder>> {
        Err(Error::unsupported(self.name(), "force_release").with_name(name))
    }

    /// Reads the server's clock and the marker of `name`, as every earlier
    /// [`raise_marker`](Self::raise_marker) left it.
    async fn marker(&self, name: &str) -> Result<Marker> {
        Err(Error::unsupported(self.name(), "once_per").with_name(name))
    }

    /// Raises the marker of `name` to `at`, in one atomic step that never lowers it.
    ///
    /// The marker is kept to the microsecond, apart from the lock of that name. It outlives this
    /// client, stays until `keep_until` on the server's clock, and is removed some time after.
    async fn raise_marker(
        &self,
        name: &str,
        _at: SystemTime,
        _keep_until: SystemTime,
    ) -> Result<()> {
        Err(Error::unsupported(self.name(), "once_per").with_name(name))
    }

    /// Reports each server setting that bears on the contract.
    async fn check_settings(&self) -> Result<Vec<Finding>> {
        Ok(Vec::new())
    }

    /// The recovery of the shard that has `name` now. It does no I/O. The default is for a backend
    /// with at most one.
    fn recovery(&self, _name: &str) -> Option<Recovery> {
        self.recoveries().pop()
    }

    /// Every recovery that the backend has made. The default is for a server that never forgets.
    fn recoveries(&self) -> Vec<Recovery> {
        Vec::new()
    }

    /// Closes the connections. The core calls it once no lease is left.
    async fn close(&self) {}

    /// The clock on which holders count their deadlines.
    fn clock(&self) -> Clock {
        Clock::System
    }
}

/// The server's side of one acquisition, from first request to release.
///
/// The core makes one call at a time. Per [`Locks`](crate::Locks) and name, one lease at a time
/// waits; the other waiters queue in the core.
///
/// The core drops a lease once [`release`](Self::release) has answered, or has gone unanswered for
/// a whole ttl. If the server would not expire by itself what is left then, `Drop` must see to it.
#[async_trait]
pub trait Lease: Any + Send {
    /// Takes the lock or, if the request [waits](Request::waits), keeps a place in the queue for at
    /// least one ttl. It answers promptly and never overtakes a live waiter.
    ///
    /// The core repeats it at least every third of the ttl while it waits, and after any doubt. If
    /// this owner has the lock already, the answer is the same token, and the ttl starts again.
    /// One that reaches the server after its own release may take the lock, which then expires.
    async fn acquire(&mut self) -> Result<Attempt>;

    /// Resolves when the lock may have come free: a hand-off, a watch or a blocked statement. A
    /// backend that polls leaves it out, and says when to come back in [`Attempt::Busy`].
    ///
    /// `None` makes the core call [`acquire`](Self::acquire) at once, so it must not be returned
    /// in a tight loop. Return `Some` only for a grant that the server made *after* it received
    /// the latest `acquire`, because the holder's deadline counts from that call.
    async fn wait(&mut self) -> Option<Grant> {
        std::future::pending().await
    }

    /// Makes the lease last `ttl` from now, if this owner still has it. `Some` is how long it
    /// lasts at least, from when the server got the request; `None` says that the lock is lost.
    ///
    /// Where requests can arrive out of order, neither this nor a repeated `acquire` may shorten
    /// the lease: a late one would undo a longer extension.
    ///
    /// A server whose record is not of the lease's [`Epoch`] must not confirm it. After `None`,
    /// the core finds out whether the lease was forgotten, and then calls `reclaim`.
    async fn renew(&mut self, ttl: Duration) -> Result<Option<Duration>>;

    /// Moves a granted lease to a new `epoch`, and answers as [`renew`](Self::renew) does. It is one
    /// atomic step, which fails with a transient error unless the record is of that epoch.
    ///
    /// If the server lacks the lease and the epoch [restores leases](Epoch::restores_leases), it
    /// is written back with its token, and later tokens are greater. Of leases that conflict, the
    /// one with the greater token stays: the other was released before the server went back.
    async fn reclaim(&mut self, _epoch: &Epoch, _ttl: Duration) -> Result<Option<Duration>> {
        Ok(None)
    }

    /// Gives up the lock or the place in the queue, from any state: unsent, queued, held or
    /// unknown. The answer is whether this owner held the lock until now; the core ignores
    /// that answer when it repeats a release.
    async fn release(&mut self) -> Result<bool>;

    /// Releases this exclusive grant and, if the backend can do so in the same round trip, makes the first
    /// [`acquire`](Self::acquire) of `next`: a fresh lease of this backend on the same name.
    ///
    /// Waiters already queued on the server still go first. After an error, the core carries on
    /// with `release` on this lease and `acquire` on `next`.
    async fn hand_over(&mut self, _next: &mut dyn Lease) -> Result<(bool, Option<Attempt>)> {
        Ok((self.release().await?, None))
    }
}

/// The server's answer to [`Lease::acquire`].
#[derive(Debug)]
#[non_exhaustive]
pub enum Attempt {
    /// This owner holds the lock.
    Granted(Grant),
    /// Another holds the lock, or is ahead in the queue.
    Busy {
        /// When to ask again if [`Lease::wait`] stays silent, such as when the holder's lease runs
        /// out. `None` leaves it to the core's heartbeat.
        retry_in: Option<Duration>,
    },
}

/// A lock that the server has granted.
#[derive(Debug)]
pub struct Grant {
    pub(crate) token: Token,
    pub(crate) ttl: Duration,
    pub(crate) epoch: Option<Epoch>,
    pub(crate) revocation: Option<Revocation>,
    pub(crate) attachment: Option<Arc<dyn Any + Send + Sync>>,
}

impl Grant {
    /// A grant that no other owner can get for `ttl`, counted from when the server made it.
    pub fn new(token: Token, ttl: Duration) -> Self {
        Self {
            token,
            ttl,
            epoch: None,
            revocation: None,
            attachment: None,
        }
    }

    /// Says under which epoch the server made the grant. The holder then trusts it only while
    /// that epoch is confirmed, and reclaims it under the next.
    #[must_use]
    pub fn under(mut self, epoch: Epoch) -> Self {
        self.epoch = Some(epoch);
        self
    }

    /// Lets the backend report a loss between renewals.
    #[must_use]
    pub fn revoked_by(mut self, revocation: Revocation) -> Self {
        self.revocation = Some(revocation);
        self
    }

    /// Attaches a value that the backend's own API finds again with
    /// [`Held::attachment`](crate::Held::attachment).
    #[must_use]
    pub fn with_attachment(mut self, attachment: Arc<dyn Any + Send + Sync>) -> Self {
        self.attachment = Some(attachment);
        self
    }

    /// The fencing token.
    pub fn token(&self) -> Token {
        self.token
    }

    /// The ttl granted.
    pub fn ttl(&self) -> Duration {
        self.ttl
    }
}

/// Which holders [`Backend::force_release`] removes. The default is every fencelock holder.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct BreakScope {
    /// Only the grant with this token.
    pub token: Option<Token>,
    /// Also what fencelock did not write. Without it, a backend on which that could be the user's
    /// data refuses with [`ErrorKind::ForeignData`](crate::ErrorKind::ForeignData).
    pub foreign: bool,
}

impl BreakScope {
    /// Whether `holder` is one of those to remove. Whether it is foreign is the backend's to judge.
    pub fn covers(&self, holder: &Holder) -> bool {
        self.token.is_none() || self.token == holder.token
    }
}

/// One answer of [`Backend::list`].
#[derive(Debug)]
#[non_exhaustive]
pub struct Page {
    /// The held locks on this page.
    pub locks: Vec<Status>,
    /// The cursor of the next page, if there is one.
    pub next: Option<String>,
}

impl Page {
    /// A page, and the cursor of its successor.
    pub fn new(locks: Vec<Status>, next: Option<String>) -> Self {
        Self { locks, next }
    }
}
