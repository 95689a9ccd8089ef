//! Rules 1, 7 and 9 on the SQL ledger: who is admitted, and in what order tokens are given.
//!
//! Three owners share one name. An acquire is three steps, between which any other statement may
//! run: it draws from the counter, reads the rows, and commits. Admission is the product's own
//! [`Ahead`]. A hand-over is a draw, and then a commit that releases and promotes a waiter, who hears
//! of that later. A holder stops when its row expires, which is what the deadline's model shows.

use fencelock_core::Mode;
use fencelock_core::backend::kit::Ahead;
use stateright::{Model, Property};

use super::finding::{Finding, SAFE, USEFUL};

const WRITE: Mode = Mode::Exclusive;
const READ: Mode = Mode::Shared { limit: None };
const ONE_OF_TWO: Mode = Mode::Shared { limit: Some(2) };
const MODES: [[Mode; 3]; 3] = [[WRITE, WRITE, READ], [WRITE, READ, READ], [ONE_OF_TWO; 3]];

/// How many draws there are in all, and how far the server's clock can jump once.
const DRAWS: u8 = 4;
const JUMP: u8 = 10;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Safeguard {
    LockingTheCounter,
    StayingAboveTheCounter,
    RefusingADrawBelowTheClock,
    DrawingAgainAtTheGrant,
    CountingWaiters,
    CountingExpiredRows,
    EvictingOnlyWhatIsStillExpired,
    IgnoringOvertakenRequests,
    PromotingOnlyWithoutHolders,
    ForgettingAPromotionAtTheNextRequest,
}

pub(super) fn explore() -> impl Iterator<Item = Finding> {
    let safeguards = [
        Safeguard::LockingTheCounter,
        Safeguard::StayingAboveTheCounter,
        Safeguard::RefusingADrawBelowTheClock,
        Safeguard::DrawingAgainAtTheGrant,
        Safeguard::CountingWaiters,
        Safeguard::CountingExpiredRows,
        Safeguard::EvictingOnlyWhatIsStillExpired,
        Safeguard::IgnoringOvertakenRequests,
        Safeguard::PromotingOnlyWithoutHolders,
        Safeguard::ForgettingAPromotionAtTheNextRequest,
    ];
    let variants = safeguards
        .into_iter()
        .map(|it| Finding::expecting(false, format!("ledger without {it:?}"), Ledger(Some(it))));
    std::iter::once_with(|| Finding::expecting(true, "ledger".into(), Ledger(None))).chain(variants)
}

/// It lacks the safeguard that it names.
struct Ledger(Option<Safeguard>);

#[derive(Clone, Debug, Default, Hash, PartialEq)]
struct State {
    owners: [Owner; 3],
    counter: u8,
    clock: u8,
    draws: u8,
    /// The row that a waiter has seen expired, and is about to delete. One row expires in a run.
    seen_expired: Option<usize>,
    has_expired: bool,
    /// The greatest token given so far, and the same among exclusive grants.
    greatest: (u8, u8),
    /// Whether a grant passed a waiter that it conflicts with, or had too low a token.
    has_wrong_grant: bool,
}

#[derive(Clone, Copy, Debug, Default, Hash, PartialEq)]
struct Owner {
    mode: Mode,
    row: Option<Row>,
    transaction: Option<Transaction>,
    /// The token that it has been told of, and whether it trusts that.
    token: Option<u8>,
    holds: bool,
    /// The token of a promotion that it has yet to hear of.
    promoted: Option<u8>,
    has_asked: bool,
    has_left: bool,
}

#[derive(Clone, Copy, Debug, Hash, PartialEq)]
struct Row {
    place: u8,
    token: Option<u8>,
    expired: bool,
}

#[derive(Clone, Copy, Debug, Hash, PartialEq)]
struct Transaction {
    drawn: u8,
    purpose: Purpose,
    /// The row that it will commit, once it has read the others.
    writes: Option<Row>,
}

#[derive(Clone, Copy, Debug, Hash, PartialEq)]
enum Purpose {
    Acquire,
    /// An earlier request of the owner's, which nobody waits for.
    LateAcquire,
    HandOver,
}

#[derive(Clone, Debug, PartialEq)]
enum Action {
    Draw(usize, Purpose),
    Decide(usize),
    Commit(usize),
    Promote(usize),
    Hear(usize),
    Release(usize),
    Expire(usize),
    Evict,
    ClockJumps,
}

