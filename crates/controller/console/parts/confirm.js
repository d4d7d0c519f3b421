// Asking before a change that is hard to undo.

import { action } from "../core/action.js";
import { h } from "../core/dom.js";
import { button, failure } from "./widgets.js";

/** `describe` gives a subject's {deed, warning}, and `work` does the deed. */
export function confirming(describe, work) {
  let asked = null;
  let questions = 0;
  const act = action(async () => {
    await work(asked);
    asked = null;
  });

  function ask(subject) {
    asked = subject;
    questions += 1;
    act.clear();
  }

  function question() {
    if (!asked) return null;
    const { deed, warning } = describe(asked);
    // A new key brings the focus, and so the view, here from a row far down the page.
    return h(
      "section.card",
      { key: `question-${questions}` },
      h("header", h("h2", `${deed}?`)),
      h(
        ".padded",
        h("p", warning),
        failure(act.error),
        h(
          ".actions",
          button(".danger", act, { onclick: () => act.run() }, deed),
          h("button", { onclick: () => ask(null), focused: true }, "Cancel"),
        ),
      ),
    );
  }

  return { ask, question };
}
