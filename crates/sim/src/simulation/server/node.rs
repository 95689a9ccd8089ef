//! One server: a first-come queue for each name, and the least that the seam asks of recovery.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use fencelock_core::backend::{Marker, Reading, Record};
use fencelock_core::{Mode, Token};

use crate::simulation::check::Checker;
use crate::simulation::plan::{Memory, Millis, Name, Traits, Waking};
use crate::simulation::protocol::{Ask, LeaseId, Message, Reply, Row, Source, Verdict, Wake};

/// How long the server has been up when a run begins, and what its clock reads then.
const HEAD_START: Millis = 3_600_000;

fn clock(now: Millis) -> SystemTime {
    UNIX_EPOCH + Duration::from_millis(HEAD_START + now)
}

pub(super) struct Node {
    pub(super) traits: Traits,
    pub(super) data: Data,
    source: Source,
    /// As a record names them.
    server: String,
    boot: String,
    started: SystemTime,
    wakes: Vec<(LeaseId, Wake)>,
}

/// What can be forgotten.
#[derive(Clone, Default)]
pub(super) struct Data {
    pub(super) record: Option<Record>,
    /// In order of arrival.
    pub(super) rows: Vec<Row>,
    last_token: u64,
    /// The job's last run, and until when that is kept.
    marker: Option<(SystemTime, SystemTime)>,
    evictions: u32,
    /// How many of the evictions the record makes up for.
    evictions_seen: u32,
}

impl Data {
    pub(super) fn evicting(&self, name: Name) -> Self {
        let mut data = self.clone();
        data.rows.retain(|row| row.ask.name != name);
        data.evictions += 1;
        data
    }

    fn position(&self, ask: &Ask) -> Option<usize> {
        self.rows.iter().position(|row| row.ask.owner == ask.owner)
    }

    /// Whether `ask` has room beside the holders, and the waiters before this place in the queue.
    fn fits(&self, ask: &Ask, place: usize) -> bool {
        let rows = self.rows.iter().enumerate();
        let mut ahead = rows.filter(|(index, row)| {
            row.ask.name == ask.name && *index != place && (row.token.is_some() || *index < place)
        });
        let Mode::Shared { limit } = ask.mode else {
            return ahead.next().is_none();
        };
        ahead.clone().count() < limit.map_or(usize::MAX, |limit| limit as usize)
            && ahead.all(|(_, row)| row.ask.mode != Mode::Exclusive)
    }
}

impl Node {
    pub(super) fn new(traits: Traits) -> Self {
        let mut node = Self::numbered(traits, 0, UNIX_EPOCH);
        if !traits.starts_empty {
            node.data.record = Some(Record::due(&node.reading(UNIX_EPOCH), None, false));
        }
        node
    }

    fn numbered(traits: Traits, server: u32, started: SystemTime) -> Self {
        Self {
            traits,
            data: Data::default(),
            source: Source {
                server,
                deposed: false,
            },
            server: server.to_string(),
            boot: "0".to_owned(),
            started,
            wakes: Vec::new(),
        }
    }

    pub(super) fn successor(&self, at: Millis) -> Self {
        Self::numbered(self.traits, self.source.server + 1, clock(at))
    }

    pub(super) fn deposed(mut self) -> Self {
        self.source.deposed = true;
        self
    }

    pub(super) fn boot(&mut self, at: Millis) {
        self.boot.push('+');
        self.started = clock(at);
    }

    pub(super) fn take_wakes(&mut self) -> Vec<(LeaseId, Wake)> {
        std::mem::take(&mut self.wakes)
    }

    pub(super) fn break_lock(&mut self, name: Name, checker: &mut Checker) {
        let holds = |row: &mut Row| row.ask.name == name && row.token.is_some();
        let broken = self.data.rows.extract_if(.., holds);
        broken
            .filter_map(|row| row.token)
            .for_each(|token| checker.broken(token));
    }

    pub(super) fn serve(&mut self, message: &Message, checker: &mut Checker) -> Reply {
        let now = checker.now;
        self.data.rows.retain(|row| row.expiry > now);
        match *message {
            Message::ReadRecord => Reply::Reading {
                reading: Box::new(self.reading(clock(now))),
                evictions: self.data.evictions,
            },
            Message::ReplaceRecord {
                ref old,
                ref new,
                evictions,
            } => {
                if self.data.record.as_ref() == old.as_deref() {
                    let new = new.stamped(clock(now));
                    checker.record_replaced(new.pause_left(clock(now)).unwrap_or_default());
                    self.data.record = Some(new);
                    self.data.evictions_seen = evictions.min(self.data.evictions);
                }
                Reply::Done
            }
            Message::Acquire(ask) => Reply::Acquired(self.acquire(ask, checker)),
            Message::Renew { ask, .. } if !self.is_in(ask.epoch) => Reply::Confirmed(None),
            Message::Renew { ask, token } => Reply::Confirmed(self.prolong(ask, token, checker)),
            Message::Reclaim { ask, .. } if !self.is_in(ask.epoch) => Reply::WrongEpoch,
            Message::Reclaim {
                ask,
                token,
                restores,
            } => {
                if restores {
                    self.restore(ask, token, checker);
                }
                Reply::Confirmed(self.prolong(ask, token, checker))
            }
            Message::Release { ask, next } => Reply::Released {
                was_held: self.release(ask, checker),
                next: next.map(|next| self.acquire(next, checker)),
            },
            Message::ReadMarker => {
                let kept = self.data.marker.filter(|(_, until)| *until >= clock(now));
                Reply::Marker(Marker::new(clock(now), kept.map(|(at, _)| at)))
            }
            Message::RaiseMarker { at, keep_until } => {
                let (last, kept_until) = self.data.marker.unwrap_or((at, keep_until));
                self.data.marker = Some((last.max(at), kept_until.max(keep_until)));
                Reply::Done
            }
        }
    }

