//! Rule 13: after a server forgets, no rival is granted the lock while its holder trusts it.
//!
//! A holder and a rival read and replace the record in any order, each by the product's own
//! `Record::due` and with the product's own pauses. A second fault may strike at any moment. Time
//! passes by a second, or to the next moment at which a pause or the holder's trust ends.

mod client;
mod server;
mod state;

use std::time::Duration;

use fencelock_core::backend::Record;
use stateright::{Model, Property};

use self::server::{Fault, Server, TTL, Uncovered};
use self::state::{Client, Recovery, Safeguard, State, Who};
use super::finding::{Finding, SAFE, USEFUL};

/// A run has one fault and three waits, or two faults and one.
const BUDGET: u8 = 3;
const SECOND_FAULT_COSTS: u8 = 2;
/// Within this time a holder that is not cut off has read the record and acted on it.
const HEARTBEAT: Duration = Duration::from_secs(1);
const OLD_PRIMARY_PASSES_FOR: Duration = Duration::from_secs(2);

pub(super) fn explore() -> impl Iterator<Item = Finding> {
    let safeguards = [
        Safeguard::Horizon,
        Safeguard::MarginForAnOldPrimary,
        Safeguard::NoticingAnotherServer,
        Safeguard::NoticingARestart,
        Safeguard::NoticingAnEviction,
        Safeguard::ClearingOnlyAnEvictionThatWasSeen,
        Safeguard::RememberingTheEpoch,
        Safeguard::ShortPause,
        Safeguard::ObjectingToAShortPause,
        Safeguard::CheckingTheRecordAtTheGrant,
        Safeguard::StampingTheRecordAtTheWrite,
    ];
    let uncovered = [
        Uncovered::OperatorBreaksTheLock,
        Uncovered::ClockJumpsAhead,
        Uncovered::AllIsLostWhileTheHolderIsCutOff,
        Uncovered::RestoreWhileTheHolderIsCutOff,
        Uncovered::AddressMovesToAnOldCopy,
        Uncovered::TwoPrimaries,
        Uncovered::ForeignClient,
    ];
    let shipped = || Finding::expecting(true, "recovery".into(), Recovery::Shipped);
    let variants = safeguards.into_iter().map(|it| {
        Finding::expecting(
            false,
            format!("recovery without {it:?}"),
            Recovery::Without(it),
        )
    });
    let uncovered = uncovered.into_iter().map(|fault| {
        let (history, twin) = fault.innocent_twin();
        let subject = format!("recovery after {fault:?}, which looks like {history}");
        let mut finding = Finding::expecting(false, subject, Recovery::After(fault));
        if fault.server() != Some(twin) {
            finding.problem = Some("a client could tell the two apart");
        }
        finding
    });
    std::iter::once_with(shipped)
        .chain(variants)
        .chain(uncovered)
}

#[derive(Clone, Debug, PartialEq)]
enum Action {
    Strike(Fault),
    Wait(Duration),
    Read(Who),
    Replace(Who),
    ReadOldPrimary,
    Reclaim,
    RivalAcquires,
}

impl Recovery {
    /// The faults that the fault model covers in this state.
    fn faults(state: &State) -> Vec<Fault> {
        let mut faults = vec![
            Fault::Crash,
            Fault::DurableRestart,
            Fault::Failover,
            Fault::FailoverToAnOldReplica,
            Fault::Eviction,
        ];
        if !state.cut_off {
            faults.extend([Fault::Restore, Fault::Flush]);
        } else if !state.has_had_a_fault && state.clients[Who::Rival as usize].known.is_some() {
            faults.push(Fault::Flush);
        }
        faults
    }

    fn start(&self, server: Server, cut_off: bool, rival_is_new: bool) -> State {
        let record = Server::taken(server.reading().durable).record;
        let old_hand = Client {
            known: record.clone().map(|record| (record, Duration::ZERO, true)),
            replacing: None,
        };
        let rival = if rival_is_new {
            Client::default()
        } else {
            old_hand.clone()
        };
        State {
            now: Duration::ZERO,
            server,
            clients: [old_hand, rival],
            trust: record.map(|it| (it.epoch(), self.trusted_until(Duration::ZERO))),
            lease_missing: false,
            cut_off,
            may_be_late: false,
            old_primary_until: Duration::ZERO,
            has_had_a_fault: false,
            budget: BUDGET,
            rival_holds: false,
        }
    }
}

