// The command that joins a machine as a node.

import { action } from "../core/action.js";
import { h } from "../core/dom.js";
import { api } from "../core/session.js";
import { command } from "./command.js";
import { failure, note } from "./widgets.js";

/** `invite.run(name)` makes a new token, which replaces any earlier one of that node. */
export function joining() {
  const invite = action((name) => api(`/iofog/${encodeURIComponent(name)}/provisioning-key`));

  function instructions({ invite: token, expirationTime, warning }) {
    const until = new Date(expirationTime).toLocaleTimeString(undefined, { timeStyle: "short" });
    return [
      h("p", `Run this on the machine. It works once, until ${until}.`),
      command(`selvedge agent --join ${token}`, { isNext: true }),
      warning && note("warn", `Warning: ${warning}.`),
    ];
  }

  return { invite, view: () => [failure(invite.error), invite.value && instructions(invite.value)] };
}
