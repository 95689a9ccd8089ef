//! One `Locks` on two runtimes, of which one stalls.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::UNIX_EPOCH;

use fencelock_core::backend::{Draft, Reading, Record, RecordStore, Recovery, async_trait};
use fencelock_core::{ErrorKind, Locks, Result};
use tokio::runtime::{Builder, Runtime};
use tokio::time::{sleep, timeout};

use crate::script::*;

fn runtime() -> Runtime {
    let mut runtime = Builder::new_current_thread();
    runtime.enable_time().start_paused(true).build().unwrap()
}

/// Both a try and a wait get the lock "a" once every ttl of 3 s has run out.
fn others_go_on(locks: &Locks, stall: impl Fn(&Runtime)) {
    for tries in [true, false] {
        let stalled = runtime();
        stall(&stalled);
        runtime().block_on(async {
            sleep(secs(3)).await;
            let mutex = locks.mutex("a").ttl(secs(3));
            let guard = match tries {
                true => timeout(secs(10), mutex.try_lock())
                    .await
                    .unwrap()
                    .unwrap()
                    .unwrap(),
                false => mutex.lock_timeout(secs(10)).await.unwrap(),
            };
            guard.release().await.unwrap();
        });
    }
}

#[test]
fn a_hold_that_expires_on_a_stalled_runtime_holds_up_no_other() {
    let (_, locks) = scripted();
    others_go_on(&locks, |stalled| {
        let guard = stalled.block_on(locks.mutex("a").ttl(secs(2)).lock());
        std::mem::forget(guard.unwrap());
    });
}

#[test]
fn waiters_on_a_stalled_runtime_hold_up_no_other() {
    let (script, locks) = scripted();
    others_go_on(&locks, |stalled| {
        stalled.block_on(async {
            let _other = script.server.hold("a");
            let mutex = locks.mutex("a").ttl(secs(2));
            tokio::spawn(async move { mutex.lock().await });
            settle().await;
        });
    });
}

#[test]
fn a_release_that_stalls_with_its_runtime_holds_up_no_other() {
    let (_, locks) = scripted();
    others_go_on(&locks, |stalled| {
        drop(
            stalled
                .block_on(locks.mutex("a").ttl(secs(2)).lock())
                .unwrap(),
        );
    });
}

#[test]
fn a_stalled_holder_that_wakes_leaves_its_successor_the_turn() {
    let (script, locks) = scripted();
    let (stalled, running, mutex) = (runtime(), runtime(), locks.mutex("a").ttl(secs(3)));
    let first = stalled.block_on(mutex.lock()).unwrap();
    running.block_on(async {
        assert!(mutex.try_lock().await.unwrap().is_none());
    });
    let second = running.block_on(mutex.lock()).unwrap();
    stalled.block_on(async {
        sleep(secs(4)).await;
        assert_eq!(kind(first.release().await), ErrorKind::Lost);
        settle().await;
    });
    running.block_on(async {
        let calls = script.count(Call::Acquire);
        assert!(second.is_held() && mutex.try_lock().await.unwrap().is_none());
        assert_eq!(script.count(Call::Acquire), calls);
    });
}

#[test]
fn a_waiter_that_was_passed_goes_on_when_the_runtime_that_passed_it_stalls() {
    let (script, locks) = scripted();
    let (first, second, mutex) = (runtime(), runtime(), locks.mutex("a").ttl(secs(3)));
    let wait = || {
        let mutex = mutex.clone();
        async move { mutex.lock().await }
    };
    let guard = first.block_on(mutex.lock()).unwrap();
    let passed = first.spawn(wait());
    first.block_on(settle());
    second.block_on(async {
        sleep(secs(4)).await;
        script.next(Call::Acquire, Fault::Silence);
        tokio::spawn(wait());
        settle().await;
    });
    assert_eq!(script.count(Call::Acquire), 2);
    first.block_on(async {
        drop(guard);
        let granted = timeout(secs(60), passed).await.unwrap().unwrap();
        assert!(granted.unwrap().is_held());
    });
}

/// A record whose first reading never ends.
#[derive(Default)]
struct Store {
    was_read: AtomicBool,
    record: Mutex<Option<Record>>,
}

#[async_trait]
impl RecordStore for Store {
    async fn read(&self) -> Result<Reading> {
        if !self.was_read.swap(true, Ordering::Relaxed) {
            std::future::pending::<()>().await;
        }
        let record = self.record.lock().unwrap().clone();
        Ok(Reading::new(UNIX_EPOCH, record, "server", "boot"))
    }

    async fn replace(&self, _: Option<&Record>, new: &Draft) -> Result<()> {
        *self.record.lock().unwrap() = Some(new.stamped(UNIX_EPOCH));
        Ok(())
    }
}

#[test]
fn a_reading_that_stalls_with_its_runtime_holds_up_others_only_once() {
    let (recovery, stalled) = (Recovery::new(Store::default()), runtime());
    stalled.block_on(async { timeout(ms(1), recovery.check()).await.unwrap_err() });
    runtime().block_on(async {
        assert_eq!(kind(recovery.check().await), ErrorKind::Unreachable);
        recovery.check().await.unwrap();
    });
}
