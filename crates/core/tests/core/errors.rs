use std::error::Error as _;

use fencelock_core::{Error, ErrorKind, Locks, RunError};
use futures_util::TryStreamExt;
use tokio::time::sleep;

use crate::script::*;
use crate::waiting::waiter;

#[tokio::test(start_paused = true)]
async fn a_transient_error_is_retried_for_two_seconds_and_any_other_is_not() {
    use ErrorKind::*;
    for cause in [
        Unreachable,
        OutOfConnections,
        ReadOnly,
        Unauthenticated,
        ForeignData,
    ] {
        let (script, locks) = scripted();
        script.always(Fault::Refuse(cause));
        let (result, took) = clocked(locks.mutex("a").try_lock()).await;
        assert_eq!(kind(result), cause);
        if [Unauthenticated, ForeignData].contains(&cause) {
            assert!(took.is_zero());
        } else {
            assert!((secs(2)..ms(2510)).contains(&took), "{took:?}");
            assert!((8..=16).contains(&script.count(Call::Acquire)));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn one_unanswered_call_is_forgiven() {
    for (ttl, call_timeout) in [(secs(1), secs(1)), (secs(9), secs(3)), (secs(60), secs(5))] {
        let (script, locks) = scripted();
        script.next(Call::Acquire, Fault::Silence);
        let (guard, took) = clocked(locks.mutex("a").ttl(ttl).lock()).await;
        assert!(guard.is_ok() && (call_timeout..call_timeout + ms(20)).contains(&took));
    }
}

#[tokio::test(start_paused = true)]
async fn a_timed_wait_spent_on_a_dead_server_says_so() {
    for (fault, limit, cause) in [
        (DOWN, ms(100), ErrorKind::Unreachable),
        (Fault::Silence, secs(1), ErrorKind::Unreachable),
        (Fault::Silence, ms(100), ErrorKind::TimedOut),
    ] {
        let (script, locks) = scripted();
        script.always(fault);
        let (result, took) = clocked(locks.mutex("a").lock_timeout(limit)).await;
        assert_eq!((kind(result), took), (cause, limit));
    }
}

#[tokio::test(start_paused = true)]
async fn a_link_too_slow_for_the_ttl_is_an_error() {
    let (script, locks) = scripted();
    script.always(Fault::SlowReply(ms(600)));
    let error = locks.mutex("a").ttl(secs(1)).lock().await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unreachable);
    assert!(error.to_string().contains("raise the ttl"), "{error}");
}

#[tokio::test(start_paused = true)]
async fn waiters_fail_together_when_the_server_was_never_reached() {
    let (script, locks) = scripted();
    script.always(DOWN);
    let lock = locks.mutex("a");
    let (results, took) =
        clocked(async { tokio::join!(lock.try_lock(), lock.lock(), lock.lock()) }).await;
    assert_eq!(
        [kind(results.0), kind(results.1), kind(results.2)],
        [ErrorKind::Unreachable; 3]
    );
    assert!(took < secs(3));
}

#[tokio::test(start_paused = true)]
async fn an_error_that_is_not_transient_fails_only_its_own_waiter() {
    let (script, locks) = scripted();
    let guard = locks.mutex("a").lock().await.unwrap();
    let (first, second) = (
        waiter(&locks.mutex("a")).await,
        waiter(&locks.mutex("a")).await,
    );
    script.next(Call::Acquire, Fault::Refuse(ErrorKind::Unsupported));
    drop(guard);
    assert_eq!(kind(first.await.unwrap()), ErrorKind::Unsupported);
    assert!(second.await.unwrap().is_ok());
}

#[tokio::test(start_paused = true)]
async fn queued_waiters_sit_out_thirty_seconds_of_outage_and_a_try_does_not() {
    for (outage, survives) in [(secs(29), true), (secs(33), false)] {
        let (script, locks) = scripted();
        let other = script.server.hold("a");
        let lock = locks.mutex("a").ttl(secs(3));
        let (first, second) = (waiter(&lock).await, waiter(&lock).await);
        sleep(secs(40)).await;
        script.always(DOWN);
        sleep(secs(2)).await;
        let (tried, took) = clocked(lock.try_lock()).await;
        assert_eq!((kind(tried), took), (ErrorKind::Unreachable, secs(2)));
        sleep(outage - secs(4)).await;
        script.always(Fault::None);
        drop(other);
        assert_eq!(first.await.unwrap().is_ok(), survives);
        assert_eq!(second.await.unwrap().is_ok(), survives);
    }
}

#[tokio::test(start_paused = true)]
async fn a_try_that_gives_up_does_not_fail_the_waiter_behind_it() {
    let (script, locks) = scripted();
    let lock = locks.mutex("a");
    let guard = lock.lock().await.unwrap();
    script.always(DOWN);
    drop(guard);
    let heal = async {
        sleep(secs(10)).await;
        script.always(Fault::None);
    };
    let (tried, locked, ()) = tokio::join!(lock.try_lock(), lock.lock(), heal);
    assert_eq!(kind(tried), ErrorKind::Unreachable);
    assert!(locked.is_ok());
}

#[tokio::test(start_paused = true)]
async fn what_a_backend_leaves_out_is_unsupported() {
    let locks = Locks::new(Minimal);
    let job = locks.once_per("a", secs(1));
    assert_eq!(kind(locks.status("a").await), ErrorKind::Unsupported);
    assert_eq!(
        kind(locks.list("").try_next().await),
        ErrorKind::Unsupported
    );
    assert_eq!(kind(locks.force_release("a").await), ErrorKind::Unsupported);
    assert_eq!(kind(job.try_start().await), ErrorKind::Unsupported);
    let now = std::time::SystemTime::now();
    let raised = fencelock_core::backend::Backend::raise_marker(&Minimal, "a", now, now).await;
    assert_eq!(kind(raised), ErrorKind::Unsupported);
    assert_eq!(locks.check_settings().await.unwrap(), []);
}

#[tokio::test(start_paused = true)]
async fn an_error_names_its_lock_with_control_characters_escaped() {
    let (script, locks) = scripted();
    script.always(Fault::Refuse(ErrorKind::Other));
    let error = locks.mutex("a\x1b[2J").lock().await.unwrap_err();
    assert_eq!(error.name(), Some("a\x1b[2J"));
    assert_eq!(error.to_string(), r#"lock "a\u{1b}[2J": scripted"#);
}

#[test]
fn an_error_keeps_its_source_and_its_kind() {
    let error = Error::new(ErrorKind::Lost, "gone").with_source("reset");
    assert_eq!(error.source().unwrap().to_string(), "reset");
    let lost = RunError::<&str>::from(error);
    assert!(matches!(lost, RunError::Lost(_)) && lost.source().is_some());
    let closed = Error::new(ErrorKind::Closed, "closed");
    assert!(matches!(RunError::<()>::from(closed), RunError::Lock(_)));
}

#[tokio::test(start_paused = true)]
async fn a_ttl_too_short_for_the_link_fails_only_its_own_waiter() {
    let (script, locks) = scripted();
    script.always(Fault::SlowReply(ms(60)));
    let (hasty, patient) = (locks.mutex("a").ttl(ms(100)), locks.mutex("a"));
    let (hasty, patient) = tokio::join!(biased; hasty.lock(), patient.lock());
    assert!(hasty.unwrap_err().to_string().contains("raise the ttl"));
    assert!(patient.unwrap().is_held());
}

#[tokio::test(start_paused = true)]
async fn waits_that_each_end_before_their_answer_do_not_add_up_to_silence() {
    let (script, locks) = scripted();
    script.always(Fault::SlowReply(ms(20)));
    for _ in 0..200 {
        let waited = locks.mutex("a").lock_timeout(ms(15)).await;
        assert_eq!(kind(waited), ErrorKind::TimedOut);
    }
}

#[tokio::test(start_paused = true)]
async fn a_stall_of_the_runtime_is_not_taken_for_a_silent_server() {
    let (script, locks) = scripted();
    script.next(Call::Acquire, Fault::SlowReply(secs(4)));
    let mutex = locks.mutex("a");
    let (waited, ()) = tokio::join!(mutex.lock_timeout(ms(300)), tokio::time::advance(secs(2)));
    assert_eq!(kind(waited), ErrorKind::TimedOut);
}

#[tokio::test(start_paused = true)]
async fn a_try_is_not_refused_by_what_a_cancelled_waiter_was_told() {
    let (script, locks) = scripted();
    let holder = script.server.client().mutex("a").lock().await.unwrap();
    script.next(Call::Acquire, Fault::None);
    script.next(Call::Acquire, Fault::SlowReply(ms(900)));
    let mutex = locks.mutex("a").ttl(secs(3));
    assert_eq!(
        kind(mutex.lock_timeout(ms(1100)).await),
        ErrorKind::TimedOut
    );
    holder.release().await.unwrap();
    assert!(mutex.try_lock().await.unwrap().is_some());
}

#[tokio::test(start_paused = true)]
async fn a_server_that_is_slower_than_one_call_still_grants() {
    let (script, locks) = scripted();
    script.next(Call::Acquire, Fault::SlowRequest(ms(1900)));
    script.next(Call::Acquire, Fault::SlowRequest(ms(1900)));
    let guard = locks.mutex("a").ttl(secs(3)).try_lock().await.unwrap();
    assert!(guard.unwrap().time_left() > ms(2800));
    assert_eq!(script.count(Call::Acquire), 3);
}

#[tokio::test(start_paused = true)]
async fn only_a_call_that_timed_out_earns_the_next_more_time() {
    let (script, locks) = scripted();
    script.next(Call::Acquire, DOWN);
    script.always(Fault::Silence);
    let (tried, took) = clocked(locks.mutex("a").ttl(secs(3)).try_lock()).await;
    assert_eq!(kind(tried), ErrorKind::Unreachable);
    assert!((secs(3)..ms(3100)).contains(&took), "{took:?}");
}

#[tokio::test(start_paused = true)]
async fn a_server_that_falls_silent_is_unreachable_to_a_line_that_it_has_answered() {
    for patient_waiter in [false, true] {
        let (script, locks) = scripted();
        let other = script.server.hold("a");
        let mutex = locks.mutex("a");
        let first = mutex.lock_timeout(if patient_waiter { secs(60) } else { secs(1) });
        let later = async {
            sleep(ms(500)).await;
            script.always(Fault::Silence);
            sleep(ms(500)).await;
            for _ in 0..8 {
                assert_eq!(kind(mutex.try_lock().await), ErrorKind::Unreachable);
                let timed = mutex.lock_timeout(secs(2)).await;
                assert_eq!(kind(timed), ErrorKind::Unreachable);
            }
        };
        assert!(tokio::join!(first, later).0.is_err());
        drop(other);
    }
}

#[tokio::test(start_paused = true)]
async fn a_server_that_falls_silent_under_a_hand_over_is_unreachable() {
    let (script, locks) = eager();
    let mutex = locks.mutex("a");
    let guard = mutex.lock().await.unwrap();
    let release = async {
        settle().await;
        script.always(Fault::Silence);
        drop(guard);
    };
    let (timed, ()) = tokio::join!(mutex.lock_timeout(secs(2)), release);
    assert_eq!(kind(timed), ErrorKind::Unreachable);
}

#[tokio::test(start_paused = true)]
async fn a_timed_wait_sits_out_an_outage_until_its_own_timeout() {
    for fault in [DOWN, Fault::Silence] {
        let (script, locks) = scripted();
        let mutex = locks.mutex("a");
        script.always(fault);
        let wait = || clocked(mutex.lock_timeout(secs(60)));
        let untimed = || clocked(mutex.lock());
        let (ahead, first, behind, second) = tokio::join!(untimed(), wait(), untimed(), wait());
        for (timed, took) in [first, second] {
            assert_eq!((kind(timed), took), (ErrorKind::Unreachable, secs(60)));
        }
        for (untimed, took) in [ahead, behind] {
            assert!(kind(untimed) == ErrorKind::Unreachable && took < secs(11));
        }
        let heal = async {
            sleep(secs(40)).await;
            script.always(Fault::None);
        };
        assert!(tokio::join!(wait(), heal).0.0.is_ok());
    }
}

#[tokio::test(start_paused = true)]
async fn a_mode_that_the_backend_does_not_declare_is_refused() {
    let read = Locks::new(Minimal).rwlock("a").read().await;
    assert_eq!(kind(read), ErrorKind::Unsupported);
}

#[tokio::test(start_paused = true)]
async fn silence_after_a_late_grant_is_unreachable_and_not_busy() {
    let (script, locks) = scripted();
    script.next(Call::Acquire, Fault::SlowReply(ms(200)));
    script.next(Call::Acquire, Fault::Silence);
    let waited = locks.mutex("a").ttl(ms(300)).lock_timeout(ms(1150)).await;
    assert_eq!(kind(waited), ErrorKind::Unreachable);
    assert_eq!(script.count(Call::Acquire), 2);
}

/// A program may have stored them.
#[test]
fn the_released_kinds_keep_their_numbers() {
    use ErrorKind::*;
    let kinds = [ReadOnly, TooManyWaiters, Closed, Fenced, Other];
    assert_eq!(kinds.map(|kind| kind as u8), [4, 5, 6, 13, 15]);
}
