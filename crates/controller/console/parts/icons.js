// Line icons on a grid of 16.

import { h } from "../core/dom.js";

const RING = "M8 1.75a6.25 6.25 0 1 0 0 12.5a6.25 6.25 0 1 0 0-12.5";
const PATHS = {
  good: `${RING}M5.3 8.2l1.9 1.9l3.5-4`,
  bad: `${RING}M5.9 5.9l4.2 4.2m0-4.2l-4.2 4.2`,
  warn: "M8 2.2L14.4 13.4H1.6ZM8 6.6v2.8m0 2v.01",
  idle: `${RING}M5.5 8h5`,
  search: "M7 2.5a4.5 4.5 0 1 0 0 9a4.5 4.5 0 1 0 0-9M10.4 10.4L14 14",
  plus: "M8 3v10M3 8h10",
  copy: "M5.5 5.5h8v8h-8zM2.5 10.5v-8h8",
  theme: `${RING}M8 1.75v12.5M8 5l3.5-2M8 8l5.5-3M8 11l6-3.3`,
  leave: "M6.5 2.5h-4v11h4M6.5 8H14m-3-3l3 3l-3 3",
  back: "M10 3L5 8l5 5",
};

export function icon(name) {
  return h("svg.icon", { viewBox: "0 0 16 16", "aria-hidden": "true" }, h("path", { d: PATHS[name] }));
}
