// Starts the console, and shows the page that the address names.

import { mount, redraw } from "./core/dom.js";
import { feed, stopFeeds } from "./core/feed.js";
import { forgetFleet, watchFleet } from "./core/fleet.js";
import { manages, views } from "./core/rights.js";
import { currentRoute } from "./core/route.js";
import { rereadRights, resume, session, signInByLink, standing } from "./core/session.js";
import { takeProvidersAnswer } from "./core/sso.js";
import { addNodePage } from "./pages/add-node.js";
import { applyPage } from "./pages/apply.js";
import { certificatesPage } from "./pages/certificates.js";
import { changesPage } from "./pages/changes.js";
import { connectionsPage } from "./pages/connections.js";
import { grantsPage } from "./pages/grants.js";
import { mePage } from "./pages/me.js";
import { nodePage } from "./pages/node.js";
import { nodesPage } from "./pages/nodes.js";
import { overviewPage } from "./pages/overview.js";
import { peoplePage } from "./pages/people.js";
import { problemsPage } from "./pages/problems.js";
import { servicePage } from "./pages/service.js";
import { servicesPage } from "./pages/services.js";
import { signInPage } from "./pages/sign-in.js";
import { tenantPage, tenantsPage } from "./pages/tenants.js";
import { visitPage } from "./pages/visit.js";
import { workloadPage } from "./pages/workload.js";
import { workloadsPage } from "./pages/workloads.js";
import { shell } from "./parts/shell.js";
import { empty } from "./parts/widgets.js";

const RIGHTS_SECONDS = 5;

// A page is a function of its route that starts its feeds and returns {title, view}.
const PAGES = new Map([
  ["", { list: overviewPage }],
  ["problems", { list: problemsPage }],
  ["nodes", { list: nodesPage, one: nodePage }],
  ["services", { list: servicesPage, one: servicePage }],
  ["workloads", { list: workloadsPage, one: workloadPage }],
  ["tenants", { list: tenantsPage, one: tenantPage }],
  ["certificates", { list: certificatesPage, allowed: views.fleet, only: "the fleet’s admins and viewers" }],
  ["people", { list: peoplePage }],
  ["grants", { list: grantsPage }],
  ["connections", { list: connectionsPage }],
  ["changes", { list: changesPage }],
  ["me", { list: mePage }],
  ["add-node", { list: addNodePage, allowed: manages.anything, only: "admins" }],
  ["apply", { list: applyPage }],
]);

let page = null;
let visits = 0;
let shownTo = null;

function open(route) {
  if (route.section === "visit") return visitPage(route);
  if (!views.anything()) return mePage();
  const notice = (title, text) => ({ title, view: () => empty(title, text) });
  const entry = PAGES.get(route.section);
  const start = route.name ? entry?.one : entry?.list;
  if (!start) return notice("No such page", "Choose one from the bar above.");
  if (entry.allowed?.() === false)
    return notice(`For ${entry.only} only`, "Your role does not reach this page.");
  return start(route);
}

function show() {
  stopFeeds();
  visits += 1;
  if (shownTo !== standing()) forgetFleet();
  shownTo = standing();
  if (session.user) feed(rereadRights, RIGHTS_SECONDS);
  if (views.anything()) watchFleet();
  page = session.user ? open(currentRoute()) : signInPage();
  redraw(() => {
    scrollTo(0, 0);
    // A screen reader starts at the new page, and Tab continues from there.
    const main = document.querySelector("main");
    if (!main.contains(document.activeElement)) main.focus({ preventScroll: true });
  });
}

async function takeLink() {
  const code = new URLSearchParams(location.hash.slice(1)).get("code");
  if (!code) return false;
  history.replaceState(null, "", "#/");
  return signInByLink(code);
}

addEventListener("hashchange", async () => (await takeLink()) || show());
addEventListener("keydown", (event) => {
  const search = document.querySelector("input[type=search]");
  const isPlain = !event.ctrlKey && !event.metaKey && !event.target.matches("input, textarea, select");
  if (event.key === "/" && search && isPlain) {
    event.preventDefault();
    search.focus();
  }
});

mount(document.getElementById("app"), () => page && (session.user ? shell(page, visits) : page.view()));
session.onChange = show;
if (!(await takeProvidersAnswer()) && !(await takeLink())) await resume();
