//! What each kind of document means.

use std::collections::BTreeMap;
use std::fmt;

use serde::Deserialize;

use super::issuance::{AuthorityDocument, CertificateDocument, Issuance};
use super::reader::read;
use super::tree::{Node, Remark, Value};
use super::{agent, workloads};
use crate::fleet::{AgentInput, Kind, ObjectRef, ServiceInput, WorkloadChange, quoted, suggestion};
use crate::tenancy::{self, ClusterSpec, TenantSpec};

pub const IOFOG_API_VERSION: &str = "iofog.org/v3";
const API_VERSIONS: [&str; 3] = [IOFOG_API_VERSION, "datasance.com/v3", tenancy::API_VERSION];

const KINDS: [(&str, Kind); 14] = [
    ("Agent", Kind::Agent),
    ("AgentConfig", Kind::Agent),
    ("LocalAgent", Kind::Agent),
    ("Service", Kind::Service),
    ("TFRTenant", Kind::Tenant),
    ("TFRCluster", Kind::Cluster),
    ("Secret", Kind::Secret),
    ("Application", Kind::Application),
    ("Microservice", Kind::Microservice),
    ("CatalogItem", Kind::CatalogItem),
    ("Registry", Kind::Registry),
    ("VolumeMount", Kind::VolumeMount),
    ("CertificateAuthority", Kind::CertificateAuthority),
    ("Certificate", Kind::Certificate),
];

pub enum Body {
    Agent(Box<AgentInput>),
    Service(Box<ServiceInput>),
    Tenant(TenantSpec),
    Cluster(Box<ClusterSpec>),
    Secret(SecretDocument),
    Workload(WorkloadChange),
    Issuance(Issuance),
}

pub struct Parsed {
    pub object: ObjectRef,
    /// An `AgentConfig` may stand beside the `Agent` of the same name.
    pub is_agent_config: bool,
    pub body: Body,
}

/// A `Secret` as it is written. Whoever stores it checks it.
#[derive(Clone, PartialEq, Eq)]
pub struct SecretDocument {
    pub name: String,
    pub secret_type: Option<String>,
    pub data: BTreeMap<String, String>,
}

