//! The declared routers and links, as a graph. The `nats` layer is always empty.

use std::collections::{BTreeMap, BTreeSet};

use axum::Json;
use axum::extract::Path;
use selvedge_model::fleet::Fleet;
use selvedge_model::ids::NodeId;
use selvedge_model::kinds::{Agent, DEFAULT_ROUTER, RouterMode, RouterRef};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::routes;

use super::{Answer, Refusal, Routes};
use crate::api::app::Shared;
use crate::api::http::extract::{Name, Query};

const DEFAULT_PAGE: usize = 100;
const MAX_PAGE: usize = 500;
const MAX_SUBGRAPH_NODES: usize = 200;

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(get_topology_summary))
        .routes(routes!(get_topology_overview))
        .routes(routes!(list_topology_nodes))
        .routes(routes!(get_topology_node))
        .routes(routes!(get_topology_node_connections))
        .routes(routes!(list_topology_connections))
        .routes(routes!(get_topology_subgraph))
}

#[derive(Default, Serialize, ToSchema)]
struct Graph {
    nodes: Vec<GraphNode>,
    connections: Vec<Connection>,
}

#[derive(Clone, Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct GraphNode {
    /// The agent's uuid, or `default-router`.
    id: String,
    iofog_uuid: Option<NodeId>,
    fog_name: Option<String>,
    host: Option<String>,
    /// `edgelet`; `kubernetes` for a pod; `remote` for a default router that no agent runs.
    deployment_target: &'static str,
    display_name: String,
    /// `default`, `interior` or `edge`.
    role: &'static str,
    mode: RouterMode,
    is_default: bool,
    messaging_port: u16,
    edge_router_port: Option<u16>,
    inter_router_port: Option<u16>,
}

/// `source` dials `dest`.
#[derive(Clone, Serialize, ToSchema)]
struct Connection {
    id: usize,
    source: String,
    dest: String,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct Summary {
    control_plane: &'static str,
    router: Totals,
    nats: Totals,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct Totals {
    total_nodes: usize,
    total_connections: usize,
    by_role: BTreeMap<String, usize>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct Overview {
    default_node: Option<GraphNode>,
    interior_nodes: Vec<GraphNode>,
    spoke_groups: Vec<SpokeGroup>,
}

/// The edges that dial one interior.
#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct SpokeGroup {
    upstream_of: String,
    role: &'static str,
    count: usize,
}

#[derive(Serialize, ToSchema)]
struct Page {
    total: usize,
    limit: usize,
    offset: usize,
}

#[derive(Serialize, ToSchema)]
struct NodePage {
    nodes: Vec<GraphNode>,
    #[serde(flatten)]
    page: Page,
}

#[derive(Serialize, ToSchema)]
struct ConnectionPage {
    connections: Vec<Connection>,
    #[serde(flatten)]
    page: Page,
}

#[derive(Serialize, ToSchema)]
struct Neighbours {
    upstream: Vec<Connection>,
    downstream: Vec<Connection>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct PageQuery {
    /// 100 if absent, and 500 at most.
    limit: Option<usize>,
    offset: Option<usize>,
}

#[derive(Deserialize, IntoParams)]
#[serde(rename_all = "camelCase")]
#[into_params(parameter_in = Query)]
struct NodeQuery {
    role: Option<String>,
    deployment_target: Option<String>,
    /// The start of a name.
    search: Option<String>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct SubgraphQuery {
    center: String,
    /// 1 or 2.
    depth: Option<u8>,
    /// 200 nodes at most.
    limit: Option<usize>,
}

/// How many routers and links there are.
#[utoipa::path(get, path = "/network-topology/summary", tag = "topology", responses((status = 200, body = Summary)))]
async fn get_topology_summary(app: Shared) -> Answer<Json<Summary>> {
    let control_plane = control_plane(&app.state().fleet);
    let router = graph(app, "router".into()).await?.totals(["default", "edge", "interior"]);
    let nats = Graph::default().totals(["hub", "leaf", "server"]);
    Ok(Json(Summary { control_plane, router, nats }))
}

/// The interiors, and how many edges dial each. `layer` is `router` or `nats`.
#[utoipa::path(get, path = "/network-topology/{layer}/overview", tag = "topology",
    params(("layer" = String, Path)), responses((status = 200, body = Overview)))]
async fn get_topology_overview(app: Shared, Name(layer): Name) -> Answer<Json<Overview>> {
    let graph = graph(app, layer).await?;
    let edges: BTreeSet<_> = graph.with_role("edge").map(|node| &node.id).collect();
    let mut counts = BTreeMap::new();
    for link in graph.connections.iter().filter(|link| edges.contains(&link.source)) {
        *counts.entry(link.dest.clone()).or_default() += 1;
    }
    let group = |(upstream_of, count)| SpokeGroup { upstream_of, role: "edge", count };
    Ok(Json(Overview {
        default_node: graph.with_role("default").next().cloned(),
        interior_nodes: graph.with_role("interior").cloned().collect(),
        spoke_groups: counts.into_iter().map(group).collect(),
    }))
}

/// One page of the routers, in order of name.
#[utoipa::path(get, path = "/network-topology/{layer}/nodes", tag = "topology",
    params(("layer" = String, Path), NodeQuery, PageQuery), responses((status = 200, body = NodePage)))]
