//! The calls of `uncontended.lua`, any number of which share one run.

use std::io::Write;
use std::time::Duration;

use fencelock_core::Token;
use fencelock_core::backend::{Owner, Request};
use fred::bytes::Bytes;

use crate::keys::{Keyspace, Side};
use crate::scripts::{Arguments, Run, UNCONTENDED};

#[derive(Clone)]
pub(crate) struct Uncontended {
    pub(crate) request: Request,
    pub(crate) state_key: Bytes,
    pub(crate) step: Step,
}

/// A bare number is that of the epoch under which the step is taken.
#[derive(Clone, Copy)]
pub(crate) enum Step {
    Take(u64),
    /// Takes the lock over from this grant.
    TakeFrom(Owner, Token, u64),
    Release(Token),
    Renew(Token, u64, Duration),
}

impl Uncontended {
    /// The calls are of one shard and, in a Cluster, of one slot.
    pub(super) fn run(calls: &[Self], keyspace: &Keyspace) -> Run {
        let takes = || {
            calls
                .iter()
                .filter(|call| matches!(call.step, Step::Take(_)))
        };
        let granting = calls
            .iter()
            .find(|call| matches!(call.step, Step::Take(_) | Step::TakeFrom(..)));

        let mut run =
            UNCONTENDED.with_keys(calls.len() + usize::from(granting.is_some()) + takes().count());
        for call in calls {
            run.with(keyspace.of(call.request.name()).main());
        }
        if let Some(call) = granting {
            run.with(keyspace.of(call.request.name()).counter());
        }
        for call in takes() {
            run.with(keyspace.of(call.request.name()).side(Side::Queue));
        }
        if let Some(first) = calls.first() {
            let slot = keyspace.of(first.request.name()).cluster_slot();
            run.bytes(&first.state_key).slot(slot);
        }
        run.with(|out| out.extend(calls.iter().map(Self::letter)));
        for call in calls {
            call.add_arguments(&mut run);
        }
        run.finish()
    }

    fn letter(&self) -> u8 {
        match self.step {
            Step::Take(_) if self.request.waits() => b't',
            Step::Take(_) => b'y',
            Step::TakeFrom(..) => b'h',
            Step::Release(_) => b'r',
            Step::Renew(..) => b'n',
        }
    }

    fn add_arguments(&self, run: &mut Arguments) {
        let request = &self.request;
        let grant = |owner: Owner, token: Token| {
            move |out: &mut Vec<u8>| {
                let _ = write!(out, "{owner}:{token}:");
            }
        };
        let take = |run: &mut Arguments, epoch: u64| {
            run.text(epoch)
                .text(request.owner())
                .millis(request.ttl())
                .bytes(request.label());
        };
        match self.step {
            Step::Take(epoch) => take(run, epoch),
            Step::TakeFrom(owner, token, epoch) => take(run.with(grant(owner, token)), epoch),
            Step::Release(token) => _ = run.with(grant(request.owner(), token)),
            Step::Renew(token, epoch, ttl) => {
                run.with(grant(request.owner(), token))
                    .text(epoch)
                    .millis(ttl);
            }
        }
    }
}
