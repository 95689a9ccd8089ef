//! When each periodic job last ran, in microseconds since the epoch.

use std::time::{SystemTime, UNIX_EPOCH};

use fencelock_core::Result;
use fencelock_core::backend::Marker;

use crate::sql::{CLOCK, Hex};
use crate::store::Store;

impl Store {
    /// The server's clock, and the marker of `name`.
    pub async fn marker(&self, name: &str) -> Result<Marker> {
        let name = Hex(name.as_bytes());
        let script = format!(
            "SELECT @@global.read_only, {CLOCK},
                    (SELECT last_run FROM fencelock_markers WHERE name = {name})"
        );
        let replies = self.run(script).await?;
        let row = replies.last()?.row()?;
        self.require_writable(row, 0)?;
        let last_run = match row.get::<Option<i64>>(2)? {
            Some(_) => Some(UNIX_EPOCH + row.duration(2)?),
            None => None,
        };
        Ok(Marker::new(UNIX_EPOCH + row.duration(1)?, last_run))
    }

    /// Raises the marker of `name`, and never lowers it. It leaves a table without its seal alone,
    /// as a dump may be about to fill that.
    pub async fn raise_marker(
        &self,
        name: &str,
        at: SystemTime,
        keep_until: SystemTime,
    ) -> Result<()> {
        let (name, at, keep_until) = (Hex(name.as_bytes()), micros(at), micros(keep_until));
        let script = format!(
            "INSERT INTO fencelock_markers (name, last_run, keep_until)
             SELECT {name}, {at}, {keep_until} FROM DUAL
             WHERE EXISTS (SELECT 1 FROM fencelock_markers sealed WHERE sealed.name = X'')
               AND NOT @@global.read_only
             ON DUPLICATE KEY UPDATE last_run = GREATEST(last_run, {at}),
                                     keep_until = GREATEST(keep_until, {keep_until})"
        );
        match self.run(script).await?.last()?.matched {
            0 => {
                self.check_writable().await?;
                Err(self.reconnect("fencelock_markers was emptied while in use"))
            }
            _ => Ok(()),
        }
    }
}

fn micros(time: SystemTime) -> i64 {
    let micros = time
        .duration_since(UNIX_EPOCH)
        .unwrap_or_default()
        .as_micros();
    micros.try_into().unwrap_or(i64::MAX)
}