async fn list_topology_nodes(
    app: Shared,
    Name(layer): Name,
    Query(query): Query<NodeQuery>,
    Query(page): Query<PageQuery>,
) -> Answer<Json<NodePage>> {
    let mut nodes = graph(app, layer).await?.nodes;
    let is =
        |wanted: &Option<String>, word| wanted.as_ref().is_none_or(|w| w.is_empty() || w == word);
    nodes.retain(|node| {
        is(&query.role, node.role)
            && is(&query.deployment_target, node.deployment_target)
            && node.display_name.starts_with(query.search.as_deref().unwrap_or_default())
    });
    let (nodes, page) = page.cut(nodes);
    Ok(Json(NodePage { nodes, page }))
}

/// One router.
#[utoipa::path(get, path = "/network-topology/{layer}/nodes/{id}", tag = "topology",
    params(("layer" = String, Path), ("id" = String, Path)), responses((status = 200, body = GraphNode)))]
async fn get_topology_node(
    app: Shared,
    Path((layer, id)): Path<(String, String)>,
) -> Answer<Json<GraphNode>> {
    graph(app, layer).await?.node(&id).cloned().map(Json)
}

/// The links that one router dials, and those that it accepts.
#[utoipa::path(get, path = "/network-topology/{layer}/nodes/{id}/connections", tag = "topology",
    params(("layer" = String, Path), ("id" = String, Path)), responses((status = 200, body = Neighbours)))]
async fn get_topology_node_connections(
    app: Shared,
    Path((layer, id)): Path<(String, String)>,
) -> Answer<Json<Neighbours>> {
    let graph = graph(app, layer).await?;
    let id = graph.node(&id)?.id.clone();
    let own = graph.connections.into_iter().filter(|link| link.source == id || link.dest == id);
    let (upstream, downstream) = own.partition(|link| link.source == id);
    Ok(Json(Neighbours { upstream, downstream }))
}

/// One page of the links.
#[utoipa::path(get, path = "/network-topology/{layer}/connections", tag = "topology",
    params(("layer" = String, Path), PageQuery), responses((status = 200, body = ConnectionPage)))]
async fn list_topology_connections(
    app: Shared,
    Name(layer): Name,
    Query(page): Query<PageQuery>,
) -> Answer<Json<ConnectionPage>> {
    let (connections, page) = page.cut(graph(app, layer).await?.connections);
    Ok(Json(ConnectionPage { connections, page }))
}

/// The routers within one or two links of `center`, nearest first, and the links among them.
#[utoipa::path(get, path = "/network-topology/{layer}/subgraph", tag = "topology",
    params(("layer" = String, Path), SubgraphQuery), responses((status = 200, body = Graph)))]
async fn get_topology_subgraph(
    app: Shared,
    Name(layer): Name,
    Query(query): Query<SubgraphQuery>,
) -> Answer<Json<Graph>> {
    let depth = query.depth.unwrap_or(1);
    if !(1..=2).contains(&depth) {
        return Err(Refusal::invalid("depth: must be 1 or 2"));
    }
    let limit = query.limit.unwrap_or(MAX_SUBGRAPH_NODES).clamp(1, MAX_SUBGRAPH_NODES);
    let mut graph = graph(app, layer).await?;
    let mut distances = BTreeMap::from([(graph.node(&query.center)?.id.clone(), 0)]);
    for step in 0..depth {
        let both_ways =
            graph.connections.iter().flat_map(|l| [(&l.source, &l.dest), (&l.dest, &l.source)]);
        for (near, far) in both_ways {
            if distances.len() < limit && distances.get(near) == Some(&step) {
                distances.entry(far.clone()).or_insert(step + 1);
            }
        }
    }
    graph.nodes.retain(|node| distances.contains_key(&node.id));
    graph.nodes.sort_by_key(|node| distances.get(&node.id));
    graph
        .connections
        .retain(|l| distances.contains_key(&l.source) && distances.contains_key(&l.dest));
    Ok(Json(graph))
}

