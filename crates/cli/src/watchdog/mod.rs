//! Keeps the command from outliving the lock, whatever happens to the holder.
//!
//! ```text
//! fencelock (the holder)      the caller's process group: takes, renews and releases the lock
//! └─ lock-watchdog            a group of its own: knows the deadline, signals and reaps
//!    └─ lock-gate → COMMAND   a group of its own: waits, then becomes the command
//! ```
//!
//! All three exist before the lock is asked for. Once it is granted, the holder sends the deadline
//! to the watchdog and only then opens the gate, so the command never runs unwatched. A holder that
//! stops sends no later deadline, and one that dies closes its socket. If the watchdog dies, the
//! holder adopts its children and kills them.
//!
//! A command that exits by itself takes only its group with it, so a daemon that it started lives
//! on. Every other end reaches all its [`descendants`].
//!
//! Only the watchdog sends the group signals: as the parent it knows that the number still means
//! the same group, which a holder that was stopped for an hour does not. The caller's stdin, stdout
//! and stderr go from the holder straight to the gate, so the watchdog keeps none of them open.

mod descendants;
mod gate;
mod group;
mod handle;
mod process;
mod protocol;
mod timetable;
mod watch;

pub(crate) use self::gate::wait_at_gate;
pub(crate) use self::handle::{Event, Watchdog};
pub(crate) use self::protocol::{ENDING_SIGNALS, Ending, Lease};
pub(crate) use self::watch::watch;
