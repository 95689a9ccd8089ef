//! The ledger's driver: sessions on a server that has the tables.

use std::slice;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use fencelock_core::backend::async_trait;
use fencelock_core::{Error, Result};
use fencelock_sql::dialect::{Driver, Purpose};
use fencelock_sql::{Replies, Script};
use sqlx::{Connection, PgConnection};

use crate::connector::Connector;
use crate::options::PostgresOptions;
use crate::prepared::Prepared;
use crate::schema::Schema;
use crate::{error, script};

/// The ledger's dialect for PostgreSQL.
pub(crate) struct Pg {
    pub(crate) connector: Connector,
    pub(crate) schema: Schema,
    pub(crate) prepared: Prepared,
    /// Whether the tables have been checked since the server was last in doubt.
    verified: AtomicBool,
}

impl Pg {
    pub(crate) fn new(options: PostgresOptions) -> Result<Self> {
        let schema = Schema::new(&options.schema)?;
        Ok(Self {
            prepared: Prepared::new(&schema),
            schema,
            connector: Connector::new(options),
            verified: AtomicBool::new(false),
        })
    }
}

#[async_trait]
impl Driver for Pg {
    type Session = PgConnection;

    const SERVER: &'static str = "PostgreSQL";

    async fn open(&self, _: Purpose) -> Result<PgConnection> {
        let mut connection = self.connector.open().await?;
        if !self.verified.load(Relaxed) {
            self.schema.ensure(&mut connection).await?;
            self.verified.store(true, Relaxed);
        }
        // This only spares the server's log an error. A script prepares whatever it finds missing.
        let _ = script::run(&mut connection, slice::from_ref(&self.prepared.preparation)).await;
        Ok(connection)
    }

    async fn run(&self, session: &mut PgConnection, script: &Script) -> Result<Replies> {
        let (statements, prepared) = (script.statements(), &self.prepared);
        if !statements.iter().any(|it| it.starts_with("EXECUTE")) {
            return script::run(session, statements).await;
        }
        let settings = prepared.execute("settings", &[]);
        script::run_prepared(session, statements, &settings, &prepared.preparation).await
    }

    async fn close(session: PgConnection) {
        let _ = session.close().await;
    }

    fn forget_server(&self) {
        self.verified.store(false, Relaxed);
    }

    fn is_contention(error: &Error) -> bool {
        error::is_contention(error)
    }

    /// A read after the script's commit can deadlock too, with a schema change. So the script is not
    /// sent again, and the core repeats the call as after a lost reply.
    fn is_deadlock(_: &Error) -> bool {
        false
    }

    fn read_only() -> Error {
        error::read_only("the PostgreSQL server")
    }
}
