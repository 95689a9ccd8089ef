use std::collections::BTreeMap;
use std::time::Duration;

use fencelock_core::backend::Request;
use fencelock_core::{Result, Token};

use crate::{OwnerId, Reply};

/// The statements on the leases and on the token counters.
pub trait LeaseStatements {
    /// Raises each counter by so many tokens, and keeps it locked. Counters are taken in order, so
    /// that batches do not deadlock. The first token is above the counter and `floor`, and at least
    /// [`TOKEN_LEAD`](fencelock_core::backend::kit::TOKEN_LEAD) ahead of the clock.
    fn draw_tokens(&self, counts: &BTreeMap<u32, usize>, floor: u64) -> String;

    /// Waits its turn at a counter, behind the draws that have it or wait for it.
    fn wait_for_counter(&self, counter: u32) -> String;

    /// Grants or queues requests of distinct names, whose counters are locked.
    ///
    /// It skips a request of another epoch than the [current](super::RecoveryStatements::read_epoch)
    /// one, or whose row has a greater serial. Otherwise it adds the row, with the drawn number as
    /// its place in the queue, or starts the row's ttl again. That number is also the row's token if
    /// the clock has not passed it, and [`Ahead`](fencelock_core::backend::kit::Ahead) would admit
    /// the request behind the holders and the earlier waiters, expired or not. A request that does
    /// not wait is added only with a token.
    fn acquire(&self, requests: &[Acquire<'_>]) -> Vec<String>;

    /// Which [first](Terms::is_first) requests were granted, by the reply to the last statement of
    /// their [`acquire`](Self::acquire).
    fn grants(&self, requests: &[Acquire<'_>], reply: &Reply) -> Result<Vec<(OwnerId, Token)>>;

    /// For each name that has no holder, and whose counter is locked, gives the drawn number to the
    /// first waiter as its token. That row must be unexpired and of the current epoch, and the clock
    /// must not have passed the number. The row's ttl does not start again.
    fn promote(&self, names: &[(&str, Draw)]) -> Vec<String>;

    /// Makes the unexpired rows that have these tokens last `ttl`, and gives them `serial`, unless
    /// theirs is greater. A delayed acquire may have added another row of the same owner.
    fn renew(&self, rows: &[(Key<'_>, Token)], ttl: Duration, serial: u64) -> String;

    /// Deletes those of the rows that have not expired.
    fn release(&self, rows: &[Key<'_>]) -> String;

    /// Deletes those of the rows that have expired, or whose epoch is below `oldest_epoch`.
    fn evict(&self, rows: &[Key<'_>], oldest_epoch: u64) -> String;

    /// Deletes the row in any state.
    fn delete(&self, row: Key<'_>) -> String;

    /// Sent after the commit that deleted rows of `names`, where it takes a statement to wake their
    /// waiters. A waiter of each name in `promoted` may have been given its token.
    fn notify(&self, _names: &[&str], _promoted: &[&str]) -> Option<String> {
        None
    }

    /// Selects the holders of `names`, and their waiters up to `last_place`: name, owner, place, token
    /// (0 for a waiter), capacity, epoch, serial and time left.
    fn read_queues(&self, names: &[&str], last_place: u64) -> String;

    /// Selects the owner of each of the rows that has not expired.
    fn read_unexpired(&self, rows: &[Key<'_>]) -> String;

    /// Selects the unexpired rows of `names` from `oldest_epoch` on, in the order of their tokens:
    /// name, owner, token, capacity, label, age and time left.
    fn read_occupants(&self, names: &[&str], oldest_epoch: u64) -> String;

    /// Selects the first `limit` distinct names that start with `prefix` and come after `after`.
    fn read_names(&self, prefix: &str, after: &str, limit: usize) -> String;

    /// Selects the name and the owner of at most `limit` expired rows, and locks none.
    fn read_expired(&self, limit: usize) -> String;
}

/// The key of one row.
#[derive(Clone, Copy, Debug)]
pub struct Key<'a> {
    /// The lock's name.
    pub name: &'a [u8],
    /// The acquisition.
    pub owner: OwnerId,
}

/// What an owner writes in its row.
#[derive(Clone, Debug)]
pub struct Terms {
    /// The name, the owner and the label, and whether it waits.
    pub request: Request,
    /// The mode: 0 is exclusive, and `n` shares with at most `n - 1` others.
    pub capacity: i32,
    /// The epoch that it asks under.
    pub epoch: u64,
    /// How long the row lasts from now.
    pub ttl: Duration,
    /// Counts the owner's requests. One that a later one has overtaken changes nothing.
    pub serial: u64,
}

impl Terms {
    /// The key of the owner's row.
    pub fn key(&self) -> Key<'_> {
        Key {
            name: self.request.name().as_bytes(),
            owner: *self.request.owner().as_bytes(),
        }
    }

    /// Whether the owner has sent nothing before.
    pub fn is_first(&self) -> bool {
        self.serial == 1
    }
}

/// One request of [`LeaseStatements::acquire`].
#[derive(Debug)]
pub struct Acquire<'a> {
    /// What the row gets.
    pub terms: &'a Terms,
    /// A row of this epoch that has this token keeps it.
    pub kept: Option<Token>,
    /// Its number.
    pub draw: Draw,
}

/// One of the numbers that [`LeaseStatements::draw_tokens`] has drawn.
#[derive(Clone, Copy, Debug)]
pub struct Draw {
    /// The counter that it was drawn from.
    pub counter: u32,
    /// The number is the counter's value less this.
    pub later: usize,
}
