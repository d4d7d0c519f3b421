//! Volume mounts: those that users declare, and a read-only one for each certificate of a node.

use std::collections::BTreeSet;
use std::sync::Arc;

use axum::Json;
use axum::http::StatusCode;
use selvedge_model::documents::Documents;
use selvedge_model::fleet::{self, Kind, VolumeMountInput, WorkloadChange};
use selvedge_model::ids::NodeId;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use utoipa_axum::routes;
use uuid::Uuid;

use super::workload_json::{creating, replacing, uploaded, write};
use super::{Answer, Refusal, Routes};
use crate::app::{App, Shared};
use crate::http::extract::{Body, Name, Upload};
use crate::state::State;
use crate::state::records::Leaf;

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_volume_mounts, create_volume_mount))
        .routes(routes!(get_volume_mount, patch_volume_mount, delete_volume_mount))
        .routes(routes!(create_volume_mount_from_yaml))
        .routes(routes!(patch_volume_mount_from_yaml))
        .routes(routes!(get_volume_mount_links, link_volume_mount, unlink_volume_mount))
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct VolumeMount {
    pub uuid: String,
    pub name: String,
    /// Grows each time the files may have changed.
    pub version: u64,
    pub secret_name: String,
    config_map_name: Option<String>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct MountInput {
    /// Needed to create.
    name: Option<String>,
    secret_name: Option<String>,
    /// Refused: there are no config maps.
    config_map_name: Option<String>,
}

/// The form of an upload.
#[derive(ToSchema)]
#[schema(rename_all = "camelCase")]
#[expect(dead_code, reason = "it only describes the form in the OpenAPI document")]
struct MountForm {
    #[schema(format = Binary)]
    volume_mount: String,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct Links {
    fog_uuids: BTreeSet<NodeId>,
}

impl VolumeMount {
    /// Those of a node's certificates, then those that it is linked to or that its workloads use.
    pub fn on<'a>(state: &'a State, node: &'a NodeId) -> impl Iterator<Item = Self> {
        let declared = state.plans.mounts(node).filter_map(|name| state.fleet.volume_mount(name));
        state.leaves_of(node).map(Self::of_certificate).chain(declared.map(Self::declared))
    }

    fn of_certificate((name, leaf): (&str, &Leaf)) -> Self {
        let identity = format!("urn:selvedge:mount:{}:{name}", leaf.node);
        Self {
            uuid: Uuid::new_v5(&Uuid::NAMESPACE_URL, identity.as_bytes()).to_string(),
            name: name.into(),
            version: leaf.version,
            secret_name: name.into(),
            config_map_name: None,
        }
    }

    fn declared(mount: &fleet::VolumeMount) -> Self {
        let fleet::VolumeMount { uuid, name, secret, updates, .. } = mount.clone();
        Self { uuid, name, version: updates + 1, secret_name: secret, config_map_name: None }
    }
}

impl MountInput {
    fn put(self, name_in_path: &str) -> WorkloadChange {
        let Self { name, secret_name, config_map_name } = self;
        let name = name.unwrap_or_else(|| name_in_path.into());
        WorkloadChange::PutVolumeMount(VolumeMountInput { name, secret_name, config_map_name })
    }
}

/// Every volume mount.
#[utoipa::path(get, path = "/volumeMounts", tag = "secrets", responses((status = 200, body = [VolumeMount])))]
async fn list_volume_mounts(app: Shared) -> Answer<Json<Vec<VolumeMount>>> {
    app.read(|_, state| {
        let declared = state.fleet.volume_mounts().map(VolumeMount::declared);
        Ok(Json(declared.chain(state.leaves.iter().map(VolumeMount::of_certificate)).collect()))
    })
    .await
}

/// Lets microservices mount a secret.
#[utoipa::path(post, path = "/volumeMounts", tag = "secrets", request_body = MountInput,
    responses((status = 200, body = VolumeMount)))]
async fn create_volume_mount(
    app: Shared,
    Body(input): Body<MountInput>,
) -> Answer<Json<VolumeMount>> {
    create(&app, input.put(""), Documents::default()).await
}

/// The same, from one YAML document.
#[utoipa::path(post, path = "/volumeMounts/yaml", tag = "secrets",
    request_body(content = MountForm, content_type = "multipart/form-data"),
    responses((status = 200, body = VolumeMount)))]
async fn create_volume_mount_from_yaml(app: Shared, upload: Upload) -> Answer<Json<VolumeMount>> {
    let (change, documents) = uploaded(&app, upload, "volumeMount", Kind::VolumeMount).await?;
    create(&app, change, documents).await
}

/// One volume mount.
#[utoipa::path(get, path = "/volumeMounts/{name}", tag = "secrets", params(("name" = String, Path)),
    responses((status = 200, body = VolumeMount)))]
async fn get_volume_mount(app: Shared, Name(name): Name) -> Answer<Json<VolumeMount>> {
    find(&app.state(), &name).map(Json)
}

