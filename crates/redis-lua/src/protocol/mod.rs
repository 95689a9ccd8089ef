//! What the locks keep in Redis, and the scripts that change it. The crate's own page has the
//! protocol in ten lines.

mod answer;
mod deployment;
mod fence;
mod inbox;
mod jobs;
mod keys;
mod lease;
mod lock;
pub(crate) mod marker;
pub(crate) mod operator;
mod place;
mod recovery;
mod scripts;
pub(crate) mod settings;

pub(crate) use self::deployment::Deployment;
pub use self::fence::FencedKey;
pub(crate) use self::jobs::Jobs;
pub(crate) use self::keys::check_unmarked;
pub(crate) use self::lease::RedisLease;
pub(crate) use self::lock::Lock;
