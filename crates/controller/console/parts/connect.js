// The commands that take a person to a Service.

import { h } from "../core/dom.js";
import { manages } from "../core/rights.js";
import { href } from "../core/route.js";
import { session } from "../core/session.js";
import { command, shellWord } from "./command.js";
import { note } from "./widgets.js";

const SSH_PORT = 22;
/** The controller lists no more of the Services that a user may reach. */
export const LISTED_AT_MOST = 1000;

export function connectCommand(address) {
  return `selvedge connect ${shellWord(address)}`;
}

export function sshCommand(address) {
  const proxy = shellWord(`${connectCommand(address)} --stdio`);
  return `ssh -o ProxyCommand=${proxy} ${shellWord(`USER@${address}`)}`;
}

export function connectCard(service) {
  const { address, targetPort } = service;
  const record = href("connections", null, { q: `service:${address}` });
  return h(
    "section.card",
    h("header", h("h2", "Connect"), h("a", { href: record }, "Who connected")),
    h(
      ".padded.close",
      h(
        "p",
        "On your own machine, once you have ",
        h("a", { href: href("me") }, "logged in"),
        ". It prints a local address.",
      ),
      command(connectCommand(address)),
      targetPort === SSH_PORT && [
        h("p", "Or straight to a shell, with your login there for USER:"),
        command(sshCommand(address)),
      ],
      missingGrant(service),
    ),
  );
}

function missingGrant({ address, name, tenant }) {
  const { services } = session.rights;
  if (manages.fleet() || services.includes(address) || services.length >= LISTED_AT_MOST) return null;
  const form = href("grants", null, { give: name, tenant });
  return note(
    "idle",
    "You cannot connect to it yourself: that takes a Grant. ",
    manages.tenant(tenant) ? h("a", { href: form }, "Give one") : "Ask an admin for one.",
  );
}
