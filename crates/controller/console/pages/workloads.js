// Every microservice, searchable.

import { h } from "../core/dom.js";
import { feed } from "../core/feed.js";
import { TONES } from "../core/fleet.js";
import { number, words } from "../core/format.js";
import { manages } from "../core/rights.js";
import { href } from "../core/route.js";
import { list } from "../parts/table.js";
import { empty, heading, loaded, named, withCause } from "../parts/widgets.js";

const STATE_TONES = { RUNNING: "good", FAILED: "bad", UNKNOWN: "warn" };

export function workloadsPage() {
  const workloads = feed("/microservices", 4);
  const rows = list({
    noun: "microservice",
    keyOf: (one) => one.uuid,
    none: empty(
      "No microservices yet",
      manages.anything() && "Declare an Application in YAML, here or with `selvedge apply`.",
    ),
    fieldsOf: (one) => ({
      name: one.key,
      application: one.application,
      state: workloadHealth(one).text,
      tenant: one.tenant,
      node: one.agentName,
      image: imagesOf(one),
    }),
    columns: [
      {
        title: "Name",
        class: "name",
        cell: (one) => h("a", { href: href("workloads", one.key) }, `${one.application}/${one.name}`),
        order: (one) => one.key,
      },
      {
        title: "State",
        class: "wraps",
        cell: (one) => {
          const health = workloadHealth(one);
          return withCause(health, health.tone !== "good" && one.status.errorMessage);
        },
        order: (one) => TONES.indexOf(workloadHealth(one).tone),
      },
      { title: "Node", cell: (one) => named("nodes", one.agentName), order: (one) => one.agentName },
      { title: "Tenant", cell: (one) => named("tenants", one.tenant), order: (one) => one.tenant },
      { title: "Image", cell: (one) => h("code", imagesOf(one).join(", ")) },
      {
        title: "Restarts",
        class: "figure",
        cell: (one) => number(one.status.restarts),
        order: (one) => -one.status.restarts,
      },
    ],
  });
  return {
    title: "Workloads",
    view: () => [heading("Workloads"), loaded(workloads, (all) => h(".card", rows(all.microservices)))],
  };
}

export function workloadHealth({ status }) {
  if (status.release === "rolledBack") return { tone: "bad", text: "Rolled back" };
  if (status.healthStatus === "unhealthy") return { tone: "bad", text: "Unhealthy" };
  if (status.status === "RUNNING" && status.release === "pending") return { tone: "idle", text: "Starting" };
  return { tone: STATE_TONES[status.status] ?? "idle", text: words(status.status.toLowerCase()) };
}

export function imagesOf({ images }) {
  return [...new Set(images.map((image) => image.containerImage))];
}
