//! What every handle is made of, and the three ways to wait.

use std::fmt;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep, sleep_until, timeout_at};
use tracing::Instrument;

use crate::api::leases::Leases;
use crate::api::reentry;
use crate::backend::{Owner, Request};
use crate::engine::{ActiveLease, Bridge, Client, Engine, Engines, Options, Waiting};
use crate::limits::{NAMES_AT_ONCE, RETRY_PAUSE};
use crate::telemetry::{self, JobLabels, Wait};
use crate::validate::{check_mode, check_name};
use crate::{Error, ErrorKind, Guard, Mode, Result, Token};

#[derive(Clone)]
pub(crate) struct Target {
    pub(crate) engines: Engines,
    /// Sorted, so that all callers take them in one order and none can deadlock.
    names: Arc<[Arc<str>]>,
    pub(crate) options: Options,
}

/// How long one call may wait.
#[derive(Clone, Copy)]
enum Limit {
    Try,
    Until(Instant, Duration),
    None,
}

impl Target {
    pub(crate) fn one(engines: &Engines, name: &str) -> Self {
        Self {
            engines: engines.clone(),
            names: Arc::new([name.into()]),
            options: Options::default(),
        }
    }

    pub(crate) fn several(engines: &Engines, mut names: Vec<Arc<str>>) -> Self {
        names.sort_unstable();
        names.dedup();
        Self {
            engines: engines.clone(),
            names: names.into(),
            options: Options::default(),
        }
    }

    /// The token of this process's exclusive hold on the first name, if it has one now.
    pub(super) fn own_token(&self) -> Option<Token> {
        let name = self.names.first()?;
        let mut tokens = self.engines.locking().map(|engine| {
            let own = engine.leases.of(name);
            let mut own = own.iter().filter(|it| it.request.mode == Mode::Exclusive);
            own.find(|it| it.is_held()).map(|it| it.token)
        });
        tokens.try_fold(None, |_, token| token.map(Some))?
    }

    pub(super) fn client(&self) -> &Client {
        &self.engines.first.client
    }

