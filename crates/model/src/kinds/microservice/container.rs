//! A microservice's container, in the one form that JSON, YAML and the store share.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use serde::{Deserialize, Deserializer, Serialize};
use utoipa::ToSchema;

use super::Device;
use super::HealthCheck;
use crate::error::{Error, quoted};
use crate::kind::only;
use crate::kinds::Kind;
use crate::values::{self, keywords, present};

/// DNS, and the local API of ioFog's agent.
const RESERVED_PORTS: [u16; 3] = [53, 54321, 54322];
/// Linux refuses a longer argument or variable.
const MAX_ARGUMENT_BYTES: usize = 128 * 1024;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ContainerSpec {
    pub env: Vec<EnvironmentVariable>,
    pub ports: Vec<PortMapping>,
    pub entrypoint: Vec<String>,
    #[serde(alias = "commands")]
    pub cmd: Vec<String>,
    #[serde(alias = "volumes")]
    pub volume_mappings: Vec<VolumeMapping>,
    pub extra_hosts: Vec<HostEntry>,
    /// A release that fails it gives way to the one before.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub health_check: Option<HealthCheck>,
    pub host_network_mode: bool,
    pub is_privileged: bool,
    /// The older way to ask for both `hostNetworkMode` and `isPrivileged`.
    #[serde(skip_serializing)]
    pub root_host_access: bool,
    pub cap_add: Vec<String>,
    pub cap_drop: Vec<String>,
    pub devices: Vec<Device>,
    /// Devices by their names in the Container Device Interface, such as `nvidia.com/gpu=all`.
    pub cdi_devices: Vec<String>,
    /// One that the node's engine has, such as `nvidia` or `runsc`.
    pub runtime: Option<String>,
    /// `host` shares the node's shared memory. The others are `private`, `shareable` and `none`.
    pub ipc_mode: Option<String>,
    /// `host` shows the container the node's processes.
    pub pid_mode: Option<String>,
    /// Of `/dev/shm`, in MiB.
    pub shm_size: Option<u32>,
    /// In place of the image's own.
    pub working_dir: Option<String>,
    pub run_as_user: Option<String>,
    pub run_as_group: Option<String>,
    pub read_only_root_filesystem: bool,
    pub tmpfs: Vec<Tmpfs>,
    /// In MiB.
    pub memory_limit: Option<u32>,
    /// Memory and swap together, in MiB; -1 allows any amount of swap.
    pub memory_swap: Option<i64>,
    /// How many processors' time it may take, such as 0.5.
    pub cpus: Option<f64>,
    /// The processors that it may run on, such as `0-1,3`.
    pub cpu_set_cpus: Option<String>,
    /// By the limit's name, such as `nofile`.
    pub ulimits: BTreeMap<String, Ulimit>,
}

/// A directory in memory.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Tmpfs {
    pub container_path: String,
    /// In MiB.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub size: Option<u32>,
    /// In octal, such as `1777`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mode: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Ulimit {
    pub soft: i64,
    pub hard: i64,
}

#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct EnvironmentVariable {
    pub key: String,
    pub value: String,
    /// `SECRET/KEY`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub value_from_secret: Option<String>,
    /// `CONFIGMAP/KEY`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub value_from_config_map: Option<String>,
}

