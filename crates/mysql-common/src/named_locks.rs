//! The named locks of the owners that have had to wait.
//!
//! They have no connection of their own. Each short script ends by taking those that
//! are wanted, and by letting go of those of its session whose owners have left.

use std::collections::HashSet;
use std::fmt;
use std::sync::Arc;

use fencelock_sql::OwnerId;
use parking_lot::Mutex;

use crate::sql::list;

/// How many locks one script takes, and how many it lets go.
const PER_SCRIPT: usize = 256;

pub(crate) fn lock_of(owner: OwnerId) -> String {
    format!("'fencelock:{}'", hex::encode(owner))
}

/// What one client's sessions have yet to do.
#[derive(Clone, Debug, Default)]
pub(crate) struct NamedLocks(Arc<Mutex<Pending>>);

#[derive(Debug, Default)]
struct Pending {
    to_take: HashSet<OwnerId>,
    to_release: HashSet<OwnerId>,
}

impl NamedLocks {
    pub(crate) fn take(&self, owner: OwnerId) {
        let mut pending = self.0.lock();
        if !pending.to_release.remove(&owner) {
            pending.to_take.insert(owner);
        }
    }

    pub(crate) fn release(&self, owner: OwnerId) {
        let mut pending = self.0.lock();
        if !pending.to_take.remove(&owner) {
            pending.to_release.insert(owner);
        }
    }

    pub(crate) fn has_releases(&self) -> bool {
        !self.0.lock().to_release.is_empty()
    }

    pub(crate) fn of_new_session(&self) -> SessionLocks {
        SessionLocks {
            client: self.clone(),
            owners: HashSet::new(),
        }
    }
}

/// Those that one session has. When it ends, the next script takes them again.
#[derive(Debug)]
pub(crate) struct SessionLocks {
    client: NamedLocks,
    owners: HashSet<OwnerId>,
}

impl SessionLocks {
    pub(crate) fn has_releases(&self) -> bool {
        !self.client.0.lock().to_release.is_disjoint(&self.owners)
    }

    /// What brings the session up to date. It counts as done unless it is [undone](Self::undo).
    pub(crate) fn update(&mut self) -> Option<Update> {
        let mut pending = self.client.0.lock();
        let released = pending.to_release.extract_if(|it| self.owners.remove(it));
        let released = Vec::from_iter(released.take(PER_SCRIPT));
        let taken = Vec::from_iter(pending.to_take.extract_if(|_| true).take(PER_SCRIPT));
        self.owners.extend(&taken);
        (released.len() + taken.len() > 0).then_some(Update { released, taken })
    }

    /// Records that the script ended before its update.
    pub(crate) fn undo(&mut self, Update { released, taken }: Update) {
        for owner in released {
            self.owners.insert(owner);
            self.client.release(owner);
        }
        for owner in taken {
            self.owners.remove(&owner);
            self.client.take(owner);
        }
    }
}

impl Drop for SessionLocks {
    fn drop(&mut self) {
        self.owners.drain().for_each(|it| self.client.take(it));
    }
}

/// It displays as a statement, which waits for nothing, as a renewal may be in the same script.
pub(crate) struct Update {
    released: Vec<OwnerId>,
    taken: Vec<OwnerId>,
}

impl fmt::Display for Update {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let releases = (self.released.iter()).map(|it| format!("RELEASE_LOCK({})", lock_of(*it)));
        let takes = (self.taken.iter()).map(|it| format!("GET_LOCK({}, 0)", lock_of(*it)));
        write!(f, "DO {}", list(releases.chain(takes)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const OWNER: OwnerId = [7; 16];

    #[test]
    fn only_the_session_that_took_a_lock_lets_it_go() {
        let client = NamedLocks::default();
        let (mut first, mut second) = (client.of_new_session(), client.of_new_session());
        client.take(OWNER);
        assert_eq!(first.update().unwrap().taken, [OWNER]);
        client.release(OWNER);
        assert!(first.has_releases() && !second.has_releases());
        assert!(second.update().is_none());
        assert_eq!(first.update().unwrap().released, [OWNER]);
        assert!(!client.has_releases());
    }

    #[test]
    fn an_update_that_did_not_run_is_made_again() {
        let client = NamedLocks::default();
        let mut session = client.of_new_session();
        for change in [NamedLocks::take, NamedLocks::release] {
            change(&client, OWNER);
            let update = session.update().unwrap();
            let statement = update.to_string();
            session.undo(update);
            assert_eq!(session.update().unwrap().to_string(), statement);
        }
    }

    #[test]
    fn a_lock_outlives_its_session_only_while_it_is_wanted() {
        for is_wanted in [true, false] {
            let client = NamedLocks::default();
            let mut first = client.of_new_session();
            client.take(OWNER);
            first.update();
            if !is_wanted {
                client.release(OWNER);
            }
            drop(first);
            assert_eq!(client.of_new_session().update().is_some(), is_wanted);
            assert!(!client.has_releases());
        }
    }
}
