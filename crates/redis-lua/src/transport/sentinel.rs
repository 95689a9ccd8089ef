//! Follows the primary that the Sentinels name.
//!
//! After a manual failover the old primary goes on accepting writes for seconds, so waiting for an
//! error is not enough. Every listed Sentinel is watched, and the newest configuration wins.

use std::sync::Arc;
use std::time::Duration;

use fencelock_core::{Error, ErrorKind, Result};
use fred::types::config::{Config, Server};
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use super::connection::Role;
use super::errors;
use super::link::Link;
use super::node::{Node, Nodes};
use crate::reply;

/// How often a Sentinel is asked, in case its announcement is late or cannot be heard.
const POLL: Duration = Duration::from_millis(500);
/// How long the first call waits for the other Sentinels once one has answered.
const SECOND_OPINION: Duration = Duration::from_millis(250);
/// How long a silent Sentinel's last answer counts against the others'. Epochs start again when
/// Sentinels are rebuilt, so one that is gone must not outrank them for ever.
const REPORT_LIFE: Duration = Duration::from_secs(30);
/// How long a Sentinel's answer vouches for the primary that it names, and how long one is awaited.
const VOUCHES_FOR: Duration = Duration::from_millis(1500);

pub(crate) struct Sentinels {
    nodes: Nodes,
    login: Arc<Config>,
    hosts: Vec<Server>,
    service: Arc<str>,
    watching: Mutex<Option<Watching>>,
}

struct Watching {
    view: watch::Receiver<View>,
    tasks: Vec<AbortOnDropHandle<()>>,
}

struct View {
    /// Each Sentinel's last answer.
    reports: Vec<Option<Report>>,
    errors: Vec<Option<Error>>,
    primary: Option<Arc<Node>>,
    started: Instant,
}

struct Report {
    epoch: u64,
    primary: Server,
    since: Instant,
    last_heard: Instant,
    group: Group,
}

/// What a Sentinel knew of the others when it was asked.
#[derive(Clone, Copy)]
struct Group {
    asked: Instant,
    replicas: i64,
    sentinels: usize,
    /// Itself and, if the URL leaves Sentinels out, those that it has just heard from.
    speaks_for: usize,
}

impl Sentinels {
    pub(super) fn new(nodes: Nodes, login: Config, hosts: Vec<Server>, service: &str) -> Self {
        Self {
            nodes,
            login: Arc::new(login),
            hosts,
            service: service.into(),
            watching: Mutex::new(None),
        }
    }

    pub(super) async fn primary(&self) -> Result<Arc<Node>> {
        let mut view = self.view();
        let patience = view.borrow().started + SECOND_OPINION;
        if Instant::now() < patience {
            let _ = tokio::time::timeout_at(patience, view.wait_for(View::all_heard)).await;
        }
        let view = view
            .wait_for(|view| view.primary.is_some() || view.all_heard())
            .await;
        let closed = || {
            Error::new(
                ErrorKind::Unreachable,
                "the connections to the Sentinels were closed",
            )
        };
        let view = view.map_err(|_| closed())?;
        view.primary.clone().ok_or_else(|| {
            let errors = view.errors.iter().flatten();
            errors
                .min_by_key(|error| error.kind().is_transient())
                .cloned()
                .unwrap_or_else(closed)
        })
    }

    /// Succeeds if `node`, with that many acknowledging replicas, was the primary at `began`.
    pub(crate) async fn vouch_for(
        &self,
        node: &Node,
        acknowledging: i64,
        began: Instant,
    ) -> Result<()> {
        let mut view = self.view();
        let vouches = |view: &View| view.vouches_for(node.link().server(), acknowledging, began);
        let is_replaced = |view: &View| !view.primary.as_ref().is_some_and(|it| it.is(node));
        let verdict = view.wait_for(|view| is_replaced(view) || vouches(view));
        match tokio::time::timeout(VOUCHES_FOR, verdict).await {
            Ok(Ok(view)) if !is_replaced(&view) => Ok(()),
            _ => Err(errors::unproven(
                node,
                "a replica of it is silent, and no majority of the Sentinels vouches for it; check that they are up and named in the URL",
            )),
        }
    }

