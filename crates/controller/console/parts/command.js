// A command for a terminal, with a button that copies it.

import { h } from "../core/dom.js";
import { icon } from "./icons.js";

/** The clipboard holds one thing, so only one button says so. */
let copied = { text: null, outcome: null };

/** One argument to a POSIX shell, whatever `text` holds. */
export function shellWord(text) {
  return /^[\w@+:,./-]+$/.test(text) ? text : `'${text.replaceAll("'", "'\\''")}'`;
}

/** The button of one that `isNext` to do stands out, and takes the focus. */
export function command(text, { isNext = false } = {}) {
  async function copy({ currentTarget }) {
    getSelection().selectAllChildren(currentTarget.previousSibling);
    try {
      await navigator.clipboard.writeText(text);
      copied = { text, outcome: "Copied" };
    } catch {
      // A page served over plain HTTP from another machine has no clipboard.
      copied = { text, outcome: "Selected; press Ctrl+C" };
    }
  }
  return h(
    ".command",
    h("code", text),
    h(
      "button",
      { type: "button", class: isNext && "primary", onclick: copy, focused: isNext },
      icon("copy"),
      h("span", { role: "status" }, copied.text === text ? copied.outcome : "Copy"),
    ),
  );
}

addEventListener("hashchange", () => {
  copied = { text: null, outcome: null };
});