/// Points a volume mount at another secret.
#[utoipa::path(patch, path = "/volumeMounts/{name}", tag = "secrets", params(("name" = String, Path)),
    request_body = MountInput, responses((status = 200, body = VolumeMount)))]
async fn patch_volume_mount(
    app: Shared,
    Name(name): Name,
    Body(input): Body<MountInput>,
) -> Answer<Json<VolumeMount>> {
    update(&app, input.put(&name), Documents::default(), name).await
}

/// The same, from one YAML document.
#[utoipa::path(patch, path = "/volumeMounts/yaml/{name}", tag = "secrets", params(("name" = String, Path)),
    request_body(content = MountForm, content_type = "multipart/form-data"),
    responses((status = 200, body = VolumeMount)))]
async fn patch_volume_mount_from_yaml(
    app: Shared,
    Name(name): Name,
    upload: Upload,
) -> Answer<Json<VolumeMount>> {
    let (change, documents) = uploaded(&app, upload, "volumeMount", Kind::VolumeMount).await?;
    update(&app, change, documents, name).await
}

/// Deletes a volume mount. 409 while a microservice uses it.
#[utoipa::path(delete, path = "/volumeMounts/{name}", tag = "secrets", params(("name" = String, Path)),
    responses((status = 202)))]
async fn delete_volume_mount(app: Shared, Name(name): Name) -> Answer<StatusCode> {
    write(&app, Documents::default(), move |state| {
        require_declared(state, &name).map(|()| WorkloadChange::DeleteVolumeMount(name))
    })
    .await?;
    Ok(StatusCode::ACCEPTED)
}

/// The agents that are linked to the volume mount, or whose microservices use it.
#[utoipa::path(get, path = "/volumeMounts/{name}/link", tag = "secrets", params(("name" = String, Path)),
    responses((status = 200, body = Links)))]
async fn get_volume_mount_links(app: Shared, Name(name): Name) -> Answer<Json<Links>> {
    app.read(move |_, state| {
        find(state, &name)?;
        let nodes = state.fleet.agents().map(|agent| &agent.uuid);
        let users = nodes.filter(|node| state.plans.mounts(node).any(|mount| mount == name));
        let holder = state.leaves.get(&name).map(|leaf| &leaf.node);
        Ok(Json(Links { fog_uuids: users.chain(holder).cloned().collect() }))
    })
    .await
}

/// Lets these agents read the mount's files.
#[utoipa::path(post, path = "/volumeMounts/{name}/link", tag = "secrets", params(("name" = String, Path)),
    request_body = Links, responses((status = 200, body = VolumeMount)))]
async fn link_volume_mount(
    app: Shared,
    Name(name): Name,
    Body(links): Body<Links>,
) -> Answer<Json<VolumeMount>> {
    update(&app, links.change(&name, true), Documents::default(), name).await
}

/// Removes these links. An agent whose microservice uses the mount keeps it.
#[utoipa::path(delete, path = "/volumeMounts/{name}/link", tag = "secrets", params(("name" = String, Path)),
    request_body = Links, responses((status = 200, body = VolumeMount)))]
async fn unlink_volume_mount(
    app: Shared,
    Name(name): Name,
    Body(links): Body<Links>,
) -> Answer<Json<VolumeMount>> {
    update(&app, links.change(&name, false), Documents::default(), name).await
}

impl Links {
    fn change(&self, mount: &str, linked: bool) -> WorkloadChange {
        let agents = self.fog_uuids.iter().map(NodeId::to_string).collect();
        WorkloadChange::LinkVolumeMount(mount.into(), agents, linked)
    }
}

async fn create(
    app: &Arc<App>,
    change: WorkloadChange,
    documents: Documents,
) -> Answer<Json<VolumeMount>> {
    let name = change.object(&app.state().fleet).name;
    let state = write(app, documents, |state| creating(state, change)).await?;
    find(&state, &name).map(Json)
}

async fn update(
    app: &Arc<App>,
    change: WorkloadChange,
    documents: Documents,
    name: String,
) -> Answer<Json<VolumeMount>> {
    let in_path = name.clone();
    let state = write(app, documents, move |state| {
        require_declared(state, &in_path)?;
        replacing(state, &in_path, change)
    });
    find(&*state.await?, &name).map(Json)
}

fn require_declared(state: &State, name: &str) -> Answer<()> {
    if state.leaves.get(name).is_some() {
        return Err(Refusal::conflict(format!("the controller manages the volume mount {name}")));
    }
    find(state, name).map(drop)
}

fn find(state: &State, name: &str) -> Answer<VolumeMount> {
    let of_certificate =
        state.leaves.get(name).map(|leaf| VolumeMount::of_certificate((name, leaf)));
    let found = of_certificate.or(state.fleet.volume_mount(name).map(VolumeMount::declared));
    found.ok_or_else(|| Refusal::no_such("volume mount", name))
}
