//! Everything that the core emits: `tracing` events, and `metrics` behind that feature.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;
use tracing::{Span, debug, debug_span, field, warn};

use crate::hold::{Hold, Loss};
use crate::{Error, ErrorKind, Mode, Result};

const TARGET: &str = "fencelock";

/// The user's label for a handle's metrics.
pub(crate) type Group = Option<Arc<str>>;

/// Calls `metrics::$kind!($metric).$method($value)`, with the labels that every metric has.
macro_rules! measure {
    ($kind:ident $metric:literal . $method:ident($value:expr), $backend:expr, $group:expr $(, $key:literal => $label:expr)?) => {
        #[cfg(feature = "metrics")]
        metrics::$kind!(
            $metric,
            "backend" => $backend,
            "group" => $group.clone().map_or(metrics::SharedString::const_str(""), Into::into)
            $(, $key => $label)?
        )
        .$method($value);
        #[cfg(not(feature = "metrics"))]
        let _ = (&$value, &$backend, &$group $(, &$label)?);
    };
}

/// One caller's wait for a lock, from first poll to result or drop.
pub(crate) struct Wait<'a> {
    backend: &'static str,
    group: &'a Group,
    began: Instant,
    pub(crate) span: Span,
}

impl<'a> Wait<'a> {
    pub(crate) fn begin(backend: &'static str, group: &'a Group, name: &str, mode: Mode) -> Self {
        measure!(gauge "fencelock_waiters".increment(1), backend, group);
        Self {
            backend,
            group,
            began: Instant::now(),
            span: debug_span!(target: TARGET, "wait", backend, name, ?mode),
        }
    }

    pub(crate) fn end<T>(self, result: &Result<Option<T>>) {
        let waited = self.began.elapsed();
        match result {
            Ok(Some(_)) => {
                measure!(histogram "fencelock_wait_seconds".record(waited), self.backend, self.group);
            }
            Ok(None) => debug!(target: TARGET, parent: &self.span, "held by another"),
            Err(error) if error.kind() == ErrorKind::TimedOut => {
                debug!(target: TARGET, parent: &self.span, ?waited, "timed out");
                measure!(counter "fencelock_timeouts_total".increment(1), self.backend, self.group);
            }
            Err(error) => debug!(target: TARGET, parent: &self.span, %error, "wait failed"),
        }
    }
}

impl Drop for Wait<'_> {
    fn drop(&mut self) {
        measure!(gauge "fencelock_waiters".decrement(1), self.backend, self.group);
    }
}

pub(crate) fn granted(hold: &Hold) {
    debug!(target: TARGET, name = &*hold.name, token = hold.token.get(), "granted");
    measure!(gauge "fencelock_locks_held".increment(1), hold.client.backend.name(), hold.group);
}

pub(crate) fn renewal_failed(hold: &Hold, error: &Error) {
    warn!(target: TARGET, name = &*hold.name, token = hold.token.get(), %error, "renewal failed");
    measure!(counter "fencelock_failed_renewals_total".increment(1), hold.client.backend.name(), hold.group);
}

pub(crate) fn released(hold: &Hold, held_for: Duration) {
    debug!(target: TARGET, name = &*hold.name, token = hold.token.get(), ?held_for, "released");
    hold_ended(hold, held_for);
}

pub(crate) fn lost(hold: &Hold, held_for: Duration, loss: Loss, last_error: Option<&Error>) {
    loss_noticed(hold, loss, last_error);
    hold_ended(hold, held_for);
}

pub(crate) fn loss_noticed(hold: &Hold, loss: Loss, last_error: Option<&Error>) {
    let (cause, sentence) = loss.describe();
    let error = last_error.map(field::display);
    warn!(target: TARGET, name = &*hold.name, token = hold.token.get(), cause, error, "{sentence}");
    measure!(counter "fencelock_losses_total".increment(1), hold.client.backend.name(), hold.group, "cause" => cause);
}

fn hold_ended(hold: &Hold, held_for: Duration) {
    measure!(gauge "fencelock_locks_held".decrement(1), hold.client.backend.name(), hold.group);
    measure!(histogram "fencelock_hold_seconds".record(held_for), hold.client.backend.name(), hold.group);
}

pub(crate) fn recovering(left: Duration) {
    warn!(target: TARGET, ?left, "the server may have lost locks; grants are paused");
}

pub(crate) fn reclaimed(hold: &Hold) {
    debug!(target: TARGET, name = &*hold.name, token = hold.token.get(), "reclaimed");
}

pub(crate) fn release_failed(name: &str, error: &Error) {
    warn!(target: TARGET, name, %error, "release failed; what is left expires by itself");
}

pub(crate) fn run_unrecorded(name: &str, error: &Error) {
    warn!(target: TARGET, name, %error, "the run could not be recorded; this period may have another");
}

pub(crate) fn campaign_failed(error: &Error) {
    warn!(target: TARGET, %error, "campaign failed; trying again");
}