fn conflict(a: Mode, b: Mode) -> bool {
    a == WRITE || b == WRITE
}

impl Ledger {
    fn has(&self, safeguard: Safeguard) -> bool {
        self.0 != Some(safeguard)
    }

    fn draw(&self, state: &mut State, id: usize, purpose: Purpose) {
        let floor = if self.has(Safeguard::StayingAboveTheCounter) {
            state.counter
        } else {
            0
        };
        state.counter = floor.max(state.clock) + 1;
        state.draws += 1;
        let (drawn, writes) = (state.counter, None);
        let owner = &mut state.owners[id];
        owner.transaction = Some(Transaction {
            drawn,
            purpose,
            writes,
        });
        owner.has_asked = true;
        if purpose == Purpose::HandOver {
            (owner.token, owner.holds, owner.has_left) = (None, false, true);
        }
        if purpose == Purpose::Acquire && self.has(Safeguard::ForgettingAPromotionAtTheNextRequest)
        {
            owner.promoted = None;
        }
    }

    /// The release of a hand-over, and the promotion in the same commit.
    fn promote(&self, state: &mut State, id: usize) -> Option<()> {
        let drawn = state.owners[id].transaction.take()?.drawn;
        state.owners[id].row = None;
        let holders_first = self.has(Safeguard::PromotingOnlyWithoutHolders);
        let rows = (state.owners.iter().enumerate()).filter_map(|(id, it)| Some((id, it.row?)));
        let first = rows.min_by_key(|(_, row)| (row.token.is_none() == holders_first, row.place));
        if let Some((next, row)) = first
            && row.token.is_none()
            && !row.expired
            && drawn >= state.clock
        {
            state.has_wrong_grant |= !state.give(drawn, state.owners[next].mode);
            let next = &mut state.owners[next];
            (next.row.as_mut()?.token, next.promoted) = (Some(drawn), Some(drawn));
        }
        Some(())
    }

    /// The granting statement.
    fn decide(&self, state: &mut State, id: usize) -> Option<()> {
        let me = state.owners[id];
        let Transaction { drawn, purpose, .. } = me.transaction?;
        let is_late = purpose == Purpose::LateAcquire;
        let place = me.row.map_or(drawn, |row| row.place);
        let (mut ahead, mut passes_a_rival) = (Ahead::NOBODY, false);
        for (_, other) in state
            .owners
            .iter()
            .enumerate()
            .filter(|(other, _)| *other != id)
        {
            match other.row {
                Some(row) if row.expired && !self.has(Safeguard::CountingExpiredRows) => {}
                Some(row) if row.token.is_some() => ahead = ahead.with_holder(other.mode),
                Some(row) if me.row.is_none() || row.place < place => {
                    passes_a_rival |= !row.expired && conflict(me.mode, other.mode);
                    if self.has(Safeguard::CountingWaiters) {
                        ahead = ahead.with_waiter(other.mode);
                    }
                }
                _ => {}
            }
        }
        let is_current = drawn >= state.clock || !self.has(Safeguard::RefusingADrawBelowTheClock);
        let fresh = if self.has(Safeguard::DrawingAgainAtTheGrant) {
            drawn
        } else {
            place
        };
        let row = match me.row {
            Some(row) if is_late && self.has(Safeguard::IgnoringOvertakenRequests) => row,
            Some(row) if !is_late && row.token.is_some() && row.token == me.token => Row {
                expired: false,
                ..row
            },
            _ => {
                let token = (is_current && ahead.admits(me.mode)).then_some(fresh);
                if let Some(token) = token {
                    state.has_wrong_grant |= passes_a_rival || !state.give(token, me.mode);
                }
                Row {
                    place,
                    token,
                    expired: false,
                }
            }
        };
        state.owners[id].transaction.as_mut()?.writes = Some(row);
        Some(())
    }
}

impl State {
    /// Records a new token, and says whether rule 7 allows it.
    fn give(&mut self, token: u8, mode: Mode) -> bool {
        let (of_all, of_exclusive) = self.greatest;
        self.greatest = (
            of_all.max(token),
            if mode == WRITE { token } else { of_exclusive },
        );
        token >= self.clock && token > if mode == WRITE { of_all } else { of_exclusive }
    }

