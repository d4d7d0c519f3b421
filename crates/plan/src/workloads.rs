//! The containers that a node runs, and the Services that they can reach by name.

use std::collections::BTreeSet;

use selvedge_model::kinds::{
    AccessMode, Agent, Arch, ContainerEngine, ContainerSpec, Image, Kind, LOCAL_REGISTRY,
    Microservice, MountType, PortMapping, Protocol, ROUTER_CATALOG_ID, Tmpfs, VolumeMapping,
    image_for, owned_name,
};
use selvedge_model::router_config::Bridges;
use selvedge_model::workload::{
    EngineKind, EngineOptions, ExtraHost, Masked, NamedService, PublishedPort, Registry,
    Restrictions, Volume, VolumeSource, Workload, WorkloadPlan,
};

use crate::Planner;
use crate::microservice::{ROUTER_NAME, router_container, router_uuid, system_application};

impl Planner<'_> {
    pub fn workloads(&self, agent: &Agent, bridges: &Bridges) -> WorkloadPlan {
        let detected = self.facts.detected_arch(&agent.uuid).filter(|_| agent.arch == Arch::Auto);
        let arch = detected.unwrap_or(agent.arch);
        let microservices = self.fleet.microservices_on(agent);
        let workloads: Vec<_> = microservices.map(|one| self.workload(one, arch)).collect();
        let router = self.router_workload(agent, arch);
        let users = self.fleet.users::<Microservice>(Kind::Agent, agent.uuid.as_str());
        let moved = users
            .filter(|it| it.former_nodes.contains(&agent.uuid))
            .map(|it| it.uuid.clone())
            .collect();
        if workloads.is_empty() && router.is_none() {
            return WorkloadPlan { moved, ..WorkloadPlan::default() };
        }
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
            router,
            services: if workloads.is_empty() { Vec::new() } else { self.named_services(bridges) },
            workloads,
            moved,
            bridge_subnet: agent.bridge_subnet,
        }
    }

    fn workload(&self, microservice: &Microservice, arch: Arch) -> Workload {
        let own = |name: &str| owned_name(name, microservice.tenant.as_ref());
        let Microservice { uuid, application, name, container, .. } = microservice;
        let (images, registry) = self.fleet.images_of(microservice);
        let owner = self.fleet.registry(registry).and_then(|it| it.tenant.as_ref());
        let (image, mut registry) = self.image(images, registry, arch);
        // A tenant may use the built-in registries and the catalog, but not the operator's login.
        if owner != microservice.tenant.as_ref() {
            (registry.username, registry.password) = Default::default();
        }
        let source = |mapping: &VolumeMapping| {
            let name = mapping.host_destination.clone();
            match mapping.mount_type {
                MountType::Bind => VolumeSource::Bind(name),
                MountType::Volume => VolumeSource::Named(name),
                MountType::VolumeMount => {
                    let mount = self.fleet.volume_mounts.get(&own(&name));
                    VolumeSource::Files(mount.map(|it| it.files(self.fleet)).unwrap_or_default())
                }
            }
        };
        let extra_hosts = container.extra_hosts.iter().filter_map(|entry| {
            let address = microservice.host_address(entry, self.fleet)?;
            Some(ExtraHost { name: entry.name.clone(), address })
        });
        let mut workload = Workload {
            tenant: microservice.tenant.clone(),
            extra_hosts: extra_hosts.collect(),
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
            let value = variable.source().and_then(|it| microservice.value_from(&it, self.fleet));
            workload.env.extend(value.map(|value| (variable.key.clone(), Masked(value))));
        }
        workload
    }

    fn router_workload(&self, agent: &Agent, arch: Arch) -> Option<Workload> {
        // The gateway needs its router in the same process.
        if !agent.wants_router_container() || self.fleet.cluster_of(agent).is_some() {
            return None;
        }
        let item = self.fleet.catalog_item(ROUTER_CATALOG_ID)?;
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
        let group = spec.run_as_group.iter().map(|group| format!(":{group}")).collect::<String>();
        Workload {
            env: spec.env.iter().map(|one| (one.key.clone(), Masked(one.value.clone()))).collect(),
            entrypoint: spec.entrypoint.clone(),
            commands: spec.cmd.clone(),
            health_check: spec.health_check.clone(),
            user: spec.run_as_user.as_ref().map(|user| format!("{user}{group}")),
            ports: spec.ports.iter().map(port).collect(),
            volumes: volumes.collect(),
            host_network: spec.host_network_mode,
            privileged: spec.is_privileged,
            cap_add: spec.cap_add.clone(),
            cap_drop: spec.cap_drop.clone(),
            devices: spec
                .devices
                .iter()
                .filter(|it| it.is_plain())
                .map(|it| it.host_path.clone())
                .collect(),
            options: engine_options(spec),
            memory_limit_bytes: spec.memory_limit.map(|mebibytes| u64::from(mebibytes) << 20),
            restrictions: restrictions(spec),
            ..Workload::default()
        }
    }

    /// A registry's password goes only with an image that is pulled from that registry.
    fn image(&self, images: &[Image], registry: u64, arch: Arch) -> (String, Registry) {
        let image = image_for(images, arch).unwrap_or_default();
        match self.fleet.registry(registry) {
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
    fn named_services(&self, bridges: &Bridges) -> Vec<NamedService> {
        let listeners = bridges.listeners.values().filter(|one| one.serves_workloads());
        let addresses: BTreeSet<_> = listeners.map(|listener| listener.address.as_str()).collect();
        let services = addresses.into_iter().filter_map(|it| self.fleet.services.get(it));
        let named = services.map(|service| NamedService {
            name: service.name.clone(),
            tenant: service.tenant.clone(),
            target_port: service.target_port,
            bridge_port: service.bridge_port,
        });
        named.collect()
    }
}

pub(crate) fn engine_options(spec: &ContainerSpec) -> EngineOptions {
    EngineOptions {
        devices: spec.devices.iter().filter(|it| !it.is_plain()).cloned().collect(),
        cdi_devices: spec.cdi_devices.clone(),
        runtime: spec.runtime.clone(),
        ipc_mode: spec.ipc_mode.clone(),
        pid_mode: spec.pid_mode.clone(),
        shm_bytes: spec.shm_size.map(|mebibytes| i64::from(mebibytes) << 20),
        working_dir: spec.working_dir.clone(),
    }
}

pub(crate) fn restrictions(spec: &ContainerSpec) -> Restrictions {
    let options = |Tmpfs { container_path, size, mode }: &Tmpfs| {
        let size = size.map(|size| format!("size={size}m"));
        let options: Vec<_> =
            size.into_iter().chain(mode.iter().map(|it| format!("mode={it}"))).collect();
        (container_path.clone(), options.join(","))
    };
    Restrictions {
        read_only_root: spec.read_only_root_filesystem,
        tmpfs: spec.tmpfs.iter().map(options).collect(),
        nano_cpus: spec.cpus.map(|cpus| (cpus * 1e9).round() as i64),
        cpu_set: spec.cpu_set_cpus.clone(),
        memory_swap_bytes: spec.memory_swap.map(|size| if size < 0 { -1 } else { size << 20 }),
        ulimits: spec.ulimits.iter().map(|(name, it)| (name.clone(), (it.soft, it.hard))).collect(),
    }
}
