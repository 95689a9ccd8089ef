use std::borrow::Cow;
use std::error::Error as StdError;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use crate::limits::FIRST_PAUSE;

/// The result of a call to a lock.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What happened, to which lock, and what to do next. Match on [`kind`](Self::kind).
#[derive(Clone, Debug)]
pub struct Error(Box<Details>);

#[derive(Clone, Debug)]
struct Details {
    kind: ErrorKind,
    message: Cow<'static, str>,
    name: Option<Box<str>>,
    source: Option<Arc<dyn StdError + Send + Sync>>,
    time_left: Option<Duration>,
}

/// The kinds of [`Error`]. "Held by another" is none of them: a `try_` call returns `Ok(None)`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The wait reached its own timeout.
    TimedOut,
    /// The lock was held and no longer is.
    Lost,
    /// The server is down, silent or not ready.
    Unreachable,
    /// The server's limit on connections, or the backend's own, is reached.
    OutOfConnections,
    /// The server is a replica, or otherwise refuses writes.
    ReadOnly,
    /// The handle's cap on local waiters is reached.
    TooManyWaiters,
    /// [`Locks::close`](crate::Locks::close) was called.
    Closed,
    /// A name, option or URL is out of range or malformed.
    InvalidInput,
    /// This backend, or this version of its server, does not offer the call.
    Unsupported,
    /// The server refused the credentials.
    Unauthenticated,
    /// The account lacks a right that the call needs.
    PermissionDenied,
    /// A database is missing, a table has the wrong shape, a certificate is not trusted, or a
    /// stored format is newer than this release.
    Misconfigured,
    /// The name is taken by data that is not a fencelock lock.
    ForeignData,
    /// The store refused a token, because it has seen a greater one. A later holder has taken over,
    /// and what was done before the refusal may have taken effect.
    Fenced,
    /// A commit or a break was sent and its reply never came: it may or may not have happened.
    OutcomeUnknown,
    /// The server reported something else; see the message and the source.
    Other,
    /// The server may have lost locks, and grants none until their holders have come back or have
    /// stopped. [`Error::time_left`] says for how long. A call that waits rides this out.
    Recovering,
    /// Work that runs under a lock asked for that lock again, and would have waited for itself.
    AlreadyHeld,
    /// A fenced table has no row with that key.
    NoSuchRow,
}

impl ErrorKind {
    /// Whether the cause can pass by itself, as in a restart or a failover:
    /// [`Unreachable`](Self::Unreachable), [`OutOfConnections`](Self::OutOfConnections),
    /// [`ReadOnly`](Self::ReadOnly) and [`Recovering`](Self::Recovering). A call to a lock has been
    /// retried for a while by then, unless it is the last; a call to a fenced store has not.
    pub fn is_transient(self) -> bool {
        matches!(
            self,
            Self::Unreachable | Self::OutOfConnections | Self::ReadOnly | Self::Recovering
        )
    }
}

impl Error {
    /// An error whose message names the cause and the remedy, and holds no password.
    pub fn new(kind: ErrorKind, message: impl Into<Cow<'static, str>>) -> Self {
        Self(Box::new(Details {
            kind,
            message: message.into(),
            name: None,
            source: None,
            time_left: None,
        }))
    }

    /// Keeps the driver's error as the [`source`](StdError::source).
    #[must_use]
    pub fn with_source(mut self, source: impl Into<Box<dyn StdError + Send + Sync>>) -> Self {
        self.0.source = Some(source.into().into());
        self
    }

    /// What went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The lock that it happened to, if it happened to one.
    pub fn name(&self) -> Option<&str> {
        self.0.name.as_deref()
    }

    /// For [`Recovering`](ErrorKind::Recovering): how long the server still grants nothing.
    pub fn time_left(&self) -> Option<Duration> {
        self.0.time_left
    }

    /// Says which lock it happened to. The core does so for every error of a backend's.
    #[must_use]
    pub fn with_name(mut self, name: &str) -> Self {
        self.0.name = Some(name.into());
        self
    }

    pub(crate) fn invalid(message: impl Into<Cow<'static, str>>) -> Self {
        Self::new(ErrorKind::InvalidInput, message)
    }

    pub(crate) fn unsupported(backend: &str, call: &str) -> Self {
        Self::new(
            ErrorKind::Unsupported,
            format!("the {backend} backend does not offer {call}"),
        )
    }

    pub(crate) fn closed() -> Self {
        Self::new(
            ErrorKind::Closed,
            "these locks are closed; connect again to take another",
        )
    }

    /// A [`Recovering`](ErrorKind::Recovering) error, for a pause that has `left` to run.
    pub fn recovering(left: Duration) -> Self {
        let mut error = Self::new(ErrorKind::Recovering, describe_pause(left));
        error.0.time_left = Some(left);
        error
    }

    /// Whether this is a pause so short that even a try sits it out.
    pub(crate) fn is_brief_pause(&self) -> bool {
        self.time_left().is_some_and(|left| left <= FIRST_PAUSE)
    }

    /// An [`Unreachable`](ErrorKind::Unreachable) error, for a server that has not answered.
    pub fn silence(waited: Duration) -> Self {
        Self::new(
            ErrorKind::Unreachable,
            format!(
                "the server did not answer in {waited:.1?}; check that it is up and can be reached"
            ),
        )
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(name) = self.name() {
            write!(f, "lock {name:?}: ")?;
        }
        f.write_str(&self.0.message)
    }
}

impl StdError for Error {
    fn source(&self) -> Option<&(dyn StdError + 'static)> {
        self.0.source.as_deref().map(|source| source as _)
    }
}

pub(crate) fn describe_pause(left: Duration) -> String {
    format!(
        "the server may have lost locks, so it grants none for another {:.1} s while their holders \
         take them back; try again then",
        left.as_secs_f64()
    )
}

/// Turns a server's silence into an error.
pub(crate) async fn timed<T>(limit: Duration, call: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::time::timeout(limit, call)
        .await
        .unwrap_or_else(|_| Err(Error::silence(limit)))
}