    fn reading(&self, now: SystemTime) -> Reading {
        let mut reading = Reading::new(now, self.data.record.clone(), &self.server, &self.boot);
        reading.durable = self.traits.memory == Memory::Durable;
        reading.unchanged_for = now.duration_since(self.started).unwrap_or_default();
        reading.went_back = self.data.evictions > self.data.evictions_seen;
        reading
    }

    /// Whether the record is of `epoch`, and still describes this server.
    fn is_in(&self, epoch: u64) -> bool {
        let describes = |it: &Record| it.server() == self.server && it.boot() == self.boot;
        let record = self.data.record.as_ref();
        self.traits.memory == Memory::Perfect
            || (record.is_some_and(|it| it.epoch() == epoch && describes(it))
                && self.data.evictions == self.data.evictions_seen)
    }

    fn granted_ttl(&self, ask: &Ask) -> Millis {
        ask.ttl.min(self.traits.longest_ttl.unwrap_or(Millis::MAX))
    }

    fn acquire(&mut self, ask: Ask, checker: &mut Checker) -> Verdict {
        if !self.is_in(ask.epoch) {
            return Verdict::WrongEpoch;
        }
        if let Some(record) = self.data.record.as_ref().filter(|_| ask.epoch > 0) {
            (self.data.rows).retain(|row| row.ask.epoch >= record.oldest_epoch());
        }
        let (now, data) = (checker.now, &mut self.data);
        let place = data.position(&ask).unwrap_or_else(|| {
            let (token, expiry) = (None, now);
            data.rows.push(Row { ask, token, expiry });
            data.rows.len() - 1
        });
        let row = &mut data.rows[place];
        (row.ask.epoch, row.ask.beat) = (ask.epoch, row.ask.beat.max(ask.beat));
        let token = row.token;
        if let Some(token) = token.or_else(|| self.grant(place, checker)) {
            let ttl = self.granted_ttl(&ask);
            self.prolong(ask, token, checker);
            self.wake_waiters(ask.name, checker);
            return Verdict::Granted { token, ttl };
        }
        match ask.waits {
            true => self.data.rows[place].expiry = now + ask.ttl,
            false => drop(self.data.rows.remove(place)),
        }
        let rows = self.data.rows.iter().filter(|row| row.ask.name == ask.name);
        let retry_in = rows.map(|row| row.expiry - now).min().unwrap_or(0);
        Verdict::Busy { retry_in }
    }

    /// Gives the waiter at `place` a token, if it has room.
    fn grant(&mut self, place: usize, checker: &mut Checker) -> Option<Token> {
        let ask = self.data.rows[place].ask;
        if !self.data.fits(&ask, place) {
            return None;
        }
        let (ttl, data) = (self.granted_ttl(&ask), &mut self.data);
        data.last_token = (data.last_token + 1).max((HEAD_START + checker.now) * 1000);
        let token = Token::new(data.last_token)?;
        (data.rows[place].token, data.rows[place].expiry) = (Some(token), checker.now + ttl);
        checker.granted(&ask, token, ttl, self.source);
        Some(token)
    }

    /// Makes a holder's row last another ttl, and never shortens it.
    fn prolong(&mut self, ask: Ask, token: Token, checker: &mut Checker) -> Option<Millis> {
        let (ttl, place) = (self.granted_ttl(&ask), self.data.position(&ask)?);
        let row = Some(&mut self.data.rows[place]).filter(|row| row.token == Some(token))?;
        (row.expiry, row.ask.epoch) = (row.expiry.max(checker.now + ttl), ask.epoch);
        checker.confirmed(token, self.source);
        Some(ttl)
    }

    /// Writes a holder's row back, unless one that conflicts with it has a greater token.
    fn restore(&mut self, ask: Ask, token: Token, checker: &mut Checker) {
        let conflicts = |row: &Row| {
            let excludes = [row.ask.mode, ask.mode].contains(&Mode::Exclusive);
            row.ask.name == ask.name && row.token.is_some() && excludes
        };
        let rows = &mut self.data.rows;
        if rows.iter().any(|row| row.token == Some(token)) {
            return;
        }
        if rows
            .iter()
            .any(|row| conflicts(row) && row.token > Some(token))
        {
            return;
        }
        rows.retain(|row| !conflicts(row) && row.ask.owner != ask.owner);
        let expiry = checker.now;
        rows.push(Row {
            ask,
            token: Some(token),
            expiry,
        });
        self.data.last_token = self.data.last_token.max(token.get());
        checker.restored(token);
    }

    fn release(&mut self, ask: Ask, checker: &mut Checker) -> bool {
        let row = self.data.position(&ask).map(|it| self.data.rows.remove(it));
        let token = row.and_then(|row| row.token);
        token.inspect(|token| checker.freed(*token));
        self.wake_waiters(ask.name, checker);
        token.is_some()
    }

    fn wake_waiters(&mut self, name: Name, checker: &mut Checker) {
        for place in 0..self.data.rows.len() {
            let Row { ask, token, .. } = self.data.rows[place];
            if ask.name != name || token.is_some() || !self.data.fits(&ask, place) {
                continue;
            }
            let wake = match self.traits.waking {
                Waking::Poll => None,
                Waking::HandOff if self.is_in(ask.epoch) => {
                    let (ttl, beat) = (self.granted_ttl(&ask), ask.beat);
                    let token = self.grant(place, checker);
                    token.map(|token| Wake::Granted { token, ttl, beat })
                }
                Waking::HandOff | Waking::Bell => Some(Wake::AskAgain),
            };
            self.wakes.extend(wake.map(|wake| (ask.lease, wake)));
        }
    }
}