impl fmt::Debug for SecretDocument {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SecretDocument").field("name", &self.name).finish_non_exhaustive()
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Envelope {
    api_version: Option<String>,
    kind: Option<String>,
    metadata: Metadata,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Metadata {
    name: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct SecretFields {
    #[serde(rename = "type")]
    secret_type: Option<String>,
    data: Option<BTreeMap<String, String>>,
}

pub fn parse(root: &Node, notes: &mut Vec<Remark>) -> Result<Parsed, Remark> {
    let Envelope { api_version, kind, metadata } = read(root, "")?;
    root.understand(&["spec", "status"]);
    let (word, kind) = known_kind(root, kind.as_deref())?;
    check_api_version(root, api_version.as_deref(), notes)?;
    let metadata_node = root.given("metadata").unwrap_or(root);
    // ioFog's registries have no names.
    let url = root.given("spec.url").and_then(Node::text).filter(|_| kind == Kind::Registry);
    if url.is_some_and(|url| url.contains('@')) {
        return Err(Remark::at(root, "spec.url", "give the login as username and password"));
    }
    let name = metadata.name.as_deref().or(url).map(str::trim).filter(|name| !name.is_empty());
    let name = name.ok_or_else(|| Remark {
        line: Some(metadata_node.line),
        path: "metadata.name".into(),
        message: "is required".into(),
    })?;
    metadata_node.understand(&["namespace", "tags", "labels", "annotations"]);

    let mut object = kind.named(name);
    let body = match kind {
        Kind::Agent => {
            let mut input = agent::parse(root, notes)?;
            set_metadata(root, name, &mut input.name, &mut input.tags, notes)?;
            Body::Agent(Box::new(input))
        }
        Kind::Service => {
            let mut input = service(root, notes)?;
            set_metadata(root, name, &mut input.name, &mut input.tags, notes)?;
            object = kind.named(input.address());
            Body::Service(Box::new(input))
        }
        Kind::Tenant => Body::Tenant(read(root, "spec")?),
        Kind::Cluster => Body::Cluster(Box::new(read(root, "spec")?)),
        Kind::Application => Body::Workload(WorkloadChange::PutApplication(
            workloads::application(root, name, notes)?,
        )),
        Kind::Microservice => {
            let input = workloads::lone_microservice(root, name, notes)?;
            object = kind.named(input.key());
            Body::Workload(WorkloadChange::PutMicroservice(Box::new(input)))
        }
        Kind::CatalogItem => Body::Workload(WorkloadChange::PutCatalogItem(
            workloads::catalog_item(root, name, notes)?,
        )),
        Kind::Registry => {
            Body::Workload(WorkloadChange::PutRegistry(workloads::registry(root, name, notes)?))
        }
        Kind::VolumeMount => {
            Body::Workload(WorkloadChange::PutVolumeMount(workloads::volume_mount(root, name)?))
        }
        Kind::CertificateAuthority => Body::Issuance(Issuance::Authority(AuthorityDocument {
            name: name.into(),
            ..read(root, "spec")?
        })),
        Kind::Certificate => Body::Issuance(Issuance::Certificate(CertificateDocument {
            name: name.into(),
            ..read(root, "spec")?
        })),
        Kind::Secret => {
            let (outer, inner): (SecretFields, SecretFields) =
                (read(root, "")?, read(root, "spec")?);
            Body::Secret(SecretDocument {
                name: name.into(),
                secret_type: inner.secret_type.or(outer.secret_type),
                data: outer.data.or(inner.data).unwrap_or_default(),
            })
        }
    };
    Ok(Parsed { object, is_agent_config: word == "AgentConfig", body })
}

fn known_kind(root: &Node, typed: Option<&str>) -> Result<(&'static str, Kind), Remark> {
    let typed = typed.unwrap_or_default().trim();
    KINDS.into_iter().find(|(word, _)| word.eq_ignore_ascii_case(typed)).ok_or_else(|| {
        let words = KINDS.map(|(word, _)| word);
        let message = match typed {
            "" => format!("is required; use one of {}", words.join(", ")),
            _ => format!(
                "{} is not one of {}{}",
                quoted(typed),
                words.join(", "),
                suggestion(typed, words)
            ),
        };
        Remark::at(root, "kind", message)
    })
}

fn check_api_version(
    root: &Node,
    typed: Option<&str>,
    notes: &mut Vec<Remark>,
) -> Result<(), Remark> {
    match typed.map(str::trim) {
        None => {
            notes.push(Remark::at(root, "apiVersion", "is missing, so the current one is assumed"))
        }
        Some(typed) if API_VERSIONS.iter().any(|known| known.eq_ignore_ascii_case(typed)) => {}
        Some(typed) => {
            let message = format!("{} is not one of {}", quoted(typed), API_VERSIONS.join(", "));
            return Err(Remark::at(root, "apiVersion", message));
        }
    }
    Ok(())
}

fn service(root: &Node, notes: &mut Vec<Remark>) -> Result<ServiceInput, Remark> {
    let spec = root.given("spec").ok_or_else(|| Remark::at(root, "spec", "is required"))?;
    spec.understand(&["bridgePort", "serviceEndpoint", "provisioningStatus", "provisioningError"]);
    if root.given("spec.bridgePort").is_some() {
        let message = "is assigned by the controller; use `expose` for a port of your choice";
        notes.push(Remark::at(root, "spec.bridgePort", message));
    }
    read(root, "spec")
}

/// `metadata` has the name and the tags. Tags under `spec`, where JSON has them, count too.
fn set_metadata(
    root: &Node,
    name: &str,
    spec_name: &mut Option<String>,
    tags: &mut Option<Vec<String>>,
    notes: &mut Vec<Remark>,
) -> Result<(), Remark> {
    if spec_name.replace(name.into()).is_some_and(|other| other != name) {
        notes.push(Remark::at(root, "spec.name", "is ignored: metadata.name is the name"));
    }
    if let Some(node) = root.at("metadata.tags") {
        let in_spec = tags.take().unwrap_or_default();
        *tags = Some([metadata_tags(root, node)?, in_spec].concat());
    }
    Ok(())
}

fn metadata_tags(root: &Node, tags: &Node) -> Result<Vec<String>, Remark> {
    let Value::List(items) = &tags.value else { return read(root, "metadata.tags") };
    let tag = |(index, item): (usize, &Node)| {
        // Without quotes, YAML reads the tag `key: token` as a mapping.
        if let Value::Map(map) = &item.value
            && let [(key, token)] = map.entries.as_slice()
            && let Some(token) = token.text()
        {
            return Ok(format!("{key}: {token}"));
        }
        read(root, &format!("metadata.tags[{index}]"))
    };
    items.iter().enumerate().map(tag).collect()
}
