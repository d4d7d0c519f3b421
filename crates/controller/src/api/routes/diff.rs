//! What a dry run would change, as documents.

use selvedge_model::api::{Action, Difference, UserRole};
use selvedge_model::documents::{compared, pruned, stored_spec};
use selvedge_model::error::ObjectRef;
use selvedge_model::kinds::Kind;
use serde_json::{Value, json};

use super::Answer;
use crate::api::auth::needs;
use crate::core::accounts::rights::Rights;
use crate::core::ledger::Written;
use crate::core::state::{Report, State};

/// A change that no document shows, such as a rebuild, is left out.
pub fn differences(written: &Written<Report>, rights: &Rights) -> Answer<Vec<Difference>> {
    let states = [&*written.before, &*written.after];
    let mut differences = Vec::new();
    for change in written.value.changes.iter().filter(|it| it.action != Action::Unchanged) {
        let Some(object) = Kind::of_word(&change.kind).map(|it| it.named(&change.name)) else {
            continue;
        };
        let [old, new] = states.map(|state| spec(state, &object, rights));
        let owner = states.iter().find_map(|it| it.fleet.object(&object)?.owner());
        let mut texts = compared(&object, owner, [old?, new?])?;
        for (text, state) in texts.iter_mut().zip(states).filter(|(text, _)| !text.is_empty()) {
            state
                .set_of(&object)
                .into_iter()
                .for_each(|it| text.insert_str(0, &format!("# set: {it}\n")));
        }
        let [before, after] = texts;
        if before != after {
            let (kind, name) = (change.kind.clone(), change.name.clone());
            differences.push(Difference { kind, name, before, after });
        }
    }
    Ok(differences)
}

fn spec(state: &State, object: &ObjectRef, rights: &Rights) -> Answer<Value> {
    let fleet = &state.fleet;
    Ok(match object.kind {
        Kind::Certificate => pruned(json!(state.orders.get(&object.name))),
        Kind::CertificateAuthority => json!(state.authorities.get(&object.name).map(|it| {
            json!({"type": if it.imported { "direct" } else { "self-signed" }, "generation": it.generation})
        })),
        // A viewer's dry run can prune what a viewer may not read.
        kind => match fleet.object(object) {
            Some(found) if !needs::is_plain(kind) && rights.over(fleet, found) < UserRole::Admin => {
                json!({})
            }
            _ => stored_spec(fleet, object)?,
        },
    })
}
