//! A session while it has a row locked.

use std::time::Duration;

use fencelock_core::Result;
use fencelock_mysql_common::{Connection, Database};
use fencelock_sql::IDLE_LIMIT;

/// It fails once the transaction that set the savepoint has ended, although the session lives on.
pub(crate) const PROOF: &str = "RELEASE SAVEPOINT fencelock";
pub(crate) const SAVEPOINT: &str = "SAVEPOINT fencelock";
pub(crate) const NO_SUCH_SAVEPOINT: u16 = 1305;

/// The holder's own SQL waits as long for a table as for a row.
pub(crate) const FOR_THE_HOLDER: &str = "SET SESSION lock_wait_timeout = 10";

/// How long a call waits for one of the backend's connections to come free.
const CONNECTION_PATIENCE: Duration = Duration::from_millis(500);

/// A session that its holder may keep.
pub(crate) async fn pin(database: &Database) -> Result<Connection> {
    database.pin(CONNECTION_PATIENCE).await
}

/// The statement after which the server ends a session that is silent for `ttl`, in whole seconds.
///
/// With `autocommit` off, nothing that runs after the lock's transaction has ended can commit.
pub(crate) fn last_for(ttl: Duration) -> String {
    let seconds = ttl.as_secs() + u64::from(ttl.subsec_nanos() > 0);
    format!(
        "SET SESSION autocommit = 0, wait_timeout = {seconds},
                     net_read_timeout = {seconds}, net_write_timeout = {seconds}"
    )
}

/// Lets the row's named lock go, and forgets the last insert of the holder.
pub(crate) const LEAVE: &str = "DO RELEASE_ALL_LOCKS(), LAST_INSERT_ID(0)";

/// Gives the session the settings that it has in the pool, once its transaction has ended.
pub(crate) fn first_settings() -> String {
    format!(
        "SET SESSION autocommit = 1, wait_timeout = {}, lock_wait_timeout = 1,
                     net_read_timeout = DEFAULT, net_write_timeout = DEFAULT",
        IDLE_LIMIT.as_secs()
    )
}

/// Frees the row, and makes the session fit for the pool.
pub(crate) async fn roll_back(connection: &mut Connection) -> Result<()> {
    let script = format!("{LEAVE}; ROLLBACK; {}", first_settings());
    connection.run(script).await.map(drop)
}
