// Users and groups, each with its Grants. Only an admin of the fleet may list the users themselves.

import { h } from "../core/dom.js";
import { feed } from "../core/feed.js";
import { NONE, byText, moment, words } from "../core/format.js";
import { manages, roleIn } from "../core/rights.js";
import { href } from "../core/route.js";
import { api, session } from "../core/session.js";
import { confirming } from "../parts/confirm.js";
import { list } from "../parts/table.js";
import { empty, heading, loaded, prose, tags } from "../parts/widgets.js";
import { grantName } from "./grants.js";

export function peoplePage() {
  const people = feed(read, 5);
  const remove = confirming(deletion, async ({ name }) => {
    await api(`/users/${encodeURIComponent(name)}`, { method: "DELETE" });
    people.refresh();
  });
  const rows = peopleList(remove.ask);
  const about = manages.fleet()
    ? "Add a user with `selvedge user create`. Those of the identity provider appear at their first sign-in."
    : "The users and groups that Grants name. An admin of the fleet adds and deletes users.";
  const view = () => [
    heading("People", h("p.muted", prose(about))),
    remove.question(),
    loaded(people, (all) => h(".card", rows(all))),
  ];
  return { title: "People", view };
}

async function read() {
  const [{ grants }, { users }] = await Promise.all([
    api("/grants"),
    manages.fleet() ? api("/users") : { users: [] },
  ]);
  const rows = new Map();
  function row(kind, name) {
    // Grants hold users' names in lower case.
    const key = `${kind} ${kind === "User" ? name.toLowerCase() : name}`;
    if (!rows.has(key)) rows.set(key, { key, kind, name, grants: [] });
    return rows.get(key);
  }
  for (const user of users) row("User", user.name).account = user;
  for (const grant of grants) {
    for (const name of grant.users) row("User", name).grants.push(grant);
    for (const name of grant.groups) row("Group", name).grants.push(grant);
  }
  for (const user of users) {
    const own = row("User", user.name);
    const ofGroups = (user.sso?.groups ?? []).flatMap((name) => rows.get(`Group ${name}`)?.grants ?? []);
    own.grants = [...new Set([...own.grants, ...ofGroups])];
  }
  return [...rows.values()].sort((a, b) => byText(b.kind, a.kind) || byText(a.name, b.name));
}

function deletion({ name, sso }) {
  const warning = "Their logins, tokens and connections end, and their name is taken out of every Grant.";
  const again =
    " While the identity provider lets them in, they can sign in again and get their groups’ Grants.";
  return { deed: `Delete ${name}`, warning: sso ? warning + again : warning };
}

function peopleList(remove) {
  const control = ({ account }) =>
    account &&
    account.name !== session.user &&
    h("button.link", { onclick: () => remove(account), "aria-label": `Delete ${account.name}` }, "Delete…");
  const ofAccounts = [
    {
      title: "Own role",
      cell: ({ account }) => (account ? words(account.role) : NONE),
      order: ({ account }) => account?.role,
    },
    { title: "Sign-in", cell: signIn, order: ({ account }) => account?.sso?.until },
    { title: "Groups", cell: ({ account }) => tags(account?.sso?.groups) },
  ];
  return list({
    noun: "name",
    none: empty("Nobody yet", "No Grant names a user or a group."),
    keyOf: (row) => row.key,
    fieldsOf: ({ name, kind, account, grants }) => ({
      name,
      kind,
      role: [account?.role, ...grants.map((grant) => grant.role)],
      group: kind === "Group" ? name : account?.sso?.groups,
      grant: grants.map((grant) => grant.name),
      tenant: grants.map((grant) => grant.tenant),
    }),
    columns: [
      { title: "Name", class: "name", cell: (row) => row.name, order: (row) => row.name },
      { title: "Kind", cell: (row) => row.kind, order: (row) => row.kind },
      ...(manages.fleet() ? ofAccounts : []),
      { title: "Grants", cell: ({ grants }) => (grants.length ? grants.map(grantLine) : NONE) },
      { title: "", class: "figure", cell: connectionsLink },
      ...(manages.fleet() ? [{ title: "", class: "figure", cell: control }] : []),
    ],
  });
}

function signIn({ kind, account }) {
  if (!account) return kind === "User" ? h("span.muted", "No such user yet") : NONE;
  if (!account.sso) return "Password";
  const { until } = account.sso;
  return [
    "Single sign-on",
    h("p.hint", `${Date.parse(until) > Date.now() ? "Until" : "Ended"} ${moment(until)}`),
  ];
}

function grantLine(grant) {
  const remark = grant.state === "ended" ? "ended" : grant.role && roleIn(grant.role, grant.tenant);
  const link = h("a", { href: href("grants", null, { q: `name:${grantName(grant)}` }) }, grantName(grant));
  return h("div", link, remark && h("span.muted", ` ${remark}`));
}

function connectionsLink({ kind, name }) {
  return kind === "User" && h("a", { href: href("connections", null, { q: `user:${name}` }) }, "Connections");
}
