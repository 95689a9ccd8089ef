//! What the two backends have in common: how they connect, and the calls that go to the ledger.

use std::fmt;
use std::sync::Arc;
use std::time::SystemTime;

use fencelock_core::backend::{
    Backend, BreakScope, Capabilities, JobStore, Lease, Marker, Page, Recovery, Request,
    async_trait,
};
use fencelock_core::{Finding, Holder, Result, Status, Token};

use crate::connector::Connector;
use crate::named_locks::NamedLocks;
use crate::schema::Schema;
use crate::settings::check_settings;
use crate::statements::ACQUIRE_ONE;
use crate::wake_ups::Listeners;
use crate::{Database, Ledger, MySql, MySqlOptions};

/// What sets one MySQL backend apart from the other. The calls are those of [`Backend`].
#[doc(hidden)]
#[async_trait]
pub trait Protocol: Sized + Send + Sync + 'static {
    const NAME: &'static str;
    const SCHEME: &'static str;
    /// How many pinned connections wake-ups leave to holders.
    const RESERVED_CONNECTIONS: usize;

    /// The tables for these options, or why the backend does not take them.
    fn schema(options: &MySqlOptions) -> Result<Schema>;
    fn new(options: &MySqlOptions, ledger: Arc<Ledger>) -> Result<Self>;
    fn lease(self: Arc<Self>, request: Request) -> Result<Box<dyn Lease>>;
    async fn status(&self, name: &str) -> Result<Status>;
    async fn list(&self, prefix: &str, cursor: Option<&str>) -> Result<Page>;
    async fn force_release(&self, name: &str, scope: BreakScope) -> Result<Vec<Holder>>;
    /// Runs before the ledger is closed.
    async fn close(&self) {}
}

/// `MySqlUnique` or `MySqlPessimistic`. Clones share its connections.
pub struct MySqlBackend<P> {
    protocol: Arc<P>,
    ledger: Arc<Ledger>,
    options: Arc<MySqlOptions>,
}

impl<P: Protocol> MySqlBackend<P> {
    /// Connects to a URL that [`MySqlOptions::from_url`] reads, and makes or upgrades the tables.
    /// The first use of a database takes up to 3 s.
    ///
    /// # Errors
    ///
    /// A malformed URL, or the other backend's; a server that is down, read-only, too old or one of
    /// several primaries; a wrong password; a missing database or right; a table of the wrong
    /// engine, shape or format.
    ///
    /// # Cancel safety
    ///
    /// Dropping the call may leave some of the tables made. The next one makes the rest.
    pub async fn connect(url: &str) -> Result<Self> {
        Self::connect_with(MySqlOptions::from_url(url)?).await
    }

    /// Like [`connect`](Self::connect), but the server is first contacted when it is needed.
    ///
    /// # Errors
    ///
    /// A malformed URL.
    pub fn connect_lazy(url: &str) -> Result<Self> {
        Self::connect_lazy_with(MySqlOptions::from_url(url)?)
    }

    /// Like [`connect`](Self::connect), from a [`MySqlOptions`] or from sqlx's `MySqlConnectOptions`,
    /// such as `(*pool.connect_options()).clone()`.
    ///
    /// # Errors
    ///
    /// As for [`connect`](Self::connect).
    pub async fn connect_with(options: impl Into<MySqlOptions>) -> Result<Self> {
        let backend = Self::connect_lazy_with(options)?;
        backend.ledger.connect().await?;
        Ok(backend)
    }

    /// Like [`connect_with`](Self::connect_with), but the server is first contacted when it is
    /// needed.
    ///
    /// # Errors
    ///
    /// Options that name no database, allow too few connections, or name a table that the backend
    /// cannot take.
    pub fn connect_lazy_with(options: impl Into<MySqlOptions>) -> Result<Self> {
        let options = options.into().for_backend(P::SCHEME)?;
        let schema = P::schema(&options)?;
        options.validate()?;
        let connector = Connector::new(&options, schema);
        let dialect = MySql {
            connector,
            prepared: &ACQUIRE_ONE,
            named_locks: NamedLocks::default(),
        };
        let database = Database::new(dialect, options.max_connections as usize);
        let wake_ups = Listeners::new(database.clone(), P::RESERVED_CONNECTIONS);
        let ledger = Ledger::new(database, wake_ups);
        Ok(Self {
            protocol: Arc::new(P::new(&options, ledger.clone())?),
            ledger,
            options: Arc::new(options),
        })
    }

    /// The statements that make the tables that this URL needs, for teams that run their own
    /// migrations. It does no I/O.
    ///
    /// # Errors
    ///
    /// A malformed URL.
    pub fn schema(url: &str) -> Result<String> {
        Ok(P::schema(&MySqlOptions::from_url(url)?.for_backend(P::SCHEME)?)?.ddl())
    }
}

#[async_trait]
impl<P: Protocol> Backend for MySqlBackend<P> {
    fn name(&self) -> &'static str {
        P::NAME
    }

    fn capabilities(&self) -> Capabilities {
        // In an existing table, names that its collation takes for one may have different counters.
        let mut offered = Capabilities::ALL;
        offered.raises_tokens = self.options.existing_table().is_none();
        offered
    }

    fn lease(&self, request: Request) -> Result<Box<dyn Lease>> {
        self.protocol.clone().lease(request)
    }

    async fn status(&self, name: &str) -> Result<Status> {
        self.protocol.status(name).await
    }

    async fn list(&self, prefix: &str, cursor: Option<&str>) -> Result<Page> {
        self.protocol.list(prefix, cursor).await
    }

    async fn force_release(&self, name: &str, scope: BreakScope) -> Result<Vec<Holder>> {
        self.protocol.force_release(name, scope).await
    }

    async fn marker(&self, name: &str) -> Result<Marker> {
        self.ledger.marker(name).await
    }

    async fn raise_marker(&self, name: &str, at: SystemTime, keep_until: SystemTime) -> Result<()> {
        self.ledger.raise_marker(name, at, keep_until).await
    }

    async fn raise_tokens(&self, name: &str, token: Token) -> Result<()> {
        self.ledger.raise_tokens(name, token).await
    }

    fn job_store(&self) -> Option<&dyn JobStore> {
        Some(&*self.ledger)
    }

    async fn check_settings(&self) -> Result<Vec<Finding>> {
        check_settings(self.ledger.database()).await
    }

    fn recoveries(&self) -> Vec<Recovery> {
        vec![self.ledger.recovery()]
    }

    async fn close(&self) {
        self.protocol.close().await;
        self.ledger.close().await;
    }
}

impl<P> Clone for MySqlBackend<P> {
    fn clone(&self) -> Self {
        Self {
            protocol: self.protocol.clone(),
            ledger: self.ledger.clone(),
            options: self.options.clone(),
        }
    }
}

impl<P: Protocol> fmt::Debug for MySqlBackend<P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple(P::NAME).field(&self.options).finish()
    }
}
