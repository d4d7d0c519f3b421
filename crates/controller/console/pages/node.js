// One node: what it reports, beside what was declared.

import { h } from "../core/dom.js";
import { feed } from "../core/feed.js";
import { fleet, roleOf } from "../core/fleet.js";
import { duration, endpoint, moment, number, rate, words } from "../core/format.js";
import { manages, views } from "../core/rights.js";
import { href } from "../core/route.js";
import { api } from "../core/session.js";
import { confirming } from "../parts/confirm.js";
import { declaration } from "../parts/declaration.js";
import { joining } from "../parts/join.js";
import { logCard } from "../parts/log.js";
import { problemCard } from "../parts/problems.js";
import { list } from "../parts/table.js";
import {
  button,
  card,
  facts,
  heading,
  loaded,
  named,
  note,
  status,
  tags,
  withCause,
} from "../parts/widgets.js";

const LINK_TONES = { up: "good", suspect: "warn", down: "bad" };
const PURPOSES = [
  [/-amqp$/, "AMQP clients"],
  [/-amqps$/, "AMQP clients over TLS"],
  [/-edge$/, "Links from edges"],
  [/-inter-router$/, "Links from hubs"],
];

export function nodePage({ name }) {
  const agent = feed(`/iofog/${encodeURIComponent(name)}`);
  const problems = feed(`/problems?${new URLSearchParams({ agent: name })}`);
  const yaml = declaration("Agent", name);
  const log = logCard({ agent: name });
  const join = joining();
  const revoke = revoking();
  const certificates = certificateList();
  const [links, listeners, backends] = [linkList(name), listenerList(name, agent), backendList(agent)];

  function view(declared) {
    const { live } = declared;
    const node = fleet.value?.byName.get(declared.name);
    const hasJoined = ["online", "offline"].includes(node?.state);
    const inviting = button(
      hasJoined ? "" : ".primary",
      join.invite,
      { onclick: () => join.invite.run(name) },
      hasJoined ? "Replace the machine" : "Get the join command",
    );
    const revoker = h("button", { onclick: () => revoke.ask(name) }, "Revoke…");
    const takeover =
      hasJoined &&
      h("p.hint", "The machine that runs it takes over this node, and the present one’s keys stop working.");
    return [
      heading(
        declared.name,
        node && status(node.health),
        node && manages.node(node) && [hasJoined && revoker, inviting],
      ),
      revoke.question(),
      (join.invite.value || join.invite.error) && card("Join command", h(".padded", join.view(), takeover)),
      h(
        ".detail-page",
        h(
          ".stack",
          problemCard(problems.value, `node:${name}`),
          !live.online &&
            live.appliedRevision != null &&
            note(
              "idle",
              "The node is not in touch. Its listeners and backends are as it last reported them.",
            ),
          node?.links.length > 0 && card("Links", links(node.links)),
          live.listeners.length > 0 && card("Listeners", listeners(live.listeners)),
          live.backends.length > 0 && card("Backends", backends(live.backends)),
          live.certificates.length > 0 && card("Certificates", certificates(live.certificates)),
          live.online && manages.node(node) && log(),
        ),
        h(".stack", card("Details", details(declared, node)), yaml(manages.node(node))),
      ),
    ];
  }
  return { title: name, view: () => loaded(agent, view) };
}

/** Only a visit to the machine undoes it, so it asks first. */
function revoking() {
  const warning =
    "Its keys stop working and its connections are reset. It stays declared, and comes back only when a new join command is run on its machine.";
  return confirming(
    (name) => ({ deed: `Revoke ${name}`, warning }),
    (name) => api(`/iofog/${encodeURIComponent(name)}/revoke`, { body: {} }),
  );
}

