//! `status`, `list` and `force_release`.

use std::time::{Duration, Instant};

use fencelock_core::backend::{BreakScope, Page};
use fencelock_core::{Error, ErrorKind, Holder, Result, Status, Token};
use fencelock_mysql_common::ledger::{Entry, PAGE, names_after, page};

use crate::announcer::NOTICE_DELAY;
use crate::mysql_pessimistic::Shared;
use crate::notice::Notice;
use crate::row::LockRow;

/// How long a locked row is watched for its holder's notice.
const NOTICE_PATIENCE: Duration = Duration::from_secs(1);

/// Who has one row.
#[derive(Default)]
struct Sighting {
    exclusive: Option<Notice>,
    /// A transaction that has posted no notice.
    anonymous: bool,
    shared: Vec<Entry>,
    waiters: u64,
}

impl Sighting {
    fn status(self, name: String) -> Status {
        let holders = (self.exclusive.map(|notice| notice.holder).into_iter())
            .chain(self.anonymous.then(Holder::default))
            .chain(self.shared.into_iter().map(|entry| entry.holder));
        Status::new(name, holders.collect(), Some(self.waiters))
    }
}

impl Shared {
    pub(crate) async fn status(&self, name: &str) -> Result<Status> {
        let sighting = self.sight_name(name).await?.map(|(_, sighting)| sighting);
        Ok(sighting.unwrap_or_default().status(name.to_owned()))
    }

    pub(crate) async fn list(&self, prefix: &str, cursor: Option<&str>) -> Result<Page> {
        let Some(table) = &self.existing else {
            let range = names_after(prefix.as_bytes(), cursor.map(str::as_bytes));
            let first = format!("WHERE {range} ORDER BY name LIMIT {PAGE}");
            let script = format!(
                "(SELECT name FROM fencelock_locks {first})
                 UNION (SELECT DISTINCT name FROM {} {first}) ORDER BY name LIMIT {PAGE}",
                self.side.queue
            );
            let mut rows = Vec::new();
            for row in &self.store.run(script).await?.last()?.rows {
                let name = row.text(0)?;
                rows.push((name.clone(), LockRow::own(&name)));
            }
            return Ok(page(self.statuses(rows).await?));
        };
        let (mut rows, next) = table.page(&self.store, cursor).await?;
        rows.retain(|(name, _)| name.starts_with(prefix));
        let mut locks = self.statuses(rows).await?;
        locks.retain(Status::is_held);
        Ok(Page::new(locks, next))
    }

    pub(crate) async fn force_release(&self, name: &str, scope: BreakScope) -> Result<Vec<Holder>> {
        let Some((row, sighting)) = self.sight_name(name).await? else {
            return Ok(Vec::new());
        };
        if sighting.anonymous && scope.token.is_none() {
            return Err(Error::new(
                ErrorKind::Unsupported,
                "its row is locked by another kind of client, or by holds too short to be named; \
                 find the transaction in information_schema.innodb_trx and KILL its connection",
            ));
        }
        let mut broken = self.ledger.remove(&row.key, sighting.shared, scope).await?;
        if let Some(notice) = sighting.exclusive
            && scope.covers(&notice.holder)
            && self.notices().break_holder(&row, &notice).await?
        {
            broken.push(notice.holder);
        }
        Ok(broken)
    }

    async fn sight_name(&self, name: &str) -> Result<Option<(LockRow, Sighting)>> {
        let row = match &self.existing {
            Some(table) => table.find(&self.store, name).await?,
            None => Some(LockRow::own(name)),
        };
        let Some(row) = row else {
            return self.store.check_writable().await.map(|()| None);
        };
        let sighting = self.sight(&[&row]).await?.pop();
        Ok(sighting.map(|sighting| (row, sighting)))
    }

    async fn statuses(&self, named: Vec<(String, LockRow)>) -> Result<Vec<Status>> {
        let rows: Vec<_> = named.iter().map(|(_, row)| row).collect();
        let sightings = self.sight(&rows).await?.into_iter().zip(named);
        Ok(sightings
            .map(|(sighting, (name, _))| sighting.status(name))
            .collect())
    }

    /// Looks at each row until it is free or its holder is known, or patience runs out.
    async fn sight(&self, rows: &[&LockRow]) -> Result<Vec<Sighting>> {
        let started = Instant::now();
        let mut sightings: Vec<_> = rows.iter().map(|_| Sighting::default()).collect();
        let mut open: Vec<_> = (0..rows.len()).collect();
        while !open.is_empty() {
            let open_rows: Vec<_> = open.iter().map(|&index| rows[index]).collect();
            for (&index, sighting) in open.iter().zip(self.glance(&open_rows).await?) {
                sightings[index] = sighting;
            }
            open.retain(|&index| sightings[index].anonymous && started.elapsed() < NOTICE_PATIENCE);
            if !open.is_empty() {
                tokio::time::sleep(NOTICE_DELAY).await;
            }
        }
        Ok(sightings)
    }

    async fn glance(&self, rows: &[&LockRow]) -> Result<Vec<Sighting>> {
        let mut sightings = self.tickets(rows).await?;
        for notice in self.notices().read(rows).await? {
            let index = rows.iter().position(|row| *row.key == notice.key);
            if let Some(index) = index.filter(|_| notice.connection.is_some()) {
                // Any reader that was seen has left since.
                sightings[index].shared.clear();
                sightings[index].exclusive = Some(notice);
            }
        }
        let mut unheld: Vec<_> = sightings.iter_mut().zip(rows).collect();
        unheld.retain(|(seen, _)| seen.exclusive.is_none() && seen.shared.is_empty());
        let locked = self
            .probe(unheld.iter().map(|(_, row)| **row).collect())
            .await?;
        for ((sighting, _), locked) in unheld.into_iter().zip(locked) {
            sighting.anonymous = locked;
        }
        Ok(sightings)
    }

    /// The shared holders and the waiters of each row.
    async fn tickets(&self, rows: &[&LockRow]) -> Result<Vec<Sighting>> {
        let keys: Vec<_> = rows.iter().map(|row| row.key.to_string()).collect();
        let mut tickets = self.ledger.entries_showing("granted", &keys).await?;
        let sightings = keys.iter().map(|key| {
            let tickets = tickets.remove(key).unwrap_or_default().into_iter();
            let (waiters, shared): (Vec<_>, _) =
                tickets.partition(|ticket| ticket.holder.token == Token::new(0));
            Sighting {
                shared,
                waiters: waiters.len() as u64,
                ..Sighting::default()
            }
        });
        Ok(sightings.collect())
    }

    /// Whether each row exists and is locked exclusively.
    async fn probe(&self, rows: Vec<&LockRow>) -> Result<Vec<bool>> {
        if rows.is_empty() {
            return Ok(Vec::new());
        }
        let probes = rows.iter().map(|row| {
            let (latch, look, lock) = (row.latch(), row.look(), row.try_lock(true));
            format!(
                "{}; {look}; {lock}; DO RELEASE_LOCK({latch})",
                row.take_latch()
            )
        });
        let replies = self.store.run(probes.collect::<Vec<_>>().join(";")).await?;
        let found = |statement| Ok::<_, Error>(!replies.get(statement)?.rows.is_empty());
        let locked = (0..rows.len()).map(|row| Ok(found(4 * row + 1)? && !found(4 * row + 2)?));
        locked.collect()
    }
}
