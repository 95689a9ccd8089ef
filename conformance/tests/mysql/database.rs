//! A database that belongs to one case.

use anyhow::Result;
use fencelock_conformance::Context;
use fencelock_conformance::proxy::Link;
use fencelock_core::Locks;

use crate::shared::Env;

pub(crate) struct Database {
    pub(crate) env: Env,
    pub(crate) name: String,
    pub(crate) url: String,
}

impl Database {
    pub(crate) async fn new(cx: &Context, env: &Env) -> Result<Self> {
        Ok(Self {
            env: env.clone(),
            name: cx.scope().to_owned(),
            url: env.database(cx.scope()).await?,
        })
    }

    pub(crate) async fn connect(&self) -> Result<Locks> {
        Ok(self.env.connect(&self.url).await?)
    }

    pub(crate) async fn connect_via(&self, link: &Link) -> Result<Locks> {
        let direct = self.env.db.server().await?.addr();
        let proxied = link.proxy(direct).await?.addr();
        let url = self.url.replace(&direct.to_string(), &proxied.to_string());
        Ok(self.env.connect(&url).await?)
    }

    /// The URL for sqlx.
    pub(crate) fn plain_url(&self) -> String {
        self.url.replacen(self.env.flavour.scheme, "mysql", 1)
    }

    /// Runs statements, and joins all that they return with spaces.
    pub(crate) async fn value(&self, sql: &str) -> Result<String> {
        let script = format!("USE `{}`; {sql}", self.name);
        Ok(self
            .env
            .db
            .server()
            .await?
            .sql(&script)
            .await?
            .concat()
            .join(" "))
    }

    /// Kills the session that has the row of the lock `x`.
    pub(crate) async fn kill_the_holder(&self) -> Result<()> {
        let kill = "SET @holder = IS_USED_LOCK(CONCAT('fencelock:row:',
                        LEFT(SHA2(CONCAT(HEX(DATABASE()), '/', HEX('x')), 256), 48)));
                    KILL @holder";
        self.value(kill).await.map(drop)
    }
}
