//! Inviting a node, its joining, and its leaving.

use std::time::Duration;

use axum::Json;
use axum::http::StatusCode;
use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD};
use jiff::Timestamp;
use selvedge_model::api::{JOIN_KEY_PREFIX, ProvisionRequest, Provisioned, ProvisioningKey};
use selvedge_model::ids::{NodeId, loopback_address};
use selvedge_model::invite::Invite;
use selvedge_model::kinds::{Agent, Arch, ROUTER_CATALOG_ID};
use selvedge_model::table::Term;
use selvedge_model::way::Entrances;
use utoipa_axum::routes;

use super::{Answer, Refusal, Routes, find_agent};
use crate::api::app::{App, Shared};
use crate::api::auth::agents::{Node, generate_key};
use crate::api::auth::users::Caller;
use crate::api::http::extract::{Body, Name};
use crate::core::audit::Author;
use crate::core::join_keys::JoinKey;
use crate::core::state::State;
use crate::core::state::records::{Invitation, UserRole};
use crate::core::{hash, random};

const INVITE_LIFETIME: Duration = Duration::from_secs(20 * 60);

pub fn user_routes() -> Routes {
    Routes::new().routes(routes!(invite_agent))
}

pub fn public_routes() -> Routes {
    Routes::new().routes(routes!(provision))
}

pub fn agent_routes() -> Routes {
    Routes::new().routes(routes!(deprovision)).routes(routes!(confirm_deletion))
}

/// Makes a key that lets one machine join as this agent within 20 minutes. It replaces any earlier one.
#[utoipa::path(get, path = "/iofog/{agent}/provisioning-key", tag = "agents",
    params(("agent" = String, Path, description = "A uuid or a name")),
    responses((status = 201, body = ProvisioningKey)))]
async fn invite_agent(
    app: Shared,
    caller: axum::Extension<Caller>,
    Name(agent): Name,
) -> Answer<(StatusCode, Json<ProvisioningKey>)> {
    let listener = app.urls.listener.clone();
    let written = app.write(move |state| {
        let agent = caller.node(state, &agent)?.clone();
        agent.unless_hub_pod("gets its identity from the controller, and needs no invite")?;
        let entrances = Entrances {
            shared_ports: state.fleet.entrances(Some(&agent)),
            local: agent.shared_port().and(Some(listener)),
        };
        let Agent { uuid: id, host, .. } = agent;
        let key = format!("{id}.{}", hex::encode(random::<16>()?));
        let mut enrolment = state.enrolment(&id);
        let expires_at =
            caller.limit(state, Some(Timestamp::now() + INVITE_LIFETIME))?.unwrap_or_default();
        let (user, token) = (Some(caller.user.clone()), caller.token().map(String::from));
        enrolment.invitation = Some(Invitation { key_hash: hash(&key), expires_at, user, token });
        state.enrolments.put(id.as_str(), enrolment);
        Ok((key, host, entrances, expires_at))
    });
    let (key, host, entrances, expires_at) = written.await?.value;
    let invite = invite_with(&app, key, entrances);
    let warning = host.and_then(|host| out_of_reach(&invite.url, &host));
    let root = app.api_tls.root();
    let body = ProvisioningKey {
        expiration_time: expires_at.as_millisecond(),
        ca_cert: root.map(|root| BASE64_STANDARD.encode(&root.pem)).unwrap_or_default(),
        invite: invite.token(),
        key: invite.key,
        warning,
    };
    Ok((StatusCode::CREATED, Json(body)))
}

/// The key, with what a machine needs to find the controller and to trust it.
pub(super) fn invite_with(app: &App, key: String, entrances: Entrances) -> Invite {
    let (url, others) = app.urls.for_invite(&app.state());
    let ca_fingerprint = app.api_tls.root().map(|root| root.fingerprint.clone());
    Invite { url, others, entrances, ca_fingerprint, key }
}

pub(super) fn out_of_reach(url: &str, node_host: &str) -> Option<String> {
    loopback_address(url::Url::parse(url).ok()?.host_str()?)?;
    loopback_address(node_host).is_none().then(|| {
        format!(
            "the token names {url}, which only the controller's machine can reach; for other \
             machines, start the controller with --public-url"
        )
    })
}

/// Trades an invite's key or a join key for the agent's own. Joining again retires all of its earlier keys.
#[utoipa::path(post, path = "/agent/provision", tag = "agent protocol", request_body = ProvisionRequest,
    responses((status = 200, body = Provisioned)))]
