use fencelock_core::backend::async_trait;
use fencelock_core::{Error, Result, Token};

use crate::{OwnerId, Replies, Script};

/// Opens sessions, and runs scripts on them.
#[async_trait]
pub trait Driver: Send + Sync + 'static {
    /// One connection. Dropping it closes it, which rolls its transaction back.
    type Session: Send + 'static;

    /// What error messages call the server.
    const SERVER: &'static str;

    /// A session on a writable, supported server that has the tables.
    async fn open(&self, purpose: Purpose) -> Result<Self::Session>;

    /// Sends `script` in one message, with whichever settings its transactions need, and gives one
    /// reply for each of its statements. The first statement that fails ends the script.
    async fn run(&self, session: &mut Self::Session, script: &Script) -> Result<Replies>;

    /// Ends a session in good order.
    async fn close(session: Self::Session);

    /// Makes the next [`open`](Self::open) check the tables again, as the server may be another.
    fn forget_server(&self);

    /// Whether the script gave way to another transaction or ran out of time, on a healthy server.
    fn is_contention(error: &Error) -> bool;

    /// Whether its whole transaction was rolled back, so that it can run again on the same session.
    fn is_deadlock(error: &Error) -> bool;

    /// The error for a server that says that it is read-only.
    fn read_only() -> Error;
}

/// What a session is opened for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    /// Short scripts. One such session stays open, so that a full server cannot keep out a renewal.
    Short,
    /// To wait or to hold, for which it stays with its borrower.
    Pinned,
}

/// How a waiter learns that an owner ahead of it has left.
pub trait WakeUps: Send + Sync + 'static {
    /// Called when `owner` has been refused, before it reads its queue. The result is dropped as its
    /// release is sent.
    fn join(&self, name: &str, owner: OwnerId) -> Box<dyn Waiter>;
}

/// One owner's part in the [`WakeUps`].
#[async_trait]
pub trait Waiter: Send {
    /// Waits a moment for `blocker` to leave, or for anyone if that is `None`. At least so many
    /// `turns` must end before its own begins.
    async fn wait(&mut self, blocker: Option<OwnerId>, turns: u32) -> Woken;
}

/// What a [`Waiter`] found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Woken {
    /// A committed [promotion](super::LeaseStatements::promote) has given the waiter's row a token.
    Promoted {
        /// That token.
        token: Token,
        /// The row's serial, which says which of the waiter's requests it came after.
        serial: u64,
    },
    /// Its turn may have come, so it asks for the lock.
    MayFit,
    /// The blocker is still there, and it waits again.
    StillBlocked,
    /// The same, but the blocker will wake nobody, so it pauses first.
    Unannounced,
    /// A wake-up may have been missed, so it reads the queue.
    MayHaveMissed,
    /// Nothing can be heard, so it pauses and then reads the queue.
    Unknown,
}
