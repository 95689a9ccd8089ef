//! `status`, `list` and `force_release`.

use fencelock_core::backend::{BreakScope, Page};
use fencelock_core::{Error, ErrorKind, Holder, Mode, Result, Status};
use fencelock_mysql_common::ledger::Occupants;

use crate::mysql_pessimistic::Shared;
use crate::row::LockRow;

impl Shared {
    pub(crate) async fn status(&self, name: &str) -> Result<Status> {
        let Some(row) = self.row_of(name).await? else {
            return Ok(Occupants::default().status(name));
        };
        let mut status = self.statuses(&[row]).await?.remove(0);
        status.name = name.to_owned();
        Ok(status)
    }

    pub(crate) async fn list(&self, prefix: &str, cursor: Option<&str>) -> Result<Page> {
        let Some(table) = &self.existing else {
            return self.ledger.list(prefix, cursor).await;
        };
        let (mut rows, next) = table.page(self.ledger.store(), cursor).await?;
        rows.retain(|row| row.name.starts_with(prefix));
        let mut locks = self.statuses(&rows).await?;
        locks.retain(Status::is_held);
        Ok(Page::new(locks, next))
    }

    pub(crate) async fn force_release(&self, name: &str, scope: BreakScope) -> Result<Vec<Holder>> {
        let Some(row) = self.row_of(name).await? else {
            return Ok(Vec::new());
        };
        if scope.token.is_none() && self.are_foreign(std::slice::from_ref(&row)).await? == [true] {
            return Err(Error::new(
                ErrorKind::Unsupported,
                "its row is locked by another kind of client; find the transaction in \
                 information_schema.innodb_trx and KILL its connection",
            ));
        }
        let holders = self.ledger.occupants_of(&row.name).await?.holders;
        for entry in &holders {
            if entry.holder.mode == Mode::Exclusive && scope.covers(&entry.holder) {
                self.end_session(&row, &entry.owner).await?;
            }
        }
        self.ledger.remove(&row.name, holders, scope).await
    }

    async fn row_of(&self, name: &str) -> Result<Option<LockRow>> {
        let Some(table) = &self.existing else {
            return Ok(Some(LockRow::own(name)));
        };
        let row = table.find(self.ledger.store(), name).await?;
        if row.is_none() {
            self.ledger.store().check_writable().await?;
        }
        Ok(row)
    }

    /// One for each row. Whoever has the lease of a row that a foreign client has locked still waits.
    async fn statuses(&self, rows: &[LockRow]) -> Result<Vec<Status>> {
        let names: Vec<_> = rows.iter().map(|row| row.name.to_string()).collect();
        let occupants = self.ledger.occupants(&names).await?.into_iter();
        let found = occupants.zip(self.are_foreign(rows).await?).zip(&names);
        let statuses = found.map(|((occupants, is_foreign), name)| {
            let waiters = occupants.waiters + occupants.holders.len() as u64;
            match is_foreign {
                true => Status::new(name, vec![Holder::default()], Some(waiters)),
                false => occupants.status(name),
            }
        });
        Ok(statuses.collect())
    }

    /// Whether each row is locked by a client that is not fencelock.
    async fn are_foreign(&self, rows: &[LockRow]) -> Result<Vec<bool>> {
        if self.existing.is_none() || rows.is_empty() {
            return Ok(vec![false; rows.len()]);
        }
        let probes: Vec<_> = rows.iter().map(LockRow::probe).collect();
        let replies = self.ledger.store().run(probes.join(";")).await?;
        let found = |statement| Ok::<_, Error>(!replies.get(statement)?.rows.is_empty());
        let is_foreign = |row| Ok(found(3 * row)? && !found(3 * row + 1)? && !found(3 * row + 2)?);
        (0..rows.len()).map(is_foreign).collect()
    }
}
