//! A server that can forget, with the least that a backend must do about it. Waiters poll.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use fencelock_conformance::proxy::Link;
use fencelock_core::backend::{
    Attempt, Backend, BreakScope, Capabilities, Clock, Draft, Epoch, Grant, Lease, Marker, Reading,
    Record, RecordStore, Recovery, Release, Renewal, Request, async_trait,
};
use fencelock_core::{Error, ErrorKind, Holder, InMemory, Mode, Result, Status, Token};
use tokio::time::Instant;

#[derive(Clone)]
pub(crate) struct Server(Arc<Mutex<State>>);

pub(crate) struct State {
    started: Instant,
    pub(crate) data: Data,
    pub(crate) boot: u32,
    pub(crate) durable: bool,
    pub(crate) uptime: Duration,
    /// How many requests it has had.
    pub(crate) requests: usize,
}

/// What a snapshot has.
#[derive(Clone, Default)]
pub(crate) struct Data {
    record: Option<Record>,
    last_token: u64,
    leases: Vec<Row>,
    markers: HashMap<String, SystemTime>,
}

#[derive(Clone)]
struct Row {
    request: Request,
    token: Token,
    epoch: u64,
    expiry: Instant,
}

impl Server {
    pub(crate) fn new() -> Self {
        Self(Arc::new(Mutex::new(State {
            started: Instant::now(),
            data: Data::default(),
            boot: 1,
            durable: false,
            uptime: Duration::ZERO,
            requests: 0,
        })))
    }

    pub(crate) fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().expect("nothing panics under it")
    }

    pub(crate) async fn connect(&self, link: &Link) -> Result<Arc<dyn Backend>> {
        let remote = Remote {
            server: self.clone(),
            link: Arc::new(link.wrap(InMemory::new())),
        };
        let recovery = Recovery::new(remote.clone());
        recovery.start().await?;
        Ok(Arc::new(Forgetful { remote, recovery }))
    }
}

impl State {
    fn now(&self) -> SystemTime {
        UNIX_EPOCH + Duration::from_secs(1) + self.started.elapsed()
    }

    fn is_in(&self, epoch: &Epoch) -> bool {
        let record = self.data.record.as_ref();
        record.is_some_and(|it| it.epoch() == epoch.number() && it.boot() == self.boot.to_string())
    }

    fn own(&mut self, request: &Request) -> Option<&mut Row> {
        let mut rows = self.data.leases.iter_mut();
        rows.find(|row| row.request.owner() == request.owner())
    }

    fn rivals(&self, request: &Request) -> impl Iterator<Item = &Row> {
        let rows = self.data.leases.iter();
        rows.filter(|row| conflict(&row.request, request))
    }
}

/// Permits are not counted.
fn conflict(a: &Request, b: &Request) -> bool {
    a.name() == b.name() && [a.mode(), b.mode()].contains(&Mode::Exclusive)
}

/// The server, as one client reaches it.
#[derive(Clone)]
struct Remote {
    server: Server,
    /// Each request first makes a round trip on this, and so meets the link's faults.
    link: Arc<dyn Backend>,
}

impl Remote {
    async fn reach(&self) -> Result<MutexGuard<'_, State>> {
        self.link.check_settings().await?;
        let mut state = self.server.state();
        state.requests += 1;
        state.data.leases.retain(|row| row.expiry > Instant::now());
        Ok(state)
    }
}

#[async_trait]
impl RecordStore for Remote {
    async fn read(&self) -> Result<Reading> {
        let state = self.reach().await?;
        let (record, boot) = (state.data.record.clone(), state.boot.to_string());
        let mut reading = Reading::new(state.now(), record, "the server", &boot);
        (reading.durable, reading.unchanged_for) = (state.durable, state.uptime);
        Ok(reading)
    }

    async fn replace(&self, old: Option<&Record>, new: &Draft) -> Result<()> {
        let mut state = self.reach().await?;
        if state.data.record.as_ref() == old {
            state.data.record = Some(new.stamped(state.now()).to_string().parse()?);
        }
        Ok(())
    }

    fn clock(&self) -> Clock {
        Clock::Tokio
    }
}

#[derive(Clone)]
struct Forgetful {
    remote: Remote,
    recovery: Recovery,
}

