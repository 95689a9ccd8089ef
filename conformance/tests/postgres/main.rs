//! The PostgreSQL backend under the suite, direct and through PgBouncer, and in the deployments
//! that only PostgreSQL has.

#[path = "../checks/mod.rs"]
mod checks;
mod commit;
mod connecting;
mod fence;
mod forgetting;
#[path = "../ledger/mod.rs"]
mod ledger;
#[path = "../mutants/mod.rs"]
mod mutants;
mod promotion;
mod protocol;
mod shared;
mod tables;

use std::process::ExitCode;
use std::time::Duration;

use fencelock_conformance::Target;
use fencelock_postgres::Postgres;

use crate::shared::{Route, server};

/// The longest pause between a client's sweeps.
const SWEEP: Duration = Duration::from_secs(10);

fn main() -> ExitCode {
    let direct = [connecting::cases(), fence::cases(), tables::cases()];
    let direct = target("postgres", Route::Direct).cases(direct.concat());
    let direct = forgetting::mutants(mutants::add(direct));
    fencelock_conformance::run([direct, target("postgres-pgbouncer", Route::Pooled)])
}

fn target(name: &str, route: Route) -> Target {
    let target = Target::new(name, move |link, _scope| async move {
        let front = route.front().await?;
        let addr = link.proxy(front.addr()).await?.addr();
        Ok(Postgres::connect(&front.url_via(addr)).await?)
    });
    let target = target.storage(SWEEP, |scope| async move {
        let rows = format!(
            "SELECT FROM (SELECT name FROM fencelock_leases UNION ALL
                          SELECT name FROM fencelock_markers) names
             WHERE position('{scope}' IN name) > 0"
        );
        Ok(server().await?.sql(&rows).await?.len() as u64)
    });
    let own = [
        commit::cases(&route),
        promotion::cases(&route),
        protocol::cases(&route),
    ];
    forgetting::incidents(target, route).cases(own.concat())
}
