//! The options that `fencelock run` and `fencelock cron` share.

use std::time::Duration;

use crate::duration;

#[derive(clap::Args)]
pub(crate) struct Hold {
    /// How long the lock outlives a holder that dies or is cut off
    #[arg(long, value_name = "TIME", value_parser = duration::parse, default_value = "30s")]
    pub(crate) ttl: Duration,

    /// What status and jobs show as the holder [default: host:pid]
    #[arg(long, value_name = "TEXT")]
    pub(crate) label: Option<String>,
}
