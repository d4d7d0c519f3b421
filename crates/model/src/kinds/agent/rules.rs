//! What makes an agent valid.

use ipnet::Ipv4Net;

use super::*;
use crate::error::{ErrorKind, listed, quoted};
use crate::fleet::HubPod;
use crate::kind::AnyObject;
use crate::table::ONLY;
use crate::values;

pub fn build(spec: &AgentSpec, old: Option<&Agent>, draft: &mut Draft<'_>) -> Result<Agent, Error> {
    old.map_or(Ok(()), |old| old.unless_hub_pod("is declared by the chart's values"))?;
    let name = checked_name(spec)?;
    let is_new_in_cluster = old.is_none() && draft.fleet.environment().kubernetes;
    values::unreserved(name, is_new_in_cluster && name == HubPod::Standby.node())?;
    if old.is_some_and(|old| spec.is_system.is_some_and(|system| system != old.is_system())) {
        return Err(Error::invalid("isSystem", "cannot be changed"));
    }
    let tenant = values::tenant(&spec.tenant)?;
    let fleet = &draft.fleet;
    let is_first =
        draft.before.agents.count() == 0 && fleet.system_agents().is_empty() && tenant.is_none();
    let port = match spec.messaging_port {
        Some(0) => Some(NO_AMQP),
        number => values::optional_port("messagingPort", number)?,
    };
    let mut agent = Agent {
        uuid: old.map_or_else(|| draft.announce_agent(name), |old| old.uuid.clone()),
        name: name.into(),
        ordinal: old.map_or_else(|| draft.take_id(|next| &mut next.agent), |old| old.ordinal),
        arch: spec.arch()?.unwrap_or(Arch::Auto),
        host: present(&spec.host).map(|host| values::dialled_host("host", host)).transpose()?,
        tags: values::tags(spec.tags.as_deref().unwrap_or_default())?,
        tenant,
        system: old.map_or(is_first || spec.is_system == Some(true), |old| old.system),
        standby: spec.standby.unwrap_or(false),
        routing: Routing::Edge,
        overridden_mode: old.and_then(|old| old.overridden_mode),
        messaging_port: port.unwrap_or(MESSAGING_PORT),
        upstreams: Vec::new(),
        container_engine: ContainerEngine::parse("containerEngine", &spec.container_engine)?
            .unwrap_or(ContainerEngine::Edgelet),
        deployment_type: DeploymentType::parse("deploymentType", &spec.deployment_type)?
            .unwrap_or(DeploymentType::Native),
        nats_mode: NatsMode::parse("natsMode", &spec.nats_mode)?.unwrap_or(NatsMode::Leaf),
        bridge_subnet: present(&spec.bridge_subnet).map(subnet).transpose()?,
        settings: spec.settings().checked()?,
        history: History::default(),
    };
    let asked = RouterMode::parse("routerMode", &spec.router_mode)?;
    if is_first {
        agent.overridden_mode = asked.filter(|mode| *mode != RouterMode::Interior);
    }
    let is_hub = is_first || old.is_some_and(|old| old.system);
    set_routing(&mut agent, spec, asked, is_hub, draft)?;
    if agent.host.is_none() && agent.role().is_some() {
        // A first agent that asked for no router was made the hub all the same.
        let was_without = old.is_some_and(|old| old.host.is_none() && old.mode() == agent.mode());
        if !(was_without || (is_first && asked == Some(RouterMode::None))) {
            return Err(Error::invalid("host", "is required unless routerMode is none"));
        }
        draft.warn(&agent, "host", "the hub has none, so routers will dial localhost");
    }
    if let Some(was) =
        old.and_then(Agent::shared_port).filter(|it| agent.shared_port() != Some(*it))
    {
        let message = format!(
            "port {was} no longer leads to links or the controller; nodes and people that have no other way are cut off until it is put back"
        );
        draft.warn(&agent, "sharedPort", message);
    }
    if port == Some(AMQP_PORT) {
        let message = "5672 is the plain AMQP port, so this router has only AMQPS";
        draft.warn(&agent, "messagingPort", message);
    }
    if agent.is_system() {
        check_system(&agent, draft)?;
        agent.nats_mode = NatsMode::Server;
        if draft.fleet.default_router().is_none() {
            agent.system = true;
            draft.fleet.default_routers.put(ONLY, DefaultRouter::Agent(agent.uuid.clone()));
        }
    }
    Ok(agent)
}