    fn is_safe(&self) -> bool {
        let holders = self.owners.iter().filter(|owner| owner.holds);
        let has_room = |owner: &Owner| match owner.mode {
            WRITE => holders.clone().count() == 1,
            ONE_OF_TWO => holders.clone().count() <= 2,
            _ => true,
        };
        let has_its_row = |owner: &Owner| owner.row.is_some_and(|row| row.token == owner.token);
        !self.has_wrong_grant && holders.clone().all(|it| has_room(it) && has_its_row(it))
    }
}

impl Model for Ledger {
    type State = State;
    type Action = Action;

    fn init_states(&self) -> Vec<State> {
        let state = |modes: [Mode; 3]| State {
            owners: modes.map(|mode| Owner {
                mode,
                ..Owner::default()
            }),
            ..State::default()
        };
        MODES.map(state).into()
    }

    fn actions(&self, state: &State, actions: &mut Vec<Action>) {
        let is_locked = state.owners.iter().any(|owner| owner.transaction.is_some());
        let may_draw =
            state.draws < DRAWS && !(is_locked && self.has(Safeguard::LockingTheCounter));
        for (id, owner) in state.owners.iter().enumerate() {
            match owner.transaction {
                // Its row is locked until it commits.
                Some(Transaction {
                    writes: Some(_), ..
                }) => {
                    actions.push(Action::Commit(id));
                    continue;
                }
                Some(it) if it.purpose == Purpose::HandOver => actions.push(Action::Promote(id)),
                Some(_) => actions.push(Action::Decide(id)),
                // Owners in one mode are alike, so they may as well begin in order.
                None if state.owners[..id]
                    .iter()
                    .any(|it| it.mode == owner.mode && !it.has_asked) => {}
                None if may_draw => {
                    let purposes = [
                        (Purpose::Acquire, !owner.holds && !owner.has_left),
                        (Purpose::LateAcquire, owner.has_asked),
                        (Purpose::HandOver, owner.token.is_some()),
                    ];
                    let possible = purposes.into_iter().filter(|(_, is_possible)| *is_possible);
                    actions.extend(possible.map(|(purpose, _)| Action::Draw(id, purpose)));
                }
                None => {}
            }
            actions.extend((owner.has_asked && !owner.has_left).then_some(Action::Release(id)));
            actions
                .extend((owner.promoted.is_some() && !owner.has_left).then_some(Action::Hear(id)));
            actions
                .extend((owner.row.is_some() && !state.has_expired).then_some(Action::Expire(id)));
            actions.extend((state.seen_expired == Some(id)).then_some(Action::Evict));
        }
        actions.extend((state.clock == 0).then_some(Action::ClockJumps));
    }

    fn next_state(&self, state: &State, action: Action) -> Option<State> {
        let mut state = state.clone();
        match action {
            Action::Draw(id, purpose) => self.draw(&mut state, id, purpose),
            Action::Promote(id) => self.promote(&mut state, id)?,
            Action::Hear(id) => {
                let owner = &mut state.owners[id];
                (owner.token, owner.holds) = (owner.promoted.take(), true);
            }
            Action::Decide(id) => self.decide(&mut state, id)?,
            Action::Commit(id) => {
                let owner = &mut state.owners[id];
                let transaction = owner.transaction.take()?;
                owner.row = transaction.writes;
                if transaction.purpose == Purpose::Acquire && !owner.has_left {
                    owner.token = owner.row?.token;
                    owner.holds = owner.token.is_some();
                }
            }
            Action::Release(id) => {
                let owner = &mut state.owners[id];
                (owner.row, owner.token, owner.holds, owner.has_left) = (None, None, false, true);
            }
            Action::Expire(id) => {
                let owner = &mut state.owners[id];
                (owner.row.as_mut()?.expired, owner.holds, owner.promoted) = (true, false, None);
                (state.seen_expired, state.has_expired) = (Some(id), true);
            }
            Action::Evict => {
                let looks_again = self.has(Safeguard::EvictingOnlyWhatIsStillExpired);
                let row = &mut state.owners[state.seen_expired.take()?].row;
                row.take_if(|row| row.expired || !looks_again);
            }
            Action::ClockJumps => state.clock = JUMP,
        }
        Some(state)
    }

    fn properties(&self) -> Vec<Property<Self>> {
        vec![
            Property::always(SAFE, |_, state: &State| state.is_safe()),
            Property::sometimes(USEFUL, |_, state: &State| {
                let waited = |row: Row| row.token > Some(row.place);
                (state.owners.iter()).any(|owner| owner.holds && owner.row.is_some_and(waited))
            }),
        ]
    }
}
