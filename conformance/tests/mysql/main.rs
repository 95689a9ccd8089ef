//! Both MySQL backends under the suite, and in the deployments that only MySQL has.

mod accounts;
mod backups;
#[path = "../checks/mod.rs"]
mod checks;
mod clock;
mod counters;
mod database;
mod defaults;
mod fence;
mod forgetting;
mod formats;
#[path = "../ledger/mod.rs"]
mod ledger;
mod limits;
mod logins;
#[allow(dead_code, reason = "the other generic mutants need no MySQL server")]
#[path = "../mutants"]
mod mutants {
    mod flaw;
    pub(crate) mod forgetting;
}
mod outages;
mod pessimistic;
mod process_list;
mod proxies;
mod shared;
mod tables;
mod unique;

use std::process::ExitCode;
use std::sync::Arc;

use fencelock_conformance::Target;

use crate::shared::{Flavour, Shared};

fn main() -> ExitCode {
    match Shared::new() {
        Ok(db) => fencelock_conformance::run([unique::target(&db), pessimistic::target(&db)]),
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::from(2)
        }
    }
}

/// Adds the cases that hold for either backend.
fn deployments(target: Target, db: &Arc<Shared>, flavour: &'static Flavour) -> Target {
    let groups = [
        accounts::cases,
        backups::cases,
        counters::cases,
        defaults::cases,
        fence::cases,
        forgetting::cases,
        formats::cases,
        limits::cases,
        outages::cases,
        process_list::cases,
        proxies::cases,
        tables::cases,
    ];
    let env = db.env(flavour);
    forgetting::incidents(target, flavour).cases(groups.iter().flat_map(|cases| cases(&env)))
}
