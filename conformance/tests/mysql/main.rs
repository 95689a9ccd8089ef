//! Both MySQL backends under the suite, and in the deployments that only MySQL has.

mod accounts;
#[path = "../checks/mod.rs"]
mod checks;
mod counters;
mod database;
mod defaults;
mod fence;
mod forgetting;
mod formats;
mod limits;
#[allow(dead_code, reason = "the other generic mutants need no MySQL server")]
#[path = "../mutants"]
mod mutants {
    mod flaw;
    pub(crate) mod forgetting;
}
mod outages;
mod pessimistic;
mod process_list;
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
        accounts::add,
        counters::add,
        defaults::add,
        fence::add,
        forgetting::add,
        formats::add,
        limits::add,
        outages::add,
        process_list::add,
        tables::add,
    ];
    let env = db.env(flavour);
    let target = forgetting::incidents(target, flavour);
    groups.iter().fold(target, |target, add| add(target, &env))
}