async fn provision(
    app: Shared,
    author: Author,
    Body(mut request): Body<ProvisionRequest>,
) -> Answer<Json<Provisioned>> {
    request.key = request.key.trim().into();
    let (public_key, private_key) = match request.public_key.clone() {
        Some(own) if BASE64_URL_SAFE_NO_PAD.decode(&own).is_ok_and(|it| it.len() == 32) => {
            (own, String::new())
        }
        Some(_) => return Err(Refusal::invalid("publicKey: is not the x of an Ed25519 JWK")),
        None => {
            let key = generate_key()?;
            (key.x.clone(), key.encoded())
        }
    };
    let state = app.state();
    let namespace = state.fleet.environment().namespace.clone();
    if let Some(uuid) = joined_already(&state, &request) {
        return Ok(Json(Provisioned { uuid, private_key, namespace }));
    }
    // Asked first without the write lock, so that strangers cannot fill the queue of writes.
    let by_join_key = request.key.starts_with(JOIN_KEY_PREFIX);
    let name = match by_join_key {
        true => admitted(&state, &request)?.1,
        false => state.fleet.name_of(&invited(&state, &request.key)?).to_owned(),
    };
    drop(state);
    let written = app.write(move |state| {
        let id = match joined_already(state, &request) {
            Some(id) => return Ok(id),
            None if by_join_key => use_join_key(state, &request)?,
            None => invited(state, &request.key)?,
        };
        let mut enrolment = state.enrolment(&id);
        if enrolment.public_key.is_some() || has_keys_from_before_the_epoch(state, &id) {
            state.retire_keys(&id);
        }
        enrolment.invitation = None;
        enrolment.revoked_at = None;
        enrolment.public_key = Some(public_key);
        enrolment.joined_at = Some(Timestamp::now());
        enrolment.joined_by = Some(hash(&request.key));
        enrolment.detected_arch_id = request.arch_id.filter(|id| *id != Arch::Auto.id());
        enrolment.acknowledged = Timestamp::UNIX_EPOCH;
        state.enrolments.put(id.as_str(), enrolment);
        correct_declaration(state, &id, request)?;
        Ok(id)
    });
    let uuid = author.agent(&name).behind(written).await?.value;
    tracing::info!(agent = name, "agent joined");
    Ok(Json(Provisioned { uuid, private_key, namespace }))
}

/// The node that this very request has made. The answer is of use only with the private key, which
/// has never left the machine.
fn joined_already(state: &State, request: &ProvisionRequest) -> Option<NodeId> {
    let of_invite = request.key.split_once('.').map(|(id, _)| id);
    let agent = state.fleet.agents.find(of_invite.or(request.name.as_deref())?)?;
    let enrolment = state.enrolments.get(agent.uuid.as_str())?;
    let is_same = enrolment.public_key.as_ref() == Some(request.public_key.as_ref()?)
        && enrolment.joined_by == Some(hash(&request.key));
    is_same.then(|| agent.uuid.clone())
}

/// The join key, and the name of the new node.
fn admitted(state: &State, request: &ProvisionRequest) -> Answer<(JoinKey, String)> {
    let key = state.join_keys.with(Term::Alias(hash(&request.key).into())).next();
    let key = key.ok_or_else(|| {
        Refusal::not_found(
            "the join key is unknown or revoked; `selvedge join-key create` makes another",
        )
    })?;
    let name = request.name.clone().ok_or_else(|| {
        Refusal::invalid("name: is required with a join key; upgrade selvedge on this machine")
    })?;
    key.admits(state, &name, Timestamp::now())?;
    Ok((key.clone(), name))
}

fn use_join_key(state: &mut State, request: &ProvisionRequest) -> Answer<NodeId> {
    let (key, name) = admitted(state, request)?;
    let (id, _) = key.declare(state, &name, Timestamp::now()).map_err(|mut error| {
        tracing::warn!(key = key.full_name(), agent = name, %error, "a join key's node is refused");
        // A suggestion may name an object that is none of this machine's business.
        error.message.truncate(error.message.find("; did you mean").unwrap_or(usize::MAX));
        error
    })?;
    state.join_keys.put(&key.full_name(), JoinKey { used: key.used + 1, ..key });
    Ok(id)
}

