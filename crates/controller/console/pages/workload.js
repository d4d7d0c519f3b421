// One microservice: its state and, for its admins, its log.

import { h } from "../core/dom.js";
import { feed } from "../core/feed.js";
import { moment, number, words } from "../core/format.js";
import { manages, NO_TENANT } from "../core/rights.js";
import { api } from "../core/session.js";
import { command, shellWord } from "../parts/command.js";
import { confirming } from "../parts/confirm.js";
import { logCard } from "../parts/log.js";
import { card, facts, heading, loaded, named, note, prose, status } from "../parts/widgets.js";
import { imagesOf, workloadHealth } from "./workloads.js";

/** `name` is APPLICATION/NAME, with @TENANT if it has one. */
export function workloadPage({ name }) {
  const [microservice, tenant = NO_TENANT] = name.split("@");
  const subject = { microservice, tenant };
  const workload = feed(`/microservices/${encodeURIComponent(microservice)}?${new URLSearchParams({ tenant })}`);
  const log = logCard(subject);
  const restart = confirming(
    () => ({
      deed: `Restart ${microservice}`,
      warning: "Its connections are cut. If its release was rolled back, that release is tried again.",
    }),
    () => api("/operations", { body: { ...subject, operation: "restart" }, seconds: 25 }),
  );

  function view(one) {
    const [health, isAdmin] = [workloadHealth(one), manages.tenant(one.tenant)];
    const restarter = h("button", { type: "button", onclick: () => restart.ask(name) }, "Restart…");
    return [
      heading(microservice, status(health), isAdmin && one.isActivated && restarter),
      restart.question(),
      h(
        ".detail-page",
        h(
          ".stack",
          one.status.errorMessage && note("warn", prose(one.status.errorMessage)),
          isAdmin
            ? log(one.status.release === "rolledBack" && "Show the failed release’s log")
            : note("idle", "Its log is shown to admins."),
        ),
        h(".stack", card("Details", details(one)), isAdmin && commands(name)),
      ),
    ];
  }
  return { title: microservice, view: () => loaded(workload, view) };
}

function details(one) {
  const { healthStatus, startTime, restarts, ipAddress } = one.status;
  return facts([
    ["Node", named("nodes", one.agentName)],
    ["Tenant", named("tenants", one.tenant)],
    ["Image", h("code", imagesOf(one).join(", "))],
    healthStatus && ["Health check", words(healthStatus)],
    startTime > 0 && ["Started", moment(startTime)],
    ["Restarts", number(restarts)],
    ipAddress && ["Address", h("code", ipAddress)],
  ]);
}

function commands(name) {
  const lines = ["logs -f", "exec -it"].map((verb) => command(`selvedge ${verb} ${shellWord(name)}`));
  return card("From a terminal", h(".padded.stack.close", lines));
}
