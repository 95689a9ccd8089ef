//! The records of a run in progress, and the store whose writes are among them.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::sync::watch;

use crate::clock::{Clock, Micros};
use crate::history::{Event, Header, History, Record};
use crate::store::{Access, Store};

/// The records so far, in order of arrival. Clones share them.
#[derive(Clone, Debug)]
pub struct Journal {
    clock: Clock,
    records: watch::Sender<Vec<Record>>,
    store: Arc<Mutex<Store>>,
}

/// A place in a [`Journal`]. The default is its start.
#[derive(Clone, Copy, Debug, Default)]
pub struct Mark(usize);

impl Journal {
    /// An empty journal, whose clock starts now.
    pub fn start() -> Self {
        Self {
            clock: Clock::start(),
            records: watch::Sender::default(),
            store: Arc::default(),
        }
    }

    /// The run's clock.
    pub fn clock(&self) -> Clock {
        self.clock
    }

    /// Records something that happens now, and returns its time.
    pub fn note(&self, worker: Option<usize>, event: Event) -> Micros {
        let at = self.clock.now();
        self.add(Record { at, worker, event });
        at
    }

    pub(crate) fn add(&self, record: Record) {
        self.records.send_modify(|records| records.push(record));
    }

    /// Serves an access to the store. Its lock keeps the writes' records in their order.
    pub(crate) fn access(&self, worker: usize, access: Access) -> Option<u64> {
        let mut store = self.store.lock().unwrap();
        let answer = store.apply(&access);
        let Access { name, token, write } = access;
        match (answer, write, token) {
            (Some(value), Some(_), _) => self.note(Some(worker), Event::Wrote { name, value }),
            (None, _, Some(token)) => self.note(Some(worker), Event::Fenced { name, token }),
            _ => return answer,
        };
        answer
    }

    /// The place of the next record.
    pub fn mark(&self) -> Mark {
        Mark(self.records.borrow().len())
    }

    /// How many events since `from` pass `test`. Moves `from` to the end.
    pub fn count_new(&self, from: &mut Mark, test: impl Fn(&Event) -> bool) -> usize {
        let records = self.records.borrow();
        let new = &records[std::mem::replace(&mut from.0, records.len())..];
        new.iter().filter(|record| test(&record.event)).count()
    }

    /// Shows `test` each record from `from` on, as it arrives, until it returns a value.
    pub async fn find<T>(
        &self,
        Mark(mut from): Mark,
        within: Duration,
        mut test: impl FnMut(&Record) -> Option<T>,
    ) -> Result<T> {
        let mut found = None;
        let mut records = self.records.subscribe();
        let search = records.wait_for(|records| {
            let new = &records[std::mem::replace(&mut from, records.len())..];
            found = new.iter().find_map(&mut test);
            found.is_some()
        });
        drop(tokio::time::timeout(within, search).await);
        found.with_context(|| format!("it did not happen within {within:?}"))
    }

    /// The history so far, with no fault that may pause the grants.
    pub fn history(&self, title: impl Into<String>) -> History {
        let header = Header {
            title: title.into(),
            unix_origin: self.clock.unix_origin(),
            ..Header::default()
        };
        History::new(header, self.records.borrow().clone())
    }
}
