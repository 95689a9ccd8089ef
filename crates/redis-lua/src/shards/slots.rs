//! The slots of one Cluster node.

use std::ops::RangeInclusive;

use crate::keys::slots_by_tag;

#[derive(Debug, Default)]
pub(crate) struct Slots {
    served: Vec<RangeInclusive<u16>>,
    /// Served, but on their way to another node.
    leaving: Vec<u16>,
}

impl Slots {
    /// Reads the end of a line of `CLUSTER NODES`, such as `0-9 12 [3->-ID]`.
    pub(super) fn parse(text: &str) -> Self {
        let mut slots = Self::default();
        for word in text.split(' ') {
            if let Some((slot, _)) = word.split_once("->-") {
                let slot = slot.trim_start_matches('[').parse::<u16>();
                slots.leaving.extend(slot);
                continue;
            }
            let (first, last) = word.split_once('-').unwrap_or((word, word));
            if let (Ok(first), Ok(last)) = (first.parse(), last.parse()) {
                slots.served.push(first..=last);
            }
        }
        slots
    }

    pub(super) fn contains(&self, slot: u16) -> bool {
        self.served.iter().any(|range| range.contains(&slot))
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = u16> {
        self.served.iter().cloned().flatten()
    }

    /// The slot of the node's state key. The order of the tags is unrelated to that of the slots,
    /// so a resharding, which moves slots in their order, seldom changes the answer.
    pub(super) fn home(&self) -> Option<u16> {
        slots_by_tag().find(|slot| self.contains(*slot) && !self.leaving.contains(slot))
    }
}

impl From<Vec<RangeInclusive<u16>>> for Slots {
    fn from(served: Vec<RangeInclusive<u16>>) -> Self {
        let leaving = Vec::new();
        Self { served, leaving }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_state_key_is_in_the_served_slot_with_the_smallest_tag_that_stays() {
        // The tags 0, 1 and 2 are in the slots 13907, 9842 and 5649.
        for (text, home) in [
            (" 0-16383", Some(13907)),
            (" 0-16383 [13907->-abc]", Some(9842)),
            (" 5649 [9842-<-abc]", Some(5649)),
            ("", None),
        ] {
            assert_eq!(Slots::parse(text).home(), home, "{text}");
        }
    }
}
