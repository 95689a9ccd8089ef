//! Where a name's data lives.

use std::sync::LazyLock;

use fencelock_core::{Error, ErrorKind, Result};
use fred::bytes::Bytes;
use fred::util::redis_keyslot;

pub(crate) const SLOTS: usize = 16_384;
/// Every side key holds this, and no lock key may. Format 1 had the byte 0xFF in its place, which
/// is how the scripts find a key's predecessor.
const MARK: &str = "#fencelock:";

/// For each Cluster slot, the smallest number whose decimal digits hash to it.
static SLOT_TAGS: LazyLock<Vec<u32>> = LazyLock::new(|| {
    let mut tags = vec![u32::MAX; SLOTS];
    let mut missing = SLOTS;
    let mut number = 0;
    while missing > 0 {
        let tag = &mut tags[usize::from(redis_keyslot(number.to_string().as_bytes()))];
        if *tag == u32::MAX {
            *tag = number;
            missing -= 1;
        }
        number += 1;
    }
    tags
});

/// Every slot, some more than once, in the order of their tags.
pub(crate) fn slots_by_tag() -> impl Iterator<Item = u16> {
    let last = SLOT_TAGS.iter().max().copied().unwrap_or(0);
    (0..=last).map(|number| redis_keyslot(number.to_string().as_bytes()))
}

/// Refuses a key that could be a side key.
pub(crate) fn check_unmarked(what: &str, key: &str) -> Result<()> {
    if !key.contains(MARK) {
        return Ok(());
    }
    Err(Error::new(
        ErrorKind::InvalidInput,
        format!(
            "the {what} contains {MARK:?}, which marks fencelock's own keys on Redis; choose another"
        ),
    ))
}

/// A key that is kept beside a lock key, or beside a fenced key.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Side {
    Queue,
    Waiters,
    Sharers,
    Expiries,
    Marker,
    Fence,
}

impl Side {
    fn word(self) -> &'static str {
        match self {
            Self::Queue => "queue",
            Self::Waiters => "waiters",
            Self::Sharers => "sharers",
            Self::Expiries => "expiries",
            Self::Marker => "marker",
            Self::Fence => "fence",
        }
    }
}

/// Builds the keys of one deployment.
#[derive(Clone, Debug)]
pub(crate) struct Keyspace {
    prefix: Box<str>,
    clustered: bool,
    only_slot: Option<u16>,
}

impl Keyspace {
    pub(crate) fn new(prefix: &str, clustered: bool) -> Self {
        if clustered {
            LazyLock::force(&SLOT_TAGS);
        }
        Self {
            prefix: prefix.into(),
            clustered,
            only_slot: match clustered {
                true => has_hash_tag(prefix.as_bytes()).then(|| redis_keyslot(prefix.as_bytes())),
                false => Some(0),
            },
        }
    }

    pub(crate) fn prefix(&self) -> &str {
        &self.prefix
    }

    /// The slot of every name, if they share one: outside a Cluster, or by a tag in the prefix.
    pub(crate) fn only_slot(&self) -> Option<u16> {
        self.only_slot
    }

    pub(crate) fn check(&self, name: &str) -> Result<()> {
        if !self.prefix.contains('#') {
            return check_unmarked("name", name);
        }
        check_unmarked("name, after the prefix,", &[&self.prefix, name].concat())
    }

    /// The keys that the names in `slot` share.
    pub(crate) fn in_slot(&self, slot: u16) -> Keys<'_> {
        Keys {
            prefix: &self.prefix,
            name: "",
            slot: self.clustered.then_some(slot),
        }
    }

    /// The key of a shard's record and ledger, if that is in `slot`.
    pub(crate) fn state_key(&self, slot: u16) -> Bytes {
        let mut key = Vec::new();
        self.in_slot(slot).mark(&mut key, "", "state");
        key.into()
    }

    /// The keys of the lock `name`.
    pub(crate) fn of<'a>(&'a self, name: &'a str) -> Keys<'a> {
        self.keys(&self.prefix, name)
    }

    /// The keys of the user's own `key`, to which the prefix does not apply.
    pub(crate) fn of_data<'a>(&self, key: &'a str) -> Keys<'a> {
        self.keys("", key)
    }

    fn keys<'a>(&self, prefix: &'a str, name: &'a str) -> Keys<'a> {
        let slot = self
            .clustered
            .then(|| redis_keyslot([prefix, name].concat().as_bytes()));
        Keys { prefix, name, slot }
    }
}