/// What ioFog's API asks of a partial update, beyond a valid result.
pub fn check_patch(agent: &Agent, patch: &AgentSpec) -> Result<(), Error> {
    let mode = RouterMode::parse("routerMode", &patch.router_mode)?;
    if mode == Some(RouterMode::Interior) {
        if present(&patch.host).is_none() {
            return Err(Error::invalid("host", "is required with routerMode interior"));
        }
        interior_ports(patch, true)?;
    }
    let nats_mode = NatsMode::parse("natsMode", &patch.nats_mode)?;
    if (agent.system || patch.standby.unwrap_or(agent.standby))
        && mode.is_none_or(|mode| mode == RouterMode::Interior)
        && nats_mode.is_some_and(|mode| mode != NatsMode::Server)
    {
        return Err(Error::invalid("natsMode", "a system agent stays `server`"));
    }
    Ok(())
}

/// A node whose router is gone uses the default router.
pub fn follow(agent: &mut Agent, draft: &Draft<'_>) {
    let is_gone = |router: &RouterRef| {
        let routes =
            |fleet: &Fleet| fleet.agents.get(router.as_str()).map(|it| it.role().is_some());
        draft.deletes::<Agent>(router.as_str())
            || (routes(draft.before), routes(&draft.fleet)) == (Some(true), Some(false))
    };
    let field = if agent.network_router().is_some_and(is_gone) {
        agent.routing = Routing::None { network_router: RouterRef::Default };
        "networkRouter"
    } else if agent.upstreams.iter().any(is_gone) {
        agent.upstreams.retain(|router| !is_gone(router));
        if !agent.upstreams.contains(&RouterRef::Default) {
            agent.upstreams.push(RouterRef::Default);
        }
        "upstreamRouters"
    } else {
        return;
    };
    draft.warn(agent, field, "the router that it named is gone, so it uses the default router");
}

pub fn check(agent: &Agent, draft: &Draft<'_>) -> Result<(), Error> {
    if agent.tenant.is_some() && agent.mode() == RouterMode::Interior {
        let message = "an interior relays for every tenant, so it cannot belong to one";
        return Err(Error::invalid("tenant", message));
    }
    if let Some(router) = agent.network_router().and_then(|it| draft.fleet.router_agent(it))
        && let Some(owner) = router.tenant().filter(|_| router.tenant != agent.tenant)
    {
        let message = format!("{} belongs to tenant {owner}, and this agent does not", router.name);
        return Err(Error::invalid("networkRouter", message));
    }
    check_new_tenant(agent, draft)?;
    draft.check_upstreams(agent)?;
    agent.router_ports().try_for_each(|(_, port)| draft.check_port(agent, port))?;
    if draft.changes(agent) {
        draft.warn_of_agent_tags(agent);
    }
    Ok(())
}

/// Nodes' names are fleet-wide, so a new tenant may be two customers' choice of one name.
fn check_new_tenant(agent: &Agent, draft: &Draft<'_>) -> Result<(), Error> {
    let old = draft.before.agent(&agent.uuid).and_then(|old| old.tenant.as_ref());
    let Some(old) = old.filter(|old| Some(*old) != agent.tenant()) else { return Ok(()) };
    let advice = "if another node is meant, choose another name";
    if draft.fleet.microservices_on(agent).any(|it| it.tenant() == Some(old)) {
        let message = format!("this node is tenant {old}'s, and has its microservices; {advice}");
        return Err(Error::invalid("tenant", message));
    }
    draft.warn(agent, "tenant", format!("this node is taken from tenant {old}; {advice}"));
    Ok(())
}

fn checked_name(spec: &AgentSpec) -> Result<&str, Error> {
    let name = required("name", present(&spec.name))?;
    values::label("name", name)?;
    if name.split('-').map(str::len).eq([8, 4, 4, 4, 12])
        && name.bytes().all(|byte| byte == b'-' || byte.is_ascii_hexdigit())
    {
        return Err(Error::invalid("name", "could be taken for an agent's uuid; choose another"));
    }
    values::unreserved(name, name == DEFAULT_ROUTER)
}

