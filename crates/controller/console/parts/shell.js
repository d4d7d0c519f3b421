// The frame around every page: navigation, the user, and whether what is shown is current.

import { h } from "../core/dom.js";
import { fleet } from "../core/fleet.js";
import { number } from "../core/format.js";
import { currentRoute, href } from "../core/route.js";
import { session, signOut } from "../core/session.js";
import { icon } from "./icons.js";
import { themeButton } from "./theme.js";

const SECTIONS = [
  ["", "Overview"],
  ["problems", "Problems"],
  ["nodes", "Nodes"],
  ["services", "Services"],
  ["tenants", "Tenants"],
  ["certificates", "Certificates"],
];

export function brand() {
  return h("span.brand", h("img", { src: "console/icon.svg", alt: "" }), "Selvedge");
}

/** A new `visit` gets new elements, so that nothing typed on one page shows on the next. */
export function shell(page, visit) {
  const problems = fleet.value?.problems;
  document.title = `${problems?.errors ? `(${problems.errors}) ` : ""}${page.title} · Selvedge`;
  const tab = ([section, title]) => {
    const tally = section === "problems" && problems?.total > 0;
    const props = { href: href(section), "aria-current": section === currentRoute().section && "page" };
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
      h("nav", { "aria-label": "Pages" }, SECTIONS.map(tab), session.isAdmin && tab(["apply", "Apply YAML"])),
      h("span.pulse", { class: fleet.error ? "bad" : "good" }, fleet.error ? "Not live" : "Live"),
      h("span.user", session.user, !session.isAdmin && h("span.tally", "viewer")),
      themeButton(),
      h("button.plain", { onclick: signOut, title: "Sign out", "aria-label": "Sign out" }, icon("leave")),
    ),
    fleet.error && outage(),
    h("main", { key: `visit-${visit}`, tabindex: -1, class: fleet.error && "stale" }, page.view()),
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