    pub(super) fn disconnect(&self) {
        if let Some(watching) = self.watching.lock().take()
            && let Some(primary) = &watching.view.borrow().primary
        {
            primary.link().disconnect();
        }
    }

    fn view(&self) -> watch::Receiver<View> {
        let mut watching = self.watching.lock();
        // The tasks end early only with the runtime that they were started on.
        watching.take_if(|watching| watching.tasks.iter().any(|task| task.is_finished()));
        watching.get_or_insert_with(|| self.start()).view.clone()
    }

    fn start(&self) -> Watching {
        let (sender, view) = watch::channel(View {
            reports: self.hosts.iter().map(|_| None).collect(),
            errors: vec![None; self.hosts.len()],
            primary: None,
            started: Instant::now(),
        });
        let tasks = self.hosts.iter().enumerate().map(|(index, host)| {
            let watcher = Watcher {
                index,
                listed: self.hosts.len(),
                link: Link::new(self.login.clone(), host.clone(), Role::Sentinel),
                service: self.service.clone(),
                nodes: self.nodes.clone(),
                view: sender.clone(),
            };
            AbortOnDropHandle::new(tokio::spawn(watcher.run()))
        });
        Watching {
            view,
            tasks: tasks.collect(),
        }
    }
}

impl View {
    fn all_heard(&self) -> bool {
        self.reports
            .iter()
            .zip(&self.errors)
            .all(|(report, error)| report.is_some() || error.is_some())
    }

    fn vouches_for(&self, primary: &Server, acknowledging: i64, at: Instant) -> bool {
        let reports = self.reports.iter().flatten();
        let groups = reports
            .filter(|it| it.primary == *primary)
            .map(|it| it.group);
        let Some(latest) = groups.clone().max_by_key(|group| group.asked) else {
            return false;
        };
        let sentinels = groups.clone().map(|group| group.sentinels).max();
        let fresh = groups.filter(|group| group.asked + VOUCHES_FOR > at);
        let voices = fresh.clone().map(|group| group.speaks_for).max();
        acknowledging >= latest.replicas
            || 2 * fresh.count().max(voices.unwrap_or(0)) > sentinels.unwrap_or(1)
    }

    /// Notes a Sentinel's answer, and returns the primary that the newest configuration names.
    fn record(
        &mut self,
        index: usize,
        epoch: u64,
        primary: Server,
        group: Group,
        now: Instant,
    ) -> Option<Server> {
        let report = &mut self.reports[index];
        let same = report.take_if(|report| report.epoch == epoch && report.primary == primary);
        *report = Some(Report {
            epoch,
            primary,
            since: same.map_or(now, |same| same.since),
            last_heard: now,
            group,
        });
        (self.reports.iter().flatten())
            .filter(|report| now - report.last_heard < REPORT_LIFE)
            .max_by_key(|report| (report.epoch, report.since))
            .map(|report| report.primary.clone())
    }

    fn follow(&mut self, primary: &Server, nodes: &Nodes) {
        if self
            .primary
            .as_ref()
            .is_none_or(|node| node.link().server() != primary)
            && let Some(old) = self.primary.replace(nodes.at(primary.clone()))
        {
            tracing::info!(from = %old.link().server(), to = %primary, "following a Sentinel failover");
            old.link().retire();
        }
    }
}

/// Watches one Sentinel.
struct Watcher {
    index: usize,
    /// How many Sentinels the URL names.
    listed: usize,
    link: Link,
    service: Arc<str>,
    nodes: Nodes,
    view: watch::Sender<View>,
}

