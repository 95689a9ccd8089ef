//! The Lua scripts, and their arguments on the way to the server.

use std::fmt::Display;
use std::io::Write;
use std::sync::OnceLock;
use std::time::Duration;

use fred::bytes::Bytes;
use fred::types::Value;

pub(crate) static FENCE: Script = Script::new(include_str!("fence.lua"));
pub(crate) static MARKER: Script = Script::new(include_str!("marker.lua"));
pub(crate) static QUEUE: Script = Script::new(include_str!("queue.lua"));
pub(crate) static READ_RECORD: Script = Script::new(include_str!("read_record.lua"));
pub(crate) static RENEW_SHARED: Script = Script::new(include_str!("renew_shared.lua"));
pub(crate) static REPLACE_RECORD: Script = Script::new(include_str!("replace_record.lua"));
pub(crate) static RIGHTS: Script = Script::new(include_str!("rights.lua"));
pub(crate) static UNCONTENDED: Script = Script::new(include_str!("uncontended.lua"));

pub(crate) struct Script {
    source: &'static str,
    sha: OnceLock<String>,
}

impl Script {
    const fn new(source: &'static str) -> Self {
        Self {
            source,
            sha: OnceLock::new(),
        }
    }

    /// Starts a run whose first `keys` arguments are keys.
    pub(crate) fn with_keys(&'static self, keys: usize) -> Arguments {
        let mut arguments = Arguments {
            script: self,
            bytes: Vec::with_capacity(128 + 96 * keys),
            ends: Vec::with_capacity(8 + 3 * keys),
        };
        arguments.text(keys);
        arguments
    }
}

/// The keys and arguments of one run, in one buffer.
pub(crate) struct Arguments {
    script: &'static Script,
    bytes: Vec<u8>,
    ends: Vec<usize>,
}

impl Arguments {
    /// Adds the argument that `write` appends.
    pub(crate) fn with(&mut self, write: impl FnOnce(&mut Vec<u8>)) -> &mut Self {
        write(&mut self.bytes);
        self.ends.push(self.bytes.len());
        self
    }

    pub(crate) fn bytes(&mut self, bytes: impl AsRef<[u8]>) -> &mut Self {
        self.with(|out| out.extend_from_slice(bytes.as_ref()))
    }

    pub(crate) fn text(&mut self, text: impl Display) -> &mut Self {
        self.with(|out| {
            // Writing to a `Vec` cannot fail.
            let _ = write!(out, "{text}");
        })
    }

    /// Rounds up, so that the server never keeps anything for less than was asked.
    pub(crate) fn millis(&mut self, duration: Duration) -> &mut Self {
        self.text(
            duration.as_secs() * 1000 + u64::from(duration.subsec_nanos().div_ceil(1_000_000)),
        )
    }

    /// A Cluster slot, or nothing outside a Cluster.
    pub(crate) fn slot(&mut self, slot: Option<u16>) -> &mut Self {
        match slot {
            Some(slot) => self.text(slot),
            None => self.bytes(""),
        }
    }

    pub(crate) fn finish(self) -> Run {
        Run {
            script: self.script,
            bytes: self.bytes.into(),
            ends: self.ends,
        }
    }
}

/// One run of a script, ready to be sent any number of times.
#[derive(Clone)]
pub(crate) struct Run {
    script: &'static Script,
    bytes: Bytes,
    ends: Vec<usize>,
}

impl Run {
    /// The arguments of `EVALSHA`.
    pub(crate) fn by_sha(&self) -> Vec<Value> {
        let script = self.script;
        self.after(
            script
                .sha
                .get_or_init(|| fred::util::sha1_hash(script.source)),
        )
    }

    /// The arguments of `EVAL`.
    pub(crate) fn by_source(&self) -> Vec<Value> {
        self.after(self.script.source)
    }

    fn after(&self, first: &'static str) -> Vec<Value> {
        let mut start = 0;
        let rest = self
            .ends
            .iter()
            .map(|&end| self.bytes.slice(std::mem::replace(&mut start, end)..end));
        std::iter::once(Bytes::from_static(first.as_bytes()))
            .chain(rest)
            .map(Value::Bytes)
            .collect()
    }
}
