//! The command line. Its doc comments are the text of `--help` and of the man page.

mod hold;
mod jobs;
mod run;

use clap::error::{ContextKind, ContextValue, ErrorKind};
use clap::{Parser, Subcommand};
use clap_complete::Shell;
use fencelock::backend::kit::redact_url;
use fencelock::{BackendKind, Token};

pub(crate) use self::jobs::{Cron, Jobs};
pub(crate) use self::run::Run;
use crate::exit::{self, Failure};
use crate::output::shorten;
use crate::servers::Servers;

/// Distributed locks on MySQL, PostgreSQL, Redis or ZooKeeper: flock(1) across machines
#[derive(Parser)]
#[command(name = "fencelock", version, after_help = exit::STATUSES)]
pub(crate) struct Args {
    #[arg(long, global = true, env = "FENCELOCK_URL", hide_env_values = true)]
    #[arg(display_order = 100, help = url_help())]
    url: Option<String>,

    /// The new server, during a move: every lock is then taken on both
    #[arg(
        long,
        global = true,
        env = "FENCELOCK_ALSO_URL",
        hide_env_values = true
    )]
    #[arg(display_order = 101, value_name = "URL")]
    also_url: Option<String>,

    #[command(subcommand)]
    pub(crate) command: Command,
}

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Run a command while holding a lock
    ///
    /// The command runs directly, not through a shell, with FENCELOCK_NAME and
    /// FENCELOCK_TOKEN set. It never outlives the lock: it and its descendants get TERM
    /// and then KILL before the lease ends, even if fencelock is killed or stopped.
    #[command(after_help = exit::STATUSES, allow_negative_numbers = true, verbatim_doc_comment)]
    Run(Run),
    /// Run a command on a schedule, on one of the hosts that run this
    ///
    /// Each occurrence starts at most once, by the server's clock, as under `run` and with
    /// FENCELOCK_SCHEDULED_FOR set. After downtime only the latest one runs. TERM ends this
    /// after the run in progress, and a second TERM is passed on to the command.
    #[command(verbatim_doc_comment)]
    Cron(Cron),
    /// Show each scheduled job, its last run and its next
    Jobs(Jobs),
    /// Show who holds a lock
    Status {
        /// The lock's name
        name: String,
        /// Print a JSON object
        #[arg(long)]
        json: bool,
    },
    /// Show the locks that are held
    List {
        /// Only the names that start with this
        prefix: Option<String>,
        /// Print a JSON array
        #[arg(long)]
        json: bool,
    },
    /// Take a lock away from its holders
    ///
    /// Until a holder's next renewal tells it, only the token protects the data.
    Break(Break),
    /// Check the server's settings and try one lock
    Doctor {
        /// Print a JSON array
        #[arg(long)]
        json: bool,
    },
    /// Print the SQL that creates the tables: MySQL's, unless the URL is PostgreSQL's
    ///
    /// They are those of the URL's backend or, without a URL, of both MySQL backends.
    Schema,
    /// Print a shell's completion script
    Completions {
        /// The shell
        #[arg(ignore_case = true)]
        shell: Shell,
    },
    /// Print the man page
    Man,
}

#[derive(clap::Args)]
pub(crate) struct Break {
    /// The lock's name
    pub(crate) name: String,

    /// Break only the grant with this token, so that its successor is safe
    #[arg(long, value_name = "N", value_parser = parse_token)]
    pub(crate) token: Option<Token>,

    /// Also remove what fencelock did not write: on Redis, any data of this name
    #[arg(long)]
    pub(crate) force: bool,

    /// Print a JSON object
    #[arg(long)]
    pub(crate) json: bool,
}

impl Args {
    /// Parses the command line, or exits with help or a usage error.
    pub(crate) fn read() -> Self {
        Self::try_parse().unwrap_or_else(|error| safe_to_print(with_tip(error)).exit())
    }

    pub(crate) fn servers(&self) -> Result<Servers<'_>, Failure> {
        let is_set = |url: &&str| !url.trim().is_empty();
        let url = self.url.as_deref().filter(is_set).ok_or_else(|| {
            let message = "no server is named; pass --url or set FENCELOCK_URL";
            Failure::new(exit::USAGE, message)
        })?;
        let also_url = self.also_url.as_deref().filter(is_set);
        Ok(Servers { url, also_url })
    }
}

/// The library's error would quote the text, which [`safe_to_print`] could not reach.
fn parse_token(text: &str) -> Result<Token, String> {
    let advice = |_| format!("give a whole number from 0 to {}", i64::MAX);
    text.parse().map_err(advice)
}

fn url_help() -> String {
    let schemes = BackendKind::ALL.iter().map(|kind| kind.scheme());
    let schemes = schemes.collect::<Vec<_>>().join("://, ");
    format!("The server: {schemes}://. The variable keeps a password out of ps")
}

/// `flock(1)` takes its command without `--`, or after `-c`, and clap's own tip for those misleads.
fn with_tip(mut error: clap::Error) -> clap::Error {
    let usage = error.get(ContextKind::Usage).map(ToString::to_string);
    if error.kind() == ErrorKind::UnknownArgument
        && error.get(ContextKind::SuggestedArg).is_none()
        && let Some(usage) = usage.filter(|usage| usage.contains("-- <COMMAND>"))
    {
        let tip = match usage.contains("<EXPRESSION>") {
            true => {
                "the expression goes in quotes, as in: fencelock cron report '30 2 * * *' -- ./report"
            }
            false => "the command goes after --, as in: fencelock run backup -- sh -c 'date; ls'",
        };
        let tip = ContextValue::StyledStrs(vec![tip.into()]);
        error.insert(ContextKind::Suggested, tip);
    }
    error
}

/// clap quotes the argument that it refuses, which may be huge, or a URL in the wrong place.
fn safe_to_print(mut error: clap::Error) -> clap::Error {
    use ContextKind::{InvalidArg, InvalidSubcommand, InvalidValue, Suggested};
    for kind in [InvalidArg, InvalidSubcommand, InvalidValue] {
        let Some(ContextValue::String(text)) = error.get(kind) else {
            continue;
        };
        let shown = match text.contains("://") || text.contains('@') {
            true => shorten(&redact_url(text)),
            false => shorten(text),
        };
        if shown != *text {
            error.insert(kind, ContextValue::String(shown));
            error.remove(Suggested);
        }
    }
    error
}
