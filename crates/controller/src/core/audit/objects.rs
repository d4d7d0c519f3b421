//! Names the objects that a write changed, as users know them.

use selvedge_model::error::ObjectRef;
use selvedge_model::fleet::Fleet;
use selvedge_model::ids::TenantName;
use selvedge_model::kind::AnyObject;
use selvedge_model::kinds::Kind;
use selvedge_model::table::{Row, Table};
use serde_json::json;

use crate::core::accounts::tokens;
use crate::core::state::State;

/// One line for each, such as `Service/web created`; and for those of declared objects, which come
/// first, their namespaces.
pub fn changed(before: &State, after: &State) -> (Vec<String>, Vec<Option<TenantName>>) {
    let declared = after.fleet.changes_since(&before.fleet).into_iter();
    let declared = declared
        .map(|(object, action)| (object, json!(action).as_str().unwrap_or_default().into()));
    let enrolments = after.enrolments.changes_since(&before.enrolments);
    let enrolments = enrolments.filter_map(|change| enrolment(before, after, change.key));
    let owned = declared.chain(enrolments).chain(after.deed.clone()).map(
        |(ObjectRef { kind, name }, verb): (_, String)| {
            let namespace =
                |fleet: &Fleet| fleet.namespace_over(kind.objects()?.find(fleet, &name)?);
            (
                format!("{kind}/{name} {verb}"),
                namespace(if verb == "deleted" { &before.fleet } else { &after.fleet }),
            )
        },
    );
    let keys = after.join_keys.changes_since(&before.join_keys).map(|change| {
        let verb = match (change.old, change.new) {
            (_, None) => "revoked",
            (None, _) => "created",
            _ => "used",
        };
        let namespace = change.both().next().map(|key| key.namespace().into());
        (format!("JoinKey/{} {verb}", change.key), namespace)
    });
    let (mut lines, namespaces): (Vec<_>, _) =
        owned.chain(keys).chain(moved(before, after)).unzip();
    let (old, new) = (&before.fleet.default_routers, &after.fleet.default_routers);
    lines.extend(rows("Router", old, new, |_| "default-router".into()));
    lines.extend(rows(
        "CertificateAuthority",
        &before.authorities,
        &after.authorities,
        str::to_owned,
    ));
    lines.extend(rows("Certificate", &before.orders, &after.orders, str::to_owned));
    lines.extend(rows("User", &before.users, &after.users, str::to_owned));
    lines.extend(rows("Token", &before.tokens, &after.tokens, tokens::id_of));
    // Nodes' certificates follow from most changes, and are named only if they are the change.
    if lines.is_empty() {
        lines = rows("Certificate", &before.leaves, &after.leaves, str::to_owned);
    }
    (lines, namespaces)
}

/// The objects that were there, and have entered a set.
fn moved(before: &State, after: &State) -> Vec<(String, Option<TenantName>)> {
    let lines = after.members.changes_since(&before.members).filter_map(|change| {
        let (kind, name) = change.key.split_once('/')?;
        let object = Kind::of_word(kind)?.named(name);
        let namespace = before.fleet.namespace_over(before.fleet.object(&object)?);
        Some((format!("{} put in set {}", change.key, after.set_of(&object)?), namespace))
    });
    lines.collect()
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

fn enrolment(before: &State, after: &State, id: &str) -> Option<(ObjectRef, String)> {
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
    Some((agent.reference(), verb.into()))
}
