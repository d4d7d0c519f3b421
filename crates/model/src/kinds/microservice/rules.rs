//! What makes a microservice valid.

use super::{MAX_NAME_BYTES, Microservice, MicroserviceSpec, NameOrId, checked_images, image_for};
use crate::error::{Error, quoted};
use crate::fleet::Draft;
use crate::kind::{AnyObject, History, Object};
use crate::kinds::{Kind, REMOTE_REGISTRY, owned_name};
use crate::table::Term;
use crate::values::{self, present, required};

const MAX_CONFIG_BYTES: usize = 1 << 20;
const MAX_FORMER_NODES: usize = 8;
const DEFAULT_SCHEDULE: u8 = 50;
/// With the zone added, these are the names of the node and of its router.
const RESERVED_BRIDGE_NAMES: [&str; 2] = ["router.default", "edgelet.default"];
const RESERVED_ZONES: [&str; 2] = [".svc.bridge.local", ".svc.cluster.local"];

pub fn build(
    spec: MicroserviceSpec,
    old: Option<&Microservice>,
    draft: &mut Draft<'_>,
) -> Result<Microservice, Error> {
    let name = values::dotted_name(&spec.name, MAX_NAME_BYTES)?.into();
    let application =
        required("application", Some(spec.application.trim()).filter(|it| !it.is_empty()))?;
    let tenant = values::tenant(&spec.tenant)?;
    let agent = required("agentName", present(&spec.agent_name).or(present(&spec.iofog_uuid)))?;
    let catalog_item = NameOrId::given(&spec.catalog_item_id).map(|reference| {
        draft.fleet.catalog.find(&reference).map(|item| item.id).ok_or_else(|| {
            let message = format!(
                "there is no catalog item {}; `selvedge get catalog` lists them",
                quoted(&reference)
            );
            Error::invalid("catalogItemId", message)
        })
    });
    let (images, registry) = match catalog_item {
        Some(_) => (Vec::new(), REMOTE_REGISTRY),
        None => (
            checked_images(&spec.images)?,
            draft.fleet.registry_for(&spec.registry_id, tenant.as_ref())?,
        ),
    };
    let schedule = spec.schedule.unwrap_or(DEFAULT_SCHEDULE);
    if schedule > 100 {
        return Err(Error::invalid("schedule", format!("{schedule} is not from 0 to 100")));
    }
    let node = draft.agent_id("agentName", agent)?;
    let earlier = old.into_iter().flat_map(|old| [&old.node].into_iter().chain(&old.former_nodes));
    let microservice = Microservice {
        former_nodes: earlier.filter(|id| **id != node).take(MAX_FORMER_NODES).cloned().collect(),
        node,
        uuid: old.map_or_else(|| draft.new_id().to_string(), |old| old.uuid.clone()),
        application: application.into(),
        name,
        tenant,
        catalog_item: catalog_item.transpose()?,
        images,
        registry,
        container: spec.container.checked()?,
        config: json_text("config", &spec.config)?,
        annotations: json_text("annotations", &spec.annotations)?,
        schedule,
        stopped: old.is_some_and(|old| old.stopped),
        rebuilds: old.map_or(0, |old| old.rebuilds + u64::from(spec.rebuild)),
        history: History::default(),
    };
    if spec.tenant.is_none() && old.is_none_or(|old| old.node != microservice.node) {
        check_keeps_secrets(&microservice, draft)?;
    }
    Ok(microservice)
}

/// A customer's file, applied without its tenant, would send the operator's secrets to their node.
fn check_keeps_secrets(microservice: &Microservice, draft: &Draft<'_>) -> Result<(), Error> {
    let (fleet, container) = (&draft.fleet, &microservice.container);
    let Some(owner) = fleet.agent(&microservice.node).and_then(|it| it.tenant()) else {
        return Ok(());
    };
    let registry = fleet.registry(fleet.images_of(microservice).1);
    if container.value_sources().next().is_none()
        && container.mounts().next().is_none()
        && registry.is_none_or(|it| it.username.is_empty())
    {
        return Ok(());
    }
    let message = format!(
        "{} is a node of tenant {owner}, and would get the operator's secrets; write `tenant: \
         {owner}`, or `tenant: default` if that is meant",
        fleet.name_of(&microservice.node)
    );
    Err(Error::invalid("agentName", message))
}

pub fn check(microservice: &Microservice, draft: &Draft<'_>) -> Result<(), Error> {
    let (fleet, container) = (&draft.fleet, &microservice.container);
    let Some(agent) = fleet.agent(&microservice.node) else { return Ok(()) };
    agent.check_holds(microservice.tenant(), "agentName")?;
    check_host_name(microservice, draft)?;
    container.ports.iter().try_for_each(|port| draft.check_port(agent, port.external))?;
    for (field, source) in container.value_sources() {
        let name = owned_name(source.name, microservice.tenant());
        let data = match source.kind {
            Kind::Secret => fleet.secrets.get(&name).map(|it| &it.data),
            _ => fleet.config_maps.get(&name).map(|it| &it.data),
        };
        if data.is_some_and(|data| !data.contains_key(source.key)) {
            let message =
                format!("the {} {:?} has no key {:?}", source.kind, source.name, source.key);
            return Err(Error::invalid(field, message));
        }
    }
    let old = draft.before.microservices.get(&microservice.key());
    for (index, entry) in container.extra_hosts.iter().enumerate() {
        // An agent that has since gone must not keep the microservice from being stopped.
        let is_old = old.is_some_and(|old| old.container.extra_hosts.contains(entry));
        if microservice.host_address(entry, fleet).is_none() && !is_old {
            let message = format!(
                "{} is not an IP address, host-gateway, or ${{Agents.NAME}} of an agent whose \
                 host is an IP address",
                quoted(&entry.address)
            );
            return Err(Error::invalid(format!("extraHosts[{index}].address"), message));
        }
    }
    if image_for(fleet.images_of(microservice).0, agent.arch).is_none() {
        let message =
            format!("none is for {}, so it cannot run on {}", agent.arch.as_str(), agent.name);
        draft.warn(microservice, "images", message);
    }
    Ok(())
}

fn check_host_name(microservice: &Microservice, draft: &Draft<'_>) -> Result<(), Error> {
    let (name, node) = (microservice.bridge_name(), &microservice.node);
    if RESERVED_BRIDGE_NAMES.contains(&name.as_str())
        || RESERVED_ZONES.iter().any(|zone| name.ends_with(zone))
    {
        return Err(Error::invalid("name", format!("the host name {name} is reserved")));
    }
    let term = Term::Named(name.as_str().into(), node.as_str().into());
    let holder = draft.fleet.microservices.with(term).find(|it| it.uuid != microservice.uuid);
    holder.filter(|_| draft.changes(microservice)).map_or(Ok(()), |holder| {
        let (node, holder) = (draft.fleet.name_of(node), holder.reference());
        Err(Error::invalid(
            "name",
            format!("the host name {name} on {node} is also that of {holder}"),
        ))
    })
}

fn json_text(field: &str, given: &Option<String>) -> Result<String, Error> {
    let text = present(given).unwrap_or("{}");
    if text.len() > MAX_CONFIG_BYTES {
        return Err(Error::invalid(field, format!("is over {} MiB", MAX_CONFIG_BYTES >> 20)));
    }
    let value = serde_json::from_str::<serde_json::Value>(text);
    value
        .map(|value| value.to_string())
        .map_err(|e| Error::invalid(field, format!("is not JSON: {e}")))
}
