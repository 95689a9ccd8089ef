//! The children of a lock's node: their names and data, their order, and who of them holds.

use std::fmt::Display;
use std::time::Duration;

use fencelock_core::backend::Request;
use fencelock_core::{Error, ErrorKind, Mode, Result, Token};
use zookeeper_client::Stat;

use crate::error::foreign;

/// The server's counter stops at `i32::MAX`, and then repeats itself. A node numbered from here on
/// never holds: it withdraws, so that the queue drains and its parent can be made anew.
pub(crate) const LAST_SEQUENCE: i64 = 2_000_000_000;

const DATA_HEADER: &str = "fencelock 2\n";
const FORMAT_1_HEADER: &str = "fencelock 1\n";
/// The length of a UUID as text.
const OWNER_LENGTH: usize = 36;

/// What the names of all the nodes of one owner start with. The epoch follows.
pub(crate) fn node_prefix(owner: impl Display) -> String {
    format!("_c_{owner}-")
}

/// What stands before the sequence number in the name of a request's node.
pub(crate) fn node_kind(request: &Request) -> Result<String> {
    match request.mode() {
        Mode::Exclusive => Ok("lock-".into()),
        Mode::Shared { limit: None } => Ok("read-lock-".into()),
        Mode::Shared { limit: Some(limit) } => Ok(format!("permit{limit}-lock-")),
        mode => Err(Error::new(
            ErrorKind::Unsupported,
            format!("the zookeeper backend does not offer the mode {mode:?}"),
        )),
    }
}

/// The data of a node that joins a queue, whose `czxid` is not known yet.
pub(crate) fn node_data(request: &Request, token_offset: i64) -> String {
    format!("{DATA_HEADER}czxid {token_offset}\n{}", request.label())
}

/// The data of a node that takes the place of one that joined earlier.
pub(crate) fn moved_node_data(request: &Request, token: Token, joined: i64) -> String {
    format!("{DATA_HEADER}{token} {joined}\n{}", request.label())
}

pub(crate) fn token_of(czxid: i64, offset: i64) -> Option<Token> {
    Token::new(czxid.checked_add(offset)?.try_into().ok()?)
}

/// What a node says of its owner.
pub(crate) struct NodeData<'a> {
    pub(crate) token: Token,
    /// When it joined the queue, by the server's clock in milliseconds.
    pub(crate) joined: i64,
    pub(crate) label: &'a str,
}

impl<'a> NodeData<'a> {
    /// `None` if another library's client wrote the node.
    pub(crate) fn parse(data: &'a [u8], stat: &Stat) -> Option<Self> {
        let text = str::from_utf8(data).ok()?;
        let (numbers, label) = match text.strip_prefix(FORMAT_1_HEADER) {
            Some(label) => ("czxid 0", label),
            None => text.strip_prefix(DATA_HEADER)?.split_once('\n')?,
        };
        let (token, joined) = match numbers.split_once(' ')? {
            ("czxid", offset) => (token_of(stat.czxid, offset.parse().ok()?)?, stat.ctime),
            (token, joined) => (token.parse().ok()?, joined.parse().ok()?),
        };
        Some(Self {
            token,
            joined,
            label,
        })
    }
}

/// How long ago a node was created, by this host's clock against the server's.
pub(crate) fn age_of(ctime: i64) -> Option<Duration> {
    let since_epoch = std::time::UNIX_EPOCH.elapsed().ok()?;
    Some(since_epoch.saturating_sub(Duration::from_millis(ctime.try_into().ok()?)))
}

#[derive(Debug)]
pub(crate) struct Entry {
    pub(crate) node: String,
    pub(crate) mode: Mode,
    pub(crate) sequence: i64,
    /// `None` for a node of format 1, or of another library.
    pub(crate) epoch: Option<u64>,
}

