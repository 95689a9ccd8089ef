//! The node that holds the root's recovery record.

use std::time::SystemTime;

use fencelock_core::backend::kit::uptime;
use fencelock_core::backend::{Draft, Record};
use fencelock_core::{Error, ErrorKind, Result};
use zookeeper_client::{Acls, Client, CreateMode, Error as ZkError, Stat};

use super::epoch::{Progress, leader_of, time_of, token_offset};
use super::paths::Paths;
use super::{children, root};
use crate::error::AtPath;

/// The record's node, and the node of its epoch.
pub(crate) struct Stored {
    pub(crate) record: Record,
    version: i32,
    pub(crate) first_token: i64,
    /// How far the epoch before had come in the data that this one began with.
    predecessor: Progress,
    pub(crate) epoch_node: Option<Stat>,
}

impl Stored {
    pub(crate) async fn read(client: &Client, paths: &Paths) -> Result<Option<Self>> {
        let path = paths.record();
        let Some((data, stat)) = client.get_data(&path).await.found_at(&path)? else {
            return Ok(None);
        };
        let text = String::from_utf8_lossy(&data);
        let (record, numbers) = text.split_once('\n').unwrap_or((&text, ""));
        let record: Record = record.parse()?;
        let mut numbers = numbers.split(' ');
        let mut parse = || {
            let first_token = numbers.next()?.parse().ok()?;
            let (epoch, zxid) = (numbers.next()?.parse().ok()?, numbers.next()?.parse().ok()?);
            Some((first_token, Progress { epoch, zxid }))
        };
        let (first_token, predecessor) = parse().ok_or_else(|| {
            let message = format!("{path:?} cannot be read; if it was edited by hand, delete it");
            Error::new(ErrorKind::Misconfigured, message)
        })?;
        let epoch_path = paths.epoch(record.epoch());
        Ok(Some(Self {
            epoch_node: client.check_stat(&epoch_path).await.at(&epoch_path)?,
            record,
            version: stat.version,
            first_token,
            predecessor,
        }))
    }

    fn progress(&self) -> Progress {
        Progress {
            epoch: self.record.epoch(),
            zxid: self.epoch_node.map_or(0, |stat| stat.mzxid),
        }
    }

    /// Whether writes up to `seen` are missing, and the record does not allow for that yet.
    pub(crate) fn lacks(&self, seen: Progress, now: SystemTime) -> bool {
        if self.record.epoch() <= seen.epoch {
            return self.progress() < seen;
        }
        // Another client came first, and took the loss for a restart.
        let is_restarting =
            self.record.oldest_epoch() <= seen.epoch && self.record.pause_left(now).is_some();
        is_restarting && self.predecessor < seen
    }

    /// A write that came after an election has a zxid far ahead, and was granted nothing.
    fn last_token(&self) -> Option<i64> {
        let stat = (self.epoch_node).filter(|it| leader_of(it.czxid) == leader_of(it.mzxid))?;
        Some(token_offset(self.first_token, &stat).saturating_add(stat.mzxid))
    }
}

/// Stores `new` if the record is still `old`. `last_token` is the greatest that this client knows of.
///
/// A transaction cannot read the server's clock. So a node is created first for its time, and the
/// write fails without that node, as it does if the root was deleted in between.
pub(crate) async fn replace(
    client: &Client,
    (paths, acls): (&Paths, Acls<'_>),
    (old, new): (Option<&Record>, &Draft),
    last_token: Option<i64>,
) -> Result<()> {
    let id = format!("{:x}-{}", client.session_id().0, uptime().as_nanos());
    let (stamp, ephemeral) = (paths.stamp(&id), CreateMode::Ephemeral.with_acls(acls));
    let created = client.create(&stamp, &[], &ephemeral).await;
    let Some((stat, _)) = created.found_at(&paths.format())? else {
        return Ok(());
    };
    let new = new.stamped(time_of(stat.ctime));
    let written = write(client, (paths, acls), (old, &new), &stamp, last_token).await;
    let deleted = client.delete(&stamp, None).await.found_at(&stamp);
    written.and(deleted.map(drop))
}

/// One transaction checks that `stamp` is still there, replaces the record and the epoch's node, and
/// upgrades a root of format 1.
async fn write(
    client: &Client,
    (paths, acls): (&Paths, Acls<'_>),
    (old, new): (Option<&Record>, &Record),
    stamp: &str,
    last_token: Option<i64>,
) -> Result<()> {
    let stored = Stored::read(client, paths).await?;
    if stored.as_ref().map(|stored| &stored.record) != old {
        return Ok(());
    }
    let upgrades = root::read_format(client, paths).await? == Some(1);
    let (first_token, before) = match &stored {
        Some(same) if same.record.epoch() == new.epoch() => (same.first_token, same.predecessor),
        // Clients of format 1 may still have sessions, and their tokens are plain.
        None if upgrades && last_token.is_none() => (0, Progress::default()),
        _ => {
            let last = last_token.max(stored.as_ref().and_then(Stored::last_token));
            let clock = i64::try_from(new.epoch()).unwrap_or(i64::MAX);
            let before = stored.as_ref().map(Stored::progress);
            (clock.max(last.unwrap_or(0)), before.unwrap_or_default())
        }
    };
    let data = format!("{new}\n{first_token} {} {}", before.epoch, before.zxid);
    let (parent, path) = (paths.format(), paths.record());
    let siblings = children::list(client, &parent).await?;
    let epochs = Vec::from_iter(siblings.iter().filter_map(|node| paths.epoch_of(node)));

    let persistent = CreateMode::Persistent.with_acls(acls);
    let mut step = client.new_multi_writer();
    step.add_check_version(stamp, 0).at(stamp)?;
    match &stored {
        Some(stored) => step.add_set_data(&path, data.as_bytes(), Some(stored.version)),
        None => step.add_create(&path, data.as_bytes(), &persistent),
    }
    .at(&path)?;
    for &ended in epochs.iter().filter(|&&epoch| epoch != new.epoch()) {
        step.add_delete(&paths.epoch(ended), None).at(&parent)?;
    }
    if !epochs.contains(&new.epoch()) {
        let epoch = paths.epoch(new.epoch());
        step.add_create(&epoch, &[], &persistent).at(&parent)?;
    }
    if upgrades {
        let format = root::FORMAT.to_string();
        (step.add_set_data(&parent, format.as_bytes(), None)).at(&parent)?;
    }
    match step.commit().await.map_err(ZkError::from) {
        Ok(_) | Err(ZkError::BadVersion | ZkError::NodeExists | ZkError::NoNode) => Ok(()),
        Err(cause) => Err(cause).at(&parent),
    }
}
