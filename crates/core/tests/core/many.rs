//! Many leases at once: under one guard, and all due for renewal together.

use std::cell::Cell;
use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::task::Poll;
use std::time::Duration;

use fencelock_core::backend::*;
use fencelock_core::{Guard, Locks, Result, Several, Token};
use tokio::time::{Instant, sleep};

use crate::script::*;

thread_local! {
    static START: Instant = Instant::now();
    static SUSPENDED: Cell<Duration> = const { Cell::new(Duration::ZERO) };
    static READINGS: Cell<usize> = const { Cell::new(0) };
}

/// Looking at a lease reads this clock, so its readings count the leases that were looked at.
fn clock() -> Duration {
    READINGS.set(READINGS.get() + 1);
    START.with(Instant::elapsed) + SUSPENDED.get()
}

/// Grants everything. How it treats a name depends on how that begins.
#[derive(Clone, Default)]
struct Server {
    renewals: Arc<AtomicUsize>,
}

struct Named(Server, Request);

impl Backend for Server {
    fn name(&self) -> &'static str {
        "many"
    }

    fn lease(&self, request: Request) -> Result<Box<dyn Lease>> {
        Ok(Box::new(Named(self.clone(), request)))
    }

    fn clock(&self) -> Clock {
        Clock::Custom(clock)
    }
}

#[async_trait]
impl Lease for Named {
    async fn acquire(&mut self) -> Result<Attempt> {
        let is_brief = self.1.name().starts_with("brief");
        let ttl = if is_brief { secs(3) } else { self.1.ttl() };
        Ok(Attempt::Granted(Grant::new(Token::new(1).unwrap(), ttl)))
    }

    async fn renew(&mut self, ttl: Duration) -> Result<Renewal> {
        self.0.renewals.fetch_add(1, SeqCst);
        match self.1.name().split(':').next() {
            Some("cut") => return Ok(Renewal::Confirmed(secs(3))),
            Some("silent") => std::future::pending().await,
            Some("slow") => sleep(ms(100)).await,
            _ => {}
        }
        Ok(Renewal::Confirmed(ttl))
    }

    async fn release(&mut self) -> Result<Release> {
        Ok(Release::WasHeld)
    }
}

async fn take_all(locks: &Locks, kind: &str, count: usize) -> Guard<Several> {
    let names = (0..count).map(|number| format!("{kind}:{number}"));
    locks.all(names).lock().await.unwrap()
}

#[tokio::test(start_paused = true)]
async fn a_wake_up_of_work_costs_the_same_under_any_number_of_names() {
    let mut costs = Vec::new();
    for count in [1_000, 10_000] {
        let locks = Locks::new(Server::default());
        let held = take_all(&locks, "plain", count).await;
        // Renewals, and other guards that come and go, must not make it look at each lease again.
        sleep(secs(11)).await;
        let (view, before) = (held.held(), READINGS.get());
        let work = async {
            for _ in 0..100 {
                take_all(&locks, "other", 2).await.release().await.unwrap();
                sleep(ms(1)).await;
                assert!(view.is_held());
            }
        };
        view.while_held(work).await.unwrap();
        costs.push(READINGS.get() - before);
        held.release().await.unwrap();
    }
    assert_eq!(costs[0], costs[1]);
}

#[tokio::test(start_paused = true)]
async fn several_names_are_lost_at_the_earliest_deadline_though_no_timer_has_run() {
    let locks = Locks::new(Server::default());
    let guard = locks.all(["a", "brief", "c"]).lock().await.unwrap();
    SUSPENDED.set(guard.time_left() - Duration::from_nanos(1));
    assert!(guard.is_held());
    SUSPENDED.set(SUSPENDED.get() + Duration::from_nanos(1));
    assert!(!guard.is_held());
    assert_eq!(guard.check().unwrap_err().name(), Some("brief"));
}

#[tokio::test(start_paused = true)]
async fn a_renewal_that_moves_a_deadline_back_counts_for_every_guard_of_that_name() {
    let locks = Locks::new(Server::default());
    let outer = locks.all(["a", "cut"]).lock().await.unwrap();
    let again = locks.all(["cut", "d"]).reentrant();
    let inner = outer.held().enclose(again.lock()).await.unwrap();
    assert!(outer.is_held() && inner.is_held());
    assert!(outer.extend(secs(30)).await.unwrap() < secs(3));
    SUSPENDED.set(secs(3));
    assert!(!outer.is_held() && !inner.is_held());
}

#[tokio::test(start_paused = true)]
async fn work_under_several_names_outlasts_their_first_deadline_and_stops_at_a_loss() {
    let (script, locks) = scripted();
    let guard = take_all(&locks, "plain", 3).await;
    let (held, idle) = (guard.held(), poll_fn(|_| Poll::<()>::Pending));
    let lose = async {
        sleep(ms(100_500)).await;
        script.server.lose("plain:1");
    };
    let ((lost, took), ()) = tokio::join!(clocked(held.while_held(idle)), lose);
    assert_eq!(
        (lost.unwrap_err().name(), took),
        (Some("plain:1"), ms(100_500))
    );
}

#[tokio::test(start_paused = true)]
async fn renewals_that_are_due_together_run_256_at_a_time() {
    let server = Server::default();
    let guard = take_all(&Locks::new(server.clone()), "slow", 1_000).await;
    sleep(secs(10) - ms(50)).await;
    for begun in [256, 512, 768, 1_000] {
        sleep(ms(100)).await;
        assert_eq!(server.renewals.load(SeqCst), begun);
    }
    sleep(secs(100)).await;
    assert!(guard.is_held());
}

#[tokio::test(start_paused = true)]
async fn renewals_that_get_no_answer_cost_no_other_lease_its_lock() {
    let locks = Locks::new(Server::default());
    let silent = take_all(&locks, "silent", 2_000).await;
    let healthy = take_all(&locks, "plain", 2_000).await;
    let brief = locks.mutex("short").ttl(ms(300)).lock().await.unwrap();
    sleep(secs(100)).await;
    assert!(healthy.is_held() && brief.is_held());
    let cause = silent.lost().await.to_string();
    assert!(cause.contains("check the link"), "{cause}");
}
