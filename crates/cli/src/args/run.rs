//! The options of `fencelock run`.

use std::ffi::OsString;
use std::io::{self, IsTerminal};
use std::time::Duration;

use clap::ValueHint;

use super::hold::Hold;
use crate::{duration, exit};

#[derive(clap::Args)]
pub(crate) struct Run {
    /// Do not wait for the lock
    #[arg(short, long, visible_alias = "nb", aliases = ["nonblocking", "no-wait"])]
    #[arg(conflicts_with = "wait")]
    nonblock: bool,

    /// Wait at most this long for the server and the lock, such as 0.3, 90s or 1m30s
    #[arg(short, long, visible_alias = "timeout", value_name = "TIME")]
    #[arg(value_parser = duration::parse)]
    pub(crate) wait: Option<Duration>,

    /// The exit status if the lock is busy
    #[arg(short = 'E', long, value_name = "CODE", default_value_t = exit::BUSY)]
    pub(crate) conflict_exit_code: u8,

    /// Take a read lock
    #[arg(short, long, group = "mode")]
    pub(crate) shared: bool,

    /// Take the lock alone, which is the default
    #[arg(short = 'x', short_alias = 'e', long, group = "mode")]
    exclusive: bool,

    /// Take one of N permits
    #[arg(long, value_name = "N", group = "mode")]
    pub(crate) permits: Option<u32>,

    /// Skip, with status 0, if this period has had its run
    ///
    /// Periods follow the server's clock, and 1d begins at midnight UTC.
    #[arg(long, value_name = "PERIOD", value_parser = duration::parse)]
    #[arg(conflicts_with_all = ["shared", "permits"])]
    pub(crate) once_per: Option<Duration>,

    /// Begin each period this much later
    ///
    /// With --once-per 1d, an offset of 3h begins it at 03:00 UTC.
    #[arg(long, value_name = "TIME", value_parser = duration::parse, requires = "once_per")]
    pub(crate) offset: Option<Duration>,

    /// Let another try in the same period if a run fails or loses the lock
    ///
    /// By default a run spends its period however it ends.
    #[arg(long, requires = "once_per")]
    pub(crate) retry_failed: bool,

    #[command(flatten)]
    pub(crate) hold: Hold,

    /// Report a long wait, a busy lock, the grant and a skipped period on stderr
    #[arg(short, long)]
    pub(crate) verbose: bool,

    /// The lock's name: 1 to 255 bytes
    pub(crate) name: String,

    /// The program and its arguments
    #[arg(last = true, required = true, value_hint = ValueHint::CommandName)]
    pub(crate) command: Vec<OsString>,
}

impl Run {
    /// How long to wait for the lock.
    pub(crate) fn longest_wait(&self) -> Duration {
        match self.wait {
            Some(wait) => wait,
            None if self.nonblock => Duration::ZERO,
            None => Duration::MAX,
        }
    }

    /// Whether to say that the lock is waited for or busy. Under cron, each line would be a mail.
    pub(crate) fn reports_waits(&self) -> bool {
        self.verbose || io::stderr().is_terminal()
    }
}
