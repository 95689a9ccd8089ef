//! Turns concurrent calls into one script with one commit, and its replies into their answers.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use fencelock_core::Result;
use fencelock_core::backend::async_trait;
use fencelock_core::backend::kit::{BatchRunner, LastAnswer};

use crate::call::{Action, Answer, Call};
use crate::dialect::{Dialect, Key};
use crate::queue::HOLDERS_ONLY;
use crate::writes::Writes;
use crate::{Database, Queue, Replies, Reply, Script};

pub(crate) struct Runner<D: Dialect> {
    pub(crate) database: Arc<Database<D>>,
    pub(crate) for_holders: bool,
    /// New tokens are above this one.
    pub(crate) token_floor: Arc<AtomicU64>,
    /// When a script last ended, with an error too.
    pub(crate) last_answer: LastAnswer,
}

#[async_trait]
impl<D: Dialect> BatchRunner for Runner<D> {
    type Call = Call;
    type Reply = Answer;

    async fn run(&self, calls: Vec<Call>) -> Result<Vec<Result<Answer>>> {
        let sql = self.database.dialect();
        let those = |wanted: fn(&Action) -> bool| calls.iter().filter(move |it| wanted(&it.action));
        let names = |wanted| -> Vec<&str> { those(wanted).map(|call| &*call.name).collect() };
        let released: Vec<_> = those(Action::releases).map(Call::key).collect();
        let (deleted, read) = (names(Action::deletes), names(Action::reads_queue));
        let writes = Writes::new(sql, &calls, self.token_floor.load(Relaxed));

        // A client that stops reading must hold no lock. So until the commit it is sent only a few
        // bytes for each call, which its socket takes in.
        let mut script = Script::default();
        // A count does not tell which of several rows were released, and afterwards none is left.
        let before = (released.len() > 1).then(|| script.push(sql.read_unexpired(&released)));
        let first_write = script.commit(writes.statements);
        if !deleted.is_empty()
            && let Some(notify) = sql.notify(&deleted, &names(Action::promotes))
        {
            script.push(notify);
        }
        let last_place = those(Action::reads_queue).map(|it| it.action.last_place());
        let after = (last_place.max()).map(|place| script.push(sql.read_queues(&read, place)));
        // It comes last: an epoch never returns, so all the above ran under the one that it finds.
        let reads_epoch = those(Action::reads_epoch).next().is_some();
        let last = reads_epoch.then(|| script.push(sql.read_epoch()));
        let replies = self.send(script).await?;
        let reply = |statement: Option<usize>| statement.map(|it| replies.get(it)).transpose();

        let epoch = match reply(last)? {
            Some(reply) => self.database.writable_row(reply)?.optional(1)?,
            None => None,
        };
        let mut found = HashSet::new();
        for (write, group) in writes.counted {
            match replies.get(first_write + write)?.matched {
                0 => {}
                all if all == group.len() as u64 => found.extend(group),
                _ => found.extend(self.some_of(&calls, group, reply(before)?).await?),
            }
        }
        let mut tokens = HashMap::new();
        for (write, requests) in writes.granting {
            tokens.extend(sql.grants(&requests, replies.get(first_write + write)?)?);
        }
        let queues = reply(after)?.map(Queue::by_name).transpose()?;
        let answers = calls.iter().enumerate().map(|(index, call)| {
            let first = call.action.request().filter(|(terms, _)| terms.is_first());
            let queues = queues.as_ref().filter(|_| call.action.reads_queue());
            Ok(Answer {
                found: found.contains(&index),
                token: first.and_then(|(terms, _)| tokens.get(&terms.key().owner).copied()),
                queue: queues.map(|it| it.get(call.name.as_bytes()).cloned().unwrap_or_default()),
                epoch,
            })
        });
        Ok(answers.collect())
    }
}

impl<D: Dialect> Runner<D> {
    async fn send(&self, script: Script) -> Result<Replies> {
        let replies = match self.for_holders {
            true => self.database.run_for_holder(script).await,
            false => self.database.run(script).await,
        };
        self.last_answer.record();
        replies
    }

    /// Which calls of `group` found their rows, when their statement found only some.
    async fn some_of(
        &self,
        calls: &[Call],
        mut group: Vec<usize>,
        unexpired_before: Option<&Reply>,
    ) -> Result<Vec<usize>> {
        if let Action::Renew { serial, .. } = calls[group[0]].action {
            let names: Vec<_> = group.iter().map(|index| &*calls[*index].name).collect();
            let read = self.database.dialect().read_queues(&names, HOLDERS_ONLY);
            let replies = self.send(read.into()).await?;
            let queues = Queue::by_name(replies.last()?)?;
            // An owner sends each serial once, so a row that has it was renewed by that call.
            group.retain(|index| {
                let Key { name, owner } = calls[*index].key();
                let row = queues.get(name).and_then(|queue| queue.find(owner));
                row.is_some_and(|row| row.serial == serial)
            });
        } else {
            let rows = unexpired_before.iter().flat_map(|reply| &reply.rows);
            let owners: HashSet<_> = rows.map(|row| row.owner(0)).collect::<Result<_>>()?;
            group.retain(|index| owners.contains(&calls[*index].owner));
        }
        Ok(group)
    }
}
