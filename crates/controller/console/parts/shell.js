// The frame around every page: navigation, the user, and whether what is shown is current.

import { h } from "../core/dom.js";
import { fleet } from "../core/fleet.js";
import { number } from "../core/format.js";
import { NO_TENANT, manages, ownRoles, views } from "../core/rights.js";
import { currentRoute, href } from "../core/route.js";
import { session, signOut } from "../core/session.js";
import { icon } from "./icons.js";
import { themeButton } from "./theme.js";

/** They share one place in the bar. */
const ACCESS = [
  ["people", "People"],
  ["grants", "Grants"],
  ["connections", "Connections"],
  ["changes", "Changes"],
];

function sections() {
  const hasTenants = views.fleet() || views.tenants().some((name) => name !== NO_TENANT);
  return [
    ["", "Overview"],
    ["problems", "Problems"],
    ["nodes", "Nodes"],
    ["services", "Services"],
    ["workloads", "Workloads"],
    hasTenants && ["tenants", "Tenants"],
    views.fleet() && ["certificates", "Certificates"],
    ["people", "Access", ACCESS],
    ["apply", manages.anything() ? "Apply YAML" : "Check YAML"],
  ].filter(Boolean);
}

export function brand() {
  return h("span.brand", h("img", { src: "console/icon.svg", alt: "" }), "Selvedge");
}

/** A new `visit` gets new elements, so that nothing typed on one page shows on the next. */
export function shell(page, visit) {
  const problems = fleet.value?.problems;
  document.title = `${problems?.errors ? `(${problems.errors}) ` : ""}${page.title} · Selvedge`;
  const hasRole = views.anything();
  const isAmong = (pages) => pages.some(([section]) => section === currentRoute().section);
  const tab = ([section, title, pages = [[section]]]) => {
    const tally = section === "problems" && problems?.total > 0;
    const props = { href: href(section), "aria-current": isAmong(pages) && "page" };
    return h(
      "a",
      props,
      title,
      tally && h("span.tally", { class: problems.errors ? "bad" : "warn" }, number(problems.total)),
    );
  };
  return h(
    ".shell",
    h("button.skip", { onclick: () => document.querySelector("main").focus() }, "Skip to the page"),
    h(
      "header.bar",
      brand(),
      hasRole && h("nav", { "aria-label": "Pages" }, sections().map(tab)),
      hasRole &&
        h(
          "span.pulse",
          { class: fleet.error ? "bad" : "good" },
          h("span", fleet.error ? "Not live" : "Live"),
        ),
      user(),
      themeButton(),
      h("button.plain", { onclick: signOut, title: "Sign out", "aria-label": "Sign out" }, icon("leave")),
    ),
    hasRole && isAmong(ACCESS) && h("nav.tabs", { "aria-label": "Access" }, ACCESS.map(tab)),
    fleet.error && outage(),
    h("main", { key: `visit-${visit}`, tabindex: -1, class: fleet.error && "stale" }, page.view()),
  );
}

function user() {
  const roles = ownRoles();
  const [only] = views.tenants();
  const badge = views.fleet()
    ? "viewer"
    : roles.length > 1
      ? `${roles.length} tenants`
      : `${only} ${session.rights.tenants[only]}`;
  return h(
    "a.user",
    { href: href("me"), title: [session.user, ...roles].join(", ") },
    h("span", session.user),
    roles.length > 0 && !manages.fleet() && h("span.tally", badge),
  );
}

function outage() {
  const since = fleet.readAt
    ? ` This page shows the fleet as it was at ${fleet.readAt.toLocaleTimeString()}.`
    : "";
  return h(
    ".outage",
    { role: "alert" },
    icon("warn"),
    `Not live: ${fleet.error.message}.${since} Trying again.`,
  );
}
