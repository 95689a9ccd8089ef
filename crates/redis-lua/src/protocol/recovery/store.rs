//! Reads and replaces one shard's recovery record, and tells when its server has changed.

use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use fencelock_core::backend::{Draft, Reading, Record, RecordStore, async_trait};
use fencelock_core::{Error, ErrorKind, Result};
use fred::types::Value;
use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::time::{Instant, timeout};

use super::slots::Slots;
use super::view::{self, View};
use crate::client::reply::{self, field};
use crate::client::{Client, Cluster, Node, Report, Run, Script};
use crate::protocol::keys::{self, Keyspace};
use crate::protocol::scripts::{READ_RECORD, REPLACE_RECORD};

/// How long the server's answer on `appendfsync` is taken to hold.
const SETTING_LIFE: Duration = Duration::from_secs(30);
/// The shards of a new Cluster get their first records within this time of each other.
const FIRST_START: Duration = Duration::from_secs(10);
/// How long another shard has to show its record.
const OTHER_SHARD_TIMEOUT: Duration = Duration::from_secs(1);

pub(super) struct Store {
    client: Arc<Client>,
    keyspace: Keyspace,
    view: Arc<Mutex<View>>,
    /// The latest reply of `read_record.lua`, and the node that gave it.
    last_reply: Mutex<Option<(Arc<Node>, Value)>>,
    /// A boot of the server, whether it flushes every write, and when it said so.
    flushes: Mutex<Option<(String, bool, Instant)>>,
}

impl Store {
    pub(super) fn new(client: Arc<Client>, keyspace: Keyspace, view: Arc<Mutex<View>>) -> Self {
        Self {
            client,
            keyspace,
            view,
            last_reply: Mutex::default(),
            flushes: Mutex::default(),
        }
    }

    fn state_slot(&self) -> u16 {
        self.view.lock().state_slot
    }

    /// A run on the state key in `slot`. A Cluster would redirect a run that declares its keys.
    /// Behind one address, they lead a proxy to the locks' shard, or show that it has no single one.
    fn begin(&self, script: &'static Script, slot: u16) -> Run {
        let (run, state_key) = (script.run(), self.keyspace.state_key(slot));
        match self.client.cluster() {
            Some(_) => run.arg(state_key),
            None => (run.key(&state_key).key(&self.keyspace.counter(slot))).arg(state_key),
        }
    }

    async fn node(&self) -> Result<Arc<Node>> {
        let node = self.view.lock().node.clone();
        let Some((cluster, node)) = self.client.cluster().zip(node) else {
            return self.client.node(self.state_slot()).await;
        };
        if !node.is_connected() {
            cluster.refresh(None).await?;
        }
        Ok(self.view.lock().primary(cluster).unwrap_or(node))
    }

    /// Runs `read_record.lua`, again if the state key belongs in another slot than was thought.
    async fn fetch(&self, node: &Node) -> Result<Value> {
        let cluster = self.client.cluster();
        for _ in 0..3 {
            let tried = self.state_slot();
            let run = self.begin(&READ_RECORD, tried);
            let reply = node.run(&run.args(cluster.map(|_| "cluster"))).await?;
            match (self.keyspace.only_slot).or_else(|| slots(&reply).state_slot()) {
                Some(slot) if slot != tried => self.view.lock().state_slot = slot,
                Some(_) if field(&reply, "failure").is_empty() => return Ok(reply),
                _ => break,
            }
        }
        if let Some(cluster) = cluster {
            cluster.refresh(None).await?;
        }
        Err(Error::new(
            ErrorKind::Unreachable,
            format!(
                "Redis at {} does not serve the slot of fencelock's state; try again once the Cluster has settled",
                node.link().server()
            ),
        ))
    }

    async fn is_durable(&self, node: &Node, boot: &str) -> Result<bool> {
        if let Some((its_boot, flushes, at)) = &*self.flushes.lock()
            && its_boot == boot
            && at.elapsed() < SETTING_LIFE
        {
            return Ok(*flushes);
        }
        let flushes = flushes_every_write(node).await?;
        *self.flushes.lock() = Some((boot.to_owned(), flushes, Instant::now()));
        Ok(flushes)
    }

    /// A shard with no record, in a Cluster that is not new, was emptied or has slots of another.
    async fn others_are_older(&self, cluster: &Cluster, node: &Node, now: SystemTime) -> bool {
        let is_older = async |other: Arc<Node>| {
            let slot = keys::state_slot(|slot| cluster.serves(&other, slot))?;
            let arguments = [&self.keyspace.state_key(slot), "record"];
            let stored = other.link().unwatched_command("HGET", &arguments);
            let stored = timeout(OTHER_SHARD_TIMEOUT, stored).await.ok()?.ok()?;
            let record: Record = reply::text(&stored).parse().ok()?;
            let began = UNIX_EPOCH.checked_add(Duration::from_micros(record.epoch()))?;
            let age = now.duration_since(began).unwrap_or_default();
            Some(age.max(record.pause_left(now).unwrap_or_default()) > FIRST_START)
        };
        let primaries = cluster.known_primaries().into_iter();
        let others = primaries.map(|(_, it)| it).filter(|it| !it.is(node));
        join_all(others.map(is_older)).await.contains(&Some(true))
    }
}

