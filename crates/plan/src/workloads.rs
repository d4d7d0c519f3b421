//! The containers that a node runs, and the Services that they can reach by name.

use std::collections::BTreeMap;

use selvedge_model::fleet::{
    AccessMode, Agent, Arch, ContainerEngine, ContainerSpec, Image, LOCAL_REGISTRY, Microservice,
    MountType, PortMapping, Protocol, ROUTER_CATALOG_ID, VolumeMapping, image_for,
};
use selvedge_model::router_config::RouterConfig;
use selvedge_model::workload::{
    EngineKind, ExtraHost, FileContent, Masked, NamedService, PublishedPort, Registry, Volume,
    VolumeSource, Workload, WorkloadPlan,
};

use crate::Planner;
use crate::microservice::{ROUTER_NAME, router_container, router_uuid, system_application};

/// A secret's content, by key.
pub type Files = BTreeMap<String, FileContent>;

/// What a node's workloads need that the fleet does not hold.
#[derive(Clone, Copy)]
pub struct Surroundings<'a> {
    /// What the node said that it is, for an agent declared as `auto`.
    pub detected_arch: Option<Arch>,
    /// By name. Whoever stores secrets sees to it that those in use exist.
    pub secret: &'a dyn Fn(&str) -> Option<Files>,
}

impl Planner<'_> {
    /// `router` is the node's own router config.
    pub fn workloads(
        &self,
        agent: &Agent,
        router: Option<&RouterConfig>,
        surroundings: Surroundings<'_>,
    ) -> WorkloadPlan {
        let detected = surroundings.detected_arch.filter(|_| agent.arch == Arch::Auto);
        let arch = detected.unwrap_or(agent.arch);
        let workloads: Vec<_> = (self.microservices_on(agent).iter())
            .map(|microservice| self.workload(microservice, arch, surroundings))
            .collect();
        let url = agent.settings.container_engine_url.as_deref().map(str::trim);
        WorkloadPlan {
            engine: match agent.container_engine {
                ContainerEngine::Edgelet => EngineKind::Any,
                ContainerEngine::Docker => EngineKind::Docker,
                ContainerEngine::Podman => EngineKind::Podman,
            },
            // ioFog's tools fill in the socket of containerd, which does not speak Docker's API.
            engine_url: url
                .filter(|url| !url.is_empty() && !url.contains("containerd"))
                .map(Into::into),
            router: self.router_workload(agent, arch),
            services: match router {
                Some(router) if !workloads.is_empty() => self.named_services(router),
                _ => Vec::new(),
            },
            workloads,
        }
    }

    pub fn microservices_on(&self, agent: &Agent) -> &[&Microservice] {
        self.microservices.get(&agent.uuid).map_or(&[], Vec::as_slice)
    }

    fn workload(
        &self,
        microservice: &Microservice,
        arch: Arch,
        around: Surroundings<'_>,
    ) -> Workload {
        let Microservice { uuid, application, name, container, .. } = microservice;
        let (images, registry) = self.fleet.images_of(microservice);
        let (image, registry) = self.image(images, registry, arch);
        let source = |mapping: &VolumeMapping| {
            let name = mapping.host_destination.clone();
            match mapping.mount_type {
                MountType::Bind => VolumeSource::Bind(name),
                MountType::Volume => VolumeSource::Named(name),
                MountType::VolumeMount => {
                    let mount = self.fleet.volume_mount(&name);
                    let files = mount.and_then(|mount| (around.secret)(&mount.secret));
                    VolumeSource::Files(files.unwrap_or_default())
                }
            }
        };
        let mut workload = Workload {
            id: uuid.clone(),
            application: application.clone(),
            name: name.clone(),
            image,
            registry,
            rebuild: microservice.rebuilds,
            stopped: !self.fleet.is_active(microservice),
            dns_names: Workload::standard_names(application, name, uuid),
            ..self.container(container, source)
        };
        for variable in &container.env {
            let value =
                variable.secret().and_then(|(name, key)| (around.secret)(name)?.remove(key));
            if let Some(FileContent(bytes)) = value {
                workload.env.insert(variable.key.clone(), String::from_utf8_lossy(&bytes).into());
            }
        }
        workload
    }

    fn router_workload(&self, agent: &Agent, arch: Arch) -> Option<Workload> {
        if !self.fleet.runs_router_in_container(agent) {
            return None;
        }
        let item = self.fleet.catalog_item_by_id(ROUTER_CATALOG_ID)?;
        let (image, registry) = self.image(&item.images, item.registry, arch);
        let source =
            |mapping: &VolumeMapping| VolumeSource::Credentials(mapping.host_destination.clone());
        Some(Workload {
            id: router_uuid(agent),
            application: system_application(agent),
            name: ROUTER_NAME.into(),
            image,
            registry,
            ..self.container(&router_container(agent), source)
        })
    }

    fn container(
        &self,
        spec: &ContainerSpec,
        source: impl Fn(&VolumeMapping) -> VolumeSource,
    ) -> Workload {
        let port = |&PortMapping { internal, external, protocol }| PublishedPort {
            internal,
            external,
            udp: protocol == Protocol::Udp,
            address: None,
        };
        let volumes = spec.volume_mappings.iter().map(|mapping| Volume {
            source: source(mapping),
            target: mapping.container_destination.clone(),
            read_only: mapping.access_mode == AccessMode::ReadOnly,
        });
        let extra_hosts = spec.extra_hosts.iter().filter_map(|entry| {
            Some(ExtraHost { name: entry.name.clone(), address: self.fleet.host_address(entry)? })
        });
        Workload {
            env: spec.env.iter().map(|one| (one.key.clone(), Masked(one.value.clone()))).collect(),
            entrypoint: spec.entrypoint.clone(),
            commands: spec.cmd.clone(),
            user: spec.run_as_user.clone(),
            ports: spec.ports.iter().map(port).collect(),
            volumes: volumes.collect(),
            host_network: spec.host_network_mode,
            privileged: spec.is_privileged,
            cap_add: spec.cap_add.clone(),
            cap_drop: spec.cap_drop.clone(),
            devices: spec.devices.clone(),
            memory_limit_bytes: spec.memory_limit.map(|mebibytes| u64::from(mebibytes) << 20),
            extra_hosts: extra_hosts.collect(),
            ..Workload::default()
        }
    }

    /// A registry's password goes only with an image that is pulled from that registry.
    fn image(&self, images: &[Image], registry: u64, arch: Arch) -> (String, Registry) {
        let image = image_for(images, arch).unwrap_or_default();
        match self.fleet.registry_by_id(registry) {
            Some(local) if local.id == LOCAL_REGISTRY => {
                (image.into(), Registry { local: true, ..Registry::default() })
            }
            Some(remote) if remote.holds(image) => {
                let (username, password) = (remote.username.clone(), remote.password.clone());
                let server = remote.server().into();
                (remote.full_name(image), Registry { local: false, server, username, password })
            }
            _ => (image.into(), Registry::default()),
        }
    }

    /// The Services whose listener the agent may bind on the workloads' bridge.
    fn named_services(&self, router: &RouterConfig) -> Vec<NamedService> {
        let listeners = router.bridges.tcp_listeners.values().filter(|one| one.host.is_none());
        let services =
            listeners.filter_map(|listener| self.fleet.service(listener.address.as_str()));
        let named = services.map(|service| NamedService {
            name: service.name.clone(),
            tenant: service.tenant.clone(),
            target_port: service.target_port,
            bridge_port: service.bridge_port,
        });
        named.collect()
    }
}
