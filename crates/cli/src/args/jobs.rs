//! The options of `fencelock cron` and `fencelock jobs`.

use std::ffi::OsString;
use std::time::{Duration, SystemTime};

use clap::{ValueHint, value_parser};

use super::hold::Hold;
use crate::{duration, instant};

#[derive(clap::Args)]
pub(crate) struct Cron {
    /// Read the expression in this IANA zone, such as Europe/Berlin [default: UTC]
    #[arg(
        long,
        visible_alias = "time-zone",
        alias = "timezone",
        value_name = "ZONE"
    )]
    pub(crate) tz: Option<String>,

    /// Skip an occurrence that cannot start within this time
    #[arg(long, value_name = "TIME", value_parser = duration::parse)]
    pub(crate) deadline: Option<Duration>,

    /// Repeat a run that fails or loses the lock up to N times, after 1s, 2s, 4s and so on
    #[arg(long, value_name = "N", default_value_t = 0)]
    pub(crate) retries: u32,

    #[command(flatten)]
    pub(crate) hold: Hold,

    /// Report each run's start on stderr
    #[arg(short, long)]
    pub(crate) verbose: bool,

    /// Only print the next N occurrences, in UTC, without asking a server
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=100_000))]
    pub(crate) next: Option<u32>,

    /// Print those after this instant, such as 2027-03-27T00:00:00Z [default: now]
    #[arg(long, value_name = "INSTANT", value_parser = instant::parse, requires = "next")]
    pub(crate) from: Option<SystemTime>,

    /// The job's name, which is also its lock's: 1 to 255 bytes
    pub(crate) name: String,

    /// In quotes: five fields as in crontab(5), six with the second first, or a name such as @daily
    pub(crate) expression: String,

    /// The program and its arguments
    #[arg(last = true, required_unless_present = "next", value_hint = ValueHint::CommandName)]
    pub(crate) command: Vec<OsString>,
}

#[derive(clap::Args)]
pub(crate) struct Jobs {
    /// Only these jobs
    #[arg(value_name = "NAME")]
    pub(crate) names: Vec<String>,

    /// Exit with 1 if a job is overdue, its last run failed, or a named one is unknown
    #[arg(long)]
    pub(crate) check: bool,

    /// Print a JSON array
    #[arg(long)]
    pub(crate) json: bool,

    /// Take the named jobs, which have been retired, off the list
    #[arg(long, requires = "names", conflicts_with_all = ["check", "json"])]
    pub(crate) forget: bool,
}
