// Who the user is, and what they may connect to. For a member without a role, it is the only page.

import { h } from "../core/dom.js";
import { moment, number } from "../core/format.js";
import { manages, ownRoles } from "../core/rights.js";
import { consoleUrl } from "../core/route.js";
import { cameByProvider, session } from "../core/session.js";
import { command, shellWord } from "../parts/command.js";
import { LISTED_AT_MOST, connectCommand, sshCommand } from "../parts/connect.js";
import { list } from "../parts/table.js";
import { card, empty, facts, heading, prose, tags } from "../parts/widgets.js";
import { grantName } from "./grants.js";

export function mePage() {
  const advice = manages.anything()
    ? "A role alone connects to nothing. You can give yourself a Grant, under Access."
    : "Ask an admin for a Grant. It shows here as soon as it is given.";
  const rows = list({
    noun: "Service",
    isPart: true,
    none: manages.fleet()
      ? empty("Every Service", "Each Service’s page has its command.")
      : empty("Nothing yet", advice),
    keyOf: (address) => address,
    fieldsOf: (address) => ({ name: address }),
    columns: [{ title: "Command", class: "wraps", cell: (address) => command(connectCommand(address)) }],
  });
  const view = () => {
    const { services } = session.rights;
    return h(
      ".narrow.stack.me",
      heading("Your access"),
      h(".card", identity(session.rights)),
      card("Log in from a terminal", login()),
      card("What you may connect to", rows(services), services.length > 0 && usage(services)),
    );
  };
  return { title: "Your access", view };
}

function identity({ user, groups, grants, until }) {
  const grant = (one) =>
    h("div", grantName(one), one.until && h("span.muted", ` until ${moment(one.until)}`));
  return facts([
    ["User", user],
    ["Role", ownRoles().join(", ") || "member"],
    groups.length > 0 && ["Groups", tags(groups)],
    grants.length > 0 && ["Grants", grants.map(grant)],
    until && ["Signed in until", moment(until)],
  ]);
}

function login() {
  const hasTls = location.protocol === "https:";
  const words = [
    `selvedge login ${shellWord(consoleUrl().replace(/\/$/, ""))}`,
    hasTls && "--ca ca.crt",
    cameByProvider() ? "--sso" : `--username ${shellWord(session.user)}`,
  ];
  const about = "An admin has `ca.crt`. Leave `--ca` out if your system trusts this controller already.";
  return h(".padded.close", command(words.filter(Boolean).join(" ")), hasTls && h("p.hint", prose(about)));
}

function usage(services) {
  const ssh = sshCommand("SERVICE");
  return h(
    ".padded.close",
    services.length >= LISTED_AT_MOST && h("p.hint", `These are the first ${number(LISTED_AT_MOST)}.`),
    h(
      "p.hint",
      prose("Each prints a local address that leads to the Service. `--listen PORT` chooses the port."),
    ),
    h("p.hint", prose(`For SSH: \`${ssh}\``)),
  );
}
