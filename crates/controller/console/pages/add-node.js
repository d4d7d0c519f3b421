// Declaring a node, and watching its machine join.

import { action } from "../core/action.js";
import { h } from "../core/dom.js";
import { feed } from "../core/feed.js";
import { fleet } from "../core/fleet.js";
import { NO_TENANT, manages } from "../core/rights.js";
import { href } from "../core/route.js";
import { api } from "../core/session.js";
import { joining } from "../parts/join.js";
import { button, card, empty, failure, field, heading, loaded, note, textInput } from "../parts/widgets.js";

const HUB = { routerMode: "interior", edgeRouterPort: 45671, interRouterPort: 55671 };
const ROLES = {
  edge: { title: "Edge", help: "Only dials out, so it can be behind NAT.", fields: {} },
  standby: {
    title: "Standby hub",
    help: "Edges link to it too, and it opens the hub’s ports.",
    fields: { ...HUB, standby: true },
  },
  hub: { title: "Further hub", help: "Relays for the edges that name it as an upstream.", fields: HUB },
};

export function addNodePage() {
  const tenants = manages.fleet() && feed("/tenants", 30);
  const join = joining();
  let role = "edge";
  const add = action(async ({ target }) => {
    const {
      name,
      host,
      tenant,
      tokens = "",
    } = Object.fromEntries([...new FormData(target)].map(([key, value]) => [key, value.trim()]));
    const tags = tokens
      .split(/[\s,]+/)
      .filter(Boolean)
      .map((token) => `service.iofog.org/tag: ${token}`);
    await api("/iofog", {
      body: {
        name,
        host,
        archId: 0,
        tags,
        tenant: tenant === NO_TENANT ? undefined : tenant,
        ...ROLES[role].fields,
      },
    });
    await join.invite.run(name);
    return name;
  });

  function form({ nodes }) {
    if (!nodes.length && !manages.fleet()) {
      return h(".card", empty("No hub yet", "An admin of the fleet must add one before any other node."));
    }
    const isHub = !nodes.length || role !== "edge";
    const options = (pairs) => pairs.map(([value, title]) => h("option", { key: value, value }, title));
    const roles = h(
      "select",
      { name: "role", onchange: (event) => (role = event.target.value) },
      options(Object.entries(ROLES).map(([value, { title }]) => [value, title])),
    );
    const known = tenants
      ? [NO_TENANT, ...(tenants.value?.tenants.map(({ name }) => name) ?? [])]
      : manages.tenants();
    const choices = known.map((name) => [name, name === NO_TENANT ? "None" : name]);
    return h(
      "form.card.padded",
      { onsubmit: add.run },
      !nodes.length && note("idle", "This is the first node, so it becomes the hub."),
      field(
        "Name",
        textInput({ name: "name", required: true, placeholder: "plant-a", focused: true }),
        "Lower-case letters, digits and hyphens.",
      ),
      nodes.length > 0 && manages.fleet() && field("Role", roles, ROLES[role].help),
      field(
        "Host",
        textInput({ name: "host", required: true }),
        isHub
          ? "The name or IP address at which the other nodes reach it."
          : "A name or IP address for its certificate. Nothing dials an edge.",
      ),
      !isHub &&
        known.some((name) => name !== NO_TENANT) &&
        field("Tenant", h("select", { name: "tenant" }, options(choices))),
      field(
        "Listens for Services tagged",
        textInput({ name: "tokens" }),
        "Optional. Separate tags with commas.",
      ),
      failure(add.error),
      h(
        ".actions",
        button(".primary", add, {}, "Add the node"),
        h("a.button", { href: href("nodes") }, "Cancel"),
      ),
    );
  }

  function added(name, { byName }) {
    const progress =
      byName.get(name)?.state === "online"
        ? note("good", `${name} has joined and is online.`)
        : note("idle", `Waiting for ${name} to join…`);
    const onward = h(".actions", h("a.button", { href: href("nodes", name) }, `Go to ${name}`));
    return card(`Join ${name}`, h(".padded", join.view(), h("div", { role: "status" }, progress), onward));
  }

  const view = () =>
    h(
      ".narrow.stack",
      heading("Add a node"),
      loaded(fleet, (now) => (add.value ? added(add.value, now) : form(now))),
    );
  return { title: "Add a node", view };
}