/// The entry of a secret or a config map that a variable takes its value from.
pub struct ValueSource<'a> {
    pub kind: Kind,
    pub name: &'a str,
    pub key: &'a str,
    /// The variable's field that names it.
    pub field: &'static str,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct PortMapping {
    pub internal: u16,
    pub external: u16,
    #[serde(default, deserialize_with = "protocol")]
    pub protocol: Protocol,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct VolumeMapping {
    /// A path on the node, the name of an engine's volume, or the name of a volume mount.
    pub host_destination: String,
    pub container_destination: String,
    #[serde(deserialize_with = "access_mode")]
    pub access_mode: AccessMode,
    #[serde(rename = "type", deserialize_with = "mount_type")]
    pub mount_type: MountType,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct HostEntry {
    pub name: String,
    /// An IP address, `host-gateway`, `${Agents.NAME}` or `${Apps.APPLICATION.NAME.local}`.
    pub address: String,
}

keywords! {
    #[derive(Default)]
    Protocol { #[default] Tcp = "tcp", Udp = "udp" }
}

impl Protocol {
    pub fn is_tcp(&self) -> bool {
        *self == Self::Tcp
    }
}

keywords! {
    #[derive(Default)]
    AccessMode { #[default] ReadWrite = "rw", ReadOnly = "ro" }
}

keywords! {
    #[derive(Default)]
    MountType { #[default] Bind = "bind", Volume = "volume", VolumeMount = "volumeMount" }
}

/// Reads a fixed word in any letter case, and a blank as the default.
macro_rules! readers {
    ($($function:ident: $type:ty),+) => {
        $(fn $function<'de, D: Deserializer<'de>>(deserializer: D) -> Result<$type, D::Error> {
            let word = <$type>::parse("", &Option::deserialize(deserializer)?);
            word.map(Option::unwrap_or_default).map_err(|e| serde::de::Error::custom(e.message))
        })+
    };
}
readers!(protocol: Protocol, access_mode: AccessMode, mount_type: MountType);

impl fmt::Debug for EnvironmentVariable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("EnvironmentVariable").field("key", &self.key).finish_non_exhaustive()
    }
}

impl EnvironmentVariable {
    pub fn plain(key: &str, value: &str) -> Self {
        Self { key: key.into(), value: value.into(), ..Self::default() }
    }

    pub fn source(&self) -> Option<ValueSource<'_>> {
        let (kind, field, path) = match &self.value_from_secret {
            Some(path) => (Kind::Secret, "valueFromSecret", path),
            None => (Kind::ConfigMap, "valueFromConfigMap", self.value_from_config_map.as_ref()?),
        };
        let (name, key) = path.split_once('/').unwrap_or((path, ""));
        Some(ValueSource { kind, name, key, field })
    }

    fn tidy(&mut self) -> Result<(), Error> {
        self.key = self.key.trim().into();
        if self.key.is_empty() || self.key.contains(|c: char| c == '=' || c.is_control()) {
            return Err(Error::invalid("key", "must be a variable's name, without `=`"));
        }
        values::text("key", &self.key)?;
        argument("value", &self.value)?;
        self.value_from_secret = present(&self.value_from_secret).map(String::from);
        self.value_from_config_map = present(&self.value_from_config_map).map(String::from);
        match self.source() {
            Some(ValueSource { key: "", kind, field, .. }) => Err(Error::invalid(
                field,
                format!("write it as {}/KEY", kind.as_str().to_uppercase()),
            )),
            Some(ValueSource { field, .. }) if !self.value.is_empty() => {
                Err(Error::invalid("value", format!("cannot stand beside {field}")))
            }
            Some(ValueSource { kind: Kind::Secret, .. })
                if self.value_from_config_map.is_some() =>
            {
                Err(Error::invalid("valueFromConfigMap", "cannot stand beside valueFromSecret"))
            }
            _ => Ok(()),
        }
    }
}

impl PortMapping {
    fn tidy(&mut self) -> Result<(), Error> {
        values::port("internal", self.internal.into())?;
        if RESERVED_PORTS.contains(&values::port("external", self.external.into())?) {
            let message = format!("port {} is reserved on every node", self.external);
            return Err(Error::invalid("external", message));
        }
        Ok(())
    }
}

impl VolumeMapping {
    fn tidy(&mut self) -> Result<(), Error> {
        absolute_path("containerDestination", &mut self.container_destination)?;
        self.host_destination = self.host_destination.trim().into();
        let name = &self.host_destination;
        let is_volume_name = is_plain_name(name, "");
        // As with `docker run -v`, a name in place of a path is a volume.
        if self.mount_type == MountType::Bind && is_volume_name {
            self.mount_type = MountType::Volume;
        }
        match self.mount_type {
            MountType::Bind => absolute_path("hostDestination", &mut self.host_destination),
            _ if is_volume_name => values::text("hostDestination", name),
            other => {
                let message = format!("{} is not the name of a {}", quoted(name), other.as_str());
                Err(Error::invalid("hostDestination", message))
            }
        }
    }
}

impl Tmpfs {
    fn tidy(&mut self) -> Result<(), Error> {
        self.size = self.size.filter(|size| *size != 0);
        self.mode = present(&self.mode).map(String::from);
        if self
            .mode
            .as_ref()
            .is_some_and(|mode| !u16::from_str_radix(mode, 8).is_ok_and(|it| it < 0o10000))
        {
            return Err(Error::invalid("mode", "write it in octal, such as 1777"));
        }
        absolute_path("containerPath", &mut self.container_path)
    }
}

impl HostEntry {
    fn tidy(&mut self) -> Result<(), Error> {
        self.name = values::host("name", self.name.trim())?;
        self.address = self.address.trim().into();
        values::text("address", &self.address)
    }
}

impl ContainerSpec {
    /// The spec in the one spelling that is stored.
    pub(super) fn checked(mut self) -> Result<Self, Error> {
        let root_host_access = std::mem::take(&mut self.root_host_access);
        self.host_network_mode |= root_host_access;
        self.is_privileged |= root_host_access;
        self.check_limits()?;
        self.health_check = self.health_check.take().map_or(Ok(None), HealthCheck::checked)?;
        self.check_engine_options()?;
        each("tmpfs", &mut self.tmpfs, Tmpfs::tidy)?;

        each("env", &mut self.env, EnvironmentVariable::tidy)?;
        each("ports", &mut self.ports, PortMapping::tidy)?;
        each("volumeMappings", &mut self.volume_mappings, VolumeMapping::tidy)?;
        each("extraHosts", &mut self.extra_hosts, HostEntry::tidy)?;
        each("entrypoint", &mut self.entrypoint, |word| argument("", word))?;
        each("cmd", &mut self.cmd, |word| argument("", word))?;
        each("capAdd", &mut self.cap_add, capability)?;
        each("capDrop", &mut self.cap_drop, capability)?;
        each("devices", &mut self.devices, Device::tidy)?;
        each("cdiDevices", &mut self.cdi_devices, cdi_name)?;

        let mut targets = BTreeSet::new();
        each("volumeMappings", &mut self.volume_mappings, |mapping| {
            let is_new = targets.insert(mapping.container_destination.clone());
            is_new
                .then_some(())
                .ok_or_else(|| Error::invalid("containerDestination", "is used twice"))
        })?;
        Ok(self)
    }

    /// Clients send 0 or an empty string for what they leave unset.
    fn check_limits(&mut self) -> Result<(), Error> {
        for (field, text) in [
            ("runAsUser", &mut self.run_as_user),
            ("runAsGroup", &mut self.run_as_group),
            ("cpuSetCpus", &mut self.cpu_set_cpus),
        ] {
            *text = present(text).map(String::from);
            values::text(field, text.as_deref().unwrap_or_default())?;
        }
        if self.run_as_group.is_some()
            && self.run_as_user.as_ref().is_none_or(|it| it.contains(':'))
        {
            return Err(Error::invalid(
                "runAsGroup",
                "needs a runAsUser that names no group itself",
            ));
        }
        self.memory_limit = self.memory_limit.filter(|limit| *limit != 0);
        self.memory_swap = self.memory_swap.filter(|limit| *limit != 0);
        self.cpus = self.cpus.filter(|cpus| *cpus != 0.0);
        if self.cpus.is_some_and(|cpus| !(0.01..=4096.0).contains(&cpus)) {
            return Err(Error::invalid("cpus", "must be from 0.01 to 4096"));
        }
        let fits = |swap| {
            self.memory_limit
                .is_some_and(|limit| swap == -1 || (limit.into()..1 << 32).contains(&swap))
        };
        if self.memory_swap.is_some_and(|swap| !fits(swap)) {
            return Err(Error::invalid(
                "memorySwap",
                "needs a memoryLimit, and is -1 or at least that",
            ));
        }
        let names: Vec<_> = self.ulimits.keys().collect();
        values::list("ulimits", &names)?;
        names.iter().try_for_each(|name| values::label("ulimits", name))
    }

    fn check_engine_options(&mut self) -> Result<(), Error> {
        // `container:NAME` is not among them, since the agent names containers anew at each change.
        for (field, mode, choices) in [
            ("ipcMode", &mut self.ipc_mode, &["host", "private", "shareable", "none"][..]),
            ("pidMode", &mut self.pid_mode, &["host"]),
        ] {
            *mode = present(mode).map(str::to_ascii_lowercase);
            if let Some(mode) = mode.as_deref().filter(|it| !choices.contains(it)) {
                let message = format!("{} is not one of {}", quoted(mode), choices.join(", "));
                return Err(Error::invalid(field, message));
            }
        }
        self.runtime = present(&self.runtime).map(String::from);
        if self.runtime.as_ref().is_some_and(|name| !is_plain_name(name, "")) {
            return Err(Error::invalid("runtime", "must be a runtime's name, such as nvidia"));
        }
        values::text("runtime", self.runtime.as_deref().unwrap_or_default())?;
        self.shm_size = self.shm_size.filter(|size| *size != 0);
        self.working_dir = present(&self.working_dir).map(String::from);
        self.working_dir.iter_mut().try_for_each(|path| absolute_path("workingDir", path))
    }

    /// Without the parts in which people put passwords.
    pub(super) fn for_viewer(&self) -> Self {
        let name_only = |it: EnvironmentVariable| only!(EnvironmentVariable from it: key, value_from_secret, value_from_config_map);
        let all = self.clone();
        Self {
            env: all.env.into_iter().map(name_only).collect(),
            ..only!(ContainerSpec from all: ports, volume_mappings, extra_hosts, host_network_mode,
                is_privileged, cap_add, cap_drop, devices, run_as_user, run_as_group,
                cdi_devices, runtime, ipc_mode, pid_mode, shm_size, working_dir,
                read_only_root_filesystem, tmpfs, memory_limit, memory_swap, cpus, cpu_set_cpus, ulimits)
        }
    }

    /// What its variables take their values from, each with the path of the field that says so.
    pub fn value_sources(&self) -> impl Iterator<Item = (String, ValueSource<'_>)> {
        let sources = self.env.iter().enumerate().filter_map(|(at, it)| Some((at, it.source()?)));
        sources.map(|(at, source)| (format!("env[{at}].{}", source.field), source))
    }

    /// The volume mounts that it names, each with the index of its mapping.
    pub fn mounts(&self) -> impl Iterator<Item = (usize, &str)> {
        let mappings = self.volume_mappings.iter().enumerate();
        let mounts = mappings.filter(|(_, mapping)| mapping.mount_type == MountType::VolumeMount);
        mounts.map(|(index, mapping)| (index, mapping.host_destination.as_str()))
    }
}

/// Checks every item of a list, and names the item in a refusal.
pub(super) fn each<T>(
    field: &str,
    items: &mut [T],
    mut check: impl FnMut(&mut T) -> Result<(), Error>,
) -> Result<(), Error> {
    values::list(field, items)?;
    items.iter_mut().enumerate().try_for_each(|(index, item)| {
        check(item).map_err(|error| {
            let path = format!("{field}[{index}].{}", error.subject.field.as_deref().unwrap_or(""));
            error.in_field(path.trim_end_matches('.'))
        })
    })
}

pub(super) fn argument(field: &str, text: &str) -> Result<(), Error> {
    if text.len() > MAX_ARGUMENT_BYTES || text.contains('\0') {
        let message = format!("may hold {} KiB at most, and no NUL", MAX_ARGUMENT_BYTES >> 10);
        return Err(Error::invalid(field, message));
    }
    Ok(())
}

pub(super) fn absolute_path(field: &str, path: &mut String) -> Result<(), Error> {
    *path = path.trim().into();
    if !path.starts_with('/') || path.contains(char::is_control) {
        return Err(Error::invalid(field, format!("{} is not an absolute path", quoted(path))));
    }
    values::text(field, path)
}

fn is_plain_name(name: &str, more: &str) -> bool {
    name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "_.-".contains(c) || more.contains(c))
}

fn cdi_name(name: &mut String) -> Result<(), Error> {
    *name = name.trim().into();
    let parts =
        name.split_once('=').and_then(|(kind, device)| Some((kind.split_once('/')?, device)));
    if !parts.is_some_and(|((vendor, class), device)| {
        is_plain_name(vendor, "") && is_plain_name(class, "") && is_plain_name(device, ":")
    }) {
        let message =
            format!("{} is not VENDOR/CLASS=NAME, as nvidia.com/gpu=all is", quoted(name));
        return Err(Error::invalid("", message));
    }
    values::text("", name)
}

fn capability(name: &mut String) -> Result<(), Error> {
    *name = name.trim().to_ascii_uppercase();
    if name.is_empty() || !name.bytes().all(|byte| byte.is_ascii_uppercase() || byte == b'_') {
        let message = format!("{} is not a capability, such as NET_ADMIN", quoted(name));
        return Err(Error::invalid("", message));
    }
    values::text("", name)
}
