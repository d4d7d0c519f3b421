// One Service: its backend, and each place where it listens.

import { h } from "../core/dom.js";
import { feed } from "../core/feed.js";
import { TONES, fleet, isOwnNode } from "../core/fleet.js";
import { endpoint } from "../core/format.js";
import { manages } from "../core/rights.js";
import { href } from "../core/route.js";
import { connectCard } from "../parts/connect.js";
import { declaration } from "../parts/declaration.js";
import { problemCard } from "../parts/problems.js";
import { list } from "../parts/table.js";
import { canTrace } from "../parts/trace.js";
import { card, empty, facts, heading, loaded, named, status, tags, withCause } from "../parts/widgets.js";
import { openAt, serviceHealth } from "./services.js";

const STATES = {
  ready: { tone: "good", text: "Ready" },
  failed: { tone: "bad", text: "Failed" },
  unrouted: { tone: "bad", text: "No route" },
  offline: { tone: "warn", text: "Node offline" },
  pending: { tone: "idle", text: "Pending" },
};

export function servicePage({ name }) {
  const service = feed(`/services/${encodeURIComponent(name)}`);
  const problems = feed(`/problems?${new URLSearchParams({ service: name })}`);
  const yaml = declaration("Service", name);
  const trace = (selector, from) => h(selector, { href: href("", null, { service: name, from }) }, "Trace");
  const backends = endList("backend", "Dials", "No node dials its target.");
  const gateways = endList("gateway", "Address");
  const listeners = endList(
    "listener",
    "Address",
    "The gateway and `selvedge connect` need none. For other TCP clients, give a node one of the Service’s tags, or add an `expose` entry.",
    { title: "", class: "figure", cell: (end) => canTrace(end) && trace("a", end.agent) },
  );

  const view = (declared) => [
    heading(
      declared.address,
      status(serviceHealth(declared)),
      hasOrigin(declared) && trace("a.button.primary"),
    ),
    h(
      ".detail-page",
      h(
        ".stack",
        problemCard(problems.value, `service:${name}`),
        connectCard(declared),
        card("Backend", backends(declared.live.backends)),
        declared.live.gateways && card("Gateways", gateways(declared.live.gateways)),
        card("Listeners", listeners(declared.live.listeners)),
      ),
      h(".stack", card("Details", details(declared)), yaml(mayEdit(declared))),
    ),
  ];
  return { title: name, view: () => loaded(service, view) };
}

/** A trace starts at a listener or a gateway, so one that only `connect` reaches has none. */
function hasOrigin({ live }) {
  return live.listeners.some(canTrace) || live.gateways?.some((end) => isOwnNode(end.agent));
}

/** A tenant's admin cannot change a Service that one of the operator's nodes serves. */
function mayEdit({ tenant, live }) {
  const isOwn = (end) => manages.node(fleet.value?.byName.get(end.agent));
  return manages.tenant(tenant) && live.backends.every(isOwn);
}

function details(service) {
  return facts([
    ["Type", service.type],
    ["Tenant", named("tenants", service.tenant)],
    ["Protocol", service.protocol.toUpperCase() + (service.proxyProtocol ? ", with a PROXY header" : "")],
    ["Bridge port", service.bridgePort],
    ["Open to a network at", openAt(service)],
    ["Private", service.private ? "Yes: kept from the gateway and from hubs’ containers" : "No"],
    ["Tags", tags(service.tags)],
  ]);
}

function endList(noun, addressTitle, advice, ...more) {
  const state = (end) => STATES[end.state] ?? { tone: "warn", text: end.state };
  return list({
    noun,
    isPart: true,
    none: empty(`No ${noun}`, advice),
    fieldsOf: (end) => ({ node: end.agent, state: state(end).text, host: end.host, port: end.port }),
    columns: [
      { title: "Node", class: "name", cell: (end) => named("nodes", end.agent), order: (end) => end.agent },
      { title: addressTitle, cell: (end) => h("code", endpoint(end.host, end.port)) },
      {
        title: "State",
        class: "wraps",
        cell: (end) => withCause(state(end), end.error),
        order: (end) => TONES.indexOf(state(end).tone),
      },
      ...more,
    ],
  });
}