#[async_trait]
impl Backend for Forgetful {
    fn name(&self) -> &'static str {
        "forgetful"
    }

    fn capabilities(&self) -> Capabilities {
        Capabilities::ALL
    }

    fn lease(&self, request: Request) -> Result<Box<dyn Lease>> {
        Ok(Box::new(RowLease {
            backend: self.clone(),
            request,
            granted: None,
        }))
    }

    async fn status(&self, name: &str) -> Result<Status> {
        Ok(Status::new(name, Vec::new(), None))
    }

    async fn force_release(&self, name: &str, _: BreakScope) -> Result<Vec<Holder>> {
        let leases = &mut self.remote.reach().await?.data.leases;
        leases.retain(|row| row.request.name() != name);
        Ok(Vec::new())
    }

    async fn marker(&self, name: &str) -> Result<Marker> {
        let state = self.remote.reach().await?;
        Ok(Marker::new(
            state.now(),
            state.data.markers.get(name).copied(),
        ))
    }

    async fn raise_marker(&self, name: &str, at: SystemTime, _: SystemTime) -> Result<()> {
        let markers = &mut self.remote.reach().await?.data.markers;
        let marker = markers.entry(name.to_owned()).or_insert(at);
        *marker = at.max(*marker);
        Ok(())
    }

    fn recoveries(&self) -> Vec<Recovery> {
        vec![self.recovery.clone()]
    }

    fn clock(&self) -> Clock {
        Clock::Tokio
    }
}

struct RowLease {
    backend: Forgetful,
    request: Request,
    granted: Option<(Token, Epoch)>,
}

impl RowLease {
    /// `None` says that the epoch is over.
    async fn take(&self, epoch: &Epoch) -> Result<Option<Option<Token>>> {
        let mut state = self.backend.remote.reach().await?;
        if !state.is_in(epoch) {
            return Ok(None);
        }
        let oldest = epoch.record().oldest_epoch();
        state.data.leases.retain(|row| row.epoch >= oldest);
        let expiry = Instant::now() + self.request.ttl();
        if let Some(own) = state.own(&self.request) {
            own.expiry = own.expiry.max(expiry);
            return Ok(Some(Some(own.token)));
        }
        if state.rivals(&self.request).next().is_some() {
            return Ok(Some(None));
        }
        let clock = state.now().duration_since(UNIX_EPOCH).unwrap_or_default();
        state.data.last_token = (state.data.last_token + 1).max(clock.as_micros() as u64);
        let token = Token::new(state.data.last_token).expect("it fits");
        state.data.leases.push(self.row(token, epoch, expiry));
        Ok(Some(Some(token)))
    }

    fn row(&self, token: Token, epoch: &Epoch, expiry: Instant) -> Row {
        Row {
            request: self.request.clone(),
            token,
            epoch: epoch.number(),
            expiry,
        }
    }
}

#[async_trait]
impl Lease for RowLease {
    async fn acquire(&mut self) -> Result<Attempt> {
        loop {
            let epoch = self.backend.recovery.admit().await?;
            match self.take(&epoch).await? {
                Some(Some(token)) => {
                    self.granted = Some((token, epoch.clone()));
                    let grant = Grant::new(token, self.request.ttl());
                    return Ok(Attempt::Granted(grant.under(epoch)));
                }
                Some(None) => {
                    let retry_in = Some(Duration::from_millis(100));
                    return Ok(Attempt::Busy { retry_in });
                }
                None => drop(self.backend.recovery.check().await?),
            }
        }
    }

    async fn renew(&mut self, ttl: Duration) -> Result<Renewal> {
        let mut state = self.backend.remote.reach().await?;
        let current = self.granted.as_ref().is_some_and(|it| state.is_in(&it.1));
        let own = state.own(&self.request).filter(|_| current);
        Ok(own.map_or(Renewal::Lost, |own| {
            own.expiry = own.expiry.max(Instant::now() + ttl);
            Renewal::Confirmed(ttl)
        }))
    }

    async fn reclaim(&mut self, epoch: &Epoch, ttl: Duration) -> Result<Renewal> {
        let mut state = self.backend.remote.reach().await?;
        let Some((token, _)) = self.granted else {
            return Ok(Renewal::Lost);
        };
        if !state.is_in(epoch) {
            return Err(Error::new(ErrorKind::Unreachable, "the epoch is over"));
        }
        let outranked = state.rivals(&self.request).any(|row| row.token > token);
        if state.own(&self.request).is_none() && (outranked || !epoch.restores_leases()) {
            return Ok(Renewal::Lost);
        }
        let (request, data) = (&self.request, &mut state.data);
        let stays =
            |row: &Row| row.request.owner() != request.owner() && !conflict(&row.request, request);
        data.leases.retain(stays);
        data.leases
            .push(self.row(token, epoch, Instant::now() + ttl));
        data.last_token = data.last_token.max(token.get());
        self.granted = Some((token, epoch.clone()));
        Ok(Renewal::Confirmed(ttl))
    }

    async fn release(&mut self) -> Result<Release> {
        let mut state = self.backend.remote.reach().await?;
        let held = state.own(&self.request).is_some();
        let owner = self.request.owner();
        state.data.leases.retain(|row| row.request.owner() != owner);
        Ok(Release::held_if(held))
    }
}
