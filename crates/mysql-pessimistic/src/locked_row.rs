//! The open transaction of an exclusive grant.
//!
//! The lease keeps fencelock's clients out, so the lock outlasts the transaction. It is lost with it
//! only where that matters: when the holder's SQL finds its work gone, and on a table of the user's,
//! whose other clients heed only the row.

use std::mem;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use fencelock_core::Token;
use fencelock_core::backend::{Grant, Request, Revocation};
use fencelock_mysql_common::sql::error_number;
use fencelock_mysql_common::{Connection, Ledger};
use fencelock_sql::dialect::Key;
use futures_util::future::join_all;
use sqlx::{Connection as _, MySqlConnection};
use tokio::sync::Mutex;
use tokio::time::timeout;
use tokio_util::task::TaskTracker;

use crate::attempt::{Outcome, attempt, lock_too};
use crate::row::LockRow;
use crate::session::{NO_SUCH_SAVEPOINT, PROOF, SAVEPOINT, last_for, roll_back};
use crate::statement::Usage;

/// How long a release waits for its rollback. After that, the next holder ends the session.
const ROLLBACK_PATIENCE: Duration = Duration::from_millis(250);
/// How long an unanswered rollback keeps its connection.
const ROLLBACK_LIMIT: Duration = Duration::from_secs(5);

/// How long an answer stands for a proof that the transaction is open. It could end as soon after one.
const RECENT: Duration = Duration::from_millis(5);

pub(crate) struct LockedRow {
    pub(crate) ledger: Arc<Ledger>,
    /// The commits that the backend waits for when it closes.
    pub(crate) commits: TaskTracker,
    pub(crate) row: LockRow,
    pub(crate) request: Request,
    revocation: Revocation,
    /// That of its grant on this server.
    token: parking_lot::Mutex<Option<Token>>,
    /// How long the session may be silent.
    ttl: parking_lot::Mutex<Duration>,
    /// Whether a commit has taken over the lease's release.
    committing: AtomicBool,
    /// Held by the one renewal's proof that waits for the session.
    waiting_proof: Arc<Mutex<()>>,
    state: Mutex<State>,
}

struct State {
    /// `None` once the transaction has ended.
    connection: Option<Connection>,
    usage: Usage,
    /// When the session was last seen in its transaction.
    answered: Instant,
    /// The rows of the guard's other names, which have moved into this transaction.
    joined: Vec<LockRow>,
}

impl LockedRow {
    pub(crate) fn new(
        ledger: Arc<Ledger>,
        commits: TaskTracker,
        row: LockRow,
        request: Request,
        connection: Connection,
    ) -> Arc<Self> {
        Arc::new(Self {
            state: Mutex::new(State {
                connection: Some(connection),
                usage: Usage::Nothing,
                answered: Instant::now(),
                joined: Vec::new(),
            }),
            revocation: Revocation::default(),
            token: parking_lot::Mutex::default(),
            ttl: parking_lot::Mutex::new(request.ttl()),
            committing: AtomicBool::new(false),
            waiting_proof: Arc::default(),
            ledger,
            commits,
            row,
            request,
        })
    }

    pub(crate) fn attach_to(self: &Arc<Self>, grant: Grant) -> Grant {
        *self.token.lock() = Some(grant.token());
        grant
            .revoked_by(self.revocation.clone())
            .with_attachment(self.clone())
    }

    pub(crate) fn token(&self) -> Option<Token> {
        *self.token.lock()
    }

