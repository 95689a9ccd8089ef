//! Checks that the cases of every server share.

pub(crate) mod late_record;

use std::fmt::Debug;

use anyhow::{Context as _, Result, bail, ensure};
use fencelock_core::{ErrorKind, Guard, Locks, Mutex};

/// Takes a lock that must be free.
pub(crate) async fn take_free(mutex: Mutex) -> Result<Guard> {
    let guard = mutex.try_lock().await?;
    guard.with_context(|| format!("a free lock was refused: {mutex:?}"))
}

pub(crate) async fn is_kept_out(locks: &Locks, name: &str) -> Result<()> {
    let guard = locks.mutex(name).try_lock().await?;
    ensure!(guard.is_none(), "{name:?} was granted while it was taken");
    Ok(())
}

/// Checks that a call failed with `kind` and a message that holds `words`, and no password.
pub(crate) fn fails_with<T: Debug>(
    kind: ErrorKind,
    words: &str,
    result: fencelock_core::Result<T>,
) -> Result<()> {
    let error = match result {
        Ok(value) => bail!("expected {kind:?} with {words:?}, got {value:?}"),
        Err(error) => error,
    };
    ensure!(
        error.kind() == kind && error.to_string().contains(words),
        "expected {kind:?} with {words:?}, got {:?}: {error}",
        error.kind()
    );
    let shown = format!("{error} {error:?}");
    let has_password = shown.contains("hunter") || shown.contains("s3cret");
    ensure!(!has_password, "a password in {shown}");
    Ok(())
}