fn control_plane(fleet: &Fleet) -> &'static str {
    if fleet.environment().kubernetes { "kubernetes" } else { "remote" }
}

async fn graph(app: Shared, layer: String) -> Answer<Graph> {
    match layer.as_str() {
        "router" => app.read(|_, state| Ok(Graph::of(&state.fleet))).await,
        "nats" => Ok(Graph::default()),
        _ => Err(Refusal::no_such("topology layer", &layer)),
    }
}

impl Graph {
    fn of(fleet: &Fleet) -> Self {
        let mut graph = Self::default();
        graph.nodes.extend(GraphNode::registered(fleet));
        for agent in fleet.agents().filter(|agent| agent.role().is_some()) {
            let node = GraphNode::of(fleet, agent);
            for upstream in fleet.upstreams(agent) {
                let (id, source) = (graph.connections.len() + 1, node.id.clone());
                graph.connections.push(Connection { id, source, dest: upstream.as_str().into() });
            }
            graph.nodes.push(node);
        }
        graph
    }

    /// The default router answers to its agent's uuid too.
    fn node(&self, id: &str) -> Answer<&GraphNode> {
        let is_it = |node: &&GraphNode| {
            node.id == id || node.iofog_uuid.as_ref().is_some_and(|uuid| uuid.as_str() == id)
        };
        self.nodes.iter().find(is_it).ok_or_else(|| Refusal::no_such("node", id))
    }

    fn with_role(&self, role: &'static str) -> impl Iterator<Item = &GraphNode> {
        self.nodes.iter().filter(move |node| node.role == role)
    }

    fn totals(&self, roles: [&'static str; 3]) -> Totals {
        Totals {
            total_nodes: self.nodes.len(),
            total_connections: self.connections.len(),
            by_role: roles.map(|role| (role.into(), self.with_role(role).count())).into(),
        }
    }
}

impl GraphNode {
    fn of(fleet: &Fleet, agent: &Agent) -> Self {
        let is_default = fleet.is_default_router(&agent.uuid);
        Self {
            id: fleet.canonical(&RouterRef::Agent(agent.uuid.clone())).as_str().into(),
            iofog_uuid: Some(agent.uuid.clone()),
            fog_name: Some(agent.name.clone()),
            host: agent.host.clone(),
            deployment_target: if agent.hub_pod().is_some() { "kubernetes" } else { "edgelet" },
            display_name: agent.name.clone(),
            role: if is_default { "default" } else { agent.mode().as_str() },
            mode: agent.mode(),
            is_default,
            messaging_port: agent.messaging_port,
            edge_router_port: agent.interior_ports().map(|ports| ports.edge),
            inter_router_port: agent.interior_ports().map(|ports| ports.inter_router),
        }
    }

    /// The default router, if no agent runs it.
    fn registered(fleet: &Fleet) -> Option<Self> {
        let router = fleet
            .endpoint(&RouterRef::Default)
            .filter(|_| fleet.default_router_agent().is_none())?;
        Some(Self {
            id: DEFAULT_ROUTER.into(),
            iofog_uuid: None,
            fog_name: None,
            host: Some(router.host),
            deployment_target: control_plane(fleet),
            display_name: DEFAULT_ROUTER.into(),
            role: "default",
            mode: RouterMode::Interior,
            is_default: true,
            messaging_port: router.messaging_port,
            edge_router_port: Some(router.ports.edge),
            inter_router_port: Some(router.ports.inter_router),
        })
    }
}

impl PageQuery {
    fn cut<T>(&self, all: Vec<T>) -> (Vec<T>, Page) {
        let limit = self.limit.unwrap_or(DEFAULT_PAGE).min(MAX_PAGE);
        let page = Page { total: all.len(), limit, offset: self.offset.unwrap_or(0) };
        (all.into_iter().skip(page.offset).take(limit).collect(), page)
    }
}
