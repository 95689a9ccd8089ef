//! From a grant to its end: the deadline, renewal, and taking back a lease that the server forgot.

mod active_lease;
mod backlog;
mod reclaim;
mod registry;
mod renewal;
mod setbacks;
mod term;
mod timers;

pub(crate) use self::active_lease::ActiveLease;
pub(super) use self::registry::Registry;
pub(crate) use self::renewal::extend;
pub(crate) use self::setbacks::Setbacks;
pub(super) use self::timers::Timers;
