//! What operators call: status, list and force_release.

use fencelock_core::backend::{BreakScope, Page};
use fencelock_core::{Error, ErrorKind, Holder, Result, Status};
use futures_util::future::{join, join_all, try_join_all};
use zookeeper_client::Client;

use crate::epoch::EpochNode;
use crate::error::{AtPath, found};
use crate::paths::Paths;
use crate::queue::{NodeData, Queue, age_of};

const PAGE_SIZE: usize = 1000;

/// The holders of a lock with the paths of their nodes, and how many wait behind them.
async fn inspect(
    client: &Client,
    epoch: Option<&EpochNode>,
    lock: &str,
) -> Result<(Vec<(String, Holder)>, u64)> {
    loop {
        let (synced, children) = join(client.sync(lock), client.list_children(lock)).await;
        let children = found(synced.and(children)).at(lock)?;
        let mut queue = Queue::parse(lock, children.unwrap_or_default())?;
        if let Some(epoch) = epoch {
            (queue.entries).retain(|entry| !epoch.has_outlived(entry.epoch));
        }
        let reads = queue.holders().iter().map(async |entry| {
            let path = format!("{lock}/{}", entry.node);
            let Some((data, stat)) = found(client.get_data(&path).await).at(&path)? else {
                return Ok::<_, Error>(None);
            };
            let mut holder = Holder::default();
            holder.mode = entry.mode;
            let data = NodeData::parse(&data, &stat);
            holder.age = age_of(data.as_ref().map_or(stat.ctime, |data| data.joined));
            holder.label = data.as_ref().map(|data| data.label.to_owned());
            holder.token = data.map(|data| data.token);
            Ok(Some((path, holder)))
        });
        let holders: Vec<_> = try_join_all(reads).await?.into_iter().flatten().collect();
        let waiters = queue.entries.len() - queue.holders().len();
        if holders.is_empty() && !queue.entries.is_empty() {
            // The lock changed hands, or its node was moved, between the two reads.
            continue;
        }
        return Ok((holders, waiters as u64));
    }
}

pub(crate) async fn status(
    client: &Client,
    epoch: Option<&EpochNode>,
    paths: &Paths,
    name: &str,
) -> Result<Status> {
    let (holders, waiters) = inspect(client, epoch, &paths.lock(name)).await?;
    let holders = holders.into_iter().map(|(_, holder)| holder).collect();
    Ok(Status::new(name, holders, Some(waiters)))
}

/// The cursor is the last name looked at. ZooKeeper lists a node's children only all at once.
pub(crate) async fn list(
    client: &Client,
    epoch: Option<&EpochNode>,
    paths: &Paths,
    prefix: &str,
    cursor: Option<&str>,
) -> Result<Page> {
    let root = paths.root();
    let (synced, nodes) = join(client.sync(root), client.list_children(root)).await;
    let nodes = found(synced.and(nodes)).at(root)?;
    let mut names: Vec<_> = (nodes.iter().flatten())
        .filter_map(|node| paths.name_of(node))
        .filter(|name| name.starts_with(prefix) && Some(name.as_str()) > cursor)
        .collect();
    names.sort_unstable();
    let next = (names.len() > PAGE_SIZE).then(|| names[PAGE_SIZE - 1].clone());
    names.truncate(PAGE_SIZE);
    let mut locks = Vec::new();
    for answer in join_all(names.iter().map(|name| status(client, epoch, paths, name))).await {
        match answer {
            Ok(status) => locks.extend(status.is_held().then_some(status)),
            Err(error) if error.kind() == ErrorKind::ForeignData => {}
            Err(error) => return Err(error),
        }
    }
    Ok(Page::new(locks, next))
}

pub(crate) async fn force_release(
    client: &Client,
    epoch: Option<&EpochNode>,
    lock: &str,
    scope: BreakScope,
) -> Result<Vec<Holder>> {
    let (mut holders, _) = inspect(client, epoch, lock).await?;
    holders.retain(|(_, holder)| scope.covers(holder));
    let foreign = holders.iter().find(|(_, holder)| holder.token.is_none());
    if let Some((path, _)) = foreign.filter(|_| !scope.foreign) {
        return Err(Error::new(
            ErrorKind::ForeignData,
            format!(
                "{path:?} belongs to another client, such as Curator, which is not told when its \
                 node is deleted; force the break to delete it all the same"
            ),
        ));
    }
    let deletes = holders.into_iter().map(async |(path, holder)| {
        let deleted = found(client.delete(&path, None).await).at(&path)?;
        Ok::<_, Error>(deleted.map(|()| holder))
    });
    Ok(try_join_all(deletes).await?.into_iter().flatten().collect())
}
