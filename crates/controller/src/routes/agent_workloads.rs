//! What ioFog's own agent asks for in order to run containers: microservices, mounts, registries.

use std::collections::BTreeSet;

use axum::Json;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use jiff::Timestamp;
use selvedge_model::fleet::{
    ContainerSpec, EnvironmentVariable, LOCAL_REGISTRY, Microservice, Protocol, ROUTER_CATALOG_ID,
    VolumeMapping, image_for,
};
use selvedge_model::workload;
use selvedge_plan::router_uuid;
use serde::Serialize;
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::agent_iofog::progress;
use super::catalog::{Registries, RegistryObject};
use super::system::{ServiceAccount, router_of, router_service_account};
use super::volume_mounts::VolumeMount;
use super::{Answer, Routes, find_agent};
use crate::app::Shared;
use crate::auth::agents::Node;
use crate::state::State;
use crate::state::records::Part;
use crate::state::secrets::{Data, encode_credentials};

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_own_microservices))
        .routes(routes!(list_own_volume_mounts))
        .routes(routes!(list_own_registries))
}

#[derive(Serialize, ToSchema)]
struct Workloads {
    microservices: Vec<Workload>,
}

#[derive(Default, Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct Workload {
    uuid: String,
    name: String,
    application: String,
    image_id: String,
    registry_id: u64,
    config: String,
    /// True until the change that calls for it has been acknowledged.
    rebuild: bool,
    host_network_mode: bool,
    is_privileged: bool,
    port_mappings: Vec<WorkloadPort>,
    volume_mappings: Vec<VolumeMapping>,
    env: Vec<EnvironmentVariable>,
    entrypoint: Vec<String>,
    cmd: Vec<String>,
    run_as_user: Option<String>,
    cap_add: Vec<String>,
    cap_drop: Vec<String>,
    /// Each is `NAME:ADDRESS`.
    extra_hosts: Vec<String>,
    delete: bool,
    delete_with_cleanup: bool,
    schedule: u8,
    is_router: bool,
    is_nats: bool,
    is_controller: bool,
    service_account: Option<ServiceAccount>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct WorkloadPort {
    port_internal: u16,
    port_external: u16,
    is_udp: bool,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct Mounts {
    volume_mounts: Vec<Mount>,
}

#[derive(Serialize, ToSchema)]
struct Mount {
    uuid: String,
    name: String,
    version: u64,
    #[serde(rename = "type")]
    kind: &'static str,
    /// Each file in base64.
    #[schema(value_type = std::collections::BTreeMap<String, String>)]
    data: Data,
}

impl Workload {
    fn of_container(container: ContainerSpec) -> Self {
        let ports = container.ports.iter().map(|port| WorkloadPort {
            port_internal: port.internal,
            port_external: port.external,
            is_udp: port.protocol == Protocol::Udp,
        });
        Self {
            host_network_mode: container.host_network_mode,
            is_privileged: container.is_privileged,
            port_mappings: ports.collect(),
            volume_mappings: container.volume_mappings,
            env: container.env,
            entrypoint: container.entrypoint,
            cmd: container.cmd,
            run_as_user: container.run_as_user,
            cap_add: container.cap_add,
            cap_drop: container.cap_drop,
            ..Self::default()
        }
    }

    /// `planned` has the image, the secrets and the hosts resolved.
    fn of_microservice(
        state: &State,
        declared: &Microservice,
        planned: workload::Workload,
    ) -> Self {
        let acknowledged = state.enrolment(&declared.node).acknowledged;
        let hosts =
            planned.extra_hosts.iter().map(|host| format!("{}:{}", host.name, host.address));
        Self {
            uuid: planned.id,
            name: planned.name,
            application: planned.application,
            image_id: planned.image,
            registry_id: state.fleet.images_of(declared).1,
            config: declared.config.clone(),
            rebuild: declared
                .rebuild_asked_at
                .is_some_and(|at| at.as_millisecond() > acknowledged.as_millisecond()),
            env: planned
                .env
                .iter()
                .map(|(key, value)| EnvironmentVariable::plain(key, &value.0))
                .collect(),
            extra_hosts: hosts.collect(),
            schedule: declared.schedule,
            ..Self::of_container(declared.container.clone())
        }
    }
}

/// What the caller is to run: its router, and its active microservices that have an image for it.
#[utoipa::path(get, path = "/agent/microservices", tag = "agent protocol", responses((status = 200, body = Workloads)))]
async fn list_own_microservices(app: Shared, node: Node) -> Answer<Json<Workloads>> {
    let state = app.state();
    node.confirm(&state)?;
    let agent = find_agent(&state, node.id.as_str())?;
    let (stamp, acknowledged) = progress(&state, &node)?;
    let has_started = acknowledged != Timestamp::UNIX_EPOCH;
    let arch = state.detected_arch(node.id.as_str()).unwrap_or(agent.arch);
    let item = state.fleet.catalog_item_by_id(ROUTER_CATALOG_ID);
    let router = router_of(&state, agent).zip(item).map(|(router, item)| Workload {
        uuid: router_uuid(agent),
        name: router.name,
        application: router.application,
        image_id: image_for(&item.images, arch).unwrap_or_default().into(),
        registry_id: item.registry,
        config: router.config,
        rebuild: has_started && stamp.changed_after(Part::RouterContainer, acknowledged),
        schedule: router.schedule,
        is_router: true,
        service_account: Some(router_service_account()),
        ..Workload::of_container(router.container)
    });
    let runnable = planned(&state, &node).filter(|(_, one)| !one.stopped && !one.image.is_empty());
    let others = runnable.map(|(declared, one)| Workload::of_microservice(&state, declared, one));
    Ok(Json(Workloads { microservices: router.into_iter().chain(others).collect() }))
}

/// The caller's certificates and keys, and the files of its other volume mounts.
#[utoipa::path(get, path = "/agent/volumeMounts", tag = "agent protocol", responses((status = 200, body = Mounts)))]
async fn list_own_volume_mounts(app: Shared, node: Node) -> Answer<Json<Mounts>> {
    let state = app.state();
    node.confirm(&state)?;
    let mounts = VolumeMount::on(&state, &node.id).filter_map(|mount| {
        let VolumeMount { uuid, name, version, secret_name, .. } = mount;
        let data = match state.leaves.get(&name) {
            Some(leaf) => encode_credentials(&state.credentials(leaf)?),
            None => (state.secret_files(&secret_name)?.into_iter())
                .map(|(file, content)| (file, BASE64_STANDARD.encode(content.0)))
                .collect(),
        };
        Some(Mount { uuid, name, version, kind: "secret", data })
    });
    Ok(Json(Mounts { volume_mounts: mounts.collect() }))
}

/// The registries that the caller's microservices name. Only those that it pulls from have passwords.
#[utoipa::path(get, path = "/agent/registries", tag = "agent protocol", responses((status = 200, body = Registries)))]
async fn list_own_registries(app: Shared, node: Node) -> Answer<Json<Registries>> {
    let state = app.state();
    node.confirm(&state)?;
    // The plan has a login only beside an image that is pulled with it.
    let logs_in =
        |one: &workload::Workload| !(one.image.is_empty() || one.registry.server.is_empty());
    let router = state.plans.without_credentials(&node.id).and_then(|plan| plan.workloads.router);
    let router = router.filter(logs_in).and(state.fleet.catalog_item_by_id(ROUTER_CATALOG_ID));
    let used = planned(&state, &node).filter(|(_, one)| logs_in(one));
    let used = used.map(|(declared, _)| state.fleet.images_of(declared).1);
    let used: BTreeSet<_> = used.chain(router.map(|item| item.registry)).collect();
    let named = planned(&state, &node).map(|(declared, _)| state.fleet.images_of(declared).1);
    let of_router = state.fleet.catalog_item_by_id(ROUTER_CATALOG_ID).map(|item| item.registry);
    let named: BTreeSet<_> = named.chain(of_router).collect();
    let known =
        state.fleet.registries().filter(|one| one.id <= LOCAL_REGISTRY || named.contains(&one.id));
    let registries = known.map(|registry| {
        let mut object = RegistryObject::from(registry);
        object.password = used.contains(&registry.id).then(|| registry.password.0.clone());
        object
    });
    Ok(Json(Registries { registries: registries.collect() }))
}

fn planned<'a>(
    state: &'a State,
    node: &Node,
) -> impl Iterator<Item = (&'a Microservice, workload::Workload)> + use<'a> {
    let plan = state.plans.without_credentials(&node.id);
    plan.into_iter().flat_map(|plan| plan.workloads.workloads).filter_map(|workload| {
        let key = selvedge_model::fleet::microservice_key(&workload.application, &workload.name);
        Some((state.fleet.microservice(&key)?, workload))
    })
}