fn subnet(text: &str) -> Result<Ipv4Net, Error> {
    let is_usable = |it: &Ipv4Net| {
        let first = it.network();
        let is_special = first.is_loopback() || !(1..224).contains(&first.octets()[0]);
        *it == it.trunc() && (8..=29).contains(&it.prefix_len()) && !is_special
    };
    text.parse().ok().filter(is_usable).ok_or_else(|| {
        let message =
            format!("{} is not an IPv4 subnet of /8 to /29, such as 10.89.0.0/24", quoted(text));
        Error::invalid("bridgeSubnet", message)
    })
}

fn set_routing(
    agent: &mut Agent,
    spec: &AgentSpec,
    asked: Option<RouterMode>,
    is_hub: bool,
    draft: &Draft<'_>,
) -> Result<(), Error> {
    let mode = match asked {
        Some(mode) if asked == agent.overridden_mode => {
            let message =
                format!("the first agent is the hub, so it is interior, not {}", mode.as_str());
            draft.warn(agent, "routerMode", message);
            RouterMode::Interior
        }
        None if is_hub => RouterMode::Interior,
        asked => asked.unwrap_or(RouterMode::Edge),
    };
    let ports = interior_ports(spec, asked == Some(RouterMode::Interior))?;
    if ports.shared.is_some() && mode != RouterMode::Interior {
        let message = "only an interior has one; nodes use their hubs' by themselves";
        return Err(Error::invalid("sharedPort", message));
    }
    let other = |field: &str, reference: &str| match draft.router_ref(field, reference.trim()) {
        Ok(RouterRef::Agent(id)) if id == agent.uuid => {
            Err(Error::invalid(field, "an agent cannot name itself"))
        }
        found => found.map_err(|error| Error { kind: ErrorKind::NotFound, ..error }),
    };
    let (router, given) = (present(&spec.network_router), spec.upstream_routers.as_deref());
    let given = given.unwrap_or_default();
    values::list("upstreamRouters", given)?;
    let mut upstreams = Vec::new();
    let routing = match mode {
        RouterMode::Edge => Routing::Edge,
        RouterMode::Interior => Routing::Interior(ports),
        RouterMode::None => {
            let network_router =
                router.map_or(Ok(RouterRef::Default), |it| other("networkRouter", it))?;
            Routing::None { network_router }
        }
    };
    for (index, reference) in given.iter().enumerate().filter(|_| mode != RouterMode::None) {
        let upstream = other(&format!("upstreamRouters[{index}]"), reference)?;
        if !upstreams.contains(&upstream) {
            upstreams.push(upstream);
        }
    }
    if mode == RouterMode::None && !given.is_empty() {
        draft.warn(agent, "upstreamRouters", "ignored with routerMode none");
    } else if mode != RouterMode::None && router.is_some() {
        draft.warn(agent, "networkRouter", "ignored unless routerMode is none");
    }
    (agent.routing, agent.upstreams) = (routing, upstreams);
    Ok(())
}

fn interior_ports(spec: &AgentSpec, are_required: bool) -> Result<InteriorPorts, Error> {
    let port = |field, given: Option<i64>, usual| match given {
        None if are_required => {
            let message = format!("is required with routerMode interior; {usual} is usual");
            Err(Error::invalid(field, message))
        }
        given => Ok(values::optional_port(field, given)?.unwrap_or(usual)),
    };
    let usual = InteriorPorts::default();
    Ok(InteriorPorts {
        edge: port("edgeRouterPort", spec.edge_router_port, usual.edge)?,
        inter_router: port("interRouterPort", spec.inter_router_port, usual.inter_router)?,
        shared: values::optional_port("sharedPort", spec.shared_port.filter(|port| *port != 0))?,
    })
}

fn check_system(agent: &Agent, draft: &Draft<'_>) -> Result<(), Error> {
    if draft.fleet.environment().kubernetes {
        let message = "a Kubernetes control plane has no system agents but the pods of its \
                       hubs; declare an ordinary edge or interior";
        return Err(Error::invalid(if agent.system { "isSystem" } else { "standby" }, message));
    }
    if agent.mode() == RouterMode::Interior {
        return Ok(());
    }
    let which = if agent.system { "a system agent" } else { "a standby" };
    let message = match listed(draft.before.downstreams(&agent.uuid).map(|it| &it.name)).as_str() {
        "" => format!("{which} must be interior"),
        names => format!("{which} must be interior, and these routers link to it: {names}"),
    };
    Err(Error::invalid("routerMode", message).about(agent.reference()))
}
