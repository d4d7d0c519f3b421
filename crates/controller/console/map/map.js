// The live map: its search, its zoom into a tile, and a trace drawn over it.

import { h, redraw } from "../core/dom.js";
import { nodeFields } from "../core/fleet.js";
import { count, number } from "../core/format.js";
import { hrefWith, remember } from "../core/route.js";
import { search } from "../core/search.js";
import { icon } from "../parts/icons.js";
import { searchBox } from "../parts/widgets.js";
import { arrange, ordered } from "./arrange.js";
import { itemView } from "./items.js";
import { layOut } from "./layout.js";
import { wireLabels, wireView } from "./wires.js";

/** A narrower map scrolls sideways. */
const LEAST_WIDTH = 720;
/** With more wires than this, only those that are in trouble, traced or pointed at have labels. */
const ALL_LABELLED = 6;
const LEGEND = [
  ["good", "Up"],
  ["good flows", "Carrying traffic"],
  ["warn", "Suspect, or some down"],
  ["bad", "Down"],
  ["idle", "No report"],
];

/** Returns a view of the fleet and of a trace's hops. */
export function liveMap(query) {
  let text = query.get("q") ?? "";
  let [width, attended] = [0, null];
  let sorted = { of: null, nodes: [] };
  const sizes = new ResizeObserver(([entry]) => {
    width = Math.max(LEAST_WIDTH, Math.floor(entry.contentRect.width));
    requestAnimationFrame(() => redraw());
  });

  function drawing(fleet, edges, hops) {
    const path = [...new Set(hops.flatMap((hop) => [hop.agent, hop.peer]))]
      .map((name) => fleet.byName.get(name))
      .filter(Boolean);
    const hubs = fleet.nodes.filter((node) => node.role === "interior");
    const plan = arrange({ hubs, edges, links: fleet.links, path });
    const height = layOut(plan, width);
    const items = [...plan.centre, ...plan.left, ...plan.right];
    if (!items.some((item) => item.key === attended)) attended = null;
    const wires = plan.wires.map((wire) => {
      const hop = hops.find(
        (hop) =>
          hop.kind === "link" &&
          [wire.from, wire.to].every(({ node }) => node && [hop.agent, hop.peer].includes(node.name)),
      );
      const isAttended = [wire.from.key, wire.to.key].includes(attended);
      const isFaint = attended ? !isAttended : hops.length > 0 && !hop && wire.tone !== "bad";
      const isNotable = ["bad", "warn"].includes(wire.tone) || plan.wires.length <= ALL_LABELLED;
      return {
        wire,
        hop,
        mark: hop?.state,
        isFaint,
        isLabelled: hop || (attended ? wire.from.key === attended : isNotable),
      };
    });
    const item = (item) => itemView(item, markOf(item.node, hops, path), (key) => (attended = key));
    return h(
      ".drawing",
      { style: { width, height } },
      h("svg.wires", { width, height, "aria-hidden": "true" }, wires.map(wireView)),
      items.map(item),
      h("div", { "aria-hidden": "true" }, wireLabels(wires)),
    );
  }

  return (fleet, hops) => {
    if (sorted.of !== fleet)
      sorted = { of: fleet, nodes: ordered(fleet.nodes.filter((node) => node.role !== "interior")) };
    const [first, last] = ["first", "last"].map((end) =>
      sorted.nodes.findIndex((node) => node.name === query.get(end)),
    );
    const isZoomed = first >= 0 && last >= first;
    const edges = search(isZoomed ? sorted.nodes.slice(first, last + 1) : sorted.nodes, text, nodeFields);
    const tally =
      edges.length < sorted.nodes.length &&
      `${number(edges.length)} of ${count(sorted.nodes.length, "edge")}`;
    return h(
      "section.card.map",
      h(
        "header",
        h("h2", "Map"),
        isZoomed &&
          h("a.button", { href: hrefWith({ first: null, last: null }) }, icon("back"), "Whole fleet"),
        h("span.muted", { role: "status" }, tally),
        searchBox("Find on the map", text, (typed) => remember({ q: (text = typed) })),
      ),
      h(
        ".canvas.scrolls",
        { created: (element) => sizes.observe(element) },
        width > 0 && drawing(fleet, edges, hops),
      ),
      h(
        "footer.legend",
        LEGEND.map(([tone, meaning]) =>
          h(
            "span",
            h(
              "svg",
              { width: 22, height: 8 },
              h("g.wire", { class: tone }, h("path.thread", { d: "M1 4H21" })),
            ),
            meaning,
          ),
        ),
      ),
    );
  };
}

function markOf(node, hops, path) {
  if (!path.includes(node)) return null;
  return hops.some((hop) => hop.kind !== "link" && hop.agent === node.name && hop.state === "failed")
    ? "failed"
    : "ok";
}
