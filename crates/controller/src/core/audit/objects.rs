//! Names the objects that a write changed, as users know them.

use selvedge_model::table::{Row, Table};
use serde_json::json;

use crate::core::accounts::tokens;
use crate::core::state::State;

/// One line for each, such as `Service/web created`.
pub fn changed(before: &State, after: &State) -> Vec<String> {
    let declared = after.fleet.changes_since(&before.fleet).into_iter().map(|(object, action)| {
        format!("{}/{} {}", object.kind, object.name, json!(action).as_str().unwrap_or_default())
    });
    let (old, new) = (&before.fleet.default_routers, &after.fleet.default_routers);
    let enrolments = after.enrolments.changes_since(&before.enrolments);
    let lines: Vec<_> = declared
        .chain(rows("Router", old, new, |_| "default-router".into()))
        .chain(rows("CertificateAuthority", &before.authorities, &after.authorities, str::to_owned))
        .chain(rows("Certificate", &before.orders, &after.orders, str::to_owned))
        .chain(enrolments.filter_map(|change| enrolment(before, after, change.key)))
        .chain(rows("User", &before.users, &after.users, str::to_owned))
        .chain(rows("Token", &before.tokens, &after.tokens, tokens::id_of))
        .collect();
    // Nodes' certificates follow from most changes, and are named only if they are the change.
    if lines.is_empty() {
        rows("Certificate", &before.leaves, &after.leaves, str::to_owned)
    } else {
        lines
    }
}

fn rows<T: Row>(
    kind: &str,
    before: &Table<T>,
    after: &Table<T>,
    name: fn(&str) -> String,
) -> Vec<String> {
    let lines = after.changes_since(before).map(|change| {
        let verb = match (change.old, change.new) {
            (_, None) => "deleted",
            (None, _) => "created",
            _ => "updated",
        };
        format!("{kind}/{} {verb}", name(change.key))
    });
    lines.collect()
}

fn enrolment(before: &State, after: &State, id: &str) -> Option<String> {
    let id = id.into();
    let (agent, old, new) = (after.fleet.agent(&id)?, before.enrolment(&id), after.enrolment(&id));
    let [old_invite, new_invite] =
        [&old, &new].map(|node| node.invitation.as_ref().map(|invitation| &invitation.key_hash));
    let verb = if new.revoked_at.is_some() && new.revoked_at != old.revoked_at {
        "revoked"
    } else if new.public_key != old.public_key {
        if new.public_key.is_some() { "joined" } else { "left" }
    } else if new_invite != old_invite {
        "invited"
    } else {
        return None;
    };
    Some(format!("Agent/{} {verb}", agent.name))
}
