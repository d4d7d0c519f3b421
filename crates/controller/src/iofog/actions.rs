//! What is done to an object beside declaring it.

use std::collections::BTreeSet;

use axum::Json;
use axum::http::StatusCode;
use selvedge_model::error::{Error, ErrorKind};
use selvedge_model::ids::NodeId;
use selvedge_model::kinds::{Microservice, Service, VolumeMount};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::{Answer, Routes, find_agent};
use crate::api::app::Shared;
use crate::api::http::extract::{Body, Name};
use crate::api::resources::handlers::{Selection, read};
use crate::core::cluster::ProvisioningStatus;
use crate::core::ledger::Mode;

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(reconcile_agent))
        .routes(routes!(reconcile_service))
        .routes(routes!(start_microservice))
        .routes(routes!(stop_microservice))
        .routes(routes!(rebuild_microservice))
        .routes(routes!(get_volume_mount_links, link_volume_mount, unlink_volume_mount))
}

#[derive(Serialize, ToSchema)]
struct AgentId {
    uuid: NodeId,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct Links {
    fog_uuids: BTreeSet<NodeId>,
}

/// Confirms that the agent exists. Each write reconciles before it is stored, so none is ever owed.
#[utoipa::path(post, path = "/iofog/{agent}/reconcile", tag = "Agent", params(("agent" = String, Path)),
    responses((status = 200, body = AgentId)))]
async fn reconcile_agent(app: Shared, Name(agent): Name) -> Answer<Json<AgentId>> {
    Ok(Json(AgentId { uuid: find_agent(&app.state(), &agent)?.uuid.clone() }))
}

/// Returns the Service. One that has failed on Kubernetes is `pending` again.
#[utoipa::path(post, path = "/services/{service}/reconcile", tag = "Service", params(("service" = String, Path), ("tenant" = Option<String>, Query)),
    responses((status = 200, body = Object)))]
async fn reconcile_service(app: Shared, name: Name, selection: Selection) -> Answer<Json<Value>> {
    let address = selection.existing::<Service>(&app.state(), &name.0)?;
    if app
        .state()
        .provisions
        .get(&address)
        .is_some_and(|it| it.status == ProvisioningStatus::Failed)
    {
        app.write(move |state| Ok(state.provisions.remove(&address))).await?;
    }
    read::<Service>(app, name, selection).await
}

/// Lets a stopped microservice run, while its application is activated.
#[utoipa::path(patch, path = "/microservices/{uuid}/start", tag = "Microservice", params(("uuid" = String, Path), ("tenant" = Option<String>, Query)),
    responses((status = 204)))]
async fn start_microservice(app: Shared, name: Name, selection: Selection) -> Answer<StatusCode> {
    edit(app, name, selection, |microservice| microservice.stopped = false).await
}

/// Stops a microservice until it is started. Applying its document does not start it.
#[utoipa::path(patch, path = "/microservices/{uuid}/stop", tag = "Microservice", params(("uuid" = String, Path), ("tenant" = Option<String>, Query)),
    responses((status = 204)))]
async fn stop_microservice(app: Shared, name: Name, selection: Selection) -> Answer<StatusCode> {
    edit(app, name, selection, |microservice| microservice.stopped = true).await
}

/// Pulls the image again and replaces the container.
#[utoipa::path(patch, path = "/microservices/{uuid}/rebuild", tag = "Microservice", params(("uuid" = String, Path), ("tenant" = Option<String>, Query)),
    responses((status = 204)))]
async fn rebuild_microservice(app: Shared, name: Name, selection: Selection) -> Answer<StatusCode> {
    edit(app, name, selection, |microservice| microservice.rebuilds += 1).await
}

/// The agents that are linked to the volume mount, or whose microservices use it.
#[utoipa::path(get, path = "/volumeMounts/{name}/link", tag = "VolumeMount", params(("name" = String, Path), ("tenant" = Option<String>, Query)),
    responses((status = 200, body = Links)))]
async fn get_volume_mount_links(
    app: Shared,
    Name(name): Name,
    selection: Selection,
) -> Answer<Json<Links>> {
    let state = app.read_as(&selection.caller, |_, state| Ok(state.clone())).await?;
    if let Some(leaf) = state.leaves.get(&name) {
        return Ok(Json(Links { fog_uuids: [leaf.node.clone()].into() }));
    }
    let key = selection.existing::<VolumeMount>(&state, &name)?;
    let linked = state.fleet.volume_mounts.get(&key).into_iter().flat_map(|mount| &mount.linked);
    let users = state.fleet.users::<Microservice>(selvedge_model::kinds::Kind::VolumeMount, &key);
    Ok(Json(Links { fog_uuids: linked.chain(users.map(|it| &it.node)).cloned().collect() }))
}

/// Lets these agents read the mount's files.
#[utoipa::path(post, path = "/volumeMounts/{name}/link", tag = "VolumeMount", params(("name" = String, Path), ("tenant" = Option<String>, Query)),
    request_body = Links, responses((status = 200, body = Object)))]
async fn link_volume_mount(
    app: Shared,
    name: Name,
    selection: Selection,
    Body(links): Body<Links>,
) -> Answer<Json<Value>> {
    link(&app, selection.clone(), name.0.clone(), links, true).await?;
    read::<VolumeMount>(app, name, selection).await
}

/// Removes these links. An agent whose microservice uses the mount keeps it.
#[utoipa::path(delete, path = "/volumeMounts/{name}/link", tag = "VolumeMount", params(("name" = String, Path), ("tenant" = Option<String>, Query)),
    request_body = Links, responses((status = 200, body = Object)))]
async fn unlink_volume_mount(
    app: Shared,
    name: Name,
    selection: Selection,
    Body(links): Body<Links>,
) -> Answer<Json<Value>> {
    link(&app, selection.clone(), name.0.clone(), links, false).await?;
    read::<VolumeMount>(app, name, selection).await
}

async fn edit(
    app: Shared,
    Name(name): Name,
    selection: Selection,
    edit: fn(&mut Microservice),
) -> Answer<StatusCode> {
    let caller = selection.caller.clone();
    let written = app.write_as(&caller, Mode::Commit, move |state| {
        let key = selection.existing::<Microservice>(state, &name)?;
        Ok(state.change(false, |draft| draft.edit(&key, edit))?)
    });
    written.await.map(|_| StatusCode::NO_CONTENT)
}

async fn link(
    app: &Shared,
    selection: Selection,
    name: String,
    links: Links,
    is_linked: bool,
) -> Answer<()> {
    let caller = selection.caller.clone();
    let written = app.write_as(&caller, Mode::Commit, move |state| {
        let key = selection.existing::<VolumeMount>(state, &name)?;
        Ok(state.change(false, |draft| {
            let nodes =
                links.fog_uuids.iter().map(|node| draft.agent_id("fogUuids", node.as_str()));
            let nodes: BTreeSet<_> = nodes
                .collect::<Result<_, _>>()
                .map_err(|it| Error { kind: ErrorKind::NotFound, ..it })?;
            draft.edit(&key, |mount: &mut VolumeMount| {
                mount.linked =
                    if is_linked { &mount.linked | &nodes } else { &mount.linked - &nodes };
            })
        })?)
    });
    written.await.map(drop)
}
