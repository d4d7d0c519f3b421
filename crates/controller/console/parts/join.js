// The command that joins a machine as a node.

import { action } from "../core/action.js";
import { h } from "../core/dom.js";
import { api } from "../core/session.js";
import { icon } from "./icons.js";
import { failure, note } from "./widgets.js";

/** `invite.run(name)` makes a new token, which replaces any earlier one of that node. */
export function joining() {
  let copied = null;
  const invite = action((name) => {
    copied = null;
    return api(`/iofog/${encodeURIComponent(name)}/provisioning-key`);
  });

  async function copy() {
    const command = document.querySelector(".command code");
    getSelection().selectAllChildren(command);
    try {
      await navigator.clipboard.writeText(command.textContent);
      copied = "Copied";
    } catch {
      // A page served over plain HTTP from another machine has no clipboard.
      copied = "Selected; press Ctrl+C";
    }
  }

  function command({ invite: token, expirationTime, warning }) {
    const until = new Date(expirationTime).toLocaleTimeString(undefined, { timeStyle: "short" });
    const copier = h(
      "button.primary",
      { onclick: copy, focused: true },
      icon("copy"),
      h("span", { role: "status" }, copied ?? "Copy"),
    );
    return [
      h("p", `Run this on the machine. It works once, until ${until}.`),
      h(".command", h("code", `selvedge agent --join ${token}`), copier),
      warning && note("warn", `Warning: ${warning}.`),
    ];
  }

  return { invite, view: () => [failure(invite.error), invite.value && command(invite.value)] };
}
