//! The in-memory backend under the suite, on tokio's paused clock.

mod forgetful;
#[path = "../checks/late_record.rs"]
mod late_record;
#[path = "../mutants/mod.rs"]
mod mutants;
mod mutex_only;
mod recovery;
mod server_mutants;

use std::process::ExitCode;
use std::time::Duration;

use fencelock_conformance::{Rule, Target};
use fencelock_core::InMemory;

use crate::mutex_only::MutexOnly;

thread_local! {
    /// A server counts time on one runtime's clock, and each case has a thread and a runtime.
    static SERVER: InMemory = InMemory::new();
}

fn main() -> ExitCode {
    let target = Target::new("in-memory", async |link, _scope| {
        Ok(link.wrap(SERVER.with(InMemory::clone)))
    })
    .on_paused_clock()
    .storage(Duration::ZERO, async |_scope| {
        Ok(SERVER.with(InMemory::stored) as u64)
    })
    .distinct_names(10_000);
    let mutex_only = Target::new("in-memory-mutex-only", async |link, _scope| {
        Ok(link.wrap(MutexOnly(SERVER.with(InMemory::clone))))
    })
    .on_paused_clock()
    .skip_rule(Rule::BoundedStorage, "the backend cannot count its keys");
    let target = server_mutants::add(mutants::add(recovery::add(target)));
    fencelock_conformance::run([target, mutex_only])
}
