// Light, dark, or whichever the system is set to.

import { h } from "../core/dom.js";
import { icon } from "./icons.js";

const STORED = "selvedge.theme";
const systemIsDark = matchMedia("(prefers-color-scheme: dark)");
const root = document.documentElement;

root.dataset.theme = localStorage.getItem(STORED) ?? "system";

export function themeButton() {
  return h(
    "button.plain",
    { onclick: flip, title: "Switch between light and dark", "aria-label": "Switch between light and dark" },
    icon("theme"),
  );
}

/** Choosing what the system has goes back to following it. */
function flip() {
  const [system, other] = systemIsDark.matches ? ["dark", "light"] : ["light", "dark"];
  root.dataset.theme = ["system", system].includes(root.dataset.theme) ? other : "system";
  localStorage.setItem(STORED, root.dataset.theme);
}
