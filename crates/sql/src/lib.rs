//! The lease ledger that fencelock's SQL backends share. It depends on no driver.
//!
//! 1. An acquisition is one row under the key `(name, owner)`. A row with a token holds the lock,
//!    and the name's other rows are its queue.
//! 2. **Lock** raises the name's token counter and writes the row, in one commit. The counter stays
//!    locked until then, so grants take turns. The row gets the token only if no conflicting row is
//!    ahead, and the recovery record still describes this server. A waiter repeats the step.
//! 3. **Renewal** updates, and **release** deletes, the owner's own row. Where others wait, the
//!    release also raises the counter and gives the next one its token, in the same commit.
//! 4. A row **expires** by the server's clock, but counts until somebody deletes it. That delete and
//!    a renewal need the same row lock, so exactly one of them wins.
//! 5. Concurrent calls share one [`Script`], which the server runs to its `COMMIT` without the
//!    client. So a frozen client holds up nobody, and the ledger keeps nothing in a session.
//!
//! A backend implements [`dialect`], opens a [`Database`] and passes its calls to a [`Ledger`]. Users
//! depend on a backend's crate instead: this one may change in any release.

pub mod dialect;

mod batch;
mod call;
mod database;
mod draws;
mod granted;
mod jobs;
mod lease;
mod ledger;
mod operator;
mod pace;
mod pool;
mod queue;
mod record;
mod script;
mod sweep;
mod waiting;
mod writes;

pub use crate::database::Database;
pub use crate::granted::GrantedRow;
pub use crate::lease::CommittedLease;
pub use crate::ledger::Ledger;
pub use crate::operator::{Occupants, PAGE};
pub use crate::pool::{Connection, IDLE_LIMIT, Pool};
pub use crate::queue::Queue;
pub use crate::record::RELOAD_GAP;
pub use crate::script::{Replies, Reply, Row, Script, stored_token, unexpected};

/// The id of one acquisition.
pub type OwnerId = [u8; 16];
