// The way through to a gateway's host that asks for a sign-in. The controller checks the address.

import { action } from "../core/action.js";
import { h, redraw } from "../core/dom.js";
import { api } from "../core/session.js";
import { button, failure, heading } from "../parts/widgets.js";

export function visitPage({ query }) {
  const body = Object.fromEntries(["url", "tenant", "service"].map((name) => [name, query.get(name)]));
  // Never without this, or the answer would be a script's token.
  body.browser = query.get("browser") ?? "";
  const leave = action(async () => location.replace((await api("/visit", { body })).location));
  leave.run().then(() => redraw());
  const view = () =>
    h(
      ".narrow.stack.visit",
      heading(leave.error ? "You cannot go there" : "Signing you in"),
      h("p", body.url),
      failure(leave.error),
      leave.error && h("p", button("", leave, { type: "button", onclick: () => leave.run() }, "Try again")),
    );
  return { title: "Sign in", view };
}
