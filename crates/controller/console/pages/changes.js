// The record of who changed what.

import { h } from "../core/dom.js";
import { NONE, instant, number } from "../core/format.js";
import { manages } from "../core/rights.js";
import { record } from "../parts/record.js";
import { list } from "../parts/table.js";
import { empty, heading, loaded } from "../parts/widgets.js";

export function changesPage() {
  const { entries, follow, cutShort } = record("/audit", ["user", "object"]);
  const source = { title: "From", cell: (entry) => entry.source ?? NONE, order: (entry) => entry.source };
  const rows = list({
    noun: "change",
    onFind: follow,
    none: empty("No changes yet"),
    keyOf: (entry) => entry.revision,
    fieldsOf: ({ user, agent, source, action, objects }) => ({
      user,
      node: agent,
      from: source,
      request: action,
      object: objects.map(parts).flatMap(({ object }) => [object, object.slice(object.indexOf("/") + 1)]),
      result: objects.map((line) => parts(line).verb),
    }),
    columns: [
      { title: "Time", cell: (entry) => instant(entry.time), order: (entry) => entry.revision },
      { title: "By", cell: author, order: (entry) => entry.user ?? entry.agent },
      { title: "Changed", class: "wraps wide", cell: changed },
      { title: "Request", cell: (entry) => h("code", entry.action), order: (entry) => entry.action },
      ...(manages.fleet() ? [source] : []),
    ],
  });
  const view = (read) => [read.entries.length >= read.limit && cutShort(), h(".card", rows(read.entries))];
  return { title: "Changes", view: () => [heading("Changes"), loaded(entries, view)] };
}

/** Of a line such as `Service/web created`. */
function parts(line) {
  const [, object = line, verb] = line.match(/^(.*) (\S+)$/s) ?? [];
  return { object, verb };
}

function author({ user, agent, token }) {
  if (user) return [h("strong", user), token && h("p.hint", `token ${token}`)];
  return h("span.muted", agent ? `The node ${agent}` : "The controller");
}

function changed({ objects, more }) {
  return [
    objects.map(parts).map(({ object, verb }) => h("div", object, " ", h("span.muted", verb))),
    more > 0 && h("div.muted", `and ${number(more)} more`),
  ];
}