impl Entry {
    /// A kind of node that this release does not know counts as exclusive.
    pub(crate) fn parse(node: String) -> Result<Self, String> {
        let parts = node.rsplit_once("lock-");
        let parts = parts.and_then(|(head, tail)| Some((head, tail.parse::<i64>().ok()?)));
        let Some((head, sequence)) = parts else {
            return Err(node);
        };
        let mode = match head.trim_end_matches('-').rsplit('-').next() {
            Some("read") => Mode::Shared { limit: None },
            kind => match kind.and_then(|kind| kind.strip_prefix("permit")?.parse().ok()) {
                None => Mode::Exclusive,
                limit => Mode::Shared { limit },
            },
        };
        let after_owner = head
            .strip_prefix("_c_")
            .and_then(|it| it.get(OWNER_LENGTH..));
        let epoch = after_owner.and_then(|it| it.strip_prefix("-e")?.split(['-', '.']).next());
        Ok(Self {
            epoch: epoch.and_then(|epoch| epoch.parse().ok()),
            mode,
            sequence: if sequence < 0 { i64::MAX } else { sequence },
            node,
        })
    }
}

/// What keeps a waiter out.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Obstacle {
    /// This node must go first.
    Node(String),
    /// Too many hold the lock, and any of them may be the one to go.
    Crowd,
}

#[derive(Debug)]
pub(crate) struct Queue {
    pub(crate) entries: Vec<Entry>,
}

impl Queue {
    pub(crate) fn parse(lock: &str, children: Vec<String>) -> Result<Self> {
        let entries: Result<Vec<_>, _> = children.into_iter().map(Entry::parse).collect();
        let mut entries = entries.map_err(|node| foreign(&format!("{lock}/{node}")))?;
        entries.sort_unstable_by_key(|entry| entry.sequence);
        Ok(Self { entries })
    }

    /// The longest run from the front in which each is admitted beside all before it. Nobody
    /// overtakes, and a holder stays one whoever else leaves.
    pub(crate) fn holders(&self) -> &[Entry] {
        let admitted = |(ahead, entry): &(usize, &Entry)| match entry.mode {
            _ if *ahead == 0 => true,
            _ if self.entries[0].mode == Mode::Exclusive => false,
            Mode::Shared { limit } => limit.is_none_or(|limit| *ahead < limit as usize),
            _ => false,
        };
        &self.entries[..self.entries.iter().enumerate().take_while(admitted).count()]
    }

    /// `None` if the entry at `index` holds the lock.
    pub(crate) fn obstacle(&self, index: usize) -> Option<Obstacle> {
        if index < self.holders().len() {
            return None;
        }
        let exclusive = |entry: &Entry| entry.mode == Mode::Exclusive;
        let conflicts = |entry: &&Entry| exclusive(entry) || exclusive(&self.entries[index]);
        Some(match self.entries[..index].iter().rfind(conflicts) {
            Some(entry) => Obstacle::Node(entry.node.clone()),
            None => Obstacle::Crowd,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// One node of each kind, numbered in order and listed in reverse.
    fn queue(kinds: &[&str]) -> Queue {
        let nodes = kinds.iter().enumerate().rev();
        let nodes = nodes.map(|(at, kind)| format!("_c_a-b-{kind}lock-{at:010}"));
        Queue::parse("/l", nodes.collect()).unwrap()
    }

    #[test]
    fn nobody_overtakes_a_waiter() {
        for (kinds, holders) in [
            (&["", "read-"][..], 1),
            (&["read-", "read-", "", "read-"], 2),
            (&["permit2-", "permit2-", "permit2-", "permit9-"], 2),
            (&["permit1-", "permit3-", "read-", "permit3-"], 3),
            (&["future-", "read-"], 1),
            (&[], 0),
        ] {
            assert_eq!(queue(kinds).holders().len(), holders, "{kinds:?}");
        }
    }

    #[test]
    fn a_waiter_is_kept_out_by_the_nearest_node_that_conflicts() {
        let mixed = queue(&["read-", "", "read-", "read-", ""]);
        let node = |at: usize| Some(Obstacle::Node(mixed.entries[at].node.clone()));
        let obstacles: Vec<_> = (0..5).map(|at| mixed.obstacle(at)).collect();
        assert_eq!(obstacles, [None, node(0), node(1), node(1), node(3)]);
        assert_eq!(queue(&["permit1-"; 2]).obstacle(1), Some(Obstacle::Crowd));
    }

    #[test]
    fn a_wrapped_sequence_goes_to_the_back() {
        let nodes = ["a-lock--2147483648", "b-lock-1999999999"];
        let queue = Queue::parse("/l", nodes.map(Into::into).into()).unwrap();
        assert_eq!(queue.holders()[0].node, nodes[1]);
        assert!(queue.entries[1].sequence >= LAST_SEQUENCE);
    }
}
