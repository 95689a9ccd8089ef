//! Reports the server settings that bear on the contract.

use fencelock_core::{Finding, Result, Verdict};

use crate::client::Client;
use crate::keys::Side;
use crate::reply;
use crate::scripts::RIGHTS;
use crate::transport::{Call, Node};

pub(crate) async fn check(client: &Client) -> Result<Vec<Finding>> {
    let primaries = client.router.primaries().await?;
    let mut findings = Vec::new();
    for (_, node) in &primaries {
        let info = ask(node, "INFO", &[]).await?;
        let fsync = ask(node, "CONFIG", &["GET", "*appendfsync*"]).await?;
        let wanted = client.acks.map_or(0, |acks| acks.replicas);
        for mut finding in [
            eviction(&info),
            persistence(&info, &fsync),
            replicas(&info, wanted),
        ] {
            if primaries.len() > 1 {
                finding.detail = format!("{}: {}", node.link().server(), finding.detail);
            }
            findings.push(finding);
        }
    }
    findings.push(rights(client).await?);
    Ok(findings)
}

/// The answer as `name:value` lines; none if the server will not say.
async fn ask(node: &Node, command: &'static str, arguments: &[&str]) -> Result<String> {
    match node
        .link()
        .command(command, arguments.iter().map(|&text| text.into()).collect())
        .await
    {
        Ok(answer) => Ok(match reply::items(&answer) {
            Ok(items) => (items.chunks_exact(2))
                .map(|pair| format!("{}:{}\n", reply::text(&pair[0]), reply::text(&pair[1])))
                .collect(),
            _ => reply::text(&answer).to_owned(),
        }),
        Err(error) if error.kind().is_transient() => Err(error),
        Err(_) => Ok(String::new()),
    }
}

fn value<'a>(lines: &'a str, name: &str) -> Option<&'a str> {
    lines
        .lines()
        .find_map(|line| line.strip_prefix(name)?.strip_prefix(':'))
}

fn unknown(setting: &str, right: &str) -> Finding {
    let detail = format!("it could not be read; allow this user {right}, or check it by hand");
    Finding::new(setting, Verdict::Unknown, detail)
}

fn eviction(info: &str) -> Finding {
    let setting = "maxmemory-policy";
    let (verdict, detail) = match (value(info, "maxmemory_policy"), value(info, "maxmemory")) {
        (None, _) => return unknown(setting, "INFO"),
        (Some("noeviction"), _) => (Verdict::Fine, "noeviction".to_owned()),
        (Some(policy), Some("0")) => (Verdict::Fine, format!("{policy}, with no maxmemory")),
        (Some(policy), _) if policy.starts_with("volatile-") => (
            Verdict::Fine,
            format!("{policy}; an evicted lock stays held"),
        ),
        (Some(policy), _) => (
            Verdict::Warning,
            format!(
                "{policy} keeps locks exclusive, but can evict a fence, or pause grants by evicting fencelock's state; choose noeviction or a volatile policy"
            ),
        ),
    };
    Finding::new(setting, verdict, detail)
}

/// No setting lets a lock have two holders; they decide what a restart costs.
fn persistence(info: &str, fsync: &str) -> Finding {
    let is_durable = value(info, "aof_enabled") == Some("1")
        && value(info, "repl_backlog_active") == Some("0")
        && value(fsync, "appendfsync") == Some("always")
        && value(fsync, "no-appendfsync-on-rewrite") == Some("no");
    let detail = match is_durable {
        true => "every write is flushed before it is answered, so a restart needs no full pause",
        false => {
            "grants pause for up to 32 s after a restart; a server without replicas avoids that with appendonly yes, appendfsync always, no-appendfsync-on-rewrite no, and +config|get for this user"
        }
    };
    Finding::new("appendonly", Verdict::Fine, detail)
}

fn replicas(info: &str, wanted: u32) -> Finding {
    let setting = "replicas";
    let Some(connected) =
        value(info, "connected_slaves").and_then(|count| count.parse::<u32>().ok())
    else {
        return unknown(setting, "INFO");
    };
    let found = format!("{connected} connected, and a grant waits for {wanted}");
    if connected >= wanted {
        return Finding::new(setting, Verdict::Fine, found);
    }
    let remedy = "restore the replicas, or lower replicas= in the URL";
    let detail = format!("{found}, so no lock is granted; {remedy}");
    Finding::new(setting, Verdict::Warning, detail)
}

async fn rights(client: &Client) -> Result<Finding> {
    let keys = client.keyspace.of("fencelock");
    let mut run = RIGHTS.with_keys(1);
    run.with(keys.side(Side::Queue));
    let refused = match client
        .router
        .call(keys.slot(), Call::Script(run.finish(), |_| false))
        .await
    {
        Ok(refused) => refused,
        Err(error) if error.kind().is_transient() => return Err(error),
        Err(error) => return Ok(Finding::new("acl", Verdict::Warning, error.to_string())),
    };
    let refused: Vec<_> = reply::items(&refused)?.iter().map(reply::text).collect();
    if refused.is_empty() {
        return Ok(Finding::new(
            "acl",
            Verdict::Fine,
            "this user has the rights that locks need",
        ));
    }
    let only_messages = refused
        .iter()
        .all(|command| ["publish", "subscribe"].contains(command));
    let effect = if only_messages {
        "waiters poll"
    } else {
        "some calls fail"
    };
    let detail = format!(
        "{effect}; grant this user +{}, and the channels &fencelock:*",
        refused.join(" +")
    );
    Ok(Finding::new("acl", Verdict::Warning, detail))
}
