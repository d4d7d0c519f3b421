//! What makes a Service valid.

use std::collections::BTreeSet;
use std::net::Ipv4Addr;

use super::*;
use crate::error::{listed, quoted, suggestion};
use crate::kind::AnyObject;
use crate::kinds::owned_name;

const RESERVED_NAMES: [&str; 9] = [
    "controller",
    "router",
    "router-internal",
    "docker",
    "podman",
    "kubernetes",
    "nats",
    "nats-headless",
    "nats-server",
];

pub const CREATE_AGAIN: &str = "cannot be changed; delete the Service and create it again";

pub fn build(
    spec: &ServiceSpec,
    old: Option<&Service>,
    draft: &Draft<'_>,
) -> Result<Service, Error> {
    let (tenant, given) = (values::tenant(&spec.tenant)?, required("name", present(&spec.name))?);
    let name = match (given.split_once('.'), &tenant) {
        (Some((name, suffix)), Some(tenant)) if suffix == tenant.as_str() => name,
        _ => given,
    };
    values::label("name", name)?;
    let service_type = required("type", ServiceType::parse("type", &spec.service_type)?)?;
    if old.is_some_and(|old| old.service_type() != service_type) {
        return Err(Error::invalid("type", CREATE_AGAIN));
    }
    let protocol = Protocol::parse("protocol", &spec.protocol)?.unwrap_or_default();
    if old.is_some_and(|old| old.protocol != protocol) {
        return Err(Error::invalid("protocol", CREATE_AGAIN));
    }
    let bridge_port = old.map_or(0, |old| old.bridge_port);
    let entries = spec.expose.as_deref().unwrap_or_default();
    values::list("expose", entries)?;
    let entries = entries.iter().enumerate();
    // ioFog's Go client sends 0 for a port that it leaves unset.
    let service_port =
        values::optional_port("servicePort", spec.service_port.filter(|it| *it != 0))?;
    let service = Service {
        name: values::unreserved(name, RESERVED_NAMES.contains(&name))?.into(),
        backend: backend(service_type, spec, tenant.as_ref(), old, draft)?,
        tenant,
        target_port: values::port("targetPort", required("targetPort", spec.target_port)?)?,
        protocol,
        proxy_protocol: spec.proxy_protocol.unwrap_or(false),
        bridge: bridge(spec, old, draft)?,
        bridge_port,
        tags: values::tags(spec.tags.as_deref().unwrap_or_default())?,
        private: spec.private.unwrap_or(false),
        expose: entries
            .map(|(at, it)| exposure(at, it, bridge_port, draft))
            .collect::<Result<_, _>>()?,
        app_protocol: backend_tls::app_protocol(spec)?,
        backend_tls: backend_tls::build(spec)?,
        k8s_type: K8sType::parse("k8sType", &spec.k8s_type)?,
        service_port: service_port.filter(|_| draft.fleet.environment().kubernetes),
        history: History::default(),
    };
    if service.backend_node().is_none() && service.bridge != RouterRef::Default {
        let message = format!("must be default-router for type {}", service_type.as_str());
        return Err(Error::invalid("defaultBridge", message));
    }
    Ok(service)
}

/// Its connector moves when its microservice does, and it lets go of deleted nodes.
pub fn follow(service: &mut Service, draft: &Draft<'_>) {
    if let Some(found) = draft.fleet.microservice_behind(service) {
        service.backend = Backend::Microservice { key: found.key(), node: found.node.clone() };
    }
    service.expose.retain(|entry| !draft.deletes::<Agent>(entry.agent.as_str()));
    if draft.deletes::<Agent>(service.bridge.as_str()) {
        service.bridge = RouterRef::Default;
        draft.warn(
            service,
            "defaultBridge",
            "its bridge is gone, so it moves to the default router",
        );
    }
}

