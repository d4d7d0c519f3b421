// The record of who connected to what.

import { h } from "../core/dom.js";
import { NONE, count, instant, number, size, span, words } from "../core/format.js";
import { tenantOf } from "../core/rights.js";
import { remember } from "../core/route.js";
import { record } from "../parts/record.js";
import { list } from "../parts/table.js";
import { empty, heading, loaded, named, note, status } from "../parts/widgets.js";

const HOUR = 3600;
const PERIODS = new Map([
  ["1h", { title: "The last hour", seconds: HOUR }],
  ["24h", { title: "The last 24 hours", seconds: 24 * HOUR }],
  ["7d", { title: "The last 7 days", seconds: 7 * 24 * HOUR }],
  ["30d", { title: "The last 30 days", seconds: 30 * 24 * HOUR }],
  ["90d", { title: "The last 90 days", seconds: 90 * 24 * HOUR }],
]);
const TONES = { open: "good", accepted: "good", closed: "idle", reset: "warn", lost: "warn" };

export function connectionsPage({ query }) {
  let period = PERIODS.has(query.get("since")) ? query.get("since") : "24h";
  const { entries, follow, cutShort } = record("/connections", ["user", "service"], () => ({
    seconds: PERIODS.get(period).seconds,
  }));
  const rows = connectionList(follow);

  function choose({ target }) {
    period = target.value;
    remember({ since: period });
    follow();
  }

  const periods = () =>
    h(
      "select",
      { name: "since", "aria-label": "Period", onchange: choose },
      [...PERIODS].map(([value, { title }]) => h("option", { value, selected: value === period }, title)),
    );
  const view = ({ connections, more, dropped }) => [
    dropped > 0 &&
      note("warn", `This period lacks ${count(dropped, "record")}, dropped because too many came at once.`),
    more && cutShort(),
    h(".card", rows(connections)),
  ];
  return {
    title: "Connections",
    view: () => [heading("Connections", null, periods()), loaded(entries, view)],
  };
}

function connectionList(onFind) {
  const outcome = ({ outcome, reason }) => [
    status({ tone: TONES[outcome] ?? "bad", text: words(outcome) }),
    reason && h("p.hint", reason),
  ];
  const bytes = (title, field) => ({
    title,
    class: "figure",
    cell: (one) => size(one[field]),
    order: (one) => -one[field],
  });
  return list({
    noun: "record",
    onFind,
    none: empty(
      "No connections in this period",
      "Those by `selvedge connect` and at nodes’ listeners appear here.",
    ),
    fieldsOf: ({ service, user, from, node, outcome, reason }) => ({
      service,
      tenant: tenantOf(service),
      user,
      from: from.split(" "),
      node,
      outcome,
      reason,
    }),
    columns: [
      { title: "Time", cell: (one) => instant(one.startedAt), order: (one) => Date.parse(one.startedAt) },
      { title: "Service", class: "name", cell: serviceOf, order: (one) => one.service },
      {
        title: "Who",
        cell: (one) => one.user ?? h("span.muted", `${number(one.count)} at a listener`),
        order: (one) => one.user,
      },
      {
        title: "From",
        cell: (one) => one.from.split(" ").map((address) => h("div", address)),
        order: (one) => one.from,
      },
      { title: "Node", cell: (one) => named("nodes", one.node), order: (one) => one.node },
      { title: "Outcome", class: "wraps", cell: outcome, order: (one) => one.outcome },
      {
        title: "Lasted",
        class: "figure",
        cell: (one) => (lasted(one) == null ? NONE : span(lasted(one))),
        order: (one) => -(lasted(one) ?? 0),
      },
      bytes("Sent", "sent"),
      bytes("Received", "received"),
    ],
  });
}

/** What a refused person asked for need not exist. */
function serviceOf({ service, outcome }) {
  return outcome === "refused" ? service : named("services", service);
}

/** In seconds. A listener's sum has no length, nor has what never opened. */
function lasted({ user, outcome, startedAt, seenAt }) {
  if (!user || ["refused", "failed"].includes(outcome)) return null;
  return Math.max(0, (outcome === "open" ? Date.now() : Date.parse(seenAt)) - Date.parse(startedAt)) / 1000;
}
