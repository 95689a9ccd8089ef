//! When a periodic job last ran.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use fencelock_core::Result;
use fencelock_core::backend::Marker;
use fred::types::Value;

use crate::client::Client;
use crate::keys::Side;
use crate::reply;
use crate::scripts::MARKER;
use crate::transport::Call;

pub(crate) async fn read(client: &Client, name: &str) -> Result<Marker> {
    let reply = call(client, name, None).await?;
    let [now, last_run] = reply::items(&reply)? else {
        return Err(reply::malformed());
    };
    Ok(Marker::new(
        time(now)?.ok_or_else(reply::malformed)?,
        time(last_run)?,
    ))
}

pub(crate) async fn raise(
    client: &Client,
    name: &str,
    at: SystemTime,
    keep_until: SystemTime,
) -> Result<()> {
    call(client, name, Some((at, keep_until))).await.map(drop)
}

async fn call(
    client: &Client,
    name: &str,
    raise: Option<(SystemTime, SystemTime)>,
) -> Result<Value> {
    client.keyspace.check(name)?;
    let keys = client.keyspace.of(name);
    let shard = client.shards.of(keys.slot()).await?;
    let mut run = MARKER.with_keys(1);
    run.with(keys.side(Side::Marker))
        .bytes(shard.state_key())
        .with(keys.main());
    let call = match raise {
        Some((at, keep_until)) => {
            let since_epoch =
                |time: SystemTime| time.duration_since(UNIX_EPOCH).unwrap_or_default();
            run.text(since_epoch(at).as_micros())
                .millis(since_epoch(keep_until))
                .with(keys.counter())
                .text(u8::from(client.shards.saw_format_1()));
            Call::Script(run.finish(), |_| true)
        }
        None => Call::Script(run.finish(), |_| false),
    };
    let reply = client.router.call(keys.slot(), call).await;
    shard.note_use(keys.slot());
    reply
}

fn time(micros: &Value) -> Result<Option<SystemTime>> {
    let micros = u64::try_from(reply::integer(micros)?).ok();
    Ok(micros.and_then(|micros| UNIX_EPOCH.checked_add(Duration::from_micros(micros))))
}
