//! Reading the root's recovery record, together with the evidence that writes were lost.
//!
//! A session may be used for locks only while it has the connection that a reading has *checked*.
//! A reading is made on a connection whose server is known: one that was checked before, or the
//! first of a new session, whose id shows the server's [`Boot`].

use std::sync::Arc;
use std::time::Duration;

use fencelock_core::Result;
use fencelock_core::backend::kit::uptime;
use fencelock_core::backend::{Draft, Reading, Record, RecordStore, async_trait};
use parking_lot::Mutex;

use super::boot::Boot;
use crate::error::{AtPath, disconnected};
use crate::format::epoch::{EpochNode, leader_of, time_of};
use crate::format::record::{self, Stored};
use crate::format::root;
use crate::session::{Moment, Session, Sessions};

/// A follower that is cut off still answers reads, so on an ensemble a heartbeat counts only this
/// long after a write.
const READS_COUNT_FOR: Duration = Duration::from_millis(1500);

/// A root's data lives on whichever servers its URL leads to, so only its boot ever changes.
const SERVER: &str = "zookeeper";

/// A full reading that found nothing wrong, which holds for as long as its epoch's node exists.
struct GoodReading {
    reading: Reading,
    epoch: Arc<EpochNode>,
    answered: Moment,
    /// When the latest write that found the epoch's node was sent.
    written: Moment,
}

pub(crate) struct Store {
    sessions: Arc<Sessions>,
    last: Mutex<Option<GoodReading>>,
}

impl Store {
    pub(crate) fn new(sessions: Arc<Sessions>) -> Self {
        let last = Mutex::default();
        Self { sessions, last }
    }

    /// Makes requests that fail unless they are all answered on one connection to a known server.
    async fn on_one_connection<T, F>(&self, requests: impl FnOnce(Arc<Session>) -> F) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        let (session, connection) = self.sessions.for_record().await?;
        let answer = tokio::select! {
            biased;
            () = connection.broken() => Err(disconnected()),
            answer = requests(session) => answer,
        };
        match connection.is_broken() {
            true => Err(disconnected()),
            false => answer,
        }
    }

    /// The heartbeat, which is one request. `None` asks for a full reading.
    async fn read_quickly(&self, session: &Session) -> Result<Option<Reading>> {
        let Some(mut last) = self.last.lock().take() else {
            return Ok(None);
        };
        let (client, sent, sessions) = (session.client()?, uptime(), self.sessions.all());
        let (epoch, mut reading) = (&last.epoch, last.reading.clone());
        reading.now += sent.saturating_sub(last.answered);
        let is_paused = |at: &Reading| at.record.as_ref()?.pause_left(at.now).map(drop);
        let is_checked = |it: &Session| it.epoch().is_some_and(|it| it.number == epoch.number);
        if is_paused(&reading) != is_paused(&last.reading)
            || !is_checked(session)
            || (sessions.iter()).any(|it| it.connection().is_some() && !is_checked(it))
        {
            return Ok(None);
        }
        let exists = if session.is_replicated()
            && last.written + READS_COUNT_FOR <= sent
            && sessions.iter().any(|it| !it.owners.is_empty())
        {
            last.written = sent;
            session.confirm(&epoch.path).await?
        } else {
            let stat = client.check_stat(&epoch.path).await.at(&epoch.path)?;
            session.read(sent);
            let stat = stat.filter(|_| is_checked(session));
            stat.inspect(|stat| epoch.saw_write(stat.mzxid)).is_some()
        };
        *self.last.lock() = exists.then_some(last);
        Ok(exists.then_some(reading))
    }

    /// Reads the clock and the record, and checks every connection that there was before it began.
    async fn read_fully(&self, session: &Session) -> Result<Reading> {
        let (client, config) = (session.client()?, &self.sessions.config);
        let sessions = self.sessions.all().into_iter();
        let connections: Vec<_> =
            (sessions.filter_map(|it| Some((it.connection()?, it)))).collect();
        let (known, was_checked) = (session.known_connection(), session.epoch().is_some());
        let seen = self.sessions.epoch().map(|epoch| epoch.progress());

        let sent = uptime();
        let clock = root::write_clock(&client, &config.paths, config.acls).await?;
        let (now, answered) = (time_of(clock.mtime), uptime());
        session.saw_zxid(clock.mzxid);
        session.wrote(sent);
        let stored = Stored::read(&client, &config.paths).await?;
        if known.is_none_or(|connection| connection.is_broken()) {
            return Err(disconnected());
        }

        let boot = Boot::new(clock.mzxid, client.session_id().0);
        let mut reading = Reading::new(now, None, SERVER, &boot.to_string());
        reading.durable = true;
        let Some(stored) = stored else {
            return Ok(reading);
        };
        // The restart of one member of an ensemble loses nothing.
        let is_member = session.ensemble.is_some() && leader_of(clock.mzxid) != 0;
        let is_same_boot = stored.record.boot().parse().is_ok_and(|written| {
            boot.has_leader_of(written)
                && (was_checked || is_member || boot.has_sessions_of(written))
        });
        if is_same_boot {
            reading.boot = stored.record.boot().to_owned();
        }
        reading.record = Some(stored.record.clone());
        reading.went_back = stored.epoch_node.is_none()
            || (!was_checked && seen.is_some_and(|seen| stored.lacks(seen, now)));

        if let Some(stat) = (stored.epoch_node).filter(|_| is_same_boot && !reading.went_back) {
            let path = config.paths.epoch(stored.record.epoch());
            let epoch = EpochNode::new(&stored.record, path, &stat, stored.first_token, now);
            let epoch = self.sessions.note_epoch(epoch);
            if epoch.number == stored.record.epoch() {
                for (connection, session) in connections {
                    session.set_checked(connection, Arc::clone(&epoch));
                }
                *self.last.lock() = Some(GoodReading {
                    reading: reading.clone(),
                    epoch,
                    answered,
                    written: sent,
                });
            }
        }
        Ok(reading)
    }
}

#[async_trait]
impl RecordStore for Store {
    async fn read(&self) -> Result<Reading> {
        let read = |session: Arc<Session>| async move {
            match self.read_quickly(&session).await? {
                Some(reading) => Ok(reading),
                None => self.read_fully(&session).await,
            }
        };
        let mut reading = self.on_one_connection(read).await?;
        // The holders of a session that the server denies must find out why.
        reading.names_moved = self.sessions.take_expiry();
        Ok(reading)
    }

    async fn replace(&self, old: Option<&Record>, new: &Draft) -> Result<()> {
        *self.last.lock() = None;
        let write = |session: Arc<Session>| async move {
            let (client, config) = (session.client()?, &self.sessions.config);
            let last_token = self.sessions.epoch().map(|epoch| epoch.last_token());
            let root = (&config.paths, config.acls);
            record::replace(&client, root, (old, new), last_token).await
        };
        self.on_one_connection(write).await
    }
}
