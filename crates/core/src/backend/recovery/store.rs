use async_trait::async_trait;

use super::{Draft, Reading, Record};
use crate::Result;
use crate::clock::Clock;

/// Where a backend keeps the [`Record`] of one server, and how it tells that the server changed.
///
/// The calls are made one at a time unless a runtime stalls in one, and are dropped after 5 s.
#[async_trait]
pub trait RecordStore: Send + Sync + 'static {
    /// Reads the record from the primary, as every earlier `replace` left it.
    ///
    /// Holders trust their locks for a [`HORIZON`](crate::backend::kit::HORIZON) from when this call began. So it must fail
    /// unless the server was still the only primary then, give or take two seconds.
    async fn read(&self) -> Result<Reading>;

    /// Stores `new`, [stamped](Draft::stamped) with the server's clock, if the record is still `old`,
    /// in one atomic step. Otherwise it does nothing, which is no error.
    ///
    /// The server must not be able to forget between the stamp and the write, however late or often
    /// the request arrives. So read the clock in that step, and not in an earlier request.
    async fn replace(&self, old: Option<&Record>, new: &Draft) -> Result<()>;

    /// As [`Backend::clock`](crate::backend::Backend::clock).
    fn clock(&self) -> Clock {
        Clock::System
    }
}
