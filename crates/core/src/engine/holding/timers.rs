//! One timer task for all the leases of a `Locks` on a runtime, so that a short hold costs no task
//! and no timer, and a runtime that stalls or ends takes no other's leases with it.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::runtime::{self, Handle};
use tokio::sync::Notify;
use tokio::time::sleep;

use super::backlog::{Backlog, Place};
use crate::clock::{LONGEST_SLEEP, Moment, Stopwatch};

/// How long a timer task waits for the next of a run of short holds.
const LINGER: Duration = Duration::from_millis(100);

/// When a timer is due, and a serial number that makes the key unique.
pub(super) type TimerKey = (Moment, u64);

/// What a timer is set for.
pub(crate) trait Timed: Send + Sync + 'static {
    /// Its timer is due. If it has work to run, this says how long that may wait for a place.
    fn fired(self: &Arc<Self>) -> Option<Duration>;

    /// Runs that work in a task of its own.
    fn run(self: Arc<Self>, place: Place);
}

pub(crate) struct Timers<T> {
    clock: Stopwatch,
    state: Mutex<State<T>>,
    wake: Notify,
}

struct State<T> {
    /// A runtime has a queue for as long as it has a timer task.
    queues: HashMap<runtime::Id, TimerQueue<T>>,
    serial: u64,
}

struct TimerQueue<T> {
    due: BTreeMap<TimerKey, Arc<T>>,
    /// Whether a timer was set since the task last looked.
    in_use: bool,
    /// When the task looks next.
    next_look: Moment,
}

impl<T: Timed> Timers<T> {
    pub(crate) fn new(clock: Stopwatch) -> Self {
        let queues = HashMap::new();
        Self {
            clock,
            state: Mutex::new(State { queues, serial: 0 }),
            wake: Notify::new(),
        }
    }

    /// Sets the timer of `item` for `due`, in place of its `earlier` one.
    pub(super) fn set(
        self: &Arc<Self>,
        runtime: &Handle,
        due: Moment,
        item: Arc<T>,
        earlier: Option<TimerKey>,
    ) -> TimerKey {
        let mut state = self.state.lock();
        state.serial += 1;
        let key = (due, state.serial);
        let queue = state.queues.entry(runtime.id()).or_insert(TimerQueue {
            due: BTreeMap::new(),
            in_use: true,
            next_look: Moment::MAX,
        });
        if let Some(earlier) = earlier {
            queue.due.remove(&earlier);
        }
        queue.in_use = true;
        queue.due.insert(key, item);
        let planned = queue.next_look;
        queue.next_look = planned.min(due);
        drop(state);
        if planned == Moment::MAX {
            runtime.spawn(Task(Some(self.clone()), runtime.id()).run());
        } else if due < planned {
            self.wake.notify_waiters();
        }
        key
    }

    pub(super) fn cancel(&self, runtime: &Handle, key: TimerKey) {
        if let Some(queue) = self.state.lock().queues.get_mut(&runtime.id()) {
            queue.due.remove(&key);
        }
    }

    /// Has the tasks look now, so that they end if no timer is set.
    pub(crate) fn stop_if_idle(&self) {
        for queue in self.state.lock().queues.values_mut() {
            queue.in_use = false;
        }
        self.wake.notify_waiters();
    }

    /// Takes the items that are due, and says how long to sleep; `None` ends the task.
    fn tick(&self, runtime: runtime::Id, has_backlog: bool) -> (Vec<Arc<T>>, Option<Duration>) {
        let mut state = self.state.lock();
        let Some(queue) = state.queues.get_mut(&runtime) else {
            return (Vec::new(), None);
        };
        let now = self.clock.now();
        let ready = queue.due.extract_if(..=(now, u64::MAX), |_, _| true);
        let ready: Vec<_> = ready.map(|(_, item)| item).collect();
        let next = queue.due.first_key_value().map(|((due, _), _)| *due);
        let in_use = std::mem::take(&mut queue.in_use) || has_backlog || !ready.is_empty();
        let linger = in_use.then_some(LINGER);
        let pause = next.map(|due| (due - now).min(LONGEST_SLEEP)).or(linger);
        match pause {
            Some(pause) => queue.next_look = now + pause,
            None => drop(state.queues.remove(&runtime)),
        }
        (ready, pause)
    }
}

/// A runtime's timer task, which ends soon after its last timer.
struct Task<T>(Option<Arc<Timers<T>>>, runtime::Id);

impl<T: Timed> Task<T> {
    async fn run(mut self) {
        let mut backlog = Backlog::new();
        while let Some(timers) = self.0.clone() {
            // It hears every wake-up from here on, so none is lost after the tick.
            let woken = timers.wake.notified();
            let (ready, pause) = timers.tick(self.1, backlog.latest_start().is_some());
            let Some(pause) = pause else {
                self.0 = None;
                return;
            };
            let now = timers.clock.now();
            for item in ready {
                if let Some(patience) = item.fired() {
                    backlog.push(now + patience, item);
                }
            }
            while let Some((item, place)) = backlog.pop(now) {
                item.run(place);
            }
            let next_look = (now + pause).min(backlog.latest_start().unwrap_or(Moment::MAX));
            tokio::select! {
                biased;
                () = woken => {}
                () = backlog.has_room() => {}
                () = sleep(next_look.saturating_sub(timers.clock.now())) => {}
            }
        }
    }
}

impl<T> Drop for Task<T> {
    /// Its runtime is shutting down.
    fn drop(&mut self) {
        if let Some(timers) = &self.0 {
            let _dropped_unlocked = timers.state.lock().queues.remove(&self.1);
        }
    }
}
