//! Posts the notices that were put off. One task per runtime times them all, so that a short hold
//! costs no task and no timer.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::runtime::{self, Handle};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::time::{Instant, sleep_until};
use tokio_util::task::AbortOnDropHandle;

use crate::holding::Holding;

/// How long the notice of a hold in a rapid series is put off. Undoing it costs a log flush, which
/// a shorter hold is spared.
pub(crate) const NOTICE_DELAY: Duration = Duration::from_millis(20);

type Due = (Instant, Weak<Announcement>);

#[derive(Default)]
pub(crate) struct Announcer(Mutex<HashMap<runtime::Id, UnboundedSender<Due>>>);

/// A notice to be posted. Dropping it calls that off, or ends the wait for the server's answer.
pub(crate) struct Announcement {
    holding: Arc<Holding>,
    task: OnceLock<AbortOnDropHandle<()>>,
}

impl Announcer {
    pub(crate) fn put_off(&self, holding: Arc<Holding>) -> Arc<Announcement> {
        let task = OnceLock::new();
        let announcement = Arc::new(Announcement { holding, task });
        let (runtime, mut timers) = (Handle::current(), self.0.lock());
        timers.retain(|_, timer| !timer.is_closed());
        let timer = timers.entry(runtime.id()).or_insert_with(|| {
            let (timer, notices) = unbounded_channel();
            runtime.spawn(post_when_due(notices));
            timer
        });
        // It fails only on a runtime that is shutting down.
        let _ = timer.send((Instant::now() + NOTICE_DELAY, Arc::downgrade(&announcement)));
        announcement
    }

    /// The tasks end once their notices are posted.
    pub(crate) fn close(&self) {
        self.0.lock().clear();
    }
}

async fn post_when_due(mut notices: UnboundedReceiver<Due>) {
    while let Some((due, announcement)) = notices.recv().await {
        if announcement.strong_count() > 0 {
            sleep_until(due).await;
        }
        if let Some(announcement) = announcement.upgrade() {
            let holding = announcement.holding.clone();
            let task = tokio::spawn(async move { holding.announce().await });
            let _ = announcement.task.set(AbortOnDropHandle::new(task));
        }
    }
}
