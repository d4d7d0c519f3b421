// The first page: totals, the map, a trace, and what is wrong.

import { h } from "../core/dom.js";
import { fleet, trafficHistory } from "../core/fleet.js";
import { count, number, rate } from "../core/format.js";
import { views } from "../core/rights.js";
import { href } from "../core/route.js";
import { liveMap } from "../map/map.js";
import { icon } from "../parts/icons.js";
import { problemList } from "../parts/problems.js";
import { tracer } from "../parts/trace.js";
import { empty, loaded } from "../parts/widgets.js";
import { noNodes } from "./nodes.js";

export function overviewPage({ query }) {
  const map = liveMap(query);
  const trace = tracer(query);
  const overview = (now) =>
    h(
      ".overview",
      totals(now),
      problems(now.problems),
      h(
        ".stack.fabric",
        now.nodes.some(views.node) ? trace.view(now) : h(".card", noNodes()),
        map(now, trace.hops()),
      ),
    );
  return {
    title: "Overview",
    view: () => [
      h("h1.unseen", "Overview"),
      loaded(fleet, (now) => (now.nodes.length ? overview(now) : h(".card", noNodes()))),
    ],
  };
}

function totals({ nodes, links, traffic }) {
  const hubs = nodes.filter((node) => node.role === "interior");
  const edges = nodes.filter((node) => node.role !== "interior");
  const share = (title, all, state) => {
    const well = all.filter((one) => one.state === state).length;
    const bar = h("progress.good", { max: all.length || 1, value: well, "aria-hidden": "true" });
    return total(title, [number(well), h("small", ` of ${number(all.length)}`)], bar);
  };
  return h(
    "dl.totals",
    share("Hubs online", hubs, "online"),
    share("Edges online", edges, "online"),
    share("Links up", links, "up"),
    total("Traffic on all links", rate(traffic), sparkline(trafficHistory)),
  );
}

function total(title, value, picture) {
  return h(".card", h("dt", title), h("dd", h("strong", value), picture));
}

function sparkline(samples) {
  const most = Math.max(1, ...samples);
  const points = samples.map((sample, index) => [
    (100 * index) / Math.max(1, samples.length - 1),
    22 - (20 * sample) / most,
  ]);
  const props = { viewBox: "0 0 100 24", preserveAspectRatio: "none", "aria-hidden": "true" };
  return (
    samples.length > 1 &&
    h(
      "svg.sparkline",
      props,
      h("polygon", { points: `0,24 ${points.join(" ")} 100,24` }),
      h("polyline", { points: points.join(" ") }),
    )
  );
}

function problems(answer) {
  const tally = [
    answer.errors && count(answer.errors, "error"),
    answer.warnings && count(answer.warnings, "warning"),
  ]
    .filter(Boolean)
    .join(", ");
  const allWell = h(
    ".all-well.good",
    icon("good"),
    empty("No problems", "No node reports a fault in its links, listeners or backends."),
  );
  return h(
    "section.card.troubles",
    h(
      "header",
      h("h2", "Problems"),
      h("span", { role: "status" }, tally && h("a", { href: href("problems") }, tally)),
    ),
    answer.total ? problemList(answer) : allWell,
  );
}
