// Reading a record that is too long to fetch whole.

import { h } from "../core/dom.js";
import { feed } from "../core/feed.js";
import { number } from "../core/format.js";
import { currentRoute } from "../core/route.js";
import { api } from "../core/session.js";
import { note } from "./widgets.js";

const LIMITS = [200, 1000, 10_000];
const PAUSE_SECONDS = 3;

/**
 * A feed of the latest entries, with their `limit`. A search's `FIELD:VALUE` goes to the controller
 * if it is one of `fields`, and so reaches past the limit. Call `follow` when the address changes.
 */
export function record(path, fields, parameters = () => ({})) {
  let step = 0;
  let asked = null;

  function url() {
    const terms = (currentRoute().query.get("q") ?? "")
      .split(/\s+/)
      .map((word) => word.match(/^(\w+):(.+)$/));
    const exact = terms.filter((term) => fields.includes(term?.[1])).map((term) => term.slice(1));
    return `${path}?${new URLSearchParams({ ...Object.fromEntries(exact), ...parameters(), limit: LIMITS[step] })}`;
  }

  const entries = feed(async () => {
    const limit = LIMITS[step];
    asked = url();
    return { ...(await api(asked)), limit };
  }, PAUSE_SECONDS);

  function follow() {
    if (url() !== asked) entries.refresh();
  }

  function further() {
    step = Math.min(step + 1, LIMITS.length - 1);
    follow();
  }

  function cutShort() {
    const { limit } = entries.value;
    const hints = fields.map((field, index) => [index > 0 && " or ", h("code", `${field}:NAME`)]);
    return note(
      "idle",
      `Only the latest ${number(limit)} entries were read. A search for `,
      hints,
      " reaches earlier ones. ",
      limit < LIMITS.at(-1) && h("button.link", { onclick: further }, "Read more"),
    );
  }

  return { entries, follow, cutShort };
}
