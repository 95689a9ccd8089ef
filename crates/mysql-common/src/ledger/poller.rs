use std::time::{Duration, Instant};

const SHORTEST: Duration = Duration::from_millis(1);
const LONGEST: Duration = Duration::from_millis(50);

/// Paces a waiter that nothing can wake: it is late by a tenth of its wait, and at most 50 ms.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Poller {
    started: Option<Instant>,
}

impl Poller {
    pub(super) async fn pause(&mut self) {
        let waited = self.started.get_or_insert_with(Instant::now).elapsed();
        tokio::time::sleep((waited / 10).clamp(SHORTEST, LONGEST)).await;
    }
}
