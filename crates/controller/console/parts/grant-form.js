// The form that gives a Grant.

import { action } from "../core/action.js";
import { h } from "../core/dom.js";
import { feed } from "../core/feed.js";
import { EVERY, NO_TENANT, manages } from "../core/rights.js";
import { api } from "../core/session.js";
import { button, card, failure, field, textInput } from "./widgets.js";

const SOURCE = "form";
const ROLES = [
  ["", "None"],
  ["viewer", "Viewer: sees its objects"],
  ["admin", "Admin: manages them, and gives Grants"],
];

/** `query` may fill in a Service and its tenant. `given` hears of {name, warnings}. */
export function grantForm(query, { given, cancel }) {
  const known = manages.fleet() && feed("/tenants", 30);
  const give = action(async ({ target }) => {
    const { name, ...spec } = specOf(Object.fromEntries(new FormData(target)));
    const warnings = await warningsFor(name, spec);
    await api("/grants", { body: { name, ...spec } });
    given({ name, warnings });
  });

  function tenants() {
    const names = known
      ? [...(known.value?.tenants.map(({ name }) => name) ?? []), NO_TENANT, EVERY]
      : manages.tenants();
    const title = (name) =>
      name === EVERY ? "Every tenant: the whole fleet" : name === NO_TENANT ? "What has no tenant" : name;
    // Nothing is chosen for the user, since the wrong tenant would open the wrong Services.
    return [...(names.length > 1 ? [["", "Choose…"]] : []), ...names.map((name) => [name, title(name)])];
  }

  const select = (props, pairs, chosen) =>
    h(
      "select",
      props,
      pairs.map(([value, title]) => h("option", { key: value, value, selected: value === chosen }, title)),
    );
  const form = () =>
    h(
      "form.padded",
      { onsubmit: give.run },
      h(
        ".fields",
        field(
          "Name",
          textInput({ name: "name", required: true, focused: true }),
          "Lower-case letters, digits and hyphens.",
        ),
        field(
          "Tenant",
          select(
            { name: "tenant", required: true },
            tenants(),
            query.has("give") && (query.get("tenant") ?? NO_TENANT),
          ),
        ),
        field("Users", textInput({ name: "users" }), "Names or e-mail addresses, with commas between."),
        field("Groups", textInput({ name: "groups" }), "As the identity provider names them."),
        field(
          "Connect to Services",
          textInput({ name: "services", value: query.get("give") }),
          "By name, or * for all.",
        ),
        field("Connect to Services tagged", textInput({ name: "tags" }), "Those with any of these tags."),
        field("Role in the tenant", select({ name: "role" }, ROLES), "Connecting needs no role."),
        field("Until", h("input", { name: "until", type: "datetime-local" }), "Optional. By your clock."),
      ),
      failure(give.error),
      h(
        ".actions",
        button(".primary", give, {}, "Give the Grant"),
        h("button", { type: "button", onclick: cancel }, "Cancel"),
      ),
    );
  return { view: () => card("Give a Grant", form()), clear: give.clear };
}

function specOf({ name, tenant, users, groups, services, tags, role, until }) {
  // Only commas part them, since a group's name may hold spaces.
  const items = (text) =>
    text
      .split(",")
      .map((item) => item.trim())
      .filter(Boolean);
  const connect = { services: items(services), tags: items(tags) };
  const spec = { name: name.trim(), tenant, users: items(users), groups: items(groups), connect };
  if (!spec.users.length && !spec.groups.length) throw new Error("name a user or a group");
  if (!role && !connect.services.length && !connect.tags.length) {
    throw new Error("name a Service or a tag, or choose a role");
  }
  return { ...spec, role: role || undefined, until: until ? new Date(until).toISOString() : undefined };
}

/** Only /apply warns, as of a mistyped Service. But it would replace a Grant of that name, so it only checks. */
async function warningsFor(name, spec) {
  const text = JSON.stringify({ apiVersion: "selvedge.dev/v1", kind: "Grant", metadata: { name }, spec });
  const body = { files: [{ name: SOURCE, text }], dryRun: true };
  // The request that follows meets the same refusal, and words it without a line number.
  const { warnings } = await api("/apply", { body }).catch(() => ({ warnings: [] }));
  return warnings.map((warning) => warning.replace(new RegExp(`^${SOURCE}:[\\d:]* `), ""));
}
