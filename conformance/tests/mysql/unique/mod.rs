//! mysql-unique.

mod commit;
mod mutants;
mod promotion;
mod protocol;
mod wake_ups;

use std::sync::Arc;
use std::time::Duration;

use fencelock_conformance::Target;
use fencelock_core::Locks;
use fencelock_mysql_unique::MySqlUnique;
use futures_util::FutureExt;

use crate::shared::{Flavour, Shared, url};

pub(crate) static FLAVOUR: Flavour = Flavour {
    scheme: "mysql+unique",
    connect: |url| async move { MySqlUnique::connect(&url).await.map(Locks::new) }.boxed_local(),
    connect_lazy: |url| MySqlUnique::connect_lazy(url).map(Locks::new),
    schema: MySqlUnique::schema,
    backend: |url| {
        async move { Ok(Arc::new(MySqlUnique::connect(&url).await?) as _) }.boxed_local()
    },
};

/// The longest pause between a client's sweeps.
const SWEEP: Duration = Duration::from_secs(10);

pub(crate) fn target(db: &Arc<Shared>) -> Target {
    let (connecting, counting) = (db.clone(), db.clone());
    let target = Target::new("mysql-unique", move |link, _scope| {
        let db = connecting.clone();
        async move {
            let server = db.server().await?;
            let addr = link.proxy(server.addr()).await?.addr();
            Ok(MySqlUnique::connect(&url(FLAVOUR.scheme, server, addr)).await?)
        }
    })
    .storage(SWEEP, move |scope| {
        let db = counting.clone();
        async move {
            let rows = format!(
                "SELECT name FROM fencelock.fencelock_leases WHERE INSTR(name, '{scope}')
                 UNION ALL
                 SELECT name FROM fencelock.fencelock_markers WHERE INSTR(name, '{scope}')"
            );
            Ok(db.server().await?.sql(&rows).await?.len() as u64)
        }
    });
    let env = db.env(&FLAVOUR);
    let target = target.cases([wake_ups::cases(&env), protocol::cases(&env)].concat());
    let target = target.cases([commit::cases(&env), promotion::cases(&env)].concat());
    // Both backends connect and tell the time through the same code, so one of them runs these.
    let target = target.cases([crate::logins::cases(&env), crate::clock::cases(&env)].concat());
    let target = crate::forgetting::mutants(mutants::add(target, db));
    crate::deployments(target, db, &FLAVOUR)
}
