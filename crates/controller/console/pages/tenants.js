// Every tenant, searchable, and one tenant's nodes and Services.

import { h } from "../core/dom.js";
import { feed } from "../core/feed.js";
import { fleet } from "../core/fleet.js";
import { count, moment, number } from "../core/format.js";
import { manages } from "../core/rights.js";
import { declaration } from "../parts/declaration.js";
import { list } from "../parts/table.js";
import { card, empty, facts, heading, loaded, named, status, tags } from "../parts/widgets.js";
import { nodeList } from "./nodes.js";
import { serviceHealth, serviceList } from "./services.js";

export function tenantsPage() {
  const tenants = feed("/tenants", 4);
  const services = feed("/services", 4);
  const share = (title, all, well) => ({
    title,
    class: "figure",
    cell: (row) => `${number(row[well])} of ${number(row[all])}`,
    order: (row) => row[well] - row[all],
  });
  const rows = list({
    noun: "tenant",
    none: empty("No tenants", "A `TFRTenant` keeps its nodes and Services apart from all others."),
    keyOf: (row) => row.name,
    fieldsOf: (row) => ({ name: row.name, allows: row.spec.extraAllowedNamespaces }),
    columns: [
      { title: "Name", class: "name", cell: (row) => named("tenants", row.name), order: (row) => row.name },
      { title: "State", cell: (row) => status(row.health), order: (row) => -row.troubled },
      { title: "Also reached from", cell: (row) => tags(row.spec.extraAllowedNamespaces) },
      { title: "Gateway limits", cell: (row) => limits(row.spec) },
      share("Nodes online", "nodes", "online"),
      share("Services ready", "services", "ready"),
    ],
  });
  const view = (all) =>
    loaded(services, (published) =>
      loaded(fleet, ({ nodes }) => h(".card", rows(summaries(all.tenants, nodes, published)))),
    );
  return { title: "Tenants", view: () => [heading("Tenants"), loaded(tenants, view)] };
}

export function tenantPage({ name }) {
  const tenant = feed(`/tenants/${encodeURIComponent(name)}`, 10);
  const services = feed("/services", 4);
  const yaml = declaration("TFRTenant", name);
  const nodeRows = nodeList({ isPart: true, none: empty("No nodes") });
  const serviceRows = serviceList({ isPart: true, none: empty("No Services") });
  const own = (all) => all.filter((one) => one.tenant === name);
  const view = ({ spec, createdAt }) => [
    heading(name),
    card(
      "Nodes",
      loaded(fleet, ({ nodes }) => nodeRows(own(nodes))),
    ),
    card(
      "Services",
      loaded(services, (all) => serviceRows(own(all))),
    ),
    h(
      ".detail-page",
      card(
        "Details",
        facts([
          ["Also reached from", tags(spec.extraAllowedNamespaces)],
          ["Gateway limits", limits(spec)],
          ["Created", moment(createdAt)],
        ]),
      ),
      yaml(manages.fleet()),
    ),
  ];
  return { title: name, view: () => loaded(tenant, view) };
}

function summaries(tenants, allNodes, allServices) {
  const [nodesOf, servicesOf] = [allNodes, allServices].map((all) => Map.groupBy(all, (one) => one.tenant));
  return tenants.map((tenant) => {
    const [nodes, services] = [nodesOf, servicesOf].map((groups) => groups.get(tenant.name) ?? []);
    const serviceTones = services.map((service) => serviceHealth(service).tone);
    const tones = [...nodes.map((node) => node.health.tone), ...serviceTones];
    const troubled = tones.filter((tone) => tone !== "good").length;
    const worst = tones.includes("bad") ? "bad" : "warn";
    const calm = tones.length ? { tone: "good", text: "No problems" } : { tone: "idle", text: "Empty" };
    return {
      ...tenant,
      troubled,
      health: troubled ? { tone: worst, text: `${number(troubled)} to look at` } : calm,
      nodes: nodes.length,
      online: nodes.filter((node) => node.state === "online").length,
      services: services.length,
      ready: serviceTones.filter((tone) => tone === "good").length,
    };
  });
}

function limits({ limits: { requestsPerSecond, connections } = {} }) {
  const set = [
    requestsPerSecond && `${count(requestsPerSecond, "request")} a second`,
    connections && count(connections, "connection"),
  ];
  return set.filter(Boolean).join(", ") || h("span.muted", "The gateway’s default");
}