/// The keys of one name. Each method appends one key to a buffer.
#[derive(Clone, Copy)]
pub(crate) struct Keys<'a> {
    prefix: &'a str,
    name: &'a str,
    slot: Option<u16>,
}

impl Keys<'_> {
    /// The Cluster slot of all these keys; 0 outside a Cluster.
    pub(crate) fn slot(self) -> u16 {
        self.slot.unwrap_or(0)
    }

    pub(crate) fn cluster_slot(self) -> Option<u16> {
        self.slot
    }

    pub(crate) fn main(self) -> impl FnOnce(&mut Vec<u8>) {
        move |out| {
            out.extend_from_slice(self.prefix.as_bytes());
            out.extend_from_slice(self.name.as_bytes());
        }
    }

    /// A side key depends on the main key alone, however that divides into prefix and name.
    pub(crate) fn side(self, side: Side) -> impl FnOnce(&mut Vec<u8>) {
        move |out| self.mark(out, self.name, side.word())
    }

    /// The token counter: one per prefix, and in a Cluster one per slot.
    pub(crate) fn counter(self) -> impl FnOnce(&mut Vec<u8>) {
        move |out| self.mark(out, "", "tokens")
    }

    /// In a Cluster, a key with no hash tag of its own gets one in the mark, which counts only if no
    /// `{` comes before it.
    fn mark(self, out: &mut Vec<u8>, name: &str, word: &str) {
        let start = out.len();
        out.extend_from_slice(self.prefix.as_bytes());
        out.extend_from_slice(name.as_bytes());
        let Some(slot) = self.slot.filter(|_| !has_hash_tag(&out[start..])) else {
            out.extend_from_slice(MARK.as_bytes());
            out.extend_from_slice(word.as_bytes());
            return;
        };
        let brace = out[start..].iter().position(|&byte| byte == b'{');
        let at = brace.map_or(out.len(), |offset| start + offset);
        let mark = format!("{MARK}{{{}}}{word}", SLOT_TAGS[usize::from(slot)]);
        out.splice(at..at, mark.bytes());
    }
}

/// Whether there is something between the first `{` and the next `}`.
fn has_hash_tag(key: &[u8]) -> bool {
    let mut after_brace = key.iter().skip_while(|&&byte| byte != b'{').skip(1);
    after_brace.position(|&byte| byte == b'}') > Some(0)
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    fn key(write: impl FnOnce(&mut Vec<u8>)) -> Vec<u8> {
        let mut out = b"earlier {argument}".to_vec();
        let start = out.len();
        write(&mut out);
        out.split_off(start)
    }

    #[test]
    fn side_keys_share_the_slot_of_their_lock_and_are_distinct() {
        let names = [
            "a", "{a}", "{a}b", "a{}b", "}{", "a{b", "{", "}", "{}", "{{a}}", "é{é",
        ];
        for prefix in ["", "app:", "{app}:", "p{"] {
            let space = Keyspace::new(prefix, true);
            let mut seen = HashSet::new();
            for name in names {
                let keys = space.of(name);
                let slot = redis_keyslot(&key(keys.main()));
                assert_eq!(keys.slot(), slot);
                assert_eq!(redis_keyslot(&key(keys.counter())), slot);
                for side in [Side::Queue, Side::Waiters, Side::Marker] {
                    let side = key(keys.side(side));
                    assert_eq!(redis_keyslot(&side), slot, "{prefix}{name}");
                    assert!(space.check(str::from_utf8(&side).unwrap()).is_err());
                    assert!(seen.insert(side));
                }
            }
        }
    }

    #[test]
    fn clients_that_share_a_lock_key_share_its_side_keys() {
        for clustered in [false, true] {
            let (with, without) = (
                Keyspace::new("app:", clustered),
                Keyspace::new("", clustered),
            );
            assert_eq!(
                key(with.of("a{b").side(Side::Sharers)),
                key(without.of("app:a{b").side(Side::Sharers))
            );
        }
    }
}
