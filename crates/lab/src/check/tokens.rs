//! A token is greater than that of every earlier grant that it conflicts with, whatever the fault.

use std::collections::HashMap;

use super::{Rule, Verdict};
use crate::clock::Micros;
use crate::spans::{Hold, Outage};

/// Checks the holds of one name, given in order of grant.
pub(super) fn check(holds: &[&Hold], breaks: &[Outage], verdict: &mut Verdict) {
    // The greatest token so far, and the greatest exclusive one, after each hold.
    let mut greatest: Vec<(&Hold, Option<&Hold>)> = Vec::new();
    let mut seen: HashMap<u64, &Hold> = HashMap::new();
    for (index, &hold) in holds.iter().enumerate() {
        let exclusive = hold.role.is_exclusive();
        let cutoff = granted_after(hold, breaks);
        let earlier = holds[..index].partition_point(|other| other.granted <= cutoff);
        let rival = greatest[..earlier]
            .last()
            .and_then(|&(any, writer)| if exclusive { Some(any) } else { writer })
            .filter(|rival| rival.token >= hold.token);
        let twin = seen
            .insert(hold.token, hold)
            .filter(|twin| exclusive || twin.role.is_exclusive());
        if let Some(other) = rival.or(twin) {
            let detail = format!("the token of {hold} is not above that of {other}");
            verdict.report(Rule::Tokens, hold.granted, detail);
        }

        let (mut any, mut writer) = greatest.last().copied().unwrap_or((hold, None));
        if hold.token > any.token {
            any = hold;
        }
        if exclusive && writer.is_none_or(|writer| hold.token > writer.token) {
            writer = Some(hold);
        }
        greatest.push((any, writer));
    }
}

/// Any conflicting guard returned by this time was granted before `hold`.
///
/// A worker may see its grant late, after it has expired or been broken, and others
/// have had their turn. Only then does the order in which guards were returned prove nothing.
fn granted_after(hold: &Hold, breaks: &[Outage]) -> Micros {
    if hold.held_until.is_none() {
        return hold.asked;
    }
    let confirmed = hold.asked.max(hold.granted.saturating_sub(hold.ttl));
    breaks
        .iter()
        .filter(|fault| fault.hits(hold.worker) && fault.end >= confirmed)
        .map(|fault| fault.start.max(confirmed))
        .fold(hold.granted, Micros::min)
}
