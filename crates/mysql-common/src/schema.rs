//! Makes the tables that are missing, upgrades those of format 1, and refuses those that would not
//! keep the contract.

use std::borrow::Cow;
use std::collections::HashMap;
use std::time::Duration;

use fencelock_core::{Error, ErrorKind, Result};
use sqlx::MySqlConnection;

use crate::sql::{Hex, is_contention, list, run};
use crate::upgrade;

/// The stored format that this release reads and writes. Each table's comment carries it.
const FORMAT: &str = "2";
const FORMAT_COMMENT: &str = "fencelock format ";

/// How long a missing table or row is left alone. A dump that is being loaded drops, makes and fills
/// each table in turn, and would fail if a client did so first.
pub(crate) const RELOAD_GAP: Duration = Duration::from_millis(250);

/// The holders and waiters of both backends, and the recovery record.
pub(crate) const LEASES: Table = Table {
    name: Cow::Borrowed("fencelock_leases"),
    ddl: Some(include_str!("tables/leases.sql")),
    columns: &[
        ("name", "varbinary(255)"),
        ("owner", "binary(16)"),
        ("token", "bigint"),
        ("beat", "bigint"),
        ("since", "datetime(6)"),
        ("expires_at", "datetime(6)"),
        ("label", "varbinary(1024)"),
    ],
    upgraded_columns: &[
        ("capacity", "int"),
        ("place", "bigint"),
        ("epoch", "bigint"),
        ("seal", "float"),
    ],
    unique_keys: &["name,owner"],
};

/// The counters from which tokens are drawn.
const TOKENS: Table = Table {
    name: Cow::Borrowed("fencelock_tokens"),
    ddl: Some(include_str!("tables/tokens.sql")),
    columns: &[("slot", "smallint"), ("token", "bigint")],
    upgraded_columns: &[],
    unique_keys: &["slot"],
};

/// The periodic jobs' markers.
const MARKERS: Table = Table {
    name: Cow::Borrowed("fencelock_markers"),
    ddl: Some(include_str!("tables/markers.sql")),
    columns: &[
        ("name", "varbinary(255)"),
        ("last_run", "bigint"),
        ("keep_until", "bigint"),
    ],
    upgraded_columns: &[("seal", "float")],
    unique_keys: &["name"],
};

/// What a backend needs of one table.
#[derive(Clone, Debug)]
pub struct Table {
    pub name: Cow<'static, str>,
    /// `None` for a table of the user's, which is never made and may have further keys.
    pub ddl: Option<&'static str>,
    /// Each column with the start of its type. Further columns do no harm.
    pub columns: &'static [(&'static str, &'static str)],
    /// The same, for those that format 1 lacks.
    pub upgraded_columns: &'static [(&'static str, &'static str)],
    /// The columns of each unique key, joined by commas.
    pub unique_keys: &'static [&'static str],
}

/// What a backend needs of its server.
#[derive(Clone, Debug)]
pub struct Schema {
    pub(crate) tables: Vec<Table>,
}

impl Schema {
    /// The backend's own table, if it has one, and those that both share.
    pub fn new(own: Option<Table>) -> Self {
        let tables = own.into_iter().chain([LEASES, TOKENS, MARKERS]).collect();
        Self { tables }
    }

    /// The statements that make the backend's tables.
    pub fn ddl(&self) -> String {
        let statements: Vec<_> = self.tables.iter().filter_map(|table| table.ddl).collect();
        statements.join("\n")
    }

    pub(crate) async fn ensure(&self, connection: &mut MySqlConnection) -> Result<()> {
        refuse_many_primaries(connection).await?;
        let mut found = self.describe(connection).await?;
        if !upgrade::steps(&found).is_empty() {
            found = self.upgrade(connection).await?;
        }
        if (1..self.tables.len()).contains(&self.missing(&found)?.len()) {
            tokio::time::sleep(RELOAD_GAP).await;
        }
        let missing = self.missing(&found)?;
        if !missing.is_empty() {
            for table in missing {
                // The server serialises those who make one table at once.
                run(connection, table.creation()?.trim_end().to_owned()).await?;
            }
            found = self.describe(connection).await?;
        }
        self.require(&found)
    }

    /// Checks the tables without making any.
    pub(crate) async fn check(&self, connection: &mut MySqlConnection) -> Result<()> {
        self.require(&self.describe(connection).await?)
    }

