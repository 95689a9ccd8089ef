//! mysql-pessimistic.

mod existing_table;
mod mutants;
mod protocol;
mod statements;
mod transaction;

use std::sync::Arc;
use std::time::Duration;

use fencelock_conformance::Target;
use fencelock_core::Locks;
use fencelock_mysql_pessimistic::MySqlPessimistic;
use futures_util::FutureExt;

use crate::database::Database;
use crate::shared::{Flavour, Shared, url};

static FLAVOUR: Flavour = Flavour {
    scheme: "mysql+pessimistic",
    connect: |url| {
        async move { MySqlPessimistic::connect(&url).await.map(Locks::new) }.boxed_local()
    },
    connect_lazy: |url| MySqlPessimistic::connect_lazy(url).map(Locks::new),
    schema: MySqlPessimistic::schema,
    backend: |url| {
        async move { Ok(Arc::new(MySqlPessimistic::connect(&url).await?) as _) }.boxed_local()
    },
};

/// The longest pause between a client's sweeps.
const SWEEP: Duration = Duration::from_secs(10);

pub(crate) fn target(db: &Arc<Shared>) -> Target {
    let (connecting, counting) = (db.clone(), db.clone());
    let target = Target::new("mysql-pessimistic", move |link, _scope| {
        let db = connecting.clone();
        async move {
            let server = db.server().await?;
            let addr = link.proxy(server.addr()).await?.addr();
            Ok(MySqlPessimistic::connect(&url(FLAVOUR.scheme, server, addr)).await?)
        }
    })
    .storage(SWEEP, move |scope| {
        let db = counting.clone();
        async move {
            let rows = ["locks", "leases", "markers"].map(|table| {
                format!("SELECT name FROM fencelock.fencelock_{table} WHERE INSTR(name, '{scope}')")
            });
            let dirty = "SET SESSION TRANSACTION ISOLATION LEVEL READ UNCOMMITTED";
            let script = format!("{dirty}; {}", rows.join(";"));
            Ok(db.server().await?.sql(&script).await?.len() as u64)
        }
    });
    let groups = [
        existing_table::cases,
        protocol::cases,
        statements::cases,
        transaction::cases,
    ];
    let env = db.env(&FLAVOUR);
    let target = target.cases(groups.iter().flat_map(|cases| cases(&env)));
    crate::deployments(mutants::add(target, db), db, &FLAVOUR)
}
