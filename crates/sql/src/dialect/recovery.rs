use fencelock_core::Token;
use fencelock_core::backend::{Draft, Record};

use super::Terms;

/// The statements on the recovery record, and those that reclaim a lease.
///
/// The record is the leases' row with the empty name, so whatever drops, empties or reloads the
/// leases takes it along. The markers have such a row too. Each of the two has a *dump check*: a
/// value that no longer fits once the row has been dumped and loaded.
///
/// One transaction replaces the record. It first makes the row *blank*, with an empty text, and
/// fills it in last. The clock is thus read after any wait for a lock, and the statements in between
/// can tell that this very transaction is the writer.
pub trait RecoveryStatements {
    /// Selects one row:
    ///
    /// 0. whether the server is read-only;
    /// 1. its clock;
    /// 2. its identity, which changes in a failover;
    /// 3. when it started, in seconds, or null if this session cannot tell;
    /// 4. whether it keeps each commit through a crash;
    /// 5. the record's text, or null;
    /// 6. the greatest token that was reclaimed, or null;
    /// 7. whether the record passes its dump check;
    /// 8. whether the markers pass theirs, or null without that row.
    fn read_record(&self) -> String;

    /// Selects one row: whether the server is read-only, and the record's epoch. That is null unless
    /// the record describes this boot of this server, and both dump checks pass.
    fn read_epoch(&self) -> String;

    /// Adds a blank record, unless there is a record.
    fn add_blank_record(&self) -> String;

    /// Makes the record blank, if it is still `old`.
    fn blank_record(&self, old: &Record) -> String;

    /// Makes both dump checks pass, if the record is blank.
    fn reset_dump_checks(&self) -> Vec<String>;

    /// Writes `new` as it is [`Stamped`] now, if the record is blank.
    fn fill_record(&self, new: &Draft) -> String;

    /// Writes `terms` to a holder's row, if it has `token` and a serial from `confirmed` up to that of
    /// `terms`. An older row shows a loss.
    ///
    /// It does nothing unless the current epoch is that of `terms`. It first locks the record, so
    /// that reclaims take turns, and notes `token` there as reclaimed.
    fn carry_over(&self, terms: &Terms, token: Token, confirmed: u64) -> Vec<String>;

    /// The same for a row that may be missing, which it writes back. Of two rows that conflict, the
    /// one with the greater token stays.
    fn restore(&self, terms: &Terms, token: Token) -> Vec<String>;
}

/// [`Draft::stamped`], for the server to work out.
#[derive(Debug)]
pub struct Stamped {
    /// An expression for the epoch.
    pub epoch: String,
    /// Expressions for the three numbers that begin the record's text, with commas between them.
    pub numbers: String,
    /// The rest of the text.
    pub words: String,
}

impl Stamped {
    /// `now` is an expression for the server's clock, which has one value throughout the statement.
    pub fn new(draft: &Draft, now: &str) -> Self {
        let delayed = |number: &str| match draft.made_at() {
            Some(made_at) => format!("{number} + GREATEST(0, {now} - {made_at})"),
            None => number.to_owned(),
        };
        let text = draft.unstamped().to_string();
        let mut fields = text.splitn(4, ' ');
        let [epoch, oldest, opens_at, words] = [(); 4].map(|()| fields.next().unwrap_or_default());
        let oldest = match oldest == epoch {
            true => delayed(oldest),
            false => oldest.to_owned(),
        };
        Self {
            epoch: delayed(epoch),
            numbers: [delayed(epoch), oldest, delayed(opens_at)].join(", "),
            words: words.to_owned(),
        }
    }
}
