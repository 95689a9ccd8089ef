//! What the fences for MySQL's and PostgreSQL's rows share: keys, names and refusals.
//!
//! Users depend on a fence's own crate, which re-exports [`Key`]. The rest may change in any release.

pub mod commit;

mod driver;
mod key;
mod table;

pub use crate::driver::diagnose_usage;
pub use crate::key::Key;
pub use crate::table::Table;
