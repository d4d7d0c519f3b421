// The lines of the map, and their labels.

import { h } from "../core/dom.js";
import { FLOWING, roundTripOf } from "../core/fleet.js";
import { count, duration, number, rate } from "../core/format.js";
import { along } from "./layout.js";

const LABEL = { width: 64, height: 20 };
/** As shares of a wire's way: where a label may stand, the best first, and where wires are looked for. */
const PLACES = [0.36, 0.5, 0.64, 0.24, 0.76];
const SAMPLES = Array.from({ length: 25 }, (_, index) => index / 24);

export function wireView({ wire, mark, isFaint }) {
  const [start, ...rest] = wire.curve;
  const d = `M${start}C${rest.join(" ")}`;
  const flows = wire.traffic > FLOWING;
  // Each factor of ten adds the same, so that a sensor and a camera can both be seen.
  const width = 1.5 + (flows ? Math.min(5, 0.75 * Math.log10(wire.traffic / FLOWING)) : 0);
  const isInward = wire.links.reduce((lead, link) => lead + link.sent - link.received, 0) >= 0;
  return h(
    "g.wire",
    {
      key: wire.key,
      class: [wire.tone, flows && "flows", isFaint && "faint"].filter(Boolean).join(" "),
      "data-trace": mark,
    },
    h("title", description(wire)),
    h("path.halo", { d }),
    h("path.thread", { d, "stroke-width": width.toFixed(1) }),
    flows && h("path.flow", { d, class: !isInward && "outward", "stroke-width": (width / 2).toFixed(1) }),
  );
}

/**
 * Each label takes the free place on its wire that is clearest of the others, a trace's first. One
 * that finds none is left out.
 */
export function wireLabels(wires) {
  const taken = [];
  const points = new Map(wires.map(({ wire }) => [wire, SAMPLES.map((share) => along(wire.curve, share))]));
  const crowding = (own, [x, y]) =>
    [...points].filter(
      ([wire, line]) =>
        wire !== own &&
        line.some(([left, top]) => Math.abs(left - x) < LABEL.width / 3 && Math.abs(top - y) < LABEL.height / 2),
    ).length;
  const isFree = ([x, y]) =>
    taken.every(([left, top]) => Math.abs(left - x) > LABEL.width || Math.abs(top - y) > LABEL.height);
  return wires
    .filter(({ isLabelled }) => isLabelled)
    .toSorted((a, b) => Boolean(b.hop) - Boolean(a.hop))
    .map(({ wire, mark, hop }) => {
      const shares = wire.from.box.left === wire.to.box.left ? [0.5] : PLACES;
      const place = shares
        .map((share) => along(wire.curve, share))
        .filter(isFree)
        .map((point) => ({ point, others: crowding(wire, point) }))
        .sort((a, b) => a.others - b.others)[0]?.point;
      if (!place) return null;
      taken.push(place);
      const text =
        mark === "ok" ? duration(hop.roundTripMicros) : mark === "failed" ? "fails here" : labelOf(wire);
      return h(
        "span.label",
        { key: wire.key, class: wire.tone, "data-trace": mark, style: { left: place[0], top: place[1] } },
        text,
      );
    });
}

function labelOf({ links, tone, down, suspect, traffic }) {
  if (down || suspect)
    return `${links.length > 1 ? `${number(down || suspect)} ` : ""}${down ? "down" : "suspect"}`;
  if (tone === "idle") return "no report";
  return traffic > FLOWING ? rate(traffic) : duration(roundTripOf(links));
}

function description({ from, to, links, up, suspect, down, traffic }) {
  const ends = [from, to].map((item) => item.title ?? item.node.name).join(" to ");
  if (links.length > 1)
    return `${ends}: ${count(links.length, "link")}, ${up} up, ${suspect} suspect, ${down} down, ${rate(traffic)}`;
  const [{ state, error, roundTripMicros, sent, received, streams }] = links;
  if (state !== "up") return [ends, state, error].filter(Boolean).join(": ");
  return `${ends}: ${duration(roundTripMicros)}, ${rate(sent)} sent, ${rate(received)} received, ${count(streams, "connection")}`;
}