    pub(super) fn job_labels(&self) -> JobLabels<'_> {
        JobLabels {
            backend: self.client().backend.name(),
            group: &self.options.group,
            name: self.name(),
        }
    }

    /// The first name.
    pub(crate) fn name(&self) -> &str {
        self.names.first().map_or("", |name| name)
    }

    pub(crate) async fn wait<N>(&self, mode: Mode) -> Result<Guard<N>> {
        let guard = self.take(mode, Limit::None).await?;
        guard.ok_or_else(|| timed_out(Duration::MAX))
    }

    pub(crate) async fn attempt<N>(&self, mode: Mode) -> Result<Option<Guard<N>>> {
        self.take(mode, Limit::Try).await
    }

    pub(crate) async fn wait_for<N>(&self, mode: Mode, timeout: Duration) -> Result<Guard<N>> {
        let limit = match Instant::now().checked_add(timeout) {
            _ if timeout.is_zero() => Limit::Try,
            Some(deadline) => Limit::Until(deadline, timeout),
            None => Limit::None,
        };
        let guard = self.take(mode, limit).await?;
        guard.ok_or_else(|| timed_out(timeout).with_name(self.name()))
    }

    pub(crate) fn check(&self, mode: Mode) -> Result<()> {
        if !(1..=NAMES_AT_ONCE).contains(&self.names.len()) {
            return Err(Error::invalid(format!(
                "{} names were given to lock together; give 1 to {NAMES_AT_ONCE}",
                self.names.len()
            )));
        }
        self.names.iter().try_for_each(|name| check_name(name))?;
        let checked = check_mode(mode).and_then(|()| self.options.check());
        checked.map_err(|error| error.with_name(self.name()))
    }

    async fn take<N>(&self, mode: Mode, limit: Limit) -> Result<Option<Guard<N>>> {
        self.check(mode)?;
        let wait = Wait::begin(
            self.client().backend.name(),
            &self.options.group,
            self.name(),
            mode,
        );
        let result = self
            .take_all(mode, limit)
            .instrument(wait.span.clone())
            .await;
        wait.end(&result);
        result
    }

    async fn take_all<N>(&self, mode: Mode, limit: Limit) -> Result<Option<Guard<N>>> {
        let first = &self.engines.first;
        loop {
            let mut taken = Taken(Vec::with_capacity(self.names.len()));
            for name in self.names.iter() {
                let token = match &self.engines.bridge {
                    None => self.take_one(first, name, mode, limit, &mut taken).await,
                    Some(both) => {
                        Box::pin(self.take_both(both, name, mode, limit, &mut taken)).await
                    }
                };
                if token.map_err(|error| error.with_name(name))?.is_none() {
                    return Ok(None);
                }
            }
            let guard = Guard::new(Leases::new(std::mem::take(&mut taken.0)));
            // An early name can be lost during the wait for a later one. A waiter starts again,
            // unless its holds run out by themselves, which could happen every time.
            let runs_out = !self.options.renews || self.options.max_hold.is_some();
            match guard.check() {
                Ok(()) => return Ok(Some(guard)),
                Err(lost) if runs_out || matches!(limit, Limit::Try) => return Err(lost),
                Err(_) => drop(guard),
            }
        }
    }

    /// Takes `name` on the old server and then on the new, and raises each one's tokens above the other's.
    async fn take_both(
        &self,
        bridge: &Bridge,
        name: &Arc<str>,
        mode: Mode,
        limit: Limit,
        taken: &mut Taken,
    ) -> Result<Option<Token>> {
        let Bridge { old, new, .. } = bridge;
        let is_one_server = self.within(limit, || bridge.is_one_server()).await?;
        let token = self.take_one(old, name, mode, limit, taken).await?;
        let Some(old_token) = token.filter(|_| !is_one_server) else {
            return Ok(token);
        };
        let raise = || new.client.raise_tokens(name, old_token);
        self.within(limit, raise).await?;
        let Some(token) = self.take_one(new, name, mode, limit, taken).await? else {
            return Ok(None);
        };
        if token <= old_token {
            let message = "the new server forgot that its tokens were raised; try again";
            return Err(Error::new(ErrorKind::Unreachable, message));
        }
        let raise = || old.client.raise_tokens(name, token);
        self.within(limit, raise).await.map(|()| Some(token))
    }

    /// Makes a call that is part of a wait: it ends at `close`, and lasts through an outage until the timeout.
    async fn within<T, F>(&self, limit: Limit, call: impl Fn() -> F) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        let attempts = async {
            let Limit::Until(deadline, timeout) = limit else {
                return call().await;
            };
            let mut trouble = timed_out(timeout);
            while let Ok(answer) = timeout_at(deadline, call()).await {
                match answer {
                    Err(error) if error.kind().is_transient() => trouble = error,
                    answer => return answer,
                }
                sleep_until(deadline.min(Instant::now() + RETRY_PAUSE)).await;
                if Instant::now() >= deadline {
                    break;
                }
            }
            Err(trouble)
        };
        tokio::select! {
            biased;
            closed = self.closed() => Err(closed),
            answer = attempts => answer,
        }
    }

    /// Resolves when `close` ends this wait. Spawned work may wait on.
    async fn closed(&self) -> Error {
        self.client().closing.cancelled().await;
        match self.client().is_in_spawned_work() {
            true => std::future::pending().await,
            false => Error::closed(),
        }
    }

    /// Adds the lease of `name` on one server to `taken`, and gives its token.
    async fn take_one(
        &self,
        engine: &Engine,
        name: &Arc<str>,
        mode: Mode,
        limit: Limit,
        taken: &mut Taken,
    ) -> Result<Option<Token>> {
        let client = &engine.client;
        if let Some(own) = reentry::enter_again(client, name, mode, self.options.reentrant)? {
            return Ok(Some(taken.add(own)));
        }
        let waiting = match limit {
            Limit::Try => Waiting::No,
            Limit::Until(..) => Waiting::Timed,
            Limit::None => Waiting::Untimed,
        };
        let label = self.options.label.as_ref();
        let request = Request {
            name: name.clone(),
            label: label.unwrap_or(&client.default_label).clone(),
            owner: Owner::random(client.backend.randomness()),
            mode,
            ttl: self.options.ttl,
            waits: waiting != Waiting::No,
        };
        // It outlives the `select!`, so that its line is still there to say why the wait failed.
        let mut acquisition = pin!(engine.take(request, waiting, &self.options));
        let expiry = async {
            let Limit::Until(deadline, timeout) = limit else {
                return std::future::pending().await;
            };
            sleep_until(deadline).await;
            let trouble = engine.queues.trouble(name, deadline);
            trouble.unwrap_or_else(|| timed_out(timeout))
        };
        tokio::select! {
            biased;
            closed = self.closed() => Err(closed),
            lease = &mut acquisition => Ok(lease?.map(|lease| taken.add(lease))),
            error = expiry => Err(error),
            never = self.warn_if_behind_own_process(engine, name) => never,
        }
    }

    /// Looks once every ttl whether this process is what `name` is waiting for, and says so once.
    async fn warn_if_behind_own_process<Never>(&self, engine: &Engine, name: &Arc<str>) -> Never {
        for rounds in 1.. {
            sleep(self.options.ttl).await;
            if let Some(holder) = engine.leases.of(name).first() {
                let waited = self.options.ttl * rounds;
                telemetry::waiting_behind_own_process(name, &holder.request.label, waited);
                break;
            }
        }
        std::future::pending().await
    }
}

/// The names taken so far, which are given back unless all the rest follow.
struct Taken(Vec<Arc<ActiveLease>>);

impl Taken {
    fn add(&mut self, lease: Arc<ActiveLease>) -> Token {
        let token = lease.token;
        self.0.push(lease);
        token
    }
}

impl Drop for Taken {
    fn drop(&mut self) {
        self.0.iter().for_each(|lease| drop(lease.release()));
    }
}

fn timed_out(timeout: Duration) -> Error {
    Error::new(
        ErrorKind::TimedOut,
        format!("timed out after {timeout:?}; wait longer, or see who holds it with `status`"),
    )
}

impl fmt::Debug for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Target")
            .field("backend", &self.client().backend.name())
            .field("names", &self.names)
            .field("options", &self.options)
            .finish()
    }
}
