//! Clients that lack one of the safeguards of rule 13.

use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

use fencelock_conformance::proxy::Link;
use fencelock_conformance::{Incident, Target};
use fencelock_core::backend::{Attempt, Backend, Draft, Epoch, Grant, Renewal, async_trait};
use fencelock_core::{ErrorKind, Result};

use super::flaw::{Flaw, Real, flawed};

/// Adds the mutants, to be caught in an incident in which the server loses leases.
pub(crate) fn add<I, F>(target: Target, set_up: fn() -> F) -> Target
where
    I: Incident,
    F: Future<Output = anyhow::Result<I>> + 'static,
{
    target
        .incident_mutant("no_pause", move || with::<NoPause, _>(set_up()))
        .incident_mutant("no_horizon", move || with::<NoHorizon, _>(set_up()))
        .incident_mutant("no_reclaim", move || with::<NoReclaim, _>(set_up()))
}

pub(crate) async fn with<W: Flaw + Default, I: Incident>(
    set_up: impl Future<Output = anyhow::Result<I>>,
) -> anyhow::Result<impl Incident> {
    Ok(WithFlaw::<W, I>(set_up.await?, PhantomData))
}

struct WithFlaw<W, I>(I, PhantomData<W>);

#[async_trait(?Send)]
impl<W: Flaw + Default, I: Incident> Incident for WithFlaw<W, I> {
    async fn connect(&self, link: &Link) -> anyhow::Result<Arc<dyn Backend>> {
        Ok(Arc::new(flawed(self.0.connect(link).await?, W::default())))
    }

    async fn prepare(&self) -> anyhow::Result<()> {
        self.0.prepare().await
    }

    async fn strike(&self) -> anyhow::Result<()> {
        self.0.strike().await
    }

    fn name(&self, word: &str) -> String {
        self.0.name(word)
    }
}

/// Opens the server's record as soon as it is refused.
#[derive(Default)]
struct NoPause;

#[async_trait]
impl Flaw for NoPause {
    async fn acquire(&self, real: &mut Real) -> Result<Attempt> {
        let attempt = real.lease.acquire().await;
        if attempt
            .as_ref()
            .is_err_and(|error| error.kind() == ErrorKind::Recovering)
            && let Some(recovery) = real.backend.recovery(real.request.name())
            && let reading = recovery.store().read().await?
            && let Some(paused) = &reading.record
        {
            let text = paused.to_string();
            let mut fields: Vec<_> = text.split(' ').collect();
            fields[2] = "0";
            let open = Draft::new(&reading, fields.join(" ").parse()?);
            recovery.store().replace(Some(paused), &open).await?;
            recovery.check().await?;
        }
        attempt
    }
}

/// Trusts a lease for its whole ttl.
#[derive(Default)]
struct NoHorizon;

impl Flaw for NoHorizon {
    fn grant(&self, grant: Grant) -> Grant {
        Grant::new(grant.token(), grant.ttl())
    }
}

/// Says that a lease was reclaimed, and sends nothing.
#[derive(Default)]
struct NoReclaim;

#[async_trait]
impl Flaw for NoReclaim {
    async fn reclaim(&self, _: &mut Real, _: &Epoch, ttl: Duration) -> Result<Renewal> {
        Ok(Renewal::Confirmed(ttl))
    }
}
