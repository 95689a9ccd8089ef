//! A Lua script, and one run of it on its way to the server.

use std::fmt::{Display, Write};
use std::time::Duration;

use fred::bytes::{Bytes, BytesMut};
use fred::types::Value;

pub(crate) struct Script {
    source: Bytes,
    sha: Bytes,
    /// If runs can be merged, in how many leading arguments they must agree.
    common_arguments: Option<usize>,
}

impl Script {
    pub(crate) fn new(source: String) -> Self {
        Self {
            sha: fred::util::sha1_hash(&source).into(),
            source: source.into(),
            common_arguments: None,
        }
    }

    /// Lets concurrent runs travel as one, if they agree in their first `common_arguments`. The
    /// script gets the first key of each run and then their other keys, the common arguments once
    /// and then the rest of each. It answers with a list that has one item for each run.
    pub(crate) fn merging(mut self, common_arguments: usize) -> Self {
        self.common_arguments = Some(common_arguments);
        self
    }

    pub(crate) fn run(&'static self) -> Run {
        Run {
            script: self,
            buffer: BytesMut::with_capacity(256),
            keys: Vec::new(),
            arguments: Vec::with_capacity(12),
            needs_ack: |_| false,
            is_asking: false,
        }
    }
}

/// The keys and arguments of one run, which can be sent any number of times.
#[derive(Clone)]
#[must_use]
pub(crate) struct Run {
    script: &'static Script,
    /// The keys and arguments are cut from this, so that they share an allocation.
    buffer: BytesMut,
    keys: Vec<Bytes>,
    arguments: Vec<Bytes>,
    pub(super) needs_ack: fn(&Value) -> bool,
    /// Another node has sent it here with `ASK`.
    pub(super) is_asking: bool,
}

impl Run {
    pub(crate) fn key(mut self, key: &str) -> Self {
        self.buffer.extend_from_slice(key.as_bytes());
        self.keys.push(self.buffer.split().freeze());
        self
    }

    pub(crate) fn arg(mut self, text: impl Display) -> Self {
        // The buffer grows, so writing cannot fail.
        let _ = write!(self.buffer, "{text}");
        self.bytes(&[])
    }

    pub(crate) fn args(self, texts: impl IntoIterator<Item: Display>) -> Self {
        texts.into_iter().fold(self, Self::arg)
    }

    pub(crate) fn bytes(mut self, bytes: &[u8]) -> Self {
        self.buffer.extend_from_slice(bytes);
        self.arguments.push(self.buffer.split().freeze());
        self
    }

    /// Rounds up, so that the server never keeps anything for less than was asked.
    pub(crate) fn millis(self, duration: Duration) -> Self {
        self.arg(duration.as_nanos().div_ceil(1_000_000))
    }

    /// Says which replies count only once the replicas have the write.
    pub(crate) fn needing_ack_if(mut self, needs_ack: fn(&Value) -> bool) -> Self {
        self.needs_ack = needs_ack;
        self
    }

    pub(super) fn merges_with(&self, other: &Self) -> bool {
        let agree = |count| self.arguments.get(..count) == other.arguments.get(..count);
        std::ptr::eq(self.script, other.script) && self.script.common_arguments.is_some_and(agree)
    }

    /// The arguments of the `EVALSHA` that makes this run and `others` at once.
    pub(super) fn by_sha(&self, others: &[&Self]) -> Vec<Value> {
        self.encode(&self.script.sha, others)
    }

    /// The same for `EVAL`.
    pub(super) fn by_source(&self, others: &[&Self]) -> Vec<Value> {
        self.encode(&self.script.source, others)
    }

    fn encode(&self, script: &Bytes, others: &[&Self]) -> Vec<Value> {
        let runs = || std::iter::once(self).chain(others.iter().copied());
        let key_count: usize = runs().map(|run| run.keys.len()).sum();
        let common = self.script.common_arguments.unwrap_or(0);
        [script, &Bytes::from(key_count.to_string())]
            .into_iter()
            .chain(runs().flat_map(|run| run.keys.first()))
            .chain(runs().flat_map(|run| run.keys.iter().skip(1)))
            .chain(self.arguments.iter().take(common))
            .chain(runs().flat_map(|run| run.arguments.iter().skip(common)))
            .map(|bytes| Value::Bytes(bytes.clone()))
            .collect()
    }
}