    /// One client at a time. After an error the connection is closed, which ends its turn.
    async fn upgrade(&self, connection: &mut MySqlConnection) -> Result<Shapes> {
        const TURN: &str = "CONCAT('fencelock:upgrade:', CRC32(DATABASE()))";
        let turn = run(connection, format!("SELECT GET_LOCK({TURN}, 10)")).await?;
        if turn.last()?.row()?.get::<Option<u8>>(0)? != Some(1) {
            return Err(still_in_use());
        }
        let steps = upgrade::steps(&self.describe(connection).await?);
        for (done, step) in steps.iter().enumerate() {
            match run(connection, step.clone()).await {
                Ok(_) => {}
                Err(error) if is_contention(&error) => {
                    return Err(still_in_use().with_source(error));
                }
                Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                    return Err(may_not_upgrade(&steps[done..]).with_source(error));
                }
                Err(error) => return Err(error),
            }
        }
        run(connection, format!("DO RELEASE_LOCK({TURN})")).await?;
        self.describe(connection).await
    }

    /// Fails for a table that no upgrade would make fit, so that nothing is done beside it.
    async fn describe(&self, connection: &mut MySqlConnection) -> Result<Shapes> {
        let mut found = self.read_shapes(connection).await?;
        // A table that is dropped or made between the statements is seen only in part.
        if self.accept(&found).is_err() {
            tokio::time::sleep(RELOAD_GAP).await;
            found = self.read_shapes(connection).await?;
        }
        self.accept(&found).map(|()| found)
    }

    async fn read_shapes(&self, connection: &mut MySqlConnection) -> Result<Shapes> {
        let own = self.tables.iter().map(|table| Hex(table.name.as_bytes()));
        let names = own.chain(upgrade::tables().map(|name| Hex(name.as_bytes())));
        let names = list(names.map(|name| format!("_utf8mb4 {name}")));
        let ours = format!("table_schema = DATABASE() AND table_name IN ({names})");
        let script = format!(
            "SELECT table_name, IFNULL(engine, 'a view'), table_comment
             FROM information_schema.tables WHERE {ours};
             SELECT table_name, LOWER(column_name), CONCAT(
                 data_type,
                 IFNULL(CONCAT('(', IFNULL(character_maximum_length, datetime_precision), ')'), ''),
                 IF(extra LIKE '%auto_increment%', ' auto_increment', ''))
             FROM information_schema.columns WHERE {ours};
             SELECT table_name, GROUP_CONCAT(
                 LOWER(column_name), IF(sub_part IS NULL, '', ' prefix') ORDER BY seq_in_index)
             FROM information_schema.statistics WHERE {ours} AND non_unique = 0
             GROUP BY table_name, index_name"
        );
        let replies = run(connection, script).await?;
        let mut shapes = HashMap::new();
        for row in &replies.get(0)?.rows {
            let shape = Shape {
                engine: row.text(1)?,
                comment: row.text(2)?,
                columns: Vec::new(),
                unique_keys: Vec::new(),
            };
            shapes.insert(row.text(0)?.to_lowercase(), shape);
        }
        for row in &replies.get(1)?.rows {
            if let Some(shape) = shapes.get_mut(&row.text(0)?.to_lowercase()) {
                shape.columns.push((row.text(1)?, row.text(2)?));
            }
        }
        for row in &replies.get(2)?.rows {
            if let Some(shape) = shapes.get_mut(&row.text(0)?.to_lowercase()) {
                shape.unique_keys.push(row.text(1)?);
            }
        }
        Ok(Shapes(shapes))
    }

    fn accept(&self, found: &Shapes) -> Result<()> {
        for table in &self.tables {
            match found.get(&table.name) {
                Some(shape) => table.accept(shape)?,
                None if table.ddl.is_none() => return Err(table.absent()),
                None => {}
            }
        }
        Ok(())
    }

    /// The tables that do not exist, or an error for the first that is not of this format.
    fn missing(&self, found: &Shapes) -> Result<Vec<&Table>> {
        let mut missing = Vec::new();
        for table in &self.tables {
            match found.get(&table.name) {
                Some(shape) => table.require_columns(shape, table.upgraded_columns)?,
                None => missing.push(table),
            }
        }
        Ok(missing)
    }

    fn require(&self, found: &Shapes) -> Result<()> {
        let missing = self.missing(found)?;
        missing.first().map_or(Ok(()), |table| Err(table.absent()))
    }
}