pub fn check(service: &Service, draft: &Draft<'_>) -> Result<(), Error> {
    check_backend_tenant(service, draft)?;
    check_neighbours(service, draft)?;
    backend_tls::check(service, draft)?;
    draft.check_routers_of(service)?;
    draft.check_kubernetes_service(service)?;
    draft.check_ports_of(service)?;
    check_exposed_namespaces(service, draft)?;
    if draft.changes(service) {
        draft.warn_of_service_tags(service);
    }
    Ok(())
}

fn backend(
    service_type: ServiceType,
    spec: &ServiceSpec,
    tenant: Option<&TenantName>,
    old: Option<&Service>,
    draft: &Draft<'_>,
) -> Result<Backend, Error> {
    let resource = required("resource", present(&spec.resource))?;
    let target_host =
        present(&spec.target_host).map(|it| values::host("targetHost", it)).transpose()?;
    match service_type {
        ServiceType::Agent => {
            Ok(Backend::Agent { node: draft.agent_id("resource", resource)?, target_host })
        }
        _ if target_host.is_some() => {
            let message = "is for type agent; with other types, `resource` decides the host";
            Err(Error::invalid("targetHost", message))
        }
        ServiceType::External => {
            Ok(Backend::External { host: values::host("resource", resource)? })
        }
        ServiceType::K8s if draft.fleet.environment().kubernetes => {
            Ok(Backend::K8s { host: values::host("resource", resource)? })
        }
        ServiceType::K8s => Err(Error::invalid("type", "k8s needs a Kubernetes control plane")),
        ServiceType::Microservice => {
            let found = microservice(resource, tenant, old, &draft.fleet)?;
            Ok(Backend::Microservice { key: found.key(), node: found.node.clone() })
        }
    }
}

/// The tenant's own, or one that the operator runs for it. A bare name is not enough to choose
/// that: the tenant's file may have meant one of its own, and left it out.
fn microservice<'a>(
    resource: &str,
    tenant: Option<&TenantName>,
    old: Option<&Service>,
    fleet: &'a Fleet,
) -> Result<&'a Microservice, Error> {
    let all = &fleet.microservices;
    let is_usable = |one: &&Microservice| one.tenant.is_none() || one.tenant() == tenant;
    let named = all.get(resource.strip_suffix(OPERATORS).unwrap_or(&owned_name(resource, tenant)));
    let found = named.or(all.find(resource)).filter(is_usable).ok_or_else(|| {
        let known = all.iter().filter(|(_, one)| is_usable(one)).map(|(key, _)| key);
        let message = format!(
            "there is no microservice {}, as APPLICATION/NAME or as a uuid{}",
            quoted(resource),
            suggestion(resource, known)
        );
        Error::invalid("resource", message)
    })?;
    let is_kept = old.is_some_and(
        |old| matches!(&old.backend, Backend::Microservice { key, .. } if key == resource),
    );
    if found.tenant() != tenant && found.key() == resource && !is_kept {
        let message = format!(
            "tenant {} has no microservice {resource}; for the operator's, write {resource}{OPERATORS}",
            namespace_of(tenant)
        );
        return Err(Error::invalid("resource", message));
    }
    Ok(found)
}

fn bridge(
    spec: &ServiceSpec,
    old: Option<&Service>,
    draft: &Draft<'_>,
) -> Result<RouterRef, Error> {
    let given = present(&spec.default_bridge).or(present(&spec.default_bridge_port));
    let given = given.map(|reference| draft.router_ref("defaultBridge", reference)).transpose()?;
    match (old, given) {
        (Some(old), Some(given))
            if draft.fleet.canonical(&given) != draft.fleet.canonical(&old.bridge) =>
        {
            Err(Error::invalid("defaultBridge", CREATE_AGAIN))
        }
        (Some(old), _) => Ok(old.bridge.clone()),
        (None, given) => Ok(given.unwrap_or(RouterRef::Default)),
    }
}

