// Every node, searchable.

import { h } from "../core/dom.js";
import { TONES, fleet, nodeFields, roleOf, roundTripOf, trafficOf } from "../core/fleet.js";
import { NONE, duration, number, rate } from "../core/format.js";
import { manages, views } from "../core/rights.js";
import { href } from "../core/route.js";
import { icon } from "../parts/icons.js";
import { list } from "../parts/table.js";
import { empty, heading, loaded, named, status } from "../parts/widgets.js";

const linksUp = (node) => node.links.filter((link) => link.state === "up").length;

export function nodesPage() {
  const rows = nodeList({ none: noNodes() });
  return {
    title: "Nodes",
    view: () => [
      heading("Nodes", null, addButton()),
      loaded(fleet, ({ nodes }) => h(".card", rows(nodes.filter(views.node)))),
    ],
  };
}

export function nodeList(options) {
  return list({
    noun: "node",
    fieldsOf: nodeFields,
    keyOf: (node) => node.name,
    columns: [
      { title: "Name", class: "name", cell: (node) => named("nodes", node.name), order: (node) => node.name },
      {
        title: "State",
        cell: (node) => status(node.health),
        order: (node) => TONES.indexOf(node.health.tone),
      },
      { title: "Role", cell: (node) => [roleOf(node), node.gateway && ", gateway"], order: roleOf },
      { title: "Tenant", cell: (node) => named("tenants", node.tenant), order: (node) => node.tenant },
      { title: "Host", cell: (node) => node.host ?? NONE, order: (node) => node.host },
      {
        title: "Links up",
        class: "figure",
        cell: (node) => `${number(linksUp(node))} of ${number(node.links.length)}`,
        order: (node) => linksUp(node) - node.links.length,
      },
      {
        title: "Round trip",
        class: "figure",
        cell: (node) => duration(roundTripOf(node.upstreams)),
        order: (node) => -(roundTripOf(node.upstreams) ?? 0),
      },
      {
        title: "Connections",
        class: "figure",
        cell: (node) => number(node.streams),
        order: (node) => -node.streams,
      },
      {
        title: "Traffic",
        class: "figure",
        cell: (node) => rate(trafficOf(node.links)),
        order: (node) => -trafficOf(node.links),
      },
    ],
    ...options,
  });
}

export function noNodes() {
  return empty(
    "No nodes yet",
    views.fleet()
      ? "The first node becomes the hub: the one machine that the others must be able to reach."
      : "A node is a machine at one of your sites. It only dials out, so it can be behind NAT.",
    addButton(),
  );
}

function addButton() {
  return manages.anything() && h("a.button.primary", { href: href("add-node") }, icon("plus"), "Add a node");
}
