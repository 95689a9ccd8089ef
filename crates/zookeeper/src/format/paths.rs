//! Where each node lives, and how a lock's name becomes a node's.

use percent_encoding::{percent_decode_str, percent_encode_byte};

/// No name encodes to this, because `%` only ever starts an upper-case escape.
const SIDE_NODE: &str = "%fencelock";

#[derive(Debug)]
pub(crate) struct Paths {
    /// Without a final slash, so the top of the tree is empty.
    root: String,
}

impl Paths {
    /// `root` has no leading slash. `None` if ZooKeeper would refuse it, or owns it.
    pub(crate) fn under(root: &str) -> Option<Self> {
        let root = root.trim_end_matches('/');
        if root.is_empty() {
            return Some(Self { root: root.into() });
        }
        let allowed = |part: &str| !matches!(part, "" | "." | "..") && part.chars().all(is_legal);
        (root.split('/').all(allowed) && root.split('/').next() != Some("zookeeper")).then(|| {
            Self {
                root: format!("/{root}"),
            }
        })
    }

    pub(crate) fn root(&self) -> &str {
        if self.root.is_empty() {
            "/"
        } else {
            &self.root
        }
    }

    /// The container whose children are the queue of `name`.
    pub(crate) fn lock(&self, name: &str) -> String {
        format!("{}/{}", self.root, self.encode(name))
    }

    /// The node whose data is the version of the stored format.
    pub(crate) fn format(&self) -> String {
        format!("{}/{SIDE_NODE}", self.root)
    }

    /// The node that holds the recovery record.
    pub(crate) fn record(&self) -> String {
        format!("{}/{SIDE_NODE}/record", self.root)
    }

    /// The node that exists for as long as the epoch `number` lasts.
    pub(crate) fn epoch(&self, number: u64) -> String {
        format!("{}/{SIDE_NODE}/epoch-{number}", self.root)
    }

    /// The node that shows the server's clock to one write of the record. `id` is never used twice.
    pub(crate) fn stamp(&self, id: &str) -> String {
        format!("{}/{SIDE_NODE}/stamp-{id}", self.root)
    }

    /// The epoch that a child of the [format](Self::format)'s node stands for, if any.
    pub(crate) fn epoch_of(&self, node: &str) -> Option<u64> {
        node.strip_prefix("epoch-")?.parse().ok()
    }

    /// The parent of every name's markers.
    pub(crate) fn periods(&self) -> String {
        format!("{}/{SIDE_NODE}/periods", self.root)
    }

    /// The container whose children are the markers of `name`.
    pub(crate) fn markers(&self, name: &str) -> String {
        format!("{}/{}", self.periods(), self.encode(name))
    }

    /// The parent of the jobs' records.
    pub(crate) fn jobs(&self) -> String {
        format!("{}/{SIDE_NODE}/jobs", self.root)
    }

    /// The node that holds the record of the job `name`.
    pub(crate) fn job(&self, name: &str) -> String {
        format!("{}/{}", self.jobs(), self.encode(name))
    }

    /// The lock that a child of the root stands for, if any.
    pub(crate) fn name_of(&self, node: &str) -> Option<String> {
        let name = percent_decode_str(node).decode_utf8().ok()?;
        (name.len() <= 255 && self.encode(&name) == node).then(|| name.into_owned())
    }

    /// Escapes as little as possible, so that a Curator user finds a name where they expect it.
    fn encode(&self, name: &str) -> String {
        let reserved = matches!(name, "." | "..") || (self.root.is_empty() && name == "zookeeper");
        let mut node = String::with_capacity(name.len());
        for (at, c) in name.char_indices() {
            if is_legal(c) && !matches!(c, '/' | '%') && !(reserved && at == 0) {
                node.push(c);
            } else {
                node.extend(c.encode_utf8(&mut [0; 4]).bytes().map(percent_encode_byte));
            }
        }
        node
    }
}

/// The server checks UTF-16 units and refuses surrogates, and so everything past U+FFFF.
fn is_legal(c: char) -> bool {
    !matches!(c, '\0'..='\x1f' | '\x7f'..='\u{9f}' | '\u{e000}'..='\u{f8ff}' | '\u{fff0}'..)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn the_servers_own_nodes_and_ours_are_no_locks() {
        let top = Paths::under("").unwrap();
        assert_eq!(top.lock("zookeeper"), "/%7Aookeeper");
        assert_eq!(top.name_of("zookeeper"), None);
        assert_eq!(top.name_of(SIDE_NODE), None);
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn every_name_is_one_legal_node_that_decodes_to_it(name in "([./%2Ef]|(?s:.)){1,12}") {
            let paths = Paths::under("r").unwrap();
            let path = paths.lock(&name);
            let node = path.strip_prefix("/r/").unwrap();
            prop_assert!(node.chars().all(|c| is_legal(c) && c != '/'));
            prop_assert!(!matches!(node, "." | ".." | SIDE_NODE));
            prop_assert_eq!(paths.name_of(node), Some(name));
        }
    }
}
