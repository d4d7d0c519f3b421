// Every Grant, searchable; giving one, and withdrawing one.

import { h } from "../core/dom.js";
import { feed } from "../core/feed.js";
import { NONE, moment, words } from "../core/format.js";
import { EVERY, NO_TENANT, manages } from "../core/rights.js";
import { remember } from "../core/route.js";
import { api, rereadRights, session } from "../core/session.js";
import { confirming } from "../parts/confirm.js";
import { grantForm } from "../parts/grant-form.js";
import { icon } from "../parts/icons.js";
import { list } from "../parts/table.js";
import { empty, heading, loaded, named, note, prose, status } from "../parts/widgets.js";

/** As the controller's messages name it. */
export function grantName({ name, tenant }) {
  return tenant && tenant !== EVERY ? `${name}@${tenant}` : name;
}

export function grantsPage({ query }) {
  const grants = feed("/grants", 4);
  let isGiving = query.has("give");
  let latest = null;

  function showForm(isShown) {
    [isGiving, latest] = [isShown, null];
    form.clear();
    query.delete("give");
    remember({ give: null, tenant: null });
  }

  function changed() {
    grants.refresh();
    // If this fails, so does the next turn of the feed of rights, which tries again.
    rereadRights().catch(() => {});
  }

  const form = grantForm(query, {
    cancel: () => showForm(false),
    given({ name, warnings }) {
      showForm(false);
      latest = [note("good", `Gave the Grant ${name}.`), warnings.map((text) => note("warn", prose(text)))];
      changed();
    },
  });
  const withdraw = confirming(withdrawal, async (grant) => {
    // Without a tenant, the name could stand for another tenant's Grant once this one is gone.
    const tenant = grant.tenant === EVERY ? NO_TENANT : (grant.tenant ?? NO_TENANT);
    await api(`/grants/${encodeURIComponent(grant.name)}?${new URLSearchParams({ tenant })}`, {
      method: "DELETE",
    });
    latest = note("good", `Withdrew the Grant ${grant.name}.`);
    changed();
  });
  const rows = grantList(withdraw.ask);
  const view = () => [
    heading(
      "Grants",
      null,
      manages.anything() &&
        !isGiving &&
        h("button.primary", { onclick: () => showForm(true) }, icon("plus"), "Give a Grant"),
    ),
    isGiving && manages.anything() && form.view(),
    latest && h(".stack", { role: "status" }, latest),
    withdraw.question(),
    loaded(grants, (all) => h(".card", rows(all.grants))),
  ];
  return { title: "Grants", view };
}

function withdrawal(grant) {
  const isOwn = session.rights.grants.some((own) => grantName(own) === grantName(grant));
  const warning = "Those whom it names lose what it gives, and the connections that it covered are reset.";
  return { deed: `Withdraw ${grant.name}`, warning: isOwn ? `${warning} You are one of them.` : warning };
}

function grantList(withdraw) {
  const state = (grant) =>
    grant.state === "ended" ? { tone: "idle", text: "Ended" } : { tone: "good", text: "Active" };
  const control = (grant) =>
    (grant.tenant === EVERY ? manages.fleet() : manages.tenant(grant.tenant)) &&
    h(
      "button.link",
      { onclick: () => withdraw(grant), "aria-label": `Withdraw ${grantName(grant)}` },
      "Withdraw…",
    );
  return list({
    noun: "Grant",
    none: empty(
      "No Grants yet",
      "A Grant lets people connect to Services, or gives them a role in a tenant.",
    ),
    keyOf: grantName,
    fieldsOf: (grant) => ({
      name: [grant.name, grantName(grant)],
      state: grant.state,
      tenant: grant.tenant,
      user: grant.users,
      group: grant.groups,
      role: grant.role,
      service: grant.connect.services,
      tag: grant.connect.tags,
    }),
    columns: [
      { title: "Name", class: "name", cell: (grant) => grant.name, order: (grant) => grant.name },
      { title: "State", cell: (grant) => status(state(grant)), order: (grant) => grant.state },
      {
        title: "Tenant",
        cell: ({ tenant }) => (tenant === EVERY ? h("strong", "Every tenant") : named("tenants", tenant)),
        order: (grant) => grant.tenant,
      },
      { title: "For", cell: ({ users, groups }) => chips(users, "group", groups) },
      { title: "Role", cell: ({ role }) => (role ? words(role) : NONE), order: (grant) => grant.role },
      { title: "Connects to", cell: reach },
      { title: "Until", cell: ({ until }) => (until ? moment(until) : NONE), order: (grant) => grant.until },
      ...(manages.anything() ? [{ title: "", class: "figure", cell: control }] : []),
    ],
  });
}

function reach({ tenant, role, connect }) {
  const isAll = connect.services.includes(EVERY) || (tenant === EVERY && role === "admin");
  return isAll ? h("strong", "Every Service") : chips(connect.services, "tag", connect.tags);
}

/** `names`, and then `others`, each marked as a `sort`. */
function chips(names, sort, others) {
  if (!names.length && !others.length) return NONE;
  return h(
    "span.tags",
    names.map((name) => h("span.tag", name)),
    others.map((name) => h("span.tag", h("span.muted", `${sort} `), name)),
  );
}
