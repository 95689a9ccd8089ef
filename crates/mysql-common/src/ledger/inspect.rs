//! What operators see of the ledger.

use std::collections::HashMap;
use std::sync::Arc;

use fencelock_core::backend::{BreakScope, Page};
use fencelock_core::{Holder, Result, Status};
use futures_util::future::try_join_all;

use super::{Capacity, Change, Ledger, OwnerId, unless_denied};
use crate::sql::{Hex, list};

/// The most names on a page of `list`.
pub const PAGE: usize = 256;

/// A holder's row.
#[derive(Clone, Debug)]
pub struct Entry {
    pub owner: OwnerId,
    pub holder: Holder,
    capacity: Capacity,
}

/// The live rows of one name.
#[derive(Clone, Debug, Default)]
pub struct Occupants {
    pub holders: Vec<Entry>,
    pub waiters: u64,
}

impl Occupants {
    pub fn status(self, name: &str) -> Status {
        let holders = self.holders.into_iter().map(|entry| entry.holder);
        Status::new(name, holders.collect(), Some(self.waiters))
    }
}

impl Ledger {
    pub async fn status(&self, name: &str) -> Result<Status> {
        Ok(self.occupants_of(name).await?.status(name))
    }

    pub async fn list(&self, prefix: &str, cursor: Option<&str>) -> Result<Page> {
        // No UTF-8 has the byte 0xff, and the empty name is the record's.
        let end = [prefix.as_bytes(), &[0xff]].concat();
        let script = format!(
            "SELECT DISTINCT name FROM fencelock_leases
             WHERE name >= {} AND name > {} AND name < {} ORDER BY name LIMIT {PAGE}",
            Hex(prefix.as_bytes()),
            Hex(cursor.unwrap_or_default().as_bytes()),
            Hex(&end),
        );
        let replies = self.store.run(script).await?;
        let names = replies.last()?.rows.iter().map(|row| row.text(0));
        let names: Vec<_> = names.collect::<Result<_>>()?;
        let occupants = self.occupants(&names).await?.into_iter().zip(&names);
        let locks = occupants.map(|(occupants, name)| occupants.status(name));
        let next = names.get(PAGE - 1).cloned();
        Ok(Page::new(locks.filter(Status::is_held).collect(), next))
    }

    pub async fn occupants_of(&self, name: &str) -> Result<Occupants> {
        let mut occupants = self.occupants(&[name.to_owned()]).await?;
        Ok(occupants.pop().unwrap_or_default())
    }

    /// Those of each name. It reads the record too, so that a status tells of a pause.
    pub async fn occupants(&self, names: &[String]) -> Result<Vec<Occupants>> {
        if names.is_empty() {
            return Ok(Vec::new());
        }
        unless_denied(self.recovery().check().await.map(drop))?;
        let open = self
            .recovery()
            .known()
            .filter(|it| it.pause_left().is_none());
        let script = format!(
            "SELECT name, owner, token, capacity, label,
                    TIMESTAMPDIFF(MICROSECOND, since, UTC_TIMESTAMP(6)),
                    TIMESTAMPDIFF(MICROSECOND, UTC_TIMESTAMP(6), expires_at), @@global.read_only
             FROM fencelock_leases
             WHERE name IN ({}) AND expires_at > UTC_TIMESTAMP(6) AND epoch >= {} ORDER BY token",
            list(names.iter().map(|name| Hex(name.as_bytes()))),
            open.map_or(0, |epoch| epoch.record().oldest_epoch()),
        );
        let mut found = HashMap::<_, Occupants>::new();
        for row in &self.store.run(script).await?.last()?.rows {
            self.store.require_writable(row, 7)?;
            let occupants = found.entry(row.text(0)?).or_default();
            let (token, capacity) = (row.token(2)?, Capacity::stored(row.get(3)?)?);
            // A waiter that format 1 left has a token too.
            let ahead = occupants.holders.iter().map(|it| (it.capacity, true));
            if token.is_none() || !capacity.fits_behind(ahead) {
                occupants.waiters += 1;
                continue;
            }
            let mut holder = Holder::default();
            holder.token = token;
            holder.mode = capacity.mode();
            holder.label = Some(row.text(4)?);
            holder.age = Some(row.duration(5)?);
            holder.time_left = Some(row.duration(6)?);
            occupants.holders.push(Entry {
                owner: row.owner(1)?,
                holder,
                capacity,
            });
        }
        let occupants = names.iter().map(|name| found.remove(name));
        Ok(occupants.map(Option::unwrap_or_default).collect())
    }

    /// Deletes the rows of those `holders` that `scope` covers, and returns who lost one.
    pub async fn remove(
        &self,
        name: &str,
        mut holders: Vec<Entry>,
        scope: BreakScope,
    ) -> Result<Vec<Holder>> {
        holders.retain(|entry| scope.covers(&entry.holder));
        let name = Arc::from(name);
        let breaks = holders
            .iter()
            .map(|entry| self.change(&name, Change::Break(entry.owner)));
        let answers = try_join_all(breaks).await?;
        let broken = holders
            .into_iter()
            .zip(answers)
            .filter(|(_, answer)| answer.changed);
        Ok(broken.map(|(entry, _)| entry.holder).collect())
    }
}
