use fencelock_core::Token;
use fencelock_sql::dialect::Key;

use super::recovery::VALID_RECORD;
use super::rows::any_granted;
use crate::connector::NOTE_BOOT;
use crate::sql::FOR_SHARE;

/// Commits the session's transaction if all the rows are there and of the current epoch, and
/// otherwise rolls it back. Either way the server needs no further word from the client, which could
/// freeze with the rows locked. The last statement selects whether it has committed.
pub(crate) fn commit_if_held(rows: &[(Key<'_>, Token)]) -> String {
    let (count, rows) = (rows.len(), any_granted(rows));
    format!(
        "{NOTE_BOOT};
         SELECT COUNT(*) = {count} INTO @fencelock_held FROM fencelock_leases FORCE INDEX (PRIMARY)
         WHERE ({rows}) AND epoch = (SELECT token FROM fencelock_leases WHERE {VALID_RECORD})
         LIMIT 1 {FOR_SHARE};
         SET @fencelock_end = IF(@fencelock_held, 'COMMIT NO RELEASE', 'ROLLBACK NO RELEASE');
         PREPARE fencelock_end FROM @fencelock_end;
         EXECUTE fencelock_end;
         DEALLOCATE PREPARE fencelock_end;
         SELECT @fencelock_held LIMIT 1"
    )
}
