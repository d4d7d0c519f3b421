// Where each item and wire of the map goes, in pixels: hubs in the middle, edges on both sides.

const MARGIN = 20;
const LEAST_HEIGHT = 380;
const CARD_HEIGHT = 54;
const HUB_HEIGHT = 74;
const GAP = 10;
const WIDEST_GAP = { side: 26, centre: 84 };
/** Of a tile: the padding on each side, and the height of all but its cells. */
const TILE_PADDING = 13;
const TILE_FRAME = 84;
/** The cells of one column shrink until they fit in this height. */
const CELLS_HEIGHT = 220;
const PITCH = { least: 3, most: 18 };

/** Gives each item a `box`, each tile a `grid` and each wire a `curve`. Returns the height. */
export function layOut({ left, centre, right, wires }, width) {
  const hasTiles = [...left, ...right].some((item) => item.nodes);
  const side = Math.round(Math.min(width * (hasTiles ? 0.28 : 0.235), hasTiles ? 380 : 250));
  const middle = Math.round(Math.min(width * 0.19, 200));
  const columns = [
    { items: left, x: MARGIN, width: side, widestGap: WIDEST_GAP.side },
    { items: centre, x: Math.round((width - middle) / 2), width: middle, widestGap: WIDEST_GAP.centre },
    { items: right, x: width - MARGIN - side, width: side, widestGap: WIDEST_GAP.side },
  ];
  const mostCells = Math.max(1, ...columns.map(({ items }) => sum(items, (item) => item.nodes?.length ?? 0)));
  const fitting = Math.floor(Math.sqrt(((side - 2 * TILE_PADDING) * CELLS_HEIGHT) / mostCells));
  const pitch = Math.max(PITCH.least, Math.min(PITCH.most, fitting));
  columns.forEach((column) => column.items.forEach((item) => measure(item, column, pitch)));

  const needs = ({ items }) =>
    sum(items, (item) => item.box.height + (items === centre ? 3 * GAP : GAP)) - GAP;
  const height = Math.max(LEAST_HEIGHT, ...columns.map((column) => needs(column) + 2 * MARGIN));
  columns.forEach((column) => stack(column, height));
  wires.forEach(
    (wire) => (wire.curve = centre.includes(wire.from) ? betweenHubs(wire, centre) : toHub(wire, wires)),
  );
  return height;
}

/** The point at `share` of a curve's way, from 0 to 1. */
export function along(curve, share) {
  const rest = 1 - share;
  const weights = [rest ** 3, 3 * rest ** 2 * share, 3 * rest * share ** 2, share ** 3];
  return [0, 1].map((axis) => sum(curve, (point, index) => point[axis] * weights[index]));
}

function measure(item, { x, width }, pitch) {
  let height = item.node?.role === "interior" ? HUB_HEIGHT : CARD_HEIGHT;
  if (item.nodes) {
    const across = Math.floor((width - 2 * TILE_PADDING) / pitch);
    item.grid = { pitch, across, down: Math.ceil(item.nodes.length / across) };
    height = TILE_FRAME + item.grid.down * pitch;
  }
  item.box = { left: x, top: 0, width, height };
}

function stack({ items, widestGap }, height) {
  const filled = sum(items, (item) => item.box.height);
  const gap = Math.min(widestGap, (height - 2 * MARGIN - filled) / Math.max(1, items.length - 1));
  let top = (height - filled - gap * (items.length - 1)) / 2;
  for (const { box } of items) {
    box.top = Math.round(top);
    top += box.height + gap;
  }
}

/** Wires meet an item side by side, in the order of their far ends, so that they cross less. */
function toHub(wire, wires) {
  const [edge, hub] = [wire.from.box, wire.to.box];
  const meeting = (near, far, spacing) => {
    const others = wires.filter(
      (other) => other[near] === wire[near] && other[far].box.left === wire[far].box.left,
    );
    others.sort((a, b) => a[far].box.top - b[far].box.top);
    const { top, height } = wire[near].box;
    return (
      top +
      height / 2 +
      (others.indexOf(wire) - (others.length - 1) / 2) * Math.min(spacing, (height - 20) / others.length)
    );
  };
  const [x1, x2] =
    edge.left < hub.left ? [edge.left + edge.width, hub.left] : [edge.left, hub.left + hub.width];
  const [y1, y2] = [meeting("from", "to", wire.from.nodes ? 26 : 10), meeting("to", "from", 8)];
  return [
    [x1, y1],
    [(x1 + x2) / 2, y1],
    [(x1 + x2) / 2, y2],
    [x2, y2],
  ];
}

/** Straight between neighbours, and in an arc around the hubs in between. */
function betweenHubs({ from, to }, centre) {
  const [upper, lower] = [from.box, to.box].sort((a, b) => a.top - b.top);
  const apart = Math.abs(centre.indexOf(from) - centre.indexOf(to));
  if (apart === 1) {
    const [x, y1, y2] = [upper.left + upper.width / 2, upper.top + upper.height, lower.top];
    return [
      [x, y1],
      [x, y1],
      [x, y2],
      [x, y2],
    ];
  }
  const [x, reach] = apart % 2 ? [upper.left, -12 * apart] : [upper.left + upper.width, 12 * apart];
  const [y1, y2] = [upper.top + upper.height - 8, lower.top + 8];
  return [
    [x, y1],
    [x + reach, y1],
    [x + reach, y2],
    [x, y2],
  ];
}

function sum(items, valueOf) {
  return items.reduce((total, item, index) => total + valueOf(item, index), 0);
}
