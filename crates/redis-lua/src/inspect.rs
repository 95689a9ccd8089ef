//! What an operator asks: who holds a lock, which are held, and to break one.

use fencelock_core::backend::{BreakScope, Page};
use fencelock_core::{Error, ErrorKind, Holder, Mode, Result, Status};
use fred::types::Value;
use futures_util::future::try_join_all;

use crate::client::Client;
use crate::transport::Node;
use crate::{queue, reply};

/// How the value of every lock key that fencelock writes begins.
const SIGNATURE: &str = "fencelock:";
/// The owner that `queue.lua` takes to mean whatever fencelock did not write.
const FOREIGN: &str = "foreign";
const KEYS_PER_PAGE: &str = "500";

struct Reading {
    /// With their owner ids.
    holders: Vec<(String, Holder)>,
    waiters: u64,
    wrong_type: bool,
}

impl Reading {
    fn into_status(self, name: &str) -> Status {
        let holders = self.holders.into_iter().map(|(_, holder)| holder);
        Status::new(name, holders.collect(), Some(self.waiters))
    }
}

pub(crate) async fn status(client: &Client, name: &str) -> Result<Status> {
    match read(client, name).await? {
        Reading {
            wrong_type: true, ..
        } => Err(queue::wrong_type()),
        reading => Ok(reading.into_status(name)),
    }
}

/// Removes the holders by their owner ids, so a grant made since they were read is left alone.
pub(crate) async fn force_release(
    client: &Client,
    name: &str,
    scope: BreakScope,
) -> Result<Vec<Holder>> {
    let mut holders = read(client, name).await?.holders;
    holders.retain(|(_, holder)| scope.covers(holder));
    if !scope.foreign && holders.iter().any(|(owner, _)| owner == FOREIGN) {
        return Err(Error::new(
            ErrorKind::ForeignData,
            "its Redis key was not written by fencelock, and may be data; check the name, or force the break to delete the key",
        ));
    }
    let (owners, holders): (Vec<_>, Vec<_>) = holders.into_iter().unzip();
    let removed = queue::leave(client, name, &owners).await?;
    Ok(holders
        .into_iter()
        .zip(removed)
        .filter_map(|(holder, token)| token.and(Some(holder)))
        .collect())
}

/// The cursor is a primary's lowest slot and its `SCAN` cursor. A foreign holder cannot be told
/// from data, so it is not listed.
pub(crate) async fn list(client: &Client, prefix: &str, cursor: Option<&str>) -> Result<Page> {
    let (slot, cursor) = (cursor.unwrap_or("0:0").split_once(':'))
        .and_then(|(slot, cursor)| Some((slot.parse::<u16>().ok()?, cursor)))
        .ok_or_else(|| {
            Error::new(
                ErrorKind::InvalidInput,
                "the cursor is not one that a page gave",
            )
        })?;
    let primaries = client.router.primaries().await?;
    let mut primaries = primaries.iter().filter(|(lowest, _)| *lowest >= slot);
    let Some((lowest, node)) = primaries.next() else {
        return Ok(Page::new(Vec::new(), None));
    };
    let cursor = if *lowest == slot { cursor } else { "0" };

    let pattern = starts_with(&[client.keyspace.prefix(), prefix].concat());
    let arguments = [
        cursor,
        "MATCH",
        &pattern,
        "COUNT",
        KEYS_PER_PAGE,
        "TYPE",
        "string",
    ];
    let scanned = node
        .link()
        .command("SCAN", arguments.map(Value::from).into())
        .await?;
    let [cursor, keys] = reply::items(&scanned)? else {
        return Err(reply::malformed());
    };
    let locks = reply::items(keys)?
        .iter()
        .map(|key| held(client, node, reply::text(key)));
    let locks = try_join_all(locks).await?.into_iter().flatten().collect();
    let next = match reply::text(cursor) {
        "0" => primaries.next().map(|(lowest, _)| format!("{lowest}:0")),
        cursor => Some(format!("{lowest}:{cursor}")),
    };
    Ok(Page::new(locks, next))
}

/// The status of `key`, if it is a lock that fencelock holds.
async fn held(client: &Client, node: &Node, key: &str) -> Result<Option<Status>> {
    let Some(name) = key
        .strip_prefix(client.keyspace.prefix())
        .filter(|name| !name.is_empty() && client.keyspace.check(name).is_ok())
    else {
        return Ok(None);
    };
    let range = vec![
        key.into(),
        "0".into(),
        (SIGNATURE.len() - 1).to_string().into(),
    ];
    match node.link().command("GETRANGE", range).await {
        Ok(start) if reply::text(&start) != SIGNATURE => return Ok(None),
        // `SCAN` shows keys that the ACL does not let this user read.
        Err(error)
            if error.kind() == ErrorKind::PermissionDenied
                && error.to_string().contains(" key") =>
        {
            return Ok(None);
        }
        // The script follows a key that has moved, and reports any other error again.
        _ => {}
    }
    let mut reading = read(client, name).await?;
    reading.holders.retain(|(owner, _)| owner != FOREIGN);
    Ok(Some(reading.into_status(name)).filter(Status::is_held))
}

async fn read(client: &Client, name: &str) -> Result<Reading> {
    client.keyspace.check(name)?;
    let reply = queue::status(client, name).await?;
    let [waiters, key_type, holders @ ..] = reply::items(&reply)? else {
        return Err(reply::malformed());
    };
    let mut holders = holders.iter().map(holder).collect::<Result<Vec<_>>>()?;
    holders.sort_by_key(|(_, holder)| holder.token);
    Ok(Reading {
        holders,
        waiters: reply::integer(waiters)?.unsigned_abs(),
        wrong_type: !["none", "string"].contains(&reply::text(key_type)),
    })
}

fn holder(fields: &Value) -> Result<(String, Holder)> {
    let mut holder = Holder::default();
    let owner = match reply::items(fields)? {
        [time_left] => {
            holder.time_left = reply::millis(time_left)?;
            FOREIGN
        }
        [owner, mode, token, age, time_left, label] => {
            if let Ok(limit) = reply::text(mode).parse() {
                let limit = Some(limit).filter(|&limit| limit > 0);
                holder.mode = Mode::Shared { limit };
            }
            holder.token = Some(reply::token(reply::integer(token)?)?);
            holder.age = Some(reply::millis(age)?.unwrap_or_default());
            holder.time_left = reply::millis(time_left)?;
            holder.label = Some(reply::text(label).to_owned());
            reply::text(owner)
        }
        _ => return Err(reply::malformed()),
    };
    Ok((owner.to_owned(), holder))
}

/// The glob that matches whatever starts with `text`.
fn starts_with(text: &str) -> String {
    let mut pattern = String::new();
    for character in text.chars() {
        if r"*?[]\".contains(character) {
            pattern.push('\\');
        }
        pattern.push(character);
    }
    pattern + "*"
}
