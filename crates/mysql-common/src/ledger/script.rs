//! Turns a batch of calls into one script with one commit. Like calls share a statement.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use super::queues::read_places;
use super::statements::{self, Asked, EXPIRED, UNEXPIRED, row, slot};
use super::{Call, Change, OwnerId};

pub(super) struct Script {
    pub(super) sql: String,
    pub(super) groups: Vec<Group>,
    /// The statement that reads the names' rows.
    pub(super) places: Option<usize>,
    /// The statement that reads whether the server is read-only, and its epoch.
    pub(super) epoch: Option<usize>,
}

/// The calls whose changes one statement makes, each with its owner.
pub(super) struct Group {
    pub(super) statement: usize,
    pub(super) calls: Vec<(usize, OwnerId)>,
    /// For several renewals, the query for those that were made.
    pub(super) renewed: Option<String>,
}

/// Changes of one kind share a statement.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Kind {
    Renew { ttl: Duration, beat: u64 },
    Release,
    Evict { call: usize, oldest: u64 },
    Break { call: usize },
}

/// The calls of one kind, and the conditions for their rows.
type Changes = (Vec<(usize, OwnerId)>, Vec<String>);

impl Script {
    /// If several rows are released, the first statement reads which of them are still held.
    pub(super) fn new(calls: &[Call], token_floor: u64) -> Self {
        let changes = changes(calls);
        let grants = [acquires(calls, token_floor), reclaims(calls)].concat();
        let renews = (changes.keys()).any(|kind| matches!(kind, Kind::Renew { .. }));
        let reads_epoch = renews || !grants.is_empty();
        let transaction = !grants.is_empty() || changes.len() > 1;

        let mut sql = Vec::new();
        if let Some((_, rows)) = changes.get(&Kind::Release).filter(|(of, _)| of.len() > 1) {
            sql.push(statements::unexpired_owners(&rows.join(" OR ")));
        }
        sql.extend(transaction.then(|| "BEGIN".to_owned()));
        sql.extend(grants);
        let mut groups = Vec::new();
        for (kind, (calls, rows)) in changes {
            let rows = rows.join(" OR ");
            sql.push(match kind {
                Kind::Renew { ttl, beat } => statements::renew(&rows, ttl, beat),
                Kind::Release if calls.len() > 1 => statements::delete_unexpired(&rows),
                Kind::Release => statements::delete(&rows, UNEXPIRED),
                Kind::Evict { oldest, .. } => {
                    statements::delete(&rows, &format!("({EXPIRED} OR epoch < {oldest})"))
                }
                Kind::Break { .. } => statements::delete(&rows, "TRUE"),
            });
            let renewed = match kind {
                Kind::Renew { beat, .. } if calls.len() > 1 => {
                    Some(statements::renewed_owners(&rows, beat))
                }
                _ => None,
            };
            groups.push(Group {
                statement: sql.len() - 1,
                calls,
                renewed,
            });
        }
        sql.extend(transaction.then(|| "COMMIT".to_owned()));

        // No rows are sent inside the transaction: a client that stops reading must hold no lock.
        let mut reads = calls.iter().filter(|call| call.reads_places()).peekable();
        let places = reads.peek().is_some().then_some(sql.len());
        sql.extend(places.map(|_| read_places(reads.map(|call| &*call.name))));
        // It comes last: an epoch never returns, so all the above ran under the one that it finds.
        let epoch = reads_epoch.then_some(sql.len());
        sql.extend(epoch.map(|_| statements::read_epoch()));
        Self {
            sql: sql.join(";"),
            groups,
            places,
            epoch,
        }
    }
}

fn changes(calls: &[Call]) -> BTreeMap<Kind, Changes> {
    let mut changes = BTreeMap::<_, Changes>::new();
    for (call, Call { name, change }) in calls.iter().enumerate() {
        let (kind, owner, token) = match *change {
            None | Some(Change::Acquire { .. } | Change::Reclaim { .. }) => continue,
            Some(Change::Renew {
                owner,
                token,
                ttl,
                beat,
            }) => (Kind::Renew { ttl, beat }, owner, Some(token)),
            Some(Change::Release(owner)) => (Kind::Release, owner, None),
            Some(Change::Evict(owner, oldest)) => (Kind::Evict { call, oldest }, owner, None),
            Some(Change::Break(owner)) => (Kind::Break { call }, owner, None),
        };
        let (calls, rows) = changes.entry(kind).or_default();
        calls.push((call, owner));
        rows.push(row(name, &owner, token));
    }
    changes
}

/// Counters are locked first and in order, so batches do not deadlock on them. A statement does not
/// see its own rows, so each request of one name goes into another.
fn acquires(calls: &[Call], token_floor: u64) -> Vec<String> {
    let mut draws = BTreeMap::<u32, usize>::new();
    let mut asked = Vec::new();
    for call in calls.iter().rev() {
        if let Some(Change::Acquire { terms, kept }) = &call.change {
            let draws = draws.entry(slot(&call.name)).or_default();
            asked.push(Asked {
                terms,
                kept: *kept,
                later_draws: *draws,
            });
            *draws += 1;
        }
    }
    let (mut earlier, mut rounds) = (HashMap::<_, usize>::new(), BTreeMap::<_, Vec<_>>::new());
    for asked in asked.into_iter().rev() {
        let round = earlier.entry(asked.terms.request.name()).or_default();
        rounds.entry(*round).or_default().push(asked);
        *round += 1;
    }
    let draw = (!draws.is_empty()).then(|| statements::draw(&draws, token_floor));
    let rounds = rounds.values().map(|round| statements::acquire(round));
    draw.into_iter().chain(rounds).collect()
}

fn reclaims(calls: &[Call]) -> Vec<String> {
    let mut sql = Vec::new();
    for call in calls {
        if let Some(Change::Reclaim {
            terms,
            token,
            confirmed,
            restores,
        }) = &call.change
        {
            sql.extend(statements::begin_reclaim(terms.epoch, *token));
            match restores {
                true => sql.extend(statements::restore(terms, *token)),
                false => sql.push(statements::carry_over(terms, *token, *confirmed)),
            }
        }
    }
    sql
}