impl Watcher {
    async fn run(self) {
        let polling = async {
            loop {
                self.report().await;
                tokio::time::sleep(POLL).await;
            }
        };
        let listening = async {
            loop {
                let denied = self
                    .listen()
                    .await
                    .is_err_and(|error| !error.kind().is_transient());
                tokio::time::sleep(if denied { POLL * 120 } else { POLL }).await;
            }
        };
        tokio::join!(polling, listening);
    }

    /// Asks again at each announcement, for as long as the polling connection lives.
    async fn listen(&self) -> Result<()> {
        let polled = self.link.connection().await?;
        let connection = self.link.another_connection().await?;
        // The Sentinel that leads a failover announces the promotion first, and the switch last.
        let mut announcements = connection.subscribe("+promoted-slave").await?;
        connection.subscribe("+switch-master").await?;
        loop {
            tokio::select! {
                _ = announcements.recv() => self.report().await,
                () = connection.closed() => return Ok(()),
                () = polled.closed() => return Ok(()),
            }
        }
    }

    async fn report(&self) {
        let answer = self.ask().await;
        self.view.send_modify(|view| match answer {
            Ok((epoch, primary, group)) => {
                if let Some(newest) = view.record(self.index, epoch, primary, group, Instant::now())
                {
                    view.follow(&newest, &self.nodes);
                }
            }
            Err(error) => view.errors[self.index] = Some(error),
        });
    }

    /// The epoch is read first, so the address is never older than it.
    async fn ask(&self) -> Result<(u64, Server, Group)> {
        let asked = Instant::now();
        let ask = |question: &'static str| {
            self.link
                .command("SENTINEL", vec![question.into(), (&*self.service).into()])
        };
        let state = ask("MASTER").await.map_err(|error| match error.kind() {
            ErrorKind::Other => Error::new(
                ErrorKind::Misconfigured,
                format!(
                    "the Sentinel at {} does not monitor {:?}; check sentinelServiceName",
                    self.link.server(),
                    self.service
                ),
            )
            .with_source(error),
            _ => error,
        })?;
        let epoch = reply::field(&state, "config-epoch")
            .parse()
            .map_err(|_| reply::malformed())?;
        let count = |name| {
            reply::field(&state, name)
                .parse::<u16>()
                .map_err(|_| reply::malformed())
        };
        let mut group = Group {
            asked,
            replicas: count("num-slaves")?.into(),
            sentinels: usize::from(count("num-other-sentinels")?) + 1,
            speaks_for: 1,
        };
        // Sentinels tell each other of a failover at once, so one in touch with others knows of it.
        if self.listed < group.sentinels
            && let Ok(others) = ask("SENTINELS").await
        {
            let silence = |other| reply::field(other, "last-ok-ping-reply").parse::<u128>();
            let others = reply::items(&others)?.iter().flat_map(silence);
            group.speaks_for += others.filter(|ms| *ms < VOUCHES_FOR.as_millis()).count();
        }
        let address = ask("GET-MASTER-ADDR-BY-NAME").await?;
        let [host, port] = reply::items(&address)? else {
            return Err(reply::malformed());
        };
        let port = reply::text(port).parse().map_err(|_| reply::malformed())?;
        Ok((epoch, self.nodes.announced(reply::text(host), port), group))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_newest_epoch_wins_until_its_sentinel_has_long_been_silent() {
        let now = Instant::now();
        let mut view = View {
            reports: vec![None, None],
            errors: vec![None, None],
            primary: None,
            started: now,
        };
        let group = Group {
            asked: now,
            replicas: 1,
            sentinels: 2,
            speaks_for: 1,
        };
        let mut port_after = |index, epoch, port, at| {
            let primary = view.record(index, epoch, Server::new("h", port), group, at);
            primary.unwrap().port
        };
        assert_eq!(port_after(0, 5, 1, now), 1);
        assert_eq!(port_after(1, 0, 2, now + POLL), 1);
        assert_eq!(port_after(1, 0, 2, now + REPORT_LIFE), 2);
    }
}
