//! Voids the certificates and gateway sessions of people whose login has ended, or whose rights have shrunk.

use jiff::{SignedDuration, Timestamp};
use selvedge_model::kinds::{Grant, GrantRole};
use selvedge_model::policy::{admins_by, all_logins};
use selvedge_model::table::Term;
use selvedge_plan::Facts;

use crate::core::accounts::admission::MAX_LIFETIME;
use crate::core::accounts::tokens::id_of;
use crate::core::state::State;
use crate::core::state::records::{User, Withdrawal};

/// For hubs whose clocks are behind.
const MARGIN: SignedDuration = SignedDuration::from_hours(1);
/// Past this many ended logins of one user, one entry voids all of that user's certificates.
const MAX_OF_A_USER: usize = 8;

pub fn note(before: &State, after: &mut State, now: Timestamp) {
    let state = after.clone();
    // Only a gateway's sessions rest on the console's, which end with a logout or their password.
    let has_visitors = state.sign_in().is_some();
    let has_lost = |old: &User, new: &User| {
        new.role < old.role
            || !old.groups().is_subset(new.groups())
            || (has_visitors && old.password_hash != new.password_hash)
    };
    let logouts = state.logouts.changes_since(&before.logouts).filter(|_| has_visitors);
    let logouts = logouts.filter_map(|it| Some((it.new?.user.as_str(), Some(it.key))));
    let users = state.users.changes_since(&before.users);
    let users =
        users.filter(|it| it.old.is_some_and(|old| it.new.is_none_or(|new| has_lost(old, new))));
    let ended = state.tokens.changes_since(&before.tokens).filter(|it| it.new.is_none());
    // A certificate never outlasts its token.
    let ended = ended.filter_map(|it| {
        Some((it.old.filter(|old| old.is_current(now))?.user.as_str(), Some(it.key)))
    });
    let void: Vec<_> = ended.chain(logouts).chain(users.map(|it| (it.key, None))).collect();
    let grants = state.fleet.grants.changes_since(&before.fleet.grants);
    let grants = grants.filter(|it| it.old.is_some_and(|old| loses_admins(old, it.new)));
    let grants: Vec<_> = grants.map(|it| admins_by(it.key)).collect();
    if !void.is_empty() || !grants.is_empty() {
        after.withdrawals.retain(|_, it| now.duration_since(it.at) < MAX_LIFETIME + MARGIN);
    }
    for key in grants {
        after
            .withdrawals
            .put(&key, Withdrawal { user: key.clone(), version: state.version, at: now });
    }
    for (user, token) in void {
        let own: Vec<_> =
            after.withdrawals.keys_with(Term::Alias(user.into())).map(String::from).collect();
        let token = token.filter(|_| own.len() < MAX_OF_A_USER);
        for key in own.iter().filter(|_| token.is_none()) {
            after.withdrawals.remove(key);
        }
        let withdrawal = Withdrawal { user: user.into(), version: state.version, at: now };
        after.withdrawals.put(&token.map_or(all_logins(user), id_of), withdrawal);
    }
}

/// Whether someone whom `old` made an admin is none by `new`, or not for as long.
fn loses_admins(old: &Grant, new: Option<&Grant>) -> bool {
    let end = |grant: &Grant| grant.terms.until.unwrap_or(Timestamp::MAX);
    let keeps_them = |new: &Grant| {
        let (was, is) = (&old.terms, &new.terms);
        (new.role, &is.tenant, is.every_tenant) == (old.role, &was.tenant, was.every_tenant)
            && was.users.is_subset(&is.users)
            && was.groups.is_subset(&is.groups)
            && end(old) <= end(new)
    };
    old.role == Some(GrantRole::Admin) && !new.is_some_and(keeps_them)
}
