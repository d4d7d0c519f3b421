//! Names the objects behind a write's rows, as users know them.

use selvedge_store::Write;

use crate::auth::tokens;
use crate::state::State;

/// One line for each, such as `Service/web created`.
pub fn changed(before: &State, after: &State, writes: &[Write]) -> Vec<String> {
    let rows = || {
        writes.iter().map(|write| match write {
            Write::Put(row) | Write::PutSealed(row) => (&*row.kind, &*row.name, true),
            Write::Delete { kind, name } => (&**kind, &**name, false),
        })
    };
    let line = |(kind, key, exists): (&str, &str, bool)| {
        if kind == "enrolment" {
            return enrolment(before, after, key);
        }
        let (label, existed) = look_up(before, kind, key)?;
        let name = match kind {
            "agent" => (if exists { after } else { before }).fleet.agent(&key.into())?.name.clone(),
            "token" => tokens::id_of(key),
            "default-router" => kind.into(),
            _ => key.into(),
        };
        let verb = match (existed, exists) {
            (_, false) => "deleted",
            (false, true) => "created",
            (true, true) => "updated",
        };
        Some(format!("{label}/{name} {verb}"))
    };
    // Nodes' certificates follow from most changes, and are named only if they are the change.
    let is_leaf = |(kind, _, _): &(&str, &str, bool)| *kind == "certificate";
    let lines: Vec<_> = rows().filter(|row| !is_leaf(row)).filter_map(line).collect();
    if lines.is_empty() { rows().filter(is_leaf).filter_map(line).collect() } else { lines }
}

/// What users call a kind of row, and whether `state` has this one. Absent for bookkeeping.
fn look_up(state: &State, kind: &str, key: &str) -> Option<(&'static str, bool)> {
    let fleet = &state.fleet;
    Some(match kind {
        "agent" => ("Agent", fleet.agent(&key.into()).is_some()),
        "service" => ("Service", fleet.service(key).is_some()),
        "tenant" => ("TFRTenant", fleet.tenant(key).is_some()),
        "cluster" => ("TFRCluster", fleet.cluster(key).is_some()),
        "default-router" => ("Router", fleet.agents().next().is_some()),
        "application" => ("Application", fleet.application(key).is_some()),
        "microservice" => ("Microservice", fleet.microservice(key).is_some()),
        "catalog-item" => ("CatalogItem", fleet.catalog_item(key).is_some()),
        "registry" => ("Registry", fleet.registry(key).is_some()),
        "volume-mount" => ("VolumeMount", fleet.volume_mount(key).is_some()),
        "secret" => ("Secret", state.secrets.get(key).is_some()),
        "authority" => ("CertificateAuthority", state.authorities.get(key).is_some()),
        "certificate" => ("Certificate", state.leaves.get(key).is_some()),
        "certificate-order" => ("Certificate", state.orders.get(key).is_some()),
        "user" => ("User", state.users.get(key).is_some()),
        "token" => ("Token", state.tokens.get(key).is_some()),
        _ => return None,
    })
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
