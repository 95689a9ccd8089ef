//! Which token counter a name uses, and which of a batch's draws goes to whom.

use std::collections::BTreeMap;

use crate::dialect::Draw;

/// The number of token counters. It is part of the stored format, as is [`counter_of`].
const COUNTERS: u32 = 1024;

/// How many numbers each counter must give, and the draw of each name. Later names get greater ones.
pub(crate) fn draws<'a>(
    names: impl DoubleEndedIterator<Item = &'a str>,
) -> (BTreeMap<u32, usize>, Vec<Draw>) {
    let mut counts = BTreeMap::new();
    let draw = |name| {
        let counter = counter_of(name);
        let count = counts.entry(counter).or_default();
        let later = std::mem::replace(count, *count + 1);
        Draw { counter, later }
    };
    let mut draws: Vec<_> = names.rev().map(draw).collect();
    draws.reverse();
    (counts, draws)
}

/// The token counter of a name: 32-bit FNV-1a, folded.
pub(crate) fn counter_of(name: &str) -> u32 {
    let mix = |hash: u32, byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193);
    let hash = name.bytes().fold(0x811c_9dc5, mix);
    (hash ^ (hash >> 16)) % COUNTERS
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Two releases that disagreed would not take the same counter's lock.
    #[test]
    fn the_counter_of_a_name_never_changes() {
        assert_eq!(counter_of("a"), (0xe40c_292c ^ 0xe40c) % 1024);
        assert_eq!(counter_of("foobar"), (0xbf9c_f968_u32 ^ 0xbf9c) % 1024);
    }

    #[test]
    fn the_last_draw_from_a_counter_is_its_new_value() {
        let (counts, draws) = draws(["a", "foobar", "a", "a"].into_iter());
        assert_eq!(counts[&counter_of("a")], 3);
        assert_eq!(counts[&counter_of("foobar")], 1);
        let later: Vec<_> = draws.iter().map(|draw| draw.later).collect();
        assert_eq!(later, [2, 0, 1, 0]);
    }
}
