//! Turns a workload into the request that creates its container.

use std::collections::HashMap;
use std::net::{IpAddr, Ipv4Addr};
use std::path::Path;

use bollard::models::{
    ContainerCreateBody, DeviceMapping, DeviceRequest, EndpointSettings, HostConfig,
    HostConfigLogConfig, NetworkingConfig, PortBinding, PortMap, ResourcesUlimits,
};
use selvedge_model::ids::NodeId;
use selvedge_model::kinds::Device;
use selvedge_model::workload::{Volume, VolumeSource, Workload};
use serde_json::json;

use super::disk::Disk;
use super::names::{self, hash};

/// Left alone, an engine never trims a log, and one chatty container would fill the node's disk.
const LOG_LIMITS: [(&str, &str); 2] = [("max-size", "10m"), ("max-file", "3")];

pub const NODE_LABEL: &str = "dev.selvedge.node";
pub const WORKLOAD_LABEL: &str = "dev.selvedge.workload";
pub const DIGEST_LABEL: &str = "dev.selvedge.digest";
pub const REBUILD_LABEL: &str = "dev.selvedge.rebuild";
/// For people, who can filter `docker ps` by them.
const AGENT_LABEL: &str = "dev.selvedge.agent";
const MICROSERVICE_LABEL: &str = "dev.selvedge.microservice";

/// What a container depends on besides its workload.
pub struct Surroundings<'a> {
    pub node: &'a NodeId,
    pub node_name: &'a str,
    pub disk: &'a Disk,
    /// Changes if the files that containers mount were lost and made again.
    pub disk_id: &'a str,
    pub network_id: &'a str,
    pub gateway: Ipv4Addr,
    pub publish_on: &'a [IpAddr],
}

#[derive(Clone)]
pub struct Container {
    pub name: String,
    /// A container with another digest is replaced.
    pub digest: String,
    pub request: ContainerCreateBody,
}

pub fn describe(workload: &Workload, around: &Surroundings<'_>) -> Result<Container, String> {
    check(workload)?;
    let mut binds: Vec<String> = workload
        .volumes
        .iter()
        .map(|v| bind(workload, v, around.disk))
        .collect::<Result<_, _>>()?;
    let extra_hosts = names::extra_hosts(workload, around.gateway)?;
    let bridged = !workload.host_network;
    if bridged && !workload.volumes.iter().any(|volume| volume.target == "/etc/hosts") {
        binds.push(own_bind(&around.disk.hosts_path(&workload.id), "/etc/hosts")?);
    }
    let ports = if bridged { published(workload, around.publish_on) } else { PortMap::new() };
    let network = if bridged { names::network(around.node) } else { "host".into() };
    let endpoint = EndpointSettings { aliases: some(&workload.dns_names), ..Default::default() };
    let options = workload.options.clone();
    let by_cdi = some(&options.cdi_devices).map(|device_ids| DeviceRequest {
        driver: Some("cdi".into()),
        device_ids: Some(device_ids),
        ..Default::default()
    });
    let ulimit = |(name, &(soft, hard)): (&String, _)| ResourcesUlimits {
        name: Some(name.clone()),
        soft: Some(soft),
        hard: Some(hard),
    };

    let digest = digest(workload, &binds, around);
    let Workload { application, name, restrictions: bounds, .. } = workload;
    let labels = [
        (NODE_LABEL, around.node.to_string()),
        (WORKLOAD_LABEL, workload.id.clone()),
        (DIGEST_LABEL, digest.clone()),
        (REBUILD_LABEL, workload.rebuild.to_string()),
        (AGENT_LABEL, around.node_name.to_owned()),
        (MICROSERVICE_LABEL, format!("{application}/{name}")),
    ];
    let request = ContainerCreateBody {
        image: Some(workload.image.clone()),
        env: Some(workload.env.iter().map(|(key, value)| format!("{key}={}", value.0)).collect()),
        entrypoint: some(&workload.entrypoint),
        cmd: some(&workload.commands),
        user: workload.user.clone(),
        healthcheck: workload.health_check.as_ref().map(super::health::request),
        working_dir: options.working_dir,
        labels: Some(labels.map(|(key, value)| (key.to_owned(), value)).into()),
        exposed_ports: Some(ports.keys().cloned().collect()),
        networking_config: bridged.then(|| NetworkingConfig {
            endpoints_config: Some(HashMap::from([(network.clone(), endpoint)])),
        }),
        host_config: Some(HostConfig {
            network_mode: Some(network),
            port_bindings: Some(ports),
            binds: Some(binds),
            extra_hosts: (!bridged)
                .then(|| extra_hosts.iter().map(|(name, ip)| format!("{name}:{ip}")).collect()),
            privileged: Some(workload.privileged),
            cap_add: some(&workload.cap_add),
            cap_drop: some(&workload.cap_drop),
            devices: Some(devices(workload)),
            device_requests: by_cdi.map(|request| vec![request]),
            runtime: options.runtime,
            ipc_mode: options.ipc_mode,
            pid_mode: options.pid_mode,
            shm_size: options.shm_bytes,
            log_config: Some(HostConfigLogConfig {
                typ: Some("json-file".into()),
                config: Some(
                    LOG_LIMITS.map(|(option, value)| (option.into(), value.into())).into(),
                ),
            }),
            readonly_rootfs: Some(bounds.read_only_root),
            tmpfs: Some(bounds.tmpfs.clone().into_iter().collect()),
            nano_cpus: bounds.nano_cpus,
            cpuset_cpus: bounds.cpu_set.clone(),
            memory_swap: bounds.memory_swap_bytes,
            ulimits: (!bounds.ulimits.is_empty())
                .then(|| bounds.ulimits.iter().map(ulimit).collect()),
            memory: workload.memory_limit_bytes.and_then(|bytes| bytes.try_into().ok()),
            ..Default::default()
        }),
        ..Default::default()
    };
    let name = format!("{}_{application}.{name}_{}", around.node_name, &digest[..8]);
    Ok(Container { name, digest, request })
}

