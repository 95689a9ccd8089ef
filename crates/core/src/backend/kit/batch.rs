use std::collections::VecDeque;
use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use parking_lot::Mutex;
use tokio::sync::oneshot;

use crate::error::timed;
use crate::limits::CALL_TIMEOUT;
use crate::{Error, ErrorKind, Result};

/// Sends many calls to a server as one.
#[async_trait]
pub trait BatchRunner: Send + Sync + 'static {
    /// One caller's request.
    type Call: Send;
    /// One caller's answer.
    type Reply: Send;

    /// Answers each call, in order. An outer error goes to every caller of the batch. The future is
    /// dropped if it takes more than 5 s.
    async fn run(&self, calls: Vec<Self::Call>) -> Result<Vec<Result<Self::Reply>>>;
}

/// Gathers the calls made while earlier ones are in flight, and adds no delay for a lone caller.
///
/// Batches run in tasks of their own, so a caller that is dropped or left unpolled holds up nobody.
/// A call that is dropped before its batch leaves is never sent. With more than one worker, a call
/// may overtake an earlier one that was dropped in flight.
pub struct Batcher<R: BatchRunner>(Arc<Shared<R>>);

struct Shared<R: BatchRunner> {
    runner: R,
    workers: usize,
    most_calls: usize,
    state: Mutex<State<R>>,
}

type Caller<Reply> = oneshot::Sender<Result<Reply>>;

struct State<R: BatchRunner> {
    pending: VecDeque<(R::Call, Caller<R::Reply>)>,
    busy_workers: usize,
    /// A worker has been spawned and has not yet looked at `pending`.
    worker_starting: bool,
}

impl<R: BatchRunner> Batcher<R> {
    /// Keeps at most `workers` batches in flight, of at most `most_calls` each.
    pub fn new(runner: R, workers: usize, most_calls: usize) -> Self {
        Self(Arc::new(Shared {
            runner,
            workers: workers.max(1),
            most_calls: most_calls.max(1),
            state: Mutex::new(State {
                pending: VecDeque::new(),
                busy_workers: 0,
                worker_starting: false,
            }),
        }))
    }

    /// The runner given to [`new`](Self::new).
    pub fn runner(&self) -> &R {
        &self.0.runner
    }

    /// Sends `call` with the next batch.
    ///
    /// # Errors
    ///
    /// The call's own error, or its batch's.
    pub async fn call(&self, call: R::Call) -> Result<R::Reply> {
        let (sender, reply) = oneshot::channel();
        let start_worker = {
            let mut state = self.0.state.lock();
            state.pending.push_back((call, sender));
            let open = !state.worker_starting && state.busy_workers < self.0.workers;
            state.busy_workers += usize::from(open);
            state.worker_starting |= open;
            open
        };
        if start_worker {
            tokio::spawn(Worker(Some(self.0.clone())).drain());
        }
        reply.await.unwrap_or_else(|_| {
            Err(Error::new(
                ErrorKind::Unreachable,
                "the request was left unanswered",
            ))
        })
    }
}

/// One of the `busy_workers`, until it finds nothing to send.
struct Worker<R: BatchRunner>(Option<Arc<Shared<R>>>);

impl<R: BatchRunner> Worker<R> {
    async fn drain(mut self) {
        let Some(shared) = self.0.clone() else { return };
        // The callers that were woken together with the first would otherwise miss its batch.
        futures_lite::future::yield_now().await;
        loop {
            let (calls, senders): (Vec<_>, Vec<_>) = {
                let mut state = shared.state.lock();
                state.worker_starting = false;
                if state.pending.is_empty() {
                    state.busy_workers -= 1;
                    self.0 = None;
                    return;
                }
                std::iter::from_fn(|| state.pending.pop_front())
                    .filter(|(_, sender)| !sender.is_closed())
                    .take(shared.most_calls)
                    .unzip()
            };
            if calls.is_empty() {
                continue;
            }
            match timed(CALL_TIMEOUT, shared.runner.run(calls)).await {
                Ok(replies) => senders
                    .into_iter()
                    .zip(replies)
                    .for_each(|(sender, reply)| {
                        let _ = sender.send(reply);
                    }),
                Err(error) => senders.into_iter().for_each(|sender| {
                    let _ = sender.send(Err(error.clone()));
                }),
            }
            // A caller that calls again at once would otherwise just miss the next batch. After
            // tokio's own `yield_now` no other worker could take this task over, so a caller that
            // went on to block its thread would keep the worker from everybody's renewals.
            if !shared.state.lock().pending.is_empty() {
                futures_lite::future::yield_now().await;
            }
        }
    }
}

impl<R: BatchRunner> Drop for Worker<R> {
    /// A worker whose runtime shuts down gives its place back.
    fn drop(&mut self) {
        if let Some(shared) = &self.0 {
            let mut state = shared.state.lock();
            state.busy_workers -= 1;
            state.worker_starting = false;
        }
    }
}

impl<R: BatchRunner> Clone for Batcher<R> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<R: BatchRunner> fmt::Debug for Batcher<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Batcher").finish_non_exhaustive()
    }
}
