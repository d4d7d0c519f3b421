// A text area with line numbers, which files can be opened into.

import { h } from "../core/dom.js";

const MAX_FILE_MIB = 16;

export function editor({ text, placeholder, change, submit }) {
  const numbers = text
    .split("\n")
    .map((_, index) => index + 1)
    .join("\n");
  const props = {
    "aria-label": "YAML",
    placeholder,
    value: text,
    wrap: "off",
    spellcheck: "false",
    autocapitalize: "off",
    focused: true,
    oninput: (event) => change(event.target.value),
    onscroll: ({ target }) => (target.previousSibling.scrollTop = target.scrollTop),
    onkeydown: (event) => event.key === "Enter" && (event.ctrlKey || event.metaKey) && submit(),
  };
  return h(".editor", h("pre", { "aria-hidden": "true" }, `${numbers}\n\n`), h("textarea", props));
}

/** Selects a line, counted from 1, and scrolls to it. */
export function showLine(line) {
  const area = document.querySelector(".editor textarea");
  const lines = area?.value.split("\n") ?? [];
  if (line > lines.length) return;
  const start = lines.slice(0, line - 1).reduce((length, text) => length + text.length + 1, 0);
  area.focus();
  area.setSelectionRange(start, start + lines[line - 1].length);
  area.scrollTop = (line - 1) * parseFloat(getComputedStyle(area).lineHeight) - area.clientHeight / 2;
}

export async function readText(file) {
  if (file.size > MAX_FILE_MIB << 20)
    throw new Error(`${file.name} is larger than ${MAX_FILE_MIB} MiB; split it`);
  const bytes = await file.arrayBuffer();
  try {
    // A text area has only one kind of line end.
    return new TextDecoder("utf-8", { fatal: true }).decode(bytes).replace(/\r\n?/g, "\n");
  } catch {
    throw new Error(`${file.name} is not UTF-8 text; save it as UTF-8`);
  }
}
