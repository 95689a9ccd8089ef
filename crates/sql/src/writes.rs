//! The statements of a batch's transaction.

use std::collections::{BTreeMap, HashMap};

use crate::call::{Action, Call};
use crate::dialect::{Acquire, Dialect, Draw};
use crate::draws::draws;

/// Counters are locked first. Rows are then released before anything is granted, so that a lock can
/// pass on within one commit.
#[derive(Default)]
pub(crate) struct Writes<'a> {
    pub(crate) statements: Vec<String>,
    /// Each statement whose count is an answer, and the calls that it serves, by their indices.
    pub(crate) counted: Vec<(usize, Vec<usize>)>,
    /// Each statement whose reply has grants, and the requests that it serves.
    pub(crate) granting: Vec<(usize, Vec<Acquire<'a>>)>,
}

impl<'a> Writes<'a> {
    pub(crate) fn new(sql: &impl Dialect, calls: &'a [Call], token_floor: u64) -> Self {
        let promoting = || calls.iter().filter(|call| call.action.promotes());
        let asking = || calls.iter().filter(|call| call.action.request().is_some());
        let (counts, draws) = draws(promoting().chain(asking()).map(|call| &*call.name));
        let mut draws = draws.into_iter();
        let promotions = promoting().map(|call| &*call.name);
        let promotions: Vec<_> = promotions.zip(&mut draws).collect();

        let mut writes = Self::default();
        let draw = (!counts.is_empty()).then(|| sql.draw_tokens(&counts, token_floor));
        writes.statements.extend(draw);
        writes.change_rows(sql, calls);
        if !promotions.is_empty() {
            writes.statements.extend(sql.promote(&promotions));
        }
        writes.acquire(sql, calls, draws);
        writes
    }

    /// Renewals on the same terms share a statement, as do releases.
    fn change_rows(&mut self, sql: &impl Dialect, calls: &[Call]) {
        let mut renewals = BTreeMap::<_, (Vec<_>, Vec<_>)>::new();
        let (mut releases, mut released_rows) = (Vec::new(), Vec::new());
        for (index, call) in calls.iter().enumerate() {
            let statements = &mut self.statements;
            match call.action {
                Action::Poll { .. } | Action::Explain | Action::Acquire { .. } => {}
                Action::CarryOver {
                    ref terms,
                    token,
                    confirmed,
                } => statements.extend(sql.carry_over(terms, token, confirmed)),
                Action::Restore { ref terms, token } => {
                    statements.extend(sql.restore(terms, token));
                }
                Action::Renew { token, ttl, serial } => {
                    let (group, rows) = renewals.entry((ttl, serial)).or_default();
                    group.push(index);
                    rows.push((call.key(), token));
                }
                Action::Release | Action::HandOver { .. } => {
                    releases.push(index);
                    released_rows.push(call.key());
                }
                Action::Evict { oldest_epoch } => {
                    statements.push(sql.evict(&[call.key()], oldest_epoch));
                }
                Action::Delete => self.count(sql.delete(call.key()), vec![index]),
            }
        }
        for ((ttl, serial), (group, rows)) in renewals {
            self.count(sql.renew(&rows, ttl, serial), group);
        }
        if !releases.is_empty() {
            self.count(sql.release(&released_rows), releases);
        }
    }

    fn count(&mut self, statement: String, group: Vec<usize>) {
        self.counted.push((self.statements.len(), group));
        self.statements.push(statement);
    }

    /// A statement does not see its own rows, so each request of one name goes into another.
    fn acquire(
        &mut self,
        sql: &impl Dialect,
        calls: &'a [Call],
        draws: impl Iterator<Item = Draw>,
    ) {
        let mut earlier = HashMap::<_, usize>::new();
        let mut rounds = BTreeMap::<_, Vec<_>>::new();
        let requests = calls.iter().filter_map(|call| call.action.request());
        for ((terms, kept), draw) in requests.zip(draws) {
            let round = earlier.entry(terms.request.name()).or_default();
            let request = Acquire { terms, kept, draw };
            rounds.entry(*round).or_default().push(request);
            *round += 1;
        }
        for round in rounds.into_values() {
            self.statements.extend(sql.acquire(&round));
            self.granting.push((self.statements.len() - 1, round));
        }
    }
}
