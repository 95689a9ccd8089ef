//! Which locks the running work holds, so that it never waits for itself.

use std::sync::Arc;

use super::leases::Leases;
use crate::engine::{ActiveLease, Client};
use crate::{Error, ErrorKind, Mode, Result};

tokio::task_local! {
    /// The guards that the running work is under, outermost first.
    static ENCLOSING: Vec<Leases>;
}

/// Runs `work` as work under `leases`.
pub(super) async fn under<T>(leases: &Leases, work: impl Future<Output = T>) -> T {
    let mut enclosing = ENCLOSING.try_with(Vec::clone).unwrap_or_default();
    enclosing.push(leases.clone());
    ENCLOSING.scope(enclosing, work).await
}

/// The lease that a request for `name` shares with the enclosing work. `None` sends it to the server.
pub(super) fn enter_again(
    client: &Arc<Client>,
    name: &str,
    mode: Mode,
    is_reentrant: bool,
) -> Result<Option<Arc<ActiveLease>>> {
    let mut own = ENCLOSING
        .try_with(|all| find(all, client, name))
        .unwrap_or_default();
    if !is_reentrant {
        own.retain(|lease| lease.is_held());
    }
    let Some(lease) = own.last().cloned() else {
        return Ok(None);
    };
    let held = lease.request.mode;
    let shares = match (held, mode) {
        (Mode::Exclusive, _) => is_reentrant,
        (_, Mode::Exclusive) => return Err(already_held(UPGRADE)),
        // A second read lock would queue behind a writer that waits for the first.
        (_, Mode::Shared { limit: None }) => true,
        (_, Mode::Shared { .. }) if is_reentrant && held == mode => true,
        (_, Mode::Shared { limit: Some(most) }) if own.len() < most as usize => return Ok(None),
        (_, Mode::Shared { .. }) => false,
    };
    if !shares {
        return Err(already_held(AGAIN));
    }
    lease.add_guard().map(|()| Some(lease))
}

const AGAIN: &str = "this work holds it already, and would wait for itself; pass its `Held` down, \
                     or mark the handle `.reentrant()`";
const UPGRADE: &str = "this work holds a read lock or a permit on it, and would wait for itself; \
                       take the exclusive lock first";

fn already_held(message: &'static str) -> Error {
    Error::new(ErrorKind::AlreadyHeld, message)
}

fn find(enclosing: &[Leases], client: &Arc<Client>, name: &str) -> Vec<Arc<ActiveLease>> {
    let named = enclosing.iter().flat_map(|leases| leases.of_name(name));
    let own = named.filter(|it| Arc::ptr_eq(&it.client, client));
    let mut own: Vec<_> = own.cloned().collect();
    own.dedup_by(|one, other| Arc::ptr_eq(one, other));
    own
}