    pub(crate) fn lease_key(&self) -> Key<'_> {
        let (name, owner) = (self.row.name.as_bytes(), *self.request.owner().as_bytes());
        Key { name, owner }
    }

    /// The core's release then frees the row, and leaves the lease.
    pub(crate) fn leave_release_to_commit(&self) {
        self.committing.store(true, Ordering::SeqCst);
    }

    pub(crate) fn is_committing(&self) -> bool {
        self.committing.load(Ordering::SeqCst)
    }

    /// Makes the session last `ttl` from now, and says whether the lock can still be held.
    ///
    /// It runs in a task, since a dropped request would cost the connection.
    pub(crate) async fn keep_alive(self: &Arc<Self>, ttl: Duration) -> bool {
        *self.ttl.lock() = ttl;
        let this = self.clone();
        if !self.row.is_own() {
            let proof = async move { this.prove(&mut *this.state.lock().await).await };
            return tokio::spawn(proof).await.unwrap_or(false);
        }
        // The holder's statement may take longer than the ttl, so the renewal does not wait for it.
        if let Ok(waiting) = self.waiting_proof.clone().try_lock_owned() {
            tokio::spawn(async move {
                let mut state = this.state.lock().await;
                drop(waiting);
                this.prove(&mut state).await
            });
        }
        true
    }

    /// Ends a transaction that guards nothing yet, since a table lock may be waiting for it while it
    /// holds up the renewal, as that of `mysqldump` does.
    pub(crate) fn give_way(&self) {
        if let Ok(mut state) = self.state.try_lock()
            && self.row.is_own()
            && state.usage == Usage::Nothing
        {
            state.connection = None;
        }
    }

    /// Starts the session's ttl again, and says whether its transaction is still the first one.
    async fn prove(&self, state: &mut State) -> bool {
        let Some(mut connection) = state.connection.take() else {
            return false;
        };
        // Declared after the connection, so it is dropped first.
        let mut unproven = RevokeOnDrop((!self.row.is_own()).then_some(&self.revocation));
        let ttl = *self.ttl.lock();
        let script = format!("{PROOF}; {SAVEPOINT}; {}", last_for(ttl));
        match timeout(ttl, connection.run(script)).await {
            Ok(Ok(_)) => {
                (unproven.0, state.connection) = (None, Some(connection));
                state.answered = Instant::now();
                return true;
            }
            // The holder's own SQL may have committed the rows.
            Ok(Err(error))
                if error_number(&error) == Some(NO_SUCH_SAVEPOINT) && self.row.is_own() =>
            {
                let rows = state.joined.iter().chain([&self.row]);
                let remove = Vec::from_iter(rows.filter_map(LockRow::remove)).join(";");
                let tidy = connection.run(format!("ROLLBACK; {remove}; COMMIT"));
                let _ = timeout(ROLLBACK_PATIENCE, tidy).await;
            }
            _ => {}
        }
        false
    }

    /// The connection, with its transaction proven. One that ended before any work is begun again.
    async fn proven_connection(&self, state: &mut State, next: Usage) -> Option<Connection> {
        let is_plain = state.usage.max(next) < Usage::Lent;
        let is_recent = state.connection.is_some() && state.answered.elapsed() < RECENT;
        if (is_plain && is_recent) || self.prove(state).await {
            return state.connection.take();
        }
        if state.usage != Usage::Nothing || !self.row.is_own() {
            return None;
        }
        let (ledger, row, request) = (self.ledger.clone(), self.row.clone(), self.request.clone());
        match attempt(ledger, row, request, Duration::ZERO).await {
            Ok(Outcome::Locked(connection)) => Some(*connection),
            _ => None,
        }
    }

    /// The same, with the rows of `others` moved into it, so that the next holder of any of the names
    /// finds the session that has the work. Their leases keep rivals out while they move.
    async fn connection_for_all(
        &self,
        state: &mut State,
        others: &[Arc<Self>],
        next: Usage,
    ) -> Option<Connection> {
        let mut connection = self.proven_connection(state, next).await?;
        if state.usage == Usage::Nothing {
            join_all(others.iter().cloned().map(Self::end)).await;
            for other in others {
                let moved = lock_too(&self.ledger, &mut connection, &other.row, &other.request);
                moved
                    .await
                    .ok()?
                    .then(|| state.joined.push(other.row.clone()))?;
            }
        }
        Some(connection)
    }

    /// Runs the holder's own SQL. The result comes with whether the transaction outlasted it; `None`
    /// means that it had ended before. Either end loses the lock.
    pub(crate) async fn run<T, E>(
        &self,
        others: &[Arc<Self>],
        usage: Usage,
        work: impl AsyncFnOnce(&mut MySqlConnection) -> Result<T, E>,
        breaks_connection: fn(&E) -> bool,
    ) -> Option<(Result<T, E>, bool)> {
        let mut state = self.state.lock().await;
        let mut connection;
        // Declared after the connection, so it is dropped first.
        let mut unproven = RevokeOnDrop(Some(&self.revocation));
        connection = match state.usage {
            Usage::Nothing => self.connection_for_all(&mut state, others, usage).await?,
            _ => state.connection.take()?,
        };
        if usage == Usage::Lent && state.usage < usage {
            // Otherwise sqlx knows of no transaction, and its `begin` would commit this one.
            mem::forget(connection.session.driver.begin_with("DO 0").await.ok()?);
        }
        state.usage = state.usage.max(usage);
        let result = work(&mut connection.session.driver).await;
        if result.as_ref().is_err_and(breaks_connection) {
            return Some((result, false));
        }
        (state.connection, state.answered) = (Some(connection), Instant::now());
        // A plain statement ends a transaction only by failing.
        let open = (usage == Usage::Plain && result.is_ok()) || self.prove(&mut state).await;
        unproven.0.take_if(|_| open);
        Some((result, open))
    }

    /// Hands the transaction over for its `COMMIT`.
    pub(crate) async fn take_connection(
        &self,
        others: &[Arc<Self>],
    ) -> Option<(Connection, Usage)> {
        let mut state = self.state.lock().await;
        let connection = self.connection_for_all(&mut state, others, Usage::Plain);
        Some((connection.await?, state.usage))
    }

    /// Rolls back, and waits a moment for that.
    pub(crate) async fn end(self: Arc<Self>) {
        let started = Instant::now();
        let rollback = tokio::spawn(async move {
            let mut state = self.state.lock().await;
            let Some(mut connection) = state.connection.take() else {
                return;
            };
            let _ = timeout(ROLLBACK_LIMIT, async {
                match roll_back(&mut connection).await {
                    // The holder's SQL may have left another default database, or a temporary table
                    // in front of ours. A slow session may have been found by the next holder, who
                    // is about to kill it.
                    Ok(())
                        if state.usage == Usage::Lent || started.elapsed() >= ROLLBACK_PATIENCE =>
                    {
                        connection.close().await;
                    }
                    Ok(()) => connection.hand_back(),
                    Err(_) => {}
                }
            })
            .await;
        });
        let _ = timeout(ROLLBACK_PATIENCE, rollback).await;
    }
}

struct RevokeOnDrop<'a>(Option<&'a Revocation>);

impl Drop for RevokeOnDrop<'_> {
    fn drop(&mut self) {
        if let Some(revocation) = self.0 {
            revocation.revoke();
        }
    }
}
