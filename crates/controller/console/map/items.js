// The cards and tiles of the map.

import { h } from "../core/dom.js";
import { FLOWING, TONES, roleOf, roundTripOf, trafficOf } from "../core/fleet.js";
import { count, duration, number, rate } from "../core/format.js";
import { views } from "../core/rights.js";
import { href, hrefWith } from "../core/route.js";
import { icon } from "../parts/icons.js";
import { named } from "../parts/widgets.js";
import { worstFirst } from "./arrange.js";

const NAMED_IN_A_TILE = 2;

/** `mark` is what a trace says of the item, and `attend` hears when it is pointed at or focused. */
export function itemView(item, mark, attend) {
  const [enter, leave] = [() => attend(item.key), () => attend(null)];
  const props = {
    key: item.key,
    style: item.box,
    "data-trace": mark,
    onpointerenter: enter,
    onpointerleave: leave,
  };
  return item.nodes ? tile(item, props) : card(item.node, { ...props, onfocus: enter, onblur: leave });
}

function card(node, props) {
  const failsTrace = props["data-trace"] === "failed" && node.health.tone === "good";
  const { tone, text } = failsTrace ? { tone: "bad", text: "Fails here" } : node.health;
  const isHub = node.role === "interior";
  const traffic = trafficOf(node.links);
  const roundTrip = isHub ? null : roundTripOf(node.upstreams);
  const figures = [roundTrip != null && duration(roundTrip), traffic > FLOWING ? rate(traffic) : "idle"];
  const carries = node.state === "online" && (isHub || node.links.some((link) => link.state === "up"));
  const summary = carries ? figures : [node.role === "none" && roleOf(node)];
  const shown = summary.filter(Boolean).join(" · ");
  return h(
    views.node(node) ? "a.node" : "div.node",
    {
      ...props,
      class: `${tone} ${isHub ? "hub" : "edge"}`,
      href: views.node(node) && href("nodes", node.name),
      title: `${node.name}: ${text}`,
    },
    h("span.line", icon(tone), h("strong", node.name), node.tenant && h("span.tenant", node.tenant)),
    isHub && h("span.line.detail", roleOf(node), node.gateway && " · gateway"),
    h(
      "span.line.detail",
      tone !== "good" && h("em", text),
      shown && h("span", tone !== "good" && "· ", shown),
    ),
  );
}

function tile({ title, nodes, range, grid }, props) {
  const sorted = worstFirst(nodes);
  const troubled = sorted.filter((node) => ["bad", "warn"].includes(node.health.tone));
  const online = nodes.filter((node) => node.state === "online").length;
  const inside = range
    ? hrefWith({ first: range[0].name, last: range.at(-1).name })
    : views.fleet() && href("nodes", null, { q: "hub" });
  const unnamed = troubled.length - NAMED_IN_A_TILE;
  const tone = troubled[0]?.health.tone;
  return h(
    "section.tile",
    props,
    inside
      ? h("a.line", { href: inside, title: `Show the nodes of ${title}` }, h("strong", title))
      : h("span.line", h("strong", title)),
    h(
      "span.line.detail",
      `${number(online)} of ${count(nodes.length, "node")} online · ${rate(trafficOf(nodes.flatMap((node) => node.upstreams)))}`,
    ),
    cells(sorted, grid),
    tone
      ? h(
          "span.line.detail.troubled",
          { class: tone },
          icon(tone),
          troubled.slice(0, NAMED_IN_A_TILE).map((node) => named("nodes", node.name)),
          unnamed > 0 && h("em", `+${number(unnamed)}`),
        )
      : h(
          "span.line.detail",
          online === nodes.length ? "No problems" : `${number(nodes.length - online)} not joined`,
        ),
  );
}

/** One path for each colour, so that thousands of nodes cost four elements. */
function cells(nodes, { pitch, across, down }) {
  const size = pitch - (pitch > 9 ? 2 : 1);
  const square = (index) =>
    `M${(index % across) * pitch} ${Math.floor(index / across) * pitch}h${size}v${size}h-${size}z`;
  const paths = TONES.map((tone) =>
    h("path", {
      class: tone,
      d: nodes.map((node, index) => (node.health.tone === tone ? square(index) : "")).join(""),
    }),
  );
  const under = (event) => {
    const { left, top } = event.currentTarget.getBoundingClientRect();
    const [column, row] = [event.clientX - left, event.clientY - top].map((pixels) =>
      Math.floor(pixels / pitch),
    );
    return nodes[row * across + column];
  };
  const open = (event) =>
    under(event) && views.node(under(event)) && location.assign(href("nodes", under(event).name));
  const name = (event) =>
    (event.currentTarget.title = under(event) ? `${under(event).name}: ${under(event).health.text}` : "");
  const picture = h("svg", { width: across * pitch, height: down * pitch }, paths);
  return h(".cells", { "aria-hidden": "true", onclick: open, onpointermove: name }, picture);
}
