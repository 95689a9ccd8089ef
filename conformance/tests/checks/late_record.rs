//! The case of a write of the recovery record that outlives a flush.

use std::time::Duration;

use anyhow::{Context as _, Result, ensure};
use fencelock_core::backend::kit::FULL_PAUSE;
use fencelock_core::backend::{Backend, Draft, Record};
use tokio::time::sleep;

/// Writes the record after a flush, and sends the same write again after a second flush.
pub(crate) async fn hides_no_flush(
    backend: &dyn Backend,
    flush: impl AsyncFn() -> Result<()>,
) -> Result<()> {
    let recovery = backend.recovery("x").context("no recovery")?;
    let (store, known) = (recovery.store(), recovery.check().await?.number());
    flush().await?;
    let mut reading = store.read().await?;
    // An epoch is then due even if the heartbeat has been there first.
    reading.went_back = true;
    let old = reading.record.as_ref();
    let draft = Draft::new(&reading, Record::due(&reading, Some(known), false));
    store.replace(old, &draft).await?;
    let first = recovery.check().await?;

    // While nothing more is lost, a repeat changes nothing.
    sleep(Duration::from_millis(20)).await;
    store.replace(old, &draft).await?;
    let same = recovery.check().await?;
    ensure!(same.number() == first.number(), "{first:?} became {same:?}");

    let before = store.read().await?.now;
    flush().await?;
    // This makes again the tables or nodes that the write needs.
    store.read().await?;
    store.replace(old, &draft).await?;
    let second = recovery.check().await?;
    let (first, second) = (first.record(), second.record());
    ensure!(
        second.oldest_epoch() > first.epoch() && second.epoch() == second.oldest_epoch(),
        "`{second}` followed `{first}`"
    );
    let pause = second.pause_left(before);
    ensure!(pause >= Some(FULL_PAUSE), "the pause is only {pause:?}");
    Ok(())
}
