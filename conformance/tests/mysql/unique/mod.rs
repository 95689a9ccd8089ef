//! mysql-unique.

mod blocks;
mod doorbell;
mod format;
mod mutants;
mod protocol;

use std::sync::Arc;
use std::time::Duration;

use fencelock_conformance::Target;
use fencelock_core::Locks;
use fencelock_mysql_unique::MySqlUnique;
use futures_util::FutureExt;

use crate::shared::{Flavour, Shared, url};

static FLAVOUR: Flavour = Flavour {
    scheme: "mysql+unique",
    connect: |url| async move { MySqlUnique::connect(&url).await.map(Locks::new) }.boxed_local(),
    connect_lazy: |url| MySqlUnique::connect_lazy(url).map(Locks::new),
    schema: MySqlUnique::schema,
    commits_locks: true,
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
    let target = doorbell::add(blocks::add(target, &env), &env);
    let target = protocol::add(format::add(target, &env), &env);
    crate::deployments(mutants::add(target, db), db, &FLAVOUR).skip(
        "a_multi_primary_cluster_is_refused",
        "only row locks are refused there; the settings check warns",
    )
}
