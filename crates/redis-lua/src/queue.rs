//! One run of `queue.lua`.

use std::fmt::Display;
use std::time::Duration;

use fencelock_core::backend::{Epoch, Owner, Request};
use fencelock_core::{Error, ErrorKind, Mode, Result, Token};
use fred::types::Value;

use crate::client::Client;
use crate::keys::Side;
use crate::reply;
use crate::scripts::QUEUE;
use crate::shards::Shard;
use crate::transport::Call;

const GRANTED: i64 = 1;
const BUSY: i64 = 2;
const BUSY_FOREIGN: i64 = 3;
const WRONG_TYPE: i64 = 4;
const STALE: i64 = 5;
const PAUSED: i64 = 6;
const LOST: i64 = 7;

/// What an owner does, under an epoch of its shard.
pub(crate) struct Act<'a> {
    pub(crate) shard: &'a Shard,
    pub(crate) epoch: &'a Epoch,
    pub(crate) request: &'a Request,
    pub(crate) action: Action,
}

#[derive(Clone, Copy)]
pub(crate) enum Action {
    /// Makes the attempt of this number.
    Ask(u64),
    Renew(Token, Duration),
    Reclaim(Token, Duration),
}

/// What became of the owner that acted.
pub(crate) enum Outcome {
    Granted {
        token: Token,
        others_wait: bool,
    },
    Busy {
        /// Until the holder, or the waiter just ahead, expires.
        next_expiry: Duration,
        waiters_ahead: u32,
        /// The holder will announce no release.
        foreign: bool,
    },
    WrongType,
    /// The record is of another epoch, or no longer describes the server. Nothing was done.
    Stale,
    /// The name is not granted for this long. Nothing was done.
    Paused(Duration),
    Lost,
}

/// Removes `leaving`, acts, and lets waiters in. It also returns the token that `leaving` held.
pub(crate) async fn act(
    client: &Client,
    act: Act<'_>,
    leaving: Option<Owner>,
) -> Result<(Outcome, Option<Token>)> {
    let action = match act.action {
        Action::Ask(_) => "ask",
        Action::Renew(..) => "renew",
        Action::Reclaim(..) if act.epoch.restores_leases() => "restore",
        Action::Reclaim(..) => "reclaim",
    };
    let name = act.request.name();
    let reply = run(
        client,
        act.shard,
        name,
        action,
        Some(&act),
        leaving.as_slice(),
    )
    .await?;
    let [outcome, first, second, left @ ..] = reply::items(&reply)? else {
        return Err(reply::malformed());
    };
    let outcome = match reply::integer(outcome)? {
        GRANTED => Outcome::Granted {
            token: reply::token(reply::integer(first)?)?,
            others_wait: reply::integer(second)? != 0,
        },
        code @ (BUSY | BUSY_FOREIGN) => Outcome::Busy {
            next_expiry: reply::millis(first)?.unwrap_or_default(),
            waiters_ahead: u32::try_from(reply::integer(second)?).unwrap_or(u32::MAX),
            foreign: code == BUSY_FOREIGN,
        },
        WRONG_TYPE => Outcome::WrongType,
        STALE => Outcome::Stale,
        PAUSED => Outcome::Paused(reply::millis(first)?.unwrap_or_default()),
        LOST => Outcome::Lost,
        _ => return Err(reply::malformed()),
    };
    Ok((outcome, left.first().map(held).transpose()?.flatten()))
}

/// Removes `owners`, lets waiters in, and returns the token that each held.
pub(crate) async fn leave(
    client: &Client,
    name: &str,
    owners: &[impl Display + Sync],
) -> Result<Vec<Option<Token>>> {
    let shard = client.shards.of(client.keyspace.of(name).slot()).await?;
    let reply = run(client, &shard, name, "leave", None, owners).await?;
    reply::items(&reply)?.iter().skip(3).map(held).collect()
}

pub(crate) async fn status(client: &Client, name: &str) -> Result<Value> {
    let shard = client.shards.of(client.keyspace.of(name).slot()).await?;
    run(client, &shard, name, "status", None, &[] as &[Owner]).await
}

async fn run(
    client: &Client,
    shard: &Shard,
    name: &str,
    action: &str,
    act: Option<&Act<'_>>,
    leaving: &[impl Display + Sync],
) -> Result<Value> {
    let keys = client.keyspace.of(name);
    let mut run = QUEUE.with_keys(6);
    run.with(keys.main());
    for side in [Side::Queue, Side::Waiters, Side::Sharers, Side::Expiries] {
        run.with(keys.side(side));
    }
    run.with(keys.counter());
    run.bytes(shard.state_key())
        .slot(keys.cluster_slot())
        .bytes(action);
    if let Some(act) = act {
        let request = act.request;
        run.text(act.epoch.number()).text(request.owner());
        match request.mode() {
            Mode::Shared { limit } => run.text(limit.unwrap_or(0)),
            _ => run.bytes("x"),
        };
        match act.action {
            Action::Ask(attempt) => run.millis(request.ttl()).text(attempt),
            Action::Renew(token, ttl) | Action::Reclaim(token, ttl) => run.millis(ttl).text(token),
        };
        run.bytes(if request.waits() {
            client.inbox.id()
        } else {
            ""
        });
        run.bytes(request.label());
    } else {
        (0..7).for_each(|_| _ = run.bytes(""));
    }
    leaving.iter().for_each(|owner| _ = run.text(owner));

    let call = match act {
        Some(_) => Call::Script(run.finish(), |reply| {
            matches!(reply::items(reply), Ok([Value::Integer(GRANTED), ..]))
        }),
        None => Call::Script(run.finish(), |_| false),
    };
    client.router.call(keys.slot(), call).await
}

fn held(token: &Value) -> Result<Option<Token>> {
    match reply::integer(token)? {
        0 => Ok(None),
        token => reply::token(token).map(Some),
    }
}

pub(crate) fn wrong_type() -> Error {
    Error::new(
        ErrorKind::ForeignData,
        "its Redis key holds another type than a string (WRONGTYPE); choose another name, or set a prefix",
    )
}