/// The node gives up its keys. The agent stays declared, ready for a new invite.
#[utoipa::path(post, path = "/agent/deprovision", tag = "agent protocol", responses((status = 204)))]
async fn deprovision(app: Shared, node: Node) -> Answer<StatusCode> {
    node.write(&app, move |state, node| {
        let mut enrolment = state.enrolment(&node.id);
        enrolment.public_key = None;
        state.enrolments.put(node.id.as_str(), enrolment);
        state.retire_keys(&node.id);
        Ok(())
    })
    .await?;
    Ok(StatusCode::NO_CONTENT)
}

/// The same as deprovisioning. Only a user can delete an agent's declaration.
#[utoipa::path(delete, path = "/agent/delete-node", tag = "agent protocol", responses((status = 204)))]
async fn confirm_deletion(app: Shared, node: Node) -> Answer<StatusCode> {
    deprovision(app, node).await
}

/// A key starts with its agent's uuid.
fn invited(state: &State, key: &str) -> Answer<NodeId> {
    let id = key.split_once('.').map_or("", |(id, _)| id);
    let invitation = state.enrolments.get(id).and_then(|node| node.invitation.as_ref());
    match invitation.filter(|invitation| invitation.key_hash == hash(key)) {
        Some(invitation) if invitation.expires_at <= Timestamp::now() => {
            Err(Refusal::invalid("the invite has expired; run `selvedge invite` again"))
        }
        Some(invitation) if has_lost_its_maker(state, id, invitation) => Err(Refusal::invalid(
            "the token or user that made the invite has lost its rights; run `selvedge invite` again",
        )),
        Some(_) => Ok(id.into()),
        None => Err(Refusal::not_found(
            "the invite is unknown, used, or replaced by a newer one; run `selvedge invite` again",
        )),
    }
}

fn has_lost_its_maker(
    state: &State,
    node: &str,
    Invitation { user, token, .. }: &Invitation,
) -> bool {
    let is_admin = |name: &String| {
        let rights = state.rights(name, None, Timestamp::now()).zip(state.fleet.agents.get(node));
        rights.is_some_and(|(rights, agent)| rights.over(&state.fleet, agent) == UserRole::Admin)
    };
    !user.iter().all(is_admin)
        || token.as_ref().is_some_and(|hash| state.tokens.get(hash).is_none())
}

/// A machine may hold those by a join that a restore has erased.
fn has_keys_from_before_the_epoch(state: &State, id: &NodeId) -> bool {
    state.leaves_of(id).any(|(_, leaf)| leaf.epoch < state.version.epoch)
}

/// Changes the fleet, and so replans it, only if the node contradicts what was declared.
fn correct_declaration(state: &mut State, id: &NodeId, request: ProvisionRequest) -> Answer<()> {
    let agent = find_agent(state, id.as_str())?;
    let arch = match request.arch_id.map(|id| Arch::from_id(id.into())) {
        Some(None) => return Err(Refusal::invalid("type: is not an archId from 0 to 4")),
        arch => arch.flatten(),
    };
    let arch =
        arch.filter(|arch| ![Arch::Auto, agent.arch].contains(arch) && agent.arch != Arch::Auto);
    let engine = request
        .engine
        .filter(|engine| !["", agent.container_engine.as_str()].contains(&engine.as_str()));
    // A router's container comes with its registry's password, and with the rights of the engine.
    let registry = state
        .fleet
        .catalog_item(ROUTER_CATALOG_ID)
        .and_then(|it| state.fleet.registry(it.registry));
    let may_choose = agent.tenant.is_none() && registry.is_none_or(|it| it.username.is_empty());
    let engine = engine.filter(|_| may_choose);
    if arch.is_some() || engine.is_some() {
        let patch = serde_json::json!({"archId": arch.map(Arch::id), "containerEngine": engine});
        state.change(false, |draft| draft.patch::<Agent>(id.as_str(), patch).map(drop))?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::core::state::records::Enrolment;

    #[test]
    fn an_invite_ends_at_its_time() {
        let mut state = State::default();
        let mut try_with = |expires_at| {
            let invitation = Some(Invitation {
                key_hash: hash("node.key"),
                expires_at,
                user: None,
                token: None,
            });
            state.enrolments.put("node", Enrolment { invitation, ..Enrolment::default() });
            invited(&state, "node.key").map_err(|refusal| refusal.to_string())
        };
        assert_eq!(try_with(Timestamp::now() + INVITE_LIFETIME), Ok("node".into()));
        assert!(try_with(Timestamp::now()).unwrap_err().contains("expired"));
    }
}
