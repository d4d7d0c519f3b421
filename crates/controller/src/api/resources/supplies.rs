//! What workloads are supplied with: secrets, config maps, volume mounts, registries and the
//! catalog. Nodes' certificates show here too, as secrets and mounts that are read-only.

use axum::http::StatusCode;
use jiff::Timestamp;
use selvedge_model::error::Error;
use selvedge_model::fleet::Fleet;
use selvedge_model::kinds::{
    Agent, CatalogItem, ConfigMap, Registry, Secret, SecretSpec, SecretType, VolumeMount,
    VolumeMountSpec,
};
use selvedge_model::node_plan::Credentials;
use selvedge_model::schema::check_key;
use selvedge_model::values::required;
use selvedge_plan::Facts;
use serde::Serialize;
use serde_json::Value;
use utoipa::ToSchema;
use uuid::Uuid;

use super::{Occasion, Resource, Style, View, side_by_side};
use crate::api::Answer;
use crate::core::hash;
use crate::core::reconcile::certificates::is_controllers;
use crate::core::state::records::Leaf;

#[derive(Serialize, ToSchema)]
pub struct SecretStatus {
    id: u64,
    #[schema(value_type = String, format = DateTime)]
    created_at: Timestamp,
    #[schema(value_type = String, format = DateTime)]
    updated_at: Timestamp,
}

#[derive(Serialize, ToSchema)]
pub struct ConfigMapStatus {
    /// Those of its `data`.
    keys: Vec<String>,
}

#[derive(Serialize, ToSchema)]
pub struct MountStatus {
    pub uuid: String,
    /// Grows each time the files may have changed.
    pub version: u64,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct RegistryStatus {
    /// Whether it is used without a login.
    is_public: bool,
    user_email: String,
}

#[derive(Serialize, ToSchema)]
pub struct CatalogItemStatus {
    id: u64,
}

impl Resource for Secret {
    const STYLE: Style = Style { updated: StatusCode::OK, deleted: StatusCode::OK, ..Style::USUAL };
    type Status = SecretStatus;

    fn status(&self, _: View<'_>) -> SecretStatus {
        SecretStatus {
            id: self.id,
            created_at: self.history.created_at,
            updated_at: self.history.updated_at,
        }
    }

    /// An authority's key never leaves the controller.
    fn managed(View { state, occasion, .. }: View<'_>, name: Option<&str>) -> Vec<Value> {
        let object = |name: &str| {
            let (created_at, updated_at, files) = if let Some(leaf) = state.leaves.get(name) {
                (leaf.created_at, leaf.issued_at, state.credentials(name)?)
            } else {
                let root = state.authorities.get(name)?;
                let (ca, certificate) = (root.trusted_roots().collect(), root.certificate.clone());
                (
                    root.created_at,
                    root.created_at,
                    Credentials { ca, certificate, key: String::new() },
                )
            };
            // Stable, far above the ids of stored secrets, and exact as a JavaScript number.
            let id = 1 << 48 | u64::from_str_radix(&hash(name)[..12], 16).ok()?;
            let (kind, data) = (
                Some(SecretType::Tls.as_str().into()),
                (occasion == Occasion::Read).then(|| files.to_data()),
            );
            Some(side_by_side(
                SecretSpec { name: name.into(), tenant: None, kind, data },
                SecretStatus { id, created_at, updated_at },
            ))
        };
        let authorities =
            state.authorities.iter().map(|(name, _)| name).filter(|it| !is_controllers(it));
        match name {
            Some(name) => object(name).into_iter().collect(),
            None => authorities
                .chain(state.leaves.iter().map(|(name, _)| name))
                .filter_map(object)
                .collect(),
        }
    }

    fn check_body(body: &Value, is_new: bool) -> Result<(), Error> {
        required("data", body.get("data"))?;
        if is_new {
            return required("type", body.get("type")).map(drop);
        }
        let known = ["name", "tenant", "type", "data", "id", "created_at", "updated_at"];
        let mut keys = body.as_object().into_iter().flat_map(|fields| fields.keys());
        keys.try_for_each(|key| check_key("", key, &known, false))
    }
}

impl Resource for ConfigMap {
    const STYLE: Style = Secret::STYLE;
    type Status = ConfigMapStatus;

    fn status(&self, _: View<'_>) -> ConfigMapStatus {
        ConfigMapStatus { keys: self.data.keys().cloned().collect() }
    }
}

impl Resource for VolumeMount {
    const STYLE: Style = Style {
        created: StatusCode::OK,
        updated: StatusCode::OK,
        deleted: StatusCode::ACCEPTED,
        ..Style::USUAL
    };
    type Status = MountStatus;

    fn status(&self, _: View<'_>) -> MountStatus {
        MountStatus::declared(self)
    }

    fn managed(View { state, .. }: View<'_>, name: Option<&str>) -> Vec<Value> {
        match name {
            Some(name) => state
                .leaves
                .get(name)
                .map(|leaf| certificate_mount((name, leaf)))
                .into_iter()
                .collect(),
            None => state.leaves.iter().map(certificate_mount).collect(),
        }
    }
}

impl MountStatus {
    pub fn declared(mount: &VolumeMount) -> Self {
        Self { uuid: mount.uuid.clone(), version: mount.updates + 1 }
    }

    pub fn of_certificate(name: &str, leaf: &Leaf) -> Self {
        let identity = format!("urn:selvedge:mount:{}:{name}", leaf.node);
        Self {
            uuid: Uuid::new_v5(&Uuid::NAMESPACE_URL, identity.as_bytes()).to_string(),
            version: leaf.version,
        }
    }
}

/// Those of a node's certificates, then those that it is linked to or that its workloads use.
pub fn mounts_on(view: View<'_>, agent: &Agent) -> Vec<Value> {
    let declared = view.state.fleet.mounts_on(agent).into_iter().map(|mount| view.object(mount));
    view.state.leaves_of(&agent.uuid).map(certificate_mount).chain(declared).collect()
}

fn certificate_mount((name, leaf): (&str, &Leaf)) -> Value {
    let spec =
        VolumeMountSpec { name: name.into(), secret_name: Some(name.into()), ..Default::default() };
    side_by_side(spec, MountStatus::of_certificate(name, leaf))
}

impl From<&Registry> for RegistryStatus {
    fn from(registry: &Registry) -> Self {
        Self { is_public: registry.username.is_empty(), user_email: registry.email.clone() }
    }
}

impl Resource for Registry {
    const STYLE: Style = Style { parameter: "id", ..Style::USUAL };
    type Status = RegistryStatus;

    fn status(&self, _: View<'_>) -> RegistryStatus {
        self.into()
    }

    fn listed<'a>(fleet: &'a Fleet, _: Option<&str>) -> Answer<Vec<&'a Self>> {
        Ok(by_id(fleet.registries.values().collect(), |registry| registry.id))
    }
}

impl Resource for CatalogItem {
    const STYLE: Style = Style { parameter: "id", ..Style::USUAL };
    type Status = CatalogItemStatus;

    fn status(&self, _: View<'_>) -> CatalogItemStatus {
        CatalogItemStatus { id: self.id }
    }

    fn listed<'a>(fleet: &'a Fleet, _: Option<&str>) -> Answer<Vec<&'a Self>> {
        Ok(by_id(fleet.catalog.values().collect(), |item| item.id))
    }
}

fn by_id<T>(mut all: Vec<&T>, id: fn(&T) -> u64) -> Vec<&T> {
    all.sort_by_key(|one| id(one));
    all
}
