// The end of a microservice's log, or an agent's. It is read only when asked for, since each
// reading is recorded.

import { h } from "../core/dom.js";
import { feed } from "../core/feed.js";
import { api } from "../core/session.js";
import { failure } from "./widgets.js";

const LINES = 500;
const SECONDS = 3;
/** The controller waits 18 s for a node. */
const TIMEOUT_SECONDS = 25;
/** A reader this close to the end is kept there. */
const AT_END_PIXELS = 24;

/** `subject` is {agent} or {microservice, tenant}. The view takes a name for the previous log, if there is one. */
export function logCard(subject) {
  let [log, isPrevious] = [null, false];

  function open(previous) {
    log?.stop();
    isPrevious = previous;
    const body = { ...subject, operation: { logs: { tail: LINES, previous } } };
    log = feed(async () => {
      const { text } = await api("/operations", { body, seconds: TIMEOUT_SECONDS });
      const pane = document.querySelector("pre.log");
      if (pane && pane.scrollHeight - pane.scrollTop - pane.clientHeight < AT_END_PIXELS)
        requestAnimationFrame(() => toEnd(pane));
      return { text };
    }, SECONDS);
  }

  function close() {
    log.stop();
    log = null;
  }

  function content() {
    if (!log) return h("p.padded.muted", "Reading a log is recorded under Changes.");
    if (!log.value) return h(".padded", failure(log.error) || h("p.loading", "Asking the node…"));
    const props = { key: `log-${isPrevious}`, tabindex: 0, "aria-label": "Log", created: toEnd };
    return [
      log.error && h(".padded", failure(log.error)),
      log.value.text ? h("pre.log", props, log.value.text) : h("p.padded.muted", "The log is empty."),
    ];
  }

  const choice = (previous, label) =>
    !(log && isPrevious === previous) && h("button", { type: "button", onclick: () => open(previous) }, label);
  return (previousLabel) =>
    h(
      "section.card",
      h(
        "header",
        h("h2", log && isPrevious ? "Log of the previous container" : "Log"),
        h(
          ".actions",
          previousLabel && choice(true, previousLabel),
          choice(false, "Show the log"),
          log && h("button", { type: "button", onclick: close }, "Hide"),
        ),
      ),
      content(),
    );
}

function toEnd(pane) {
  pane.scrollTop = pane.scrollHeight;
}