function details({ uuid, host, tenant, live, lastActive, ...agent }, node) {
  const plan =
    live.appliedRevision === live.desiredRevision
      ? "in force"
      : `wanted, ${live.appliedRevision ?? "none"} applied`;
  return facts([
    ["Role", node && [roleOf(node), node.gateway && ", gateway"]],
    ["Host", host],
    ["Tenant", named("tenants", tenant)],
    ["Tags", tags(agent.tags)],
    ["Plan", `Revision ${live.desiredRevision} ${plan}`],
    ["Connections", number(live.streams)],
    agent.version && ["Version", agent.version],
    !live.online && lastActive > 0 && ["Last heard", moment(lastActive)],
    ["Uuid", h("code", uuid)],
  ]);
}

function linkList(name) {
  const dials = (link) => link.from.name === name;
  const peer = (link) => (dials(link) ? link.to : link.from).name;
  const state = (link) => ({
    tone: LINK_TONES[link.state] ?? "idle",
    text: link.state === "unknown" ? "No report" : words(link.state),
  });
  return list({
    noun: "link",
    isPart: true,
    fieldsOf: (link) => ({ name: peer(link), state: link.state }),
    columns: [
      {
        title: "Peer",
        class: "name",
        cell: (link) => [h("span.muted", dials(link) ? "to " : "from "), named("nodes", peer(link))],
        order: peer,
      },
      {
        title: "State",
        class: "wraps",
        cell: (link) => withCause(state(link), link.error),
        order: (link) => link.state,
      },
      {
        title: "Round trip",
        class: "figure",
        cell: (link) => duration(link.roundTripMicros),
        order: (link) => -(link.roundTripMicros ?? 0),
      },
      {
        title: "Connections",
        class: "figure",
        cell: (link) => number(link.streams),
        order: (link) => -link.streams,
      },
      { title: "Sent", class: "figure", cell: (link) => rate(dials(link) ? link.sent : link.received) },
      { title: "Received", class: "figure", cell: (link) => rate(dials(link) ? link.received : link.sent) },
    ],
  });
}

function listenerList(name, agent) {
  const state = ({ bound, address, routed }) => {
    if (!bound) return { tone: "bad", text: "Not bound" };
    return address && !routed ? { tone: "bad", text: "No route" } : { tone: "good", text: "Listening" };
  };
  const trace = ({ address }) =>
    address &&
    views.service(address) &&
    h("a", { href: href("", null, { service: address, from: name }) }, "Trace");
  return list({
    noun: "listener",
    isPart: true,
    fieldsOf: ({ name, address, host, port }) => ({ name, service: address, host, port }),
    columns: [
      {
        title: "For",
        class: "name",
        cell: (end) => (end.address ? named("services", end.address) : purposeOf(end.name)),
      },
      { title: "Address", cell: (end) => h("code", endpoint(end.host, end.port)) },
      { title: "State", class: "wraps", cell: (end) => withCause(asReported(agent, state(end)), end.error) },
      { title: "", class: "figure", cell: trace },
    ],
  });
}

function purposeOf(listenerName) {
  return PURPOSES.find(([ending]) => ending.test(listenerName))?.[1] ?? listenerName;
}

function backendList(agent) {
  const state = ({ error }) =>
    error ? { tone: "bad", text: "Failed" } : { tone: "good", text: "No failed dial" };
  return list({
    noun: "backend",
    isPart: true,
    fieldsOf: ({ address, host, port }) => ({ service: address, host, port }),
    columns: [
      { title: "Service", class: "name", cell: (end) => named("services", end.address) },
      { title: "Dials", cell: (end) => h("code", endpoint(end.host, end.port)) },
      { title: "State", class: "wraps", cell: (end) => withCause(asReported(agent, state(end)), end.error) },
    ],
  });
}

function certificateList() {
  return list({
    noun: "certificate",
    isPart: true,
    fieldsOf: ({ name }) => ({ name }),
    columns: [
      { title: "Name", class: "name", cell: (held) => held.name },
      { title: "Ends", class: "figure", cell: (held) => moment(held.validTo) },
    ],
  });
}

/** Old news is not shown in green. */
function asReported(agent, state) {
  return agent.value.live.online ? state : { ...state, tone: "idle" };
}