/// Hashing anything else would replace every container when the agent is upgraded. A setting that
/// is added later must join in only where it is used.
fn digest(workload: &Workload, binds: &[String], around: &Surroundings<'_>) -> String {
    let w = workload;
    let ports: Vec<_> = w.ports.iter().map(|p| (p.internal, p.external, p.udp)).collect();
    let hosts: Vec<_> = w.extra_hosts.iter().map(|host| (&host.name, &host.address)).collect();
    let publish_on = if ports.is_empty() { &[] } else { around.publish_on };
    let mut parts = json!([
        [around.node, around.disk_id, w.id, w.image, w.rebuild],
        [w.env, w.entrypoint, w.commands, w.user, binds, w.devices],
        [w.privileged, w.cap_add, w.cap_drop, w.memory_limit_bytes],
        [(!w.host_network).then_some(around.network_id), ports, publish_on, hosts, w.dns_names],
    ]);
    if let Some(check) = &w.health_check {
        parts = json!([parts, {"healthCheck": check}]);
    }
    let addresses: Vec<_> = w.ports.iter().filter_map(|port| port.address).collect();
    if !addresses.is_empty() {
        parts = json!([parts, addresses]);
    }
    if !w.restrictions.is_none() {
        parts = json!([parts, w.restrictions]);
    }
    if !w.options.is_none() {
        parts = json!([parts, w.options]);
    }
    hash(&parts.to_string())
}

fn check(workload: &Workload) -> Result<(), String> {
    let image = &workload.image;
    if image.is_empty() {
        return Err("it has no image for this node's architecture; add one to `images`".into());
    }
    // The image's name becomes a part of a URL's path.
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "._-/:@[]".contains(c);
    if !image.chars().all(is_plain) || image.contains("..") {
        return Err(format!("{image:?} is not the name of an image"));
    }
    workload.dns_names.iter().try_for_each(|name| names::check(name))
}

fn bind(workload: &Workload, volume: &Volume, disk: &Disk) -> Result<String, String> {
    let target = &volume.target;
    let mode = if volume.read_only { "ro" } else { "rw" };
    match &volume.source {
        VolumeSource::Bind(path) if Path::new(path) == disk.status_directory() => {
            joined(path, target, "rw,z")
        }
        VolumeSource::Bind(path) if path.starts_with('/') => joined(path, target, mode),
        VolumeSource::Bind(path) => Err(format!("the node's path {path:?} must start with /")),
        VolumeSource::Named(name) if name.contains('/') => {
            Err(format!("{name:?} is a path, not a volume's name; give it the type bind"))
        }
        VolumeSource::Named(name) => joined(name, target, mode),
        VolumeSource::Files(_) => own_bind(&disk.volume_path(&workload.id, target), target),
        VolumeSource::Credentials(name) => Err(format!("the plan lacks the certificate {name}")),
    }
}

