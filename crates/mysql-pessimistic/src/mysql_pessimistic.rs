use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use fencelock_core::backend::{Backend, BreakScope, Lease, Marker, Page, Request, async_trait};
use fencelock_core::support::Batcher;
use fencelock_core::{Error, ErrorKind, Finding, Holder, Mode, Result, Status};
use fencelock_mysql_common::MySqlOptions;
use fencelock_mysql_common::ledger::Ledger;
use fencelock_mysql_common::pool::Connection;
use fencelock_mysql_common::store::{Store, Sweeper};
use futures_util::FutureExt;
use parking_lot::Mutex;
use tokio_util::task::TaskTracker;

use crate::announcer::Announcer;
use crate::epoch::Epochs;
use crate::existing_table::ExistingTable;
use crate::lease::RowLease;
use crate::notice::Notices;
use crate::row;
use crate::schema::{SideTables, schema};

const SCHEME: &str = "mysql+pessimistic";

/// How long a call waits for one of the backend's connections to come free.
const CONNECTION_PATIENCE: Duration = Duration::from_millis(500);
/// Grants this close together are a rapid series.
const RAPID: Duration = Duration::from_millis(100);

/// The backend whose lock is a row lock in an open transaction. Clones share its connections.
#[derive(Clone)]
pub struct MySqlPessimistic(Arc<Shared>);

pub(crate) struct Shared {
    pub(crate) store: Arc<Store>,
    pub(crate) existing: Option<ExistingTable>,
    pub(crate) side: &'static SideTables,
    pub(crate) ledger: Ledger,
    pub(crate) epochs: Batcher<Epochs>,
    pub(crate) sweeper: Sweeper,
    pub(crate) announcer: Announcer,
    /// The commits that go on after their guards are released.
    pub(crate) commits: TaskTracker,
    last_grant: Mutex<Option<Instant>>,
}

impl MySqlPessimistic {
    /// Connects to `mysql+pessimistic://user:password@host:port/database`, or the same with
    /// `mysql://`, and makes the tables that are missing.
    ///
    /// The URL takes sqlx's parameters, such as `ssl-mode`, and those of [`MySqlOptions`]:
    /// `max-connections`, and `table` to lock the rows of an existing table.
    ///
    /// # Errors
    ///
    /// A malformed URL; a server that is down, read-only, too old or one of several primaries; a
    /// wrong password; a missing database or right; a table of the wrong engine, shape or format.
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

    /// Like [`connect`](Self::connect), from sqlx's `MySqlConnectOptions` or a [`MySqlOptions`].
    ///
    /// ```no_run
    /// # use fencelock_mysql_pessimistic::{Locks, MySqlOptions, MySqlPessimistic, Result};
    /// # async fn example(pool: sqlx::MySqlPool) -> Result<()> {
    /// let options = MySqlOptions::from((*pool.connect_options()).clone()).table("resource_lock");
    /// let locks = Locks::new(MySqlPessimistic::connect_with(options).await?);
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// As for [`connect`](Self::connect).
    pub async fn connect_with(options: impl Into<MySqlOptions>) -> Result<Self> {
        let backend = Self::connect_lazy_with(options)?;
        backend.0.store.connect().await?;
        Ok(backend)
    }

    /// Like [`connect_with`](Self::connect_with), but the server is first contacted when it is
    /// needed.
    ///
    /// # Errors
    ///
    /// Options that name no database, allow too few connections, or have a malformed table name.
    pub fn connect_lazy_with(options: impl Into<MySqlOptions>) -> Result<Self> {
        let options = options.into().for_backend(SCHEME)?;
        let existing = options
            .existing_table()
            .map(ExistingTable::new)
            .transpose()?;
        let (schema, side) = schema(options.existing_table());
        let store = Store::new(options, schema, usize::MAX)?;
        let mut sweeper = Sweeper::new(store.clone(), &side.both);
        if existing.is_none() {
            sweeper = sweeper.then(|store| row::sweep(store).boxed());
        }
        Ok(Self(Arc::new(Shared {
            ledger: Ledger::new(store.clone(), side.queue),
            epochs: Batcher::new(Epochs(store.clone()), 1, 256),
            announcer: Announcer::default(),
            commits: TaskTracker::new(),
            last_grant: Mutex::default(),
            store,
            existing,
            side,
            sweeper,
        })))
    }

    /// The statements that make the tables that this URL needs, for teams that run their own
    /// migrations. It does no I/O.
    ///
    /// ```
    /// # use fencelock_mysql_pessimistic::MySqlPessimistic;
    /// let ddl = MySqlPessimistic::schema("mysql+pessimistic://host/shop").unwrap();
    /// assert!(ddl.starts_with("CREATE TABLE IF NOT EXISTS fencelock_locks"));
    /// ```
    ///
    /// # Errors
    ///
    /// A malformed URL.
    pub fn schema(url: &str) -> Result<String> {
        let options = MySqlOptions::from_url(url)?.for_backend(SCHEME)?;
        options
            .existing_table()
            .map(ExistingTable::new)
            .transpose()?;
        Ok(schema(options.existing_table()).0.ddl())
    }
}

impl Shared {
    pub(crate) async fn pinned_connection(&self) -> Result<Connection> {
        let connection = self.store.pinned().take_within(CONNECTION_PATIENCE).await?;
        connection.ok_or_else(|| self.store.exhausted())
    }

    pub(crate) fn notices(&self) -> Notices<'_> {
        Notices {
            store: &self.store,
            table: self.side.notices,
        }
    }

    /// Records a grant, and tells whether it continues a rapid series.
    pub(crate) fn follows_a_grant(&self) -> bool {
        let mut last = self.last_grant.lock();
        last.replace(Instant::now())
            .is_some_and(|last| last.elapsed() < RAPID)
    }
}

#[async_trait]
impl Backend for MySqlPessimistic {
    fn name(&self) -> &'static str {
        "mysql-pessimistic"
    }

    fn lease(&self, request: Request) -> Result<Box<dyn Lease>> {
        if self.0.existing.is_some() && request.mode() != Mode::Exclusive {
            return Err(Error::new(
                ErrorKind::Unsupported,
                "an existing table offers only the mutex, as its other clients would not see a \
                 reader or a permit; leave out ?table= for those",
            ));
        }
        self.0.store.reopen();
        Ok(Box::new(RowLease::new(self.0.clone(), request)))
    }

    async fn status(&self, name: &str) -> Result<Status> {
        self.0.status(name).await
    }

    async fn list(&self, prefix: &str, cursor: Option<&str>) -> Result<Page> {
        self.0.list(prefix, cursor).await
    }

    async fn force_release(&self, name: &str, scope: BreakScope) -> Result<Vec<Holder>> {
        self.0.force_release(name, scope).await
    }

    async fn marker(&self, name: &str) -> Result<Marker> {
        self.0.store.marker(name).await
    }

    async fn raise_marker(&self, name: &str, at: SystemTime, keep_until: SystemTime) -> Result<()> {
        self.0.store.raise_marker(name, at, keep_until).await
    }

    async fn check_settings(&self) -> Result<Vec<Finding>> {
        self.0.store.check_settings().await
    }

    async fn close(&self) {
        self.0.announcer.close();
        self.0.commits.close();
        self.0.commits.wait().await;
        self.0.sweeper.finish().await;
        self.0.store.close().await;
    }
}

impl fmt::Debug for MySqlPessimistic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("MySqlPessimistic")
            .field(&self.0.store)
            .finish()
    }
}