fn exposure(
    at: usize,
    entry: &ExposeSpec,
    bridge_port: u16,
    draft: &Draft<'_>,
) -> Result<Exposure, Error> {
    let field = |key| format!("expose[{at}].{key}");
    let address = match present(&entry.address) {
        None | Some("localhost") => Ipv4Addr::LOCALHOST.into(),
        Some(text) => values::ip_address(text).ok_or_else(|| {
            let message = format!(
                "{} is not an IP address; give one of the node's own, or 0.0.0.0 for all",
                quoted(text)
            );
            Error::invalid(field("address"), message)
        })?,
    };
    let agent = required(&field("agent"), present(&entry.agent))?;
    Ok(Exposure {
        agent: draft.router_ref(&field("agent"), agent)?.as_str().into(),
        address,
        port: values::optional_port(&field("port"), entry.port)?.filter(|it| *it != bridge_port),
    })
}

fn check_backend_tenant(service: &Service, draft: &Draft<'_>) -> Result<(), Error> {
    let Some(node) = service.backend_node().and_then(|node| draft.fleet.agent(node)) else {
        return Ok(());
    };
    let Some(owner) = node.tenant().filter(|_| node.tenant != service.tenant) else {
        return Ok(());
    };
    if draft.changes(service) {
        let message = format!(
            "{} belongs to tenant {owner}, so it serves only Services with `tenant: {owner}`",
            node.name
        );
        return Err(Error::invalid("resource", message));
    }
    let served = draft.fleet.users::<Service>(Kind::Agent, node.uuid.as_str());
    let foreign =
        served.filter(|it| it.backend_node() == Some(&node.uuid) && it.tenant != node.tenant);
    let names = listed(foreign.map(Service::address));
    let message = format!("it is the backend of Services outside tenant {owner}: {names}");
    Err(Error::invalid("tenant", message).about(node.reference()))
}

/// The containers of one node reach each other and share its volumes, whatever the routers allow.
fn check_neighbours(service: &Service, draft: &Draft<'_>) -> Result<(), Error> {
    let fleet = &draft.fleet;
    let (Some(tenant), Some(own)) = (service.tenant(), fleet.microservice_behind(service)) else {
        return Ok(());
    };
    let was_there =
        draft.before.services.get(&service.key()).is_some_and(|old| old.backend == service.backend);
    let Some(node) = fleet.agent(&own.node).filter(|it| it.tenant.is_none() && !was_there) else {
        return Ok(());
    };
    let others = fleet.microservices_on(node).filter(|other| other.uuid != own.uuid);
    let mut theirs =
        others.flat_map(|other| fleet.users::<Service>(Kind::Microservice, &other.key()));
    theirs.find(|other| other.tenant().is_some_and(|it| it != tenant)).map_or(Ok(()), |other| {
        let message = format!(
            "{} also runs the backend of {}, and containers on one node are not kept apart; run \
             each tenant's on a node of its own",
            node.name,
            other.address()
        );
        Err(Error::invalid("resource", message))
    })
}

/// Refuses a new `expose` entry that the tenant does not allow. An old one only loses its
/// listener, because withdrawing access must always succeed.
fn check_exposed_namespaces(service: &Service, draft: &Draft<'_>) -> Result<(), Error> {
    let Some(owner) = service.tenant() else { return Ok(()) };
    let earlier: BTreeSet<_> = (draft.before.services.get(&service.key()).iter())
        .flat_map(|old| old.expose.iter().map(|it| (&it.agent, it.address, it.port)))
        .collect();
    for (index, entry) in service.expose.iter().enumerate() {
        let tenant = draft.fleet.agent(&entry.agent).and_then(Agent::tenant);
        if draft.fleet.admits(service, tenant) {
            continue;
        }
        let (field, name) = (format!("expose[{index}].agent"), draft.fleet.name_of(&entry.agent));
        let cause = format!(
            "{name} is in namespace {}, which is not among the extraAllowedNamespaces of {owner}",
            namespace_of(tenant)
        );
        if !earlier.contains(&(&entry.agent, entry.address, entry.port)) {
            return Err(Error::invalid(field, cause));
        }
        draft.warn(service, &field, format!("this listener is closed: {cause}"));
    }
    Ok(())
}
