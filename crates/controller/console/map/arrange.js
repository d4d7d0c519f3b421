// What the map shows: a card for each node while they are few, and tiles of many when they are not.

import { TONES, trafficOf } from "../core/fleet.js";
import { byText } from "../core/format.js";

const MOST_EDGE_CARDS = 20;
const MOST_HUB_CARDS = 8;
const MOST_TILES = 10;
const MOST_RANGES = 8;

/** Nodes with the same hubs stand together, then those of a tenant. So every tile is a range. */
export function ordered(nodes) {
  const keyed = nodes.map((node) => [hubsOf(node), node.tenant ?? "", node]);
  keyed.sort((a, b) => byText(a[0], b[0]) || byText(a[1], b[1]) || byText(a[2].name, b[2].name));
  return keyed.map((entry) => entry[2]);
}

/**
 * Returns the three columns and the wires between them. An item is {key, node} or, for a tile,
 * {key, title, nodes}. The nodes of `path` always get cards of their own.
 */
export function arrange({ hubs, edges, links, path }) {
  const [left, right] = edgeColumns(
    edges,
    path.filter((node) => node.role !== "interior"),
  );
  const centre = hubColumn(hubs, path);
  const itemOf = new Map(
    [...left, ...centre, ...right].flatMap((item) => (item.nodes ?? [item.node]).map((node) => [node, item])),
  );
  const shown = links.filter(
    ({ from, to }) => itemOf.has(from) && itemOf.has(to) && itemOf.get(from) !== itemOf.get(to),
  );
  const bundles = Map.groupBy(shown, ({ from, to }) =>
    [from, to]
      .map((node) => itemOf.get(node).key)
      .sort()
      .join(" "),
  );
  const wires = [...bundles].map(([key, bundle]) =>
    wire(key, itemOf.get(bundle[0].from), itemOf.get(bundle[0].to), bundle),
  );
  return { left, centre, right, wires };
}

export function worstFirst(nodes) {
  return nodes.toSorted((a, b) => TONES.indexOf(a.health.tone) - TONES.indexOf(b.health.tone));
}

function edgeColumns(edges, ends) {
  if (edges.length <= MOST_EDGE_CARDS) return halves([...new Set([...edges, ...ends])].map(card), () => 1);
  const groups = partition(edges).map(({ title, nodes }) => ({
    title,
    range: nodes,
    nodes: nodes.filter((node) => !ends.includes(node)),
  }));
  const items = groups
    .filter(({ nodes }) => nodes.length)
    .map((group) => (group.nodes.length > 1 ? tile(group) : card(group.nodes[0])));
  // A tile's frame is about as tall as an eighth of a column of cells.
  const [left, right] = halves(items, (item) => (item.nodes?.length ?? 0) + edges.length / 8);
  return [
    [...ends.slice(0, 1).map(card), ...left],
    [...ends.slice(1).map(card), ...right],
  ];
}

function hubColumn(hubs, path) {
  if (hubs.length <= MOST_HUB_CARDS) return hubs.map(card);
  const busiest = hubs.toSorted((a, b) => b.links.length - a.links.length);
  const own = new Set(
    [...new Set([...path.filter((node) => hubs.includes(node)), ...worstFirst(busiest)])].slice(
      0,
      MOST_HUB_CARDS - 1,
    ),
  );
  const others = hubs.filter((hub) => !own.has(hub));
  return [
    ...hubs.filter((hub) => own.has(hub)).map(card),
    { key: "other-hubs", title: "Other hubs", nodes: others },
  ];
}

/** By hubs and tenant if that gives a readable number of tiles, else by hubs, else in equal ranges. */
function partition(edges) {
  const differ = (valueOf) => new Set(edges.map(valueOf)).size > 1;
  const [hubsDiffer, tenantsDiffer] = [differ(hubsOf), differ((node) => node.tenant)];
  const via = (node) => (node.upstreams.length ? `via ${hubsOf(node)}` : "No router");
  const tenant = (node) => node.tenant ?? "No tenant";
  for (const titleOf of [
    (node) => [tenantsDiffer && tenant(node), hubsDiffer && via(node)].filter(Boolean).join(" "),
    via,
  ]) {
    const groups = [...Map.groupBy(edges, titleOf)];
    if (groups.length > 1 && groups.length <= MOST_TILES)
      return groups.map(([title, nodes]) => ({ title, nodes }));
  }
  const ranges = Math.min(MOST_RANGES, 2 * Math.ceil(edges.length / MOST_EDGE_CARDS / 2));
  return Array.from({ length: ranges }, (_, index) => {
    const nodes = edges.slice(
      ...[index, index + 1].map((place) => Math.round((place * edges.length) / ranges)),
    );
    const ends = [nodes[0], nodes.at(-1)].map(tenantsDiffer ? tenant : (node) => node.name);
    return { title: [...new Set(ends)].join(" … "), nodes };
  });
}

function halves(items, weigh) {
  let lead = items.reduce((sum, item) => sum + weigh(item), 0);
  const middle = items.findIndex((item) => (lead -= 2 * weigh(item)) + weigh(item) < 0);
  return middle < 0 ? [items, []] : [items.slice(0, middle), items.slice(middle)];
}

function card(node) {
  return { key: `node:${node.name}`, node };
}

function tile(group) {
  return { key: `tile:${group.range[0].name}`, ...group };
}

/** One line for all the links between two items. Some down among many is a warning, not an outage. */
function wire(key, from, to, links) {
  const having = (state) => links.filter((link) => link.state === state).length;
  const [up, suspect, down] = ["up", "suspect", "down"].map(having);
  const tone = down && !up ? "bad" : down || suspect ? "warn" : up ? "good" : "idle";
  return { key, from, to, links, tone, up, suspect, down, traffic: trafficOf(links) };
}

function hubsOf(node) {
  return node.upstreams
    .map((link) => link.to.name)
    .sort()
    .join(", ");
}
