//! What operators see of the ledger, and how they break a lock.

use std::collections::HashMap;
use std::sync::Arc;

use fencelock_core::backend::kit::Ahead;
use fencelock_core::backend::{BreakScope, Page};
use fencelock_core::{Holder, Result, Status};
use futures_util::future::try_join_all;

use crate::call::Action;
use crate::dialect::Dialect;
use crate::ledger::unless_denied;
use crate::queue::mode_of;
use crate::{Ledger, OwnerId};

/// The most names on a page of `list`.
pub const PAGE: usize = 256;

/// The live rows of one name.
#[derive(Clone, Debug, Default)]
pub struct Occupants {
    /// In the order of their tokens.
    pub holders: Vec<(OwnerId, Holder)>,
    /// How many rows wait.
    pub waiters: u64,
}

impl Occupants {
    /// The status of the lock `name`, if these are its rows.
    pub fn status(self, name: &str) -> Status {
        let holders = self.holders.into_iter().map(|(_, holder)| holder);
        Status::new(name, holders.collect(), Some(self.waiters))
    }
}

impl<D: Dialect> Ledger<D> {
    /// One page of the held locks whose names start with `prefix`.
    pub async fn list(&self, prefix: &str, cursor: Option<&str>) -> Result<Page> {
        let read = (self.database.dialect()).read_names(prefix, cursor.unwrap_or_default(), PAGE);
        let replies = self.database.run(read).await?;
        let names = replies.last()?.rows.iter().map(|row| row.text(0));
        let names: Vec<_> = names.collect::<Result<_>>()?;
        let names: Vec<_> = names.iter().map(String::as_str).collect();
        let occupants = self.occupants(&names).await?.into_iter().zip(&names);
        let locks = occupants.map(|(occupants, name)| occupants.status(name));
        let next = names.get(PAGE - 1).map(|name| name.to_string());
        Ok(Page::new(locks.filter(Status::is_held).collect(), next))
    }

    /// The live rows of `name`.
    pub async fn occupants_of(&self, name: &str) -> Result<Occupants> {
        Ok(self.occupants(&[name]).await?.pop().unwrap_or_default())
    }

    /// Those of each name. It reads the record first, so that a status tells of a pause, and a
    /// read-only server gives none.
    pub async fn occupants(&self, names: &[&str]) -> Result<Vec<Occupants>> {
        if names.is_empty() {
            return Ok(Vec::new());
        }
        let recovery = self.recovery();
        unless_denied(recovery.check().await.map(drop))?;
        let open = recovery.known().filter(|it| it.pause_left().is_none());
        let oldest_epoch = open.map_or(0, |epoch| epoch.record().oldest_epoch());
        let read = self.database.dialect().read_occupants(names, oldest_epoch);
        let mut found = HashMap::<_, Occupants>::new();
        for row in &self.database.run(read).await?.last()?.rows {
            let occupants = found.entry(row.text(0)?).or_default();
            let modes = occupants.holders.iter().map(|(_, holder)| holder.mode);
            let ahead = modes.fold(Ahead::NOBODY, Ahead::with_holder);
            let mut holder = Holder::default();
            holder.token = row.token(2)?;
            holder.mode = mode_of(row.number(3)?)?;
            // A waiter that stored format 1 left has a token too.
            if holder.token.is_none() || !ahead.admits(holder.mode) {
                occupants.waiters += 1;
                continue;
            }
            holder.label = Some(row.text(4)?);
            holder.age = Some(row.duration(5)?);
            holder.time_left = Some(row.duration(6)?);
            occupants.holders.push((row.owner(1)?, holder));
        }
        let occupants = names
            .iter()
            .map(|name| found.remove(*name).unwrap_or_default());
        Ok(occupants.collect())
    }

    /// Deletes the rows of those `holders` that `scope` covers, and returns who lost one.
    pub async fn remove(
        &self,
        name: &str,
        mut holders: Vec<(OwnerId, Holder)>,
        scope: BreakScope,
    ) -> Result<Vec<Holder>> {
        holders.retain(|(_, holder)| scope.covers(holder));
        let name = &Arc::from(name);
        let deletes = holders.into_iter().map(|(owner, holder)| async move {
            let answer = self.call(name, owner, Action::Delete).await;
            answer.map(|answer| answer.found.then_some(holder))
        });
        Ok(try_join_all(deletes).await?.into_iter().flatten().collect())
    }
}