/// `z` lets a container read the agent's files where SELinux is on.
fn own_bind(source: &Path, target: &str) -> Result<String, String> {
    joined(&source.to_string_lossy(), target, "ro,z")
}

fn joined(source: &str, target: &str, options: &str) -> Result<String, String> {
    match [source, target].into_iter().find(|path| path.contains(':')) {
        Some(path) => Err(format!("engines cannot mount {path:?}, because it has a colon")),
        None => Ok(format!("{source}:{target}:{options}")),
    }
}

fn devices(workload: &Workload) -> Vec<DeviceMapping> {
    let mapping = |on_host: &str, in_container: &str, permissions: &str| DeviceMapping {
        path_on_host: Some(on_host.into()),
        path_in_container: Some(in_container.into()),
        cgroup_permissions: Some(permissions.into()),
    };
    let other = |it: &Device| mapping(&it.host_path, &it.container_path, &it.permissions);
    let plain = workload.devices.iter().map(|path| mapping(path, path, "rwm"));
    plain.chain(workload.options.devices.iter().map(other)).collect()
}

fn published(workload: &Workload, addresses: &[IpAddr]) -> PortMap {
    let mut hosts: Vec<_> = addresses.iter().map(|ip| Some(ip.to_string())).collect();
    if hosts.is_empty() {
        hosts.push(None);
    }
    let mut ports = PortMap::new();
    for port in &workload.ports {
        let key = format!("{}/{}", port.internal, if port.udp { "udp" } else { "tcp" });
        let binding = |host_ip| PortBinding { host_ip, host_port: Some(port.external.to_string()) };
        let bindings = ports.entry(key).or_default().get_or_insert_default();
        match port.address {
            // To an engine, no address means every one of both families.
            Some(IpAddr::V6(ip)) if ip.is_unspecified() => bindings.push(binding(None)),
            Some(ip) => bindings.push(binding(Some(ip.to_string()))),
            None => bindings.extend(hosts.iter().cloned().map(binding)),
        }
    }
    ports
}

fn some(list: &[String]) -> Option<Vec<String>> {
    (!list.is_empty()).then(|| list.to_vec())
}

#[cfg(test)]
mod tests {
    use selvedge_model::workload::{ExtraHost, FileContent};

    use super::*;

    fn described(change: impl FnOnce(&mut Workload)) -> Result<String, String> {
        let mut workload = Workload {
            id: "w".into(),
            image: "shop:1".into(),
            volumes: vec![Volume { target: "/secret".into(), ..Volume::default() }],
            ..Workload::default()
        };
        change(&mut workload);
        let around = Surroundings {
            node: &"n".into(),
            node_name: "plant",
            disk: &Disk::new(Path::new("/data")),
            disk_id: "d",
            network_id: "net",
            gateway: Ipv4Addr::new(172, 18, 0, 1),
            publish_on: &[],
        };
        describe(&workload, &around).map(|container| container.digest)
    }

    #[test]
    fn the_digest_is_the_same_in_every_release() {
        assert_eq!(
            described(|_| {}).unwrap(),
            "c6d2c019b4918043fba3ccee7e70cbb5fe69eea8e87100efd811d91ab8d18d30"
        );
    }

    #[test]
    fn a_new_secret_or_password_keeps_the_container_and_a_new_setting_does_not() {
        let before = described(|_| {});
        let files = VolumeSource::Files([("key".into(), FileContent(vec![1]))].into());
        assert_eq!(described(|w| w.volumes[0].source = files), before);
        assert_eq!(described(|w| w.registry.password = "new".into()), before);
        assert_ne!(described(|w| w.rebuild = 1), before);
        assert_ne!(described(|w| w.options.runtime = Some("nvidia".into())), before);
        assert_ne!(described(|w| w.host_network = true), before);
        assert_ne!(described(|w| w.env = [("A".into(), "b".into())].into()), before);
    }

    #[test]
    fn text_that_would_change_the_meaning_of_a_request_or_file_is_refused() {
        let host = ExtraHost { name: "a\n10.0.0.1 b".into(), address: "10.0.0.2".into() };
        assert!(described(|w| w.extra_hosts.push(host)).unwrap_err().contains("host name"));
        assert!(described(|w| w.image = "../info?".into()).unwrap_err().contains("image"));
        assert!(described(|w| w.volumes[0].target = "/a:rw".into()).unwrap_err().contains("colon"));
        let named = VolumeSource::Named("/etc".into());
        assert!(described(|w| w.volumes[0].source = named).unwrap_err().contains("type bind"));
    }
}
