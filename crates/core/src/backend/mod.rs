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
//! after their ttl. A backend that keeps connections also needs [`Backend::close`], one that offers
//! more than the mutex declares its [`Capabilities`], and one whose server can lose acknowledged
//! writes needs a [`Recovery`]. The [`kit`] has the parts that backends have in common, and the crate
//! `fencelock-conformance` holds a backend to the contract.
//!
//! ```
//! use std::time::Duration;
//!
//! use fencelock_core::backend::{
//!     Attempt, Backend, Grant, Lease, Owner, Release, Renewal, Request, async_trait,
//! };
//! use fencelock_core::{Result, Token};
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
//!     async fn renew(&mut self, ttl: Duration) -> Result<Renewal> {
//!         let found = self.0.prolong(self.1.name(), self.1.owner(), ttl).await?;
//!         Ok(Renewal::confirmed_if(found, ttl))
//!     }
//!
//!     async fn release(&mut self) -> Result<Release> {
//!         let found = self.0.free(self.1.name(), self.1.owner()).await?;
//!         Ok(Release::held_if(found))
//!     }
//! }
//! ```

mod capabilities;
mod jobs;
pub mod kit;
mod lease;
mod marker;
mod operator;
mod recovery;
mod request;
mod revocation;
mod server;

/// The attribute that the traits are implemented with.
pub use async_trait::async_trait;

pub use self::capabilities::Capabilities;
pub use self::jobs::{JobPage, JobStore};
pub use self::lease::{Attempt, Grant, HandOver, Lease, Release, Renewal};
pub use self::marker::Marker;
pub use self::operator::{BreakScope, Page};
pub(crate) use self::recovery::Dependant;
pub use self::recovery::{Draft, Epoch, Reading, Record, RecordStore, Recovery};
pub use self::request::{Owner, Request};
pub(crate) use self::revocation::Revocable;
pub use self::revocation::Revocation;
pub use self::server::Backend;
pub use crate::clock::Clock;
pub use crate::randomness::Randomness;