fn still_in_use() -> Error {
    Error::new(
        ErrorKind::Unreachable,
        "the lock tables have stored format 1, and cannot be upgraded while a transaction uses \
         them, as a mysql-pessimistic holder of that format does; let it finish or stop it, and \
         try again",
    )
}

fn may_not_upgrade(steps: &[String]) -> Error {
    let message = format!(
        "the lock tables have stored format 1, and this account may not upgrade them; run \
         `fencelock doctor` once with an account that may alter them, or have one run this, and \
         grant this account SELECT, INSERT, UPDATE and DELETE on fencelock_leases:\n{};",
        steps.join(";\n")
    );
    Error::new(ErrorKind::PermissionDenied, message)
}

/// The tables that exist, by their names in lower case.
pub(crate) struct Shapes(HashMap<String, Shape>);

impl Shapes {
    pub(crate) fn get(&self, table: &str) -> Option<&Shape> {
        self.0.get(&table.to_lowercase())
    }
}

/// A table as the server describes it.
pub(crate) struct Shape {
    engine: String,
    comment: String,
    columns: Vec<(String, String)>,
    unique_keys: Vec<String>,
}

impl Shape {
    pub(crate) fn has(&self, column: &str) -> bool {
        self.columns.iter().any(|(name, _)| name == column)
    }

    pub(crate) fn format(&self) -> Option<&str> {
        self.comment.strip_prefix(FORMAT_COMMENT)
    }
}

impl Table {
    fn creation(&self) -> Result<&'static str> {
        self.ddl.ok_or_else(|| self.absent())
    }

    fn absent(&self) -> Error {
        self.unfit(
            "does not exist, or this account has no right on it; check its name and the grants",
        )
    }

    fn unfit(&self, why: &str) -> Error {
        let message = format!("the table {} {why}", self.name);
        Error::new(ErrorKind::Misconfigured, message)
    }

    fn accept(&self, shape: &Shape) -> Result<()> {
        if let Some(format) = shape.format()
            && !["1", FORMAT].contains(&format)
        {
            return Err(self.unfit(&format!(
                "has stored format {}, and this release knows format {FORMAT}; upgrade fencelock",
                format.escape_debug()
            )));
        }
        if shape.engine != "InnoDB" {
            return Err(self.unfit(&format!(
                "is {}, which has no transactions or row locks; make it an InnoDB table",
                shape.engine
            )));
        }
        self.require_columns(shape, self.columns)?;
        let remedy = self.remedy();
        for key in self.unique_keys {
            if !shape.unique_keys.iter().any(|found| found == key) {
                return Err(self.unfit(&format!("has no unique key on ({key}); {remedy}")));
            }
        }
        if self.ddl.is_some() && shape.unique_keys.len() > self.unique_keys.len() {
            return Err(self.unfit(&format!("has a unique key too many; {remedy}")));
        }
        Ok(())
    }

    fn require_columns(&self, shape: &Shape, columns: &[(&str, &str)]) -> Result<()> {
        for (name, kind) in columns {
            let fits = |(n, k): &(String, String)| n == name && k.starts_with(kind);
            if !shape.columns.iter().any(fits) {
                return Err(self.unfit(&format!("has no column {name} {kind}; {}", self.remedy())));
            }
        }
        Ok(())
    }

    fn remedy(&self) -> &'static str {
        match self.ddl {
            Some(_) => "make it from the output of `fencelock schema`",
            None => "name a table that has one",
        }
    }
}

/// Refuses a Galera node, and a member of a multi-primary replication group.
async fn refuse_many_primaries(connection: &mut MySqlConnection) -> Result<()> {
    let script = "SHOW GLOBAL VARIABLES
        WHERE variable_name = 'wsrep_on' AND value = 'ON'
           OR variable_name = 'group_replication_single_primary_mode' AND value = 'OFF'";
    let found = run(connection, script.to_owned()).await?;
    let Some(variable) = found.last()?.rows.first() else {
        return Ok(());
    };
    let message = format!(
        "this server is part of a multi-primary cluster ({} is {}), whose nodes share neither row \
         locks nor a clock and can read stale rows, so two of them could grant one lock; keep the \
         locks on a server with a single primary, such as Group Replication in single-primary mode",
        variable.text(0)?,
        variable.text(1)?
    );
    Err(Error::new(ErrorKind::Unsupported, message))
}