impl Model for Recovery {
    type State = State;
    type Action = Action;

    fn init_states(&self) -> Vec<State> {
        if let Self::After(fault) = *self {
            let state = fault.server().map(|server| State {
                has_had_a_fault: true,
                old_primary_until: if fault == Uncovered::TwoPrimaries {
                    TTL
                } else {
                    Duration::ZERO
                },
                ..self.start(server, true, true)
            });
            return Vec::from_iter(state);
        }
        let choices = (0..8).map(|bits: u8| [1, 2, 4].map(|bit| bits & bit != 0));
        let start = |[durable, cut_off, is_new]: [bool; 3]| {
            self.start(Server::taken(durable), cut_off, is_new)
        };
        choices.map(start).collect()
    }

    fn actions(&self, state: &State, actions: &mut Vec<Action>) {
        if state.rival_holds || state.trust.is_none() {
            return;
        }
        if state.budget >= SECOND_FAULT_COSTS && !matches!(self, Self::After(_)) {
            actions.extend(Self::faults(state).into_iter().map(Action::Strike));
        }
        if !state.has_had_a_fault {
            return;
        }
        // After an uncovered fault the holder is not heard from.
        let silent = usize::from(matches!(self, Self::After(_)));
        for who in [Who::Holder, Who::Rival].into_iter().skip(silent) {
            actions.push(match state.clients[who as usize].replacing {
                Some(_) => Action::Replace(who),
                None => Action::Read(who),
            });
        }
        actions.extend([
            Action::ReadOldPrimary,
            Action::Reclaim,
            Action::RivalAcquires,
        ]);
        if state.budget == 0 {
            return;
        }
        if self.holder_must_act(state) {
            return actions.extend(state.may_be_late.then_some(Action::Wait(HEARTBEAT)));
        }
        let pause = (state.server.record.as_ref()).and_then(|it| self.pause_left(state, it));
        let ends = [state.trust.map(|it| it.1), Some(state.old_primary_until)];
        let ends = ends.map(|end| end?.checked_sub(state.now).filter(|it| !it.is_zero()));
        // The holder may read the record just before its trust would end.
        let spans = [
            Some(HEARTBEAT),
            pause,
            ends[0].map(|it| it - it.min(HEARTBEAT)),
            ends[1],
        ];
        actions.extend(
            spans
                .into_iter()
                .flatten()
                .filter(|it| !it.is_zero())
                .map(Action::Wait),
        );
    }

    fn next_state(&self, state: &State, action: Action) -> Option<State> {
        let mut state = state.clone();
        match action {
            Action::Strike(fault) => {
                if fault == Fault::Failover && state.cut_off && !state.has_had_a_fault {
                    state.old_primary_until = state.now + OLD_PRIMARY_PASSES_FOR;
                }
                // A fault takes more time than the epochs before it have run ahead of the clock.
                state.server = state
                    .server
                    .suffering(fault)?
                    .after(Duration::from_millis(1));
                state.budget -= SECOND_FAULT_COSTS * u8::from(state.has_had_a_fault);
                (state.has_had_a_fault, state.may_be_late) = (true, true);
            }
            Action::Wait(span) => {
                (state.now, state.server) = (state.now + span, state.server.after(span));
                (state.budget, state.may_be_late) = (state.budget - 1, false);
                state.trust.take_if(|(_, until)| *until <= state.now);
            }
            Action::Read(who) => self.read(&mut state, who),
            Action::Replace(who) => self.replace(&mut state, who)?,
            Action::ReadOldPrimary if state.now <= state.old_primary_until => {
                state.trust.as_mut()?.1 = self.trusted_until(state.now);
            }
            Action::ReadOldPrimary => return None,
            Action::Reclaim => self.reclaim(&mut state)?,
            Action::RivalAcquires => state.rival_holds |= self.acquire(&state),
        }
        Some(state)
    }

    fn properties(&self) -> Vec<Property<Self>> {
        vec![
            Property::always(SAFE, |_, state: &State| {
                !state.rival_holds || state.trust.is_none()
            }),
            Property::sometimes(USEFUL, |_, state: &State| {
                // The holder has taken its lease back, and still has it when the pause is over.
                let is_open = |record: &Record| {
                    record.restores_leases() && record.pause_left(state.server.clock).is_none()
                };
                state.trust.is_some() && state.server.record.as_ref().is_some_and(is_open)
            }),
        ]
    }
}