#[async_trait]
impl RecordStore for Store {
    async fn read(&self) -> Result<Reading> {
        let asked = Instant::now();
        let node = self.node().await?;
        let reply = self.fetch(&node).await?;
        let report = Report {
            asked,
            run_id: field(&reply, "boot"),
            acknowledging: reply::parse(field(&reply, "acknowledging"))?,
            replicas: field(&reply, "replicas").parse().ok(),
        };
        let slot = self.state_slot();
        self.client.prove_primary(&node, slot, &report).await?;

        let mut reading = reading(&reply)?;
        let has_record = reading.record.is_some();
        if !field(&reply, "logs alone").is_empty() {
            reading.durable = self.is_durable(&node, report.run_id).await?;
        }
        if let Some(cluster) = self.client.cluster()
            && !has_record
            && self.keyspace.only_slot.is_none()
        {
            reading.went_back = self.others_are_older(cluster, &node, reading.now).await;
        }

        let (mut view, served) = (self.view.lock(), slots(&reply).ranges());
        let used = view.used_slots.len();
        (view.used_slots).retain(|slot| served.iter().any(|range| range.contains(slot)));
        reading.names_moved = view.used_slots.len() < used;
        // Old clients outlive a loss of the data.
        view.saw_format_1 =
            !field(&reply, "format1").is_empty() || (view.saw_format_1 && !has_record);
        view.proven = Some(asked);
        *self.last_reply.lock() = Some((node, reply));
        Ok(reading)
    }

    /// The ids that go with the record are those that were read. If the server has changed since,
    /// the next reading therefore finds that too.
    async fn replace(&self, old: Option<&Record>, new: &Draft) -> Result<()> {
        let Some((node, reply)) = self.last_reply.lock().clone() else {
            return Ok(());
        };
        let new_slots = match (old, self.keyspace.only_slot) {
            (Some(_), _) => Vec::new(),
            (None, Some(slot)) => vec![slot],
            (None, None) => slots(&reply).ranges().into_iter().flatten().collect(),
        };
        let run = (self.begin(&REPLACE_RECORD, self.state_slot()))
            .arg(old.map(Record::to_string).unwrap_or_default())
            .arg(new.unstamped())
            .arg(new.made_at().map(|at| at.to_string()).unwrap_or_default())
            .args([field(&reply, "replid"), field(&reply, "slots")])
            .arg(view::oldest_format(self.view.lock().saw_format_1))
            .args(new_slots.iter().map(|slot| self.keyspace.counter(*slot)));
        node.run(&run).await.map(drop)
    }
}

fn slots(reply: &Value) -> Slots<'_> {
    Slots {
        served: field(reply, "slots"),
        migrations: field(reply, "migrations"),
    }
}

/// A server is named by its Cluster id, if it has one, and by the replication id that it had when
/// it became the primary.
fn reading(reply: &Value) -> Result<Reading> {
    let micros = Duration::from_micros(reply::parse(field(reply, "now"))?);
    let now = (UNIX_EPOCH.checked_add(micros)).ok_or_else(reply::malformed)?;
    let text = Some(field(reply, "record")).filter(|text| !text.is_empty());
    let record = text.map(str::parse::<Record>).transpose()?;
    let (id, boot) = (field(reply, "node"), field(reply, "boot"));
    let is_promoted = !field(reply, "promoted").is_empty();
    let own = (record.as_ref()).filter(|it| !is_promoted && it.server().starts_with(id));
    let Some(own) = own else {
        let server = [id, field(reply, "replid")].concat();
        return Ok(Reading::new(now, record, &server, boot));
    };
    let mut reading = Reading::new(now, record.clone(), own.server(), boot);
    // The uptime is a difference of two times that were each rounded down.
    let seconds = field(reply, "uptime").parse::<u64>().unwrap_or(0);
    reading.unchanged_for = Duration::from_secs(seconds.saturating_sub(1));
    Ok(reading)
}

/// An account that may not ask is told nothing, and pays with a full pause after a restart.
pub(crate) async fn flushes_every_write(node: &Node) -> Result<bool> {
    let question = ["GET", "*appendfsync*"];
    match node.link().command("CONFIG", &question).await {
        Ok(settings) => Ok(field(&settings, "appendfsync") == "always"
            && field(&settings, "no-appendfsync-on-rewrite") == "no"),
        Err(error) if error.kind().is_transient() => Err(error),
        Err(_) => Ok(false),
    }
}
