// The map and the problems, which every page shares.

import { feed } from "./feed.js";
import { views } from "./rights.js";
import { api } from "./session.js";

const TRAFFIC_SAMPLES = 60;
const HEALTH = new Map([
  ["ready", { tone: "good", text: "Ready" }],
  ["updating", { tone: "idle", text: "Updating" }],
  ["pending", { tone: "idle", text: "Pending" }],
  ["not-joined", { tone: "idle", text: "Not joined" }],
  ["degraded", { tone: "warn", text: "Degraded" }],
  ["unrouted", { tone: "bad", text: "No route" }],
  ["failed", { tone: "bad", text: "Failed" }],
  ["offline", { tone: "bad", text: "Offline" }],
  ["revoked", { tone: "bad", text: "Revoked" }],
]);

/** In bytes a second. Below it, a link carries little but its own heartbeats. */
export const FLOWING = 200;

/** Worst first. */
export const TONES = ["bad", "warn", "idle", "good"];

/** A feed of {nodes, links, byName, traffic, problems}. */
export let fleet = { value: null, error: null, readAt: null };
export const trafficHistory = [];

export function watchFleet() {
  const { value, error, readAt } = fleet;
  fleet = Object.assign(feed(read), { value, error, readAt });
}

/** What one role saw is not for the next. */
export function forgetFleet() {
  fleet = { value: null, error: null, readAt: null };
  trafficHistory.length = 0;
}

/** A tenant's map also has the nodes that the tenant rests on. These have no page, and start no trace. */
export function isOwnNode(name) {
  return views.node(fleet.value?.byName.get(name));
}

export function roleOf(node) {
  if (node.role === "interior") return node.defaultHub ? "Default hub" : node.standby ? "Standby hub" : "Hub";
  return node.role === "edge" ? "Edge" : "No router";
}

export function trafficOf(links) {
  return links.reduce((sum, link) => sum + link.sent + link.received, 0);
}

/** Of the quickest link that is up. */
export function roundTripOf(links) {
  const known = links.filter((link) => link.state === "up" && link.roundTripMicros != null);
  return known.length ? Math.min(...known.map((link) => link.roundTripMicros)) : null;
}

/** What a search looks through. */
export function nodeFields(node) {
  return {
    name: node.name,
    state: [node.health.text, node.state],
    role: roleOf(node),
    tenant: node.tenant,
    host: node.host,
    tag: node.tags,
  };
}

async function read() {
  const [map, problems] = await Promise.all([api("/map"), api("/problems")]);
  const nodes = map.nodes.map((node) => ({ ...node, links: [], upstreams: [] }));
  const links = map.links.map((link) => ({ ...link, from: nodes[link.from], to: nodes[link.to] }));
  for (const link of links) {
    // Nothing has broken there yet.
    if (link.from.state === "notJoined") link.state = "unknown";
    link.from.upstreams.push(link);
    link.from.links.push(link);
    link.to.links.push(link);
  }
  for (const node of nodes) node.health = healthOf(node.health);
  const traffic = trafficOf(links);
  if (trafficHistory.push(traffic) > TRAFFIC_SAMPLES) trafficHistory.shift();
  return { nodes, links, byName: new Map(nodes.map((node) => [node.name, node])), traffic, problems };
}

/** How to show the controller's word for the state of a node or a Service. */
export function healthOf(word) {
  return HEALTH.get(word) ?? { tone: "warn", text: word };
}
