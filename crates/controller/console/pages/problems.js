// Every problem, searchable.

import { h } from "../core/dom.js";
import { fleet } from "../core/fleet.js";
import { number } from "../core/format.js";
import { explanation, kindOf } from "../parts/problems.js";
import { list } from "../parts/table.js";
import { empty, heading, loaded, named, note, status } from "../parts/widgets.js";

export function problemsPage() {
  const rows = list({
    noun: "problem",
    none: empty("No problems", "No node reports a fault in its links, listeners or backends."),
    fieldsOf: (problem) => {
      const { kind, severity, agent, peer, service, message } = problem;
      return { kind: [kind, kindOf(problem).text], severity, node: [agent, peer], service, message };
    },
    columns: [
      { title: "Problem", cell: (problem) => status(kindOf(problem)), order: (problem) => problem.kind },
      { title: "Node", cell: (problem) => named("nodes", problem.agent), order: (problem) => problem.agent },
      {
        title: "Service",
        cell: (problem) => named("services", problem.service),
        order: (problem) => problem.service,
      },
      { title: "Cause", class: "wraps", cell: explanation },
    ],
  });
  const view = ({ problems: { problems, total } }) => [
    total > problems.length &&
      note(
        "warn",
        `These are the first ${number(problems.length)} of ${number(total)}. A node’s page lists all of its own.`,
      ),
    h(".card", rows(problems)),
  ];
  return { title: "Problems", view: () => [heading("Problems"), loaded(fleet, view)] };
}
