// Problems, as the overview and the pages of nodes and Services show them.

import { h } from "../core/dom.js";
import { isOwnNode } from "../core/fleet.js";
import { number, words } from "../core/format.js";
import { views } from "../core/rights.js";
import { href } from "../core/route.js";
import { card, named, prose, status } from "./widgets.js";

/** Past this many, each kind shows only its first few, so that one outage cannot bury another. */
const SHOWN_WHOLE = 6;
const SHOWN_OF_A_KIND = 2;

export function kindOf({ kind, severity }) {
  return { tone: severity === "error" ? "bad" : "warn", text: words(kind.replace(/^agent/, "node")) };
}

export function explanation({ message, hint }) {
  // A message may begin with a name, whose case must stay. A hint begins with a word or a command.
  const advice = hint && `${hint.charAt(0).toUpperCase()}${hint.slice(1)}.`;
  return [h("p", prose(`${message.replace(/^the /, "The ")}.`)), advice && h("p.hint", prose(advice))];
}

/** `answer` is that of GET /problems, and `scope` the search that finds the same problems. */
export function problemList({ problems, total }, scope = "") {
  const everything = (query, text) =>
    h("li.more", h("a", { href: href("problems", null, { q: query.trim() }) }, text));
  const kinds = [...Map.groupBy(problems, (problem) => problem.kind)].map(([kind, alike]) => {
    const shown = problems.length > SHOWN_WHOLE ? alike.slice(0, SHOWN_OF_A_KIND) : alike;
    const rest = alike.length - shown.length;
    return [
      shown.map(item),
      rest > 0 && everything(`kind:${kind} ${scope}`, `${number(rest)} more like this`),
    ];
  });
  const unlisted = total - problems.length;
  return h(
    "ul.problems",
    kinds,
    unlisted > 0 && h("li.more.muted", `${number(unlisted)} more are not listed`),
  );
}

/** Nothing, while all is well. */
export function problemCard(answer, scope) {
  return answer?.total > 0 && card("Problems", problemList(answer, scope));
}

function item(problem) {
  const { agent, service } = problem;
  const from = problem.kind !== "backendFailed" && isOwnNode(agent) && agent;
  const trace = href("", null, { service, from });
  const links = [agent && named("nodes", agent), service && named("services", service)];
  return h(
    "li.problem",
    h("header", status(kindOf(problem)), h("span.subjects", links)),
    explanation(problem),
    service &&
      views.service(service) &&
      problem.severity === "error" &&
      h("a.small", { href: trace }, "Trace"),
  );
}
