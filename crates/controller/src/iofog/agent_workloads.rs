//! What ioFog's own agent asks for in order to run containers: microservices, mounts, registries.

use std::collections::BTreeSet;

use axum::Json;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use jiff::Timestamp;
use selvedge_model::kind::Object;
use selvedge_model::kinds::{
    Agent, ContainerSpec, EnvironmentVariable, LOCAL_REGISTRY, Microservice, MountSource, Protocol,
    ROUTER_CATALOG_ID, RegistrySpec, SecretData, VolumeMapping, image_for,
};
use selvedge_model::workload;
use selvedge_plan::{Facts, ROUTER_NAME, router_container, router_uuid, system_application};
use serde::Serialize;
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::agent_config::progress;
use super::system::{ServiceAccount, router_config, router_service_account};
use super::{Answer, Routes, find_agent};
use crate::api::app::Shared;
use crate::api::auth::agents::Node;
use crate::api::resources::supplies::{MountStatus, RegistryStatus};
use crate::core::state::State;
use crate::core::state::records::Flag;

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
    cdi_devices: Vec<String>,
    runtime: Option<String>,
    ipc_mode: Option<String>,
    pid_mode: Option<String>,
    cpu_set_cpus: Option<String>,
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
    #[serde(flatten)]
    status: MountStatus,
    name: String,
    #[serde(rename = "type")]
    kind: &'static str,
    /// Each file in base64.
    #[schema(value_type = std::collections::BTreeMap<String, String>)]
    data: SecretData,
}

#[derive(Serialize, ToSchema)]
struct Registries {
    registries: Vec<OwnRegistry>,
}

#[derive(Serialize, ToSchema)]
struct OwnRegistry {
    #[serde(flatten)]
    spec: RegistrySpec,
    #[serde(flatten)]
    status: RegistryStatus,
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
            cdi_devices: container.cdi_devices,
            runtime: container.runtime,
            ipc_mode: container.ipc_mode,
            pid_mode: container.pid_mode,
            cpu_set_cpus: container.cpu_set_cpus,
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
        let asked =
            state.stamps.get(declared.node.as_str()).and_then(|it| it.rebuilds.get(&declared.uuid));
        let hosts =
            planned.extra_hosts.iter().map(|host| format!("{}:{}", host.name, host.address));
        Self {
            uuid: planned.id,
            name: planned.name,
            application: planned.application,
            image_id: planned.image,
            registry_id: state.fleet.images_of(declared).1,
            config: declared.config.clone(),
            rebuild: asked.is_some_and(|at| *at > acknowledged),
            env: planned
                .env
                .iter()
                .map(|(key, value)| EnvironmentVariable::plain(key, &value.0))
                .collect(),
            extra_hosts: hosts.collect(),
            schedule: declared.schedule,
            run_as_user: planned.user,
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
    let arch = state.detected_arch(&node.id).unwrap_or(agent.arch);
    let item = state.fleet.catalog_item(ROUTER_CATALOG_ID);
    let router = router_config(&state, agent).zip(item).map(|(config, item)| Workload {
        uuid: router_uuid(agent),
        name: ROUTER_NAME.into(),
        application: system_application(agent),
        image_id: image_for(&item.images, arch).unwrap_or_default().into(),
        registry_id: item.registry,
        config,
        rebuild: has_started && stamp.changed_after(Flag::RouterContainer, acknowledged),
        is_router: true,
        service_account: Some(router_service_account()),
        ..Workload::of_container(router_container(agent))
    });
    let runnable = planned(&state, agent).filter(|(_, one)| !one.stopped && !one.image.is_empty());
    let others = runnable.map(|(declared, one)| Workload::of_microservice(&state, declared, one));
    Ok(Json(Workloads { microservices: router.into_iter().chain(others).collect() }))
}

/// The caller's certificates and keys, and the files of its other volume mounts.
#[utoipa::path(get, path = "/agent/volumeMounts", tag = "agent protocol", responses((status = 200, body = Mounts)))]
async fn list_own_volume_mounts(app: Shared, node: Node) -> Answer<Json<Mounts>> {
    let state = app.state();
    node.confirm(&state)?;
    let certificates = state.leaves_of(&node.id).filter_map(|(name, leaf)| {
        let (status, data) =
            (MountStatus::of_certificate(name, leaf), state.credentials(name)?.to_data());
        Some(Mount { status, name: name.into(), kind: "secret", data })
    });
    let declared =
        state.fleet.mounts_on(find_agent(&state, node.id.as_str())?).into_iter().map(|mount| {
            let files = mount.files(&state.fleet).into_iter();
            Mount {
                status: MountStatus::declared(mount),
                name: mount.name.clone(),
                kind: match mount.source {
                    MountSource::Secret(_) => "secret",
                    MountSource::ConfigMap(_) => "configMap",
                },
                data: files
                    .map(|(file, content)| (file, BASE64_STANDARD.encode(content.0)))
                    .collect(),
            }
        });
    let mounts = certificates.chain(declared);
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
    let agent = find_agent(&state, node.id.as_str())?;
    let router = state.planner().workloads(agent, &Default::default()).router;
    let router = router.filter(logs_in).and(state.fleet.catalog_item(ROUTER_CATALOG_ID));
    let used = planned(&state, agent).filter(|(_, one)| logs_in(one));
    let used = used.map(|(declared, _)| state.fleet.images_of(declared).1);
    let used: BTreeSet<_> = used.chain(router.map(|item| item.registry)).collect();
    let named = planned(&state, agent).map(|(declared, _)| state.fleet.images_of(declared).1);
    let of_router = state.fleet.catalog_item(ROUTER_CATALOG_ID).map(|item| item.registry);
    let named: BTreeSet<_> = named.chain(of_router).collect();
    let known = named.into_iter().chain(1..=LOCAL_REGISTRY).collect::<BTreeSet<_>>();
    let registries = known.into_iter().filter_map(|id| state.fleet.registry(id)).map(|registry| {
        let password = used.contains(&registry.id).then(|| registry.password.clone());
        OwnRegistry {
            spec: RegistrySpec { password, ..registry.spec(&state.fleet) },
            status: registry.into(),
        }
    });
    Ok(Json(Registries { registries: registries.collect() }))
}

fn planned<'a>(
    state: &'a State,
    agent: &Agent,
) -> impl Iterator<Item = (&'a Microservice, workload::Workload)> + use<'a> {
    state
        .fleet
        .microservices_on(agent)
        .zip(state.planner().workloads(agent, &Default::default()).workloads)
}
