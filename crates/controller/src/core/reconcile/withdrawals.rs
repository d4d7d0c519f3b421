//! Voids the certificates of people whose login has ended, or whose rights have shrunk.

use std::collections::BTreeSet;

use jiff::{SignedDuration, Timestamp};

use crate::core::accounts::admission::MAX_LIFETIME;
use crate::core::accounts::tokens::id_of;
use crate::core::state::State;
use crate::core::state::records::{User, Withdrawal};

/// For hubs whose clocks are behind.
const MARGIN: SignedDuration = SignedDuration::from_hours(1);

pub fn note(before: &State, after: &mut State, now: Timestamp) {
    let state = after.clone();
    let has_lost =
        |old: &User, new: &User| new.role < old.role || !old.groups().is_subset(new.groups());
    let users = state.users.changes_since(&before.users);
    let lowered =
        users.filter(|it| it.old.zip(it.new).is_some_and(|(old, new)| has_lost(old, new)));
    let lowered: BTreeSet<_> = lowered.map(|it| it.key).collect();
    let theirs = before.tokens.iter().take_while(|_| !lowered.is_empty());
    let theirs = theirs.filter(|(_, token)| lowered.contains(token.user.as_str()));
    let ended = state.tokens.changes_since(&before.tokens).filter(|it| it.new.is_none());
    let ended = ended.filter_map(|it| Some((it.key, it.old?)));
    // A certificate never outlasts its token.
    let void: Vec<_> = ended.chain(theirs).filter(|(_, token)| token.is_current(now)).collect();
    if !void.is_empty() {
        after.withdrawals.retain(|_, it| now.duration_since(it.at) < MAX_LIFETIME + MARGIN);
    }
    for (hash, _) in void {
        after.withdrawals.put(&id_of(hash), Withdrawal { version: state.version, at: now });
    }
}
