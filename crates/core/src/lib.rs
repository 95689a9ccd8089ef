//! The core of fencelock: fair, fenced distributed locks on a server that you already run.
//!
//! Start at [`Locks`]. This crate has no driver: `fencelock` and each backend crate re-export it,
//! so depend on one of those. Only a [`backend`] depends on this one.
//!
//! ```
//! # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # async fn bill(_: fencelock_core::Token) -> std::io::Result<u32> { Ok(7) }
//! let locks = fencelock_core::Locks::in_memory();
//! let guard = locks.mutex("invoice:42").lock().await?;
//! let total = guard.run(|held| bill(held.token())).await?;
//! # assert_eq!(total, 7); Ok(()) }
//! ```

mod acquire;
pub mod backend;
mod claim;
mod client;
mod clock;
mod error;
mod finish;
mod guard;
mod handles;
mod held;
mod hold;
mod limits;
mod locks;
mod markers;
mod memory;
mod operator;
mod queue;
mod reclaim;
mod renewal;
mod retry;
mod run_error;
mod schedule;
mod settings;
mod status;
#[doc(hidden)]
pub mod support;
mod telemetry;
mod token;

pub use self::error::{Error, ErrorKind, Result};
pub use self::guard::Guard;
pub use self::handles::{Election, Leader, Mutex, OncePer, Outcome, PeriodRun, RwLock, Semaphore};
pub use self::held::Held;
pub use self::locks::Locks;
pub use self::memory::{InMemory, OtherHolder};
pub use self::operator::ForceRelease;
pub use self::run_error::RunError;
pub use self::settings::{Finding, Verdict};
pub use self::status::{Holder, Mode, Status};
pub use self::token::Token;
