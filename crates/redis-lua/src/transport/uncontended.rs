//! The calls of `uncontended.lua`, any number of which share one run.

use std::io::Write;
use std::time::Duration;

use fencelock_core::Token;
use fencelock_core::backend::{Owner, Request};
use fencelock_core::support::TOKEN_LEAD;
use fred::types::Value;

use crate::keys::{Keyspace, Side};
use crate::scripts::{Arguments, Run, TAKE, UNCONTENDED};

#[derive(Clone)]
pub(crate) struct Uncontended {
    pub(crate) request: Request,
    pub(crate) step: Step,
}

#[derive(Clone, Copy)]
pub(crate) enum Step {
    Take,
    /// Takes the lock over from this grant.
    TakeFrom(Owner, Token),
    Release(Token),
    Renew(Token, Duration),
}

impl Uncontended {
    pub(super) fn run(calls: &[Self], keyspace: &Keyspace) -> Run {
        let takes = || calls.iter().filter(|call| matches!(call.step, Step::Take));
        let granting = calls
            .iter()
            .find(|call| matches!(call.step, Step::Take | Step::TakeFrom(..)));

        let script = match (calls.len(), granting) {
            (1, Some(_)) => &TAKE,
            _ => &UNCONTENDED,
        };
        let mut run =
            script.with_keys(calls.len() + usize::from(granting.is_some()) + takes().count());
        for call in calls {
            run.with(keyspace.of(call.request.name()).main());
        }
        if let Some(call) = granting {
            run.with(keyspace.of(call.request.name()).counter());
        }
        for call in takes() {
            run.with(keyspace.of(call.request.name()).side(Side::Queue));
        }
        run.with(|out| out.extend(calls.iter().map(Self::letter)));
        for call in calls {
            call.add_arguments(&mut run);
        }
        run.finish()
    }

    /// The lock's key, and its value if nobody waits and `token` came from the clock.
    pub(super) fn entry(&self, token: Token, keyspace: &Keyspace) -> [Value; 2] {
        let (owner, label) = (self.request.owner(), self.request.label());
        let granted_at = token.get().saturating_sub(TOKEN_LEAD.as_micros() as u64) / 1000;
        let (mut key, mut value) = (Vec::new(), Vec::with_capacity(96 + label.len()));
        keyspace.of(self.request.name()).main()(&mut key);
        let _ = write!(value, "fencelock:1:x:{owner}:{token}:{granted_at}:{label}");
        [key, value].map(|bytes| Value::Bytes(bytes.into()))
    }

    fn letter(&self) -> u8 {
        match self.step {
            Step::Take if self.request.waits() => b't',
            Step::Take => b'y',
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
        let take = |run: &mut Arguments| {
            run.text(request.owner())
                .millis(request.ttl())
                .bytes(request.label());
        };
        match self.step {
            Step::Take => take(run),
            Step::TakeFrom(owner, token) => take(run.with(grant(owner, token))),
            Step::Release(token) => _ = run.with(grant(request.owner(), token)),
            Step::Renew(token, ttl) => _ = run.with(grant(request.owner(), token)).millis(ttl),
        }
    }
}
