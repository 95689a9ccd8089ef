//! The ledger's driver, on sqlx.

use std::fmt;

use fencelock_core::backend::async_trait;
use fencelock_core::{Error, Result};
use fencelock_sql::dialect::{Driver, Purpose};
use fencelock_sql::{Replies, Script};
use sqlx::{Connection as _, MySqlConnection};

use crate::connector::Connector;
use crate::error::{self, DEADLOCK, NULL_KEY, TOO_MANY_PREPARED, error_number};
use crate::named_locks::{NamedLocks, SessionLocks};
use crate::script::run;
use crate::server::Family;

/// The ledger's dialect for MySQL and MariaDB.
#[doc(hidden)]
pub struct MySql {
    pub(crate) connector: Connector,
    /// A statement that takes longer to parse than to run, so that each session prepares it when it
    /// is first needed. The statement before it sets its variables.
    pub(crate) prepared: &'static str,
    pub(crate) named_locks: NamedLocks,
}

/// A connection that is set up for fencelock's scripts.
#[doc(hidden)]
#[derive(Debug)]
pub struct Session {
    pub driver: MySqlConnection,
    pub family: Family,
    /// Whether it has [`MySql::prepared`], once it has tried.
    is_prepared: Option<bool>,
    /// `None` in a pinned session.
    named_locks: Option<SessionLocks>,
}

impl Session {
    /// Whether it has the named lock of an owner that has left.
    pub(crate) fn has_releases(&self) -> bool {
        (self.named_locks.as_ref()).is_some_and(SessionLocks::has_releases)
    }

    /// The text to send for `script`.
    async fn text_of(&mut self, script: &Script, prepared: &str) -> Result<String> {
        let mut statements: Vec<_> = script.statements().iter().map(String::as_str).collect();
        for index in 1..statements.len() {
            if statements[index] == prepared
                && self.prepare(statements[index - 1], prepared).await?
            {
                statements[index] = "EXECUTE fencelock_acquire";
            }
        }
        Ok(statements.join(";"))
    }

    /// The variables are set first, which gives them their types.
    async fn prepare(&mut self, set_variables: &str, statement: &str) -> Result<bool> {
        if self.is_prepared.is_none() {
            let text = statement.replace('\'', "''");
            let script = format!("{set_variables}; PREPARE fencelock_acquire FROM '{text}'");
            self.is_prepared = match run(&mut self.driver, script).await {
                Err(error) if error_number(&error) == Some(TOO_MANY_PREPARED) => Some(false),
                result => result.map(|_| Some(true))?,
            };
        }
        Ok(self.is_prepared == Some(true))
    }
}

#[async_trait]
impl Driver for MySql {
    type Session = Session;

    const SERVER: &'static str = "MySQL";

    async fn open(&self, purpose: Purpose) -> Result<Session> {
        let (driver, family) = self.connector.open().await?;
        Ok(Session {
            driver,
            family,
            is_prepared: None,
            named_locks: (purpose == Purpose::Short).then(|| self.named_locks.of_new_session()),
        })
    }

    async fn run(&self, session: &mut Session, script: &Script) -> Result<Replies> {
        let mut text = session.text_of(script, self.prepared).await?;
        let update = session.named_locks.as_mut().and_then(SessionLocks::update);
        if let Some(update) = &update {
            text = format!("{text};{update}");
        }
        let error = match run(&mut session.driver, text).await {
            Ok(mut replies) => {
                replies.0.pop_if(|_| update.is_some());
                return Ok(replies);
            }
            Err(error) => error,
        };
        if let Some((named_locks, update)) = session.named_locks.as_mut().zip(update) {
            named_locks.undo(update);
        }
        Err(match error_number(&error) {
            // This is how a draw of tokens stops on a read-only server.
            Some(NULL_KEY) if error.to_string().contains("'slot'") => Self::read_only(),
            _ => error,
        })
    }

    async fn close(session: Session) {
        let _ = session.driver.close().await;
    }

    fn forget_server(&self) {
        self.connector.doubt();
    }

    fn is_contention(error: &Error) -> bool {
        error::is_contention(error)
    }

    fn is_deadlock(error: &Error) -> bool {
        error_number(error) == Some(DEADLOCK)
    }

    fn read_only() -> Error {
        error::read_only()
    }
}

impl fmt::Debug for MySql {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MySql").finish_non_exhaustive()
    }
}
