//! Volume mounts: one for each certificate of a node, backed by the secret of the same name.

use axum::Json;
use selvedge_model::ids::NodeId;
use serde::Serialize;
use utoipa::ToSchema;
use utoipa_axum::routes;
use uuid::Uuid;

use super::{Answer, Refusal, Routes};
use crate::app::Shared;
use crate::http::extract::Name;
use crate::state::State;
use crate::state::records::Leaf;

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_volume_mounts))
        .routes(routes!(get_volume_mount))
        .routes(routes!(get_volume_mount_links))
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct VolumeMount {
    pub uuid: String,
    pub name: String,
    /// Grows each time the certificate is issued.
    pub version: u64,
    secret_name: String,
    config_map_name: Option<String>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct Links {
    fog_uuids: Vec<NodeId>,
}

impl VolumeMount {
    pub fn of((name, leaf): (&str, &Leaf)) -> Self {
        let identity = format!("urn:selvedge:mount:{}:{name}", leaf.node);
        Self {
            uuid: Uuid::new_v5(&Uuid::NAMESPACE_URL, identity.as_bytes()).to_string(),
            name: name.into(),
            version: leaf.version,
            secret_name: name.into(),
            config_map_name: None,
        }
    }
}

/// Every volume mount.
#[utoipa::path(get, path = "/volumeMounts", tag = "secrets", responses((status = 200, body = [VolumeMount])))]
async fn list_volume_mounts(app: Shared) -> Answer<Json<Vec<VolumeMount>>> {
    app.read(|_, state| Ok(Json(state.leaves.iter().map(VolumeMount::of).collect()))).await
}

/// One volume mount.
#[utoipa::path(get, path = "/volumeMounts/{name}", tag = "secrets", params(("name" = String, Path)),
    responses((status = 200, body = VolumeMount)))]
async fn get_volume_mount(app: Shared, Name(name): Name) -> Answer<Json<VolumeMount>> {
    Ok(Json(VolumeMount::of((&name, find(&app.state(), &name)?))))
}

/// The agents that have the volume mount.
#[utoipa::path(get, path = "/volumeMounts/{name}/link", tag = "secrets", params(("name" = String, Path)),
    responses((status = 200, body = Links)))]
async fn get_volume_mount_links(app: Shared, Name(name): Name) -> Answer<Json<Links>> {
    Ok(Json(Links { fog_uuids: vec![find(&app.state(), &name)?.node.clone()] }))
}

fn find<'a>(state: &'a State, name: &str) -> Answer<&'a Leaf> {
    state.leaves.get(name).ok_or_else(|| Refusal::no_such("volume mount", name))
}
