// Every Service, searchable.

import { h } from "../core/dom.js";
import { feed } from "../core/feed.js";
import { TONES, healthOf } from "../core/fleet.js";
import { NONE, endpoint, number } from "../core/format.js";
import { manages } from "../core/rights.js";
import { list } from "../parts/table.js";
import { empty, heading, loaded, named, status, tags } from "../parts/widgets.js";

const having = (ends, state) => ends.filter((end) => end.state === state).length;

export function servicesPage() {
  const services = feed("/services", 4);
  const rows = serviceList({
    none: empty(
      "No Services yet",
      manages.anything() && "Declare one in YAML, here or with `selvedge apply`.",
    ),
  });
  return {
    title: "Services",
    view: () => [heading("Services"), loaded(services, (all) => h(".card", rows(all)))],
  };
}

export function serviceList(options) {
  const target = ({
    live: {
      backends: [first],
    },
  }) => first && endpoint(first.host, first.port);
  const backend = (service) =>
    target(service)
      ? [
          h("code", target(service)),
          h("span.muted", " from "),
          named("nodes", service.live.backends[0].agent),
        ]
      : NONE;
  return list({
    noun: "Service",
    keyOf: (service) => service.address,
    fieldsOf: (service) => ({
      name: service.address,
      state: serviceHealth(service).text,
      tenant: service.tenant,
      type: service.type,
      port: service.bridgePort,
      node: service.live.backends.map((end) => end.agent),
      target: target(service),
      tag: service.tags,
    }),
    columns: [
      {
        title: "Name",
        class: "name",
        cell: (service) => named("services", service.address),
        order: (service) => service.address,
      },
      {
        title: "State",
        cell: (service) => status(serviceHealth(service)),
        order: (service) => TONES.indexOf(serviceHealth(service).tone),
      },
      {
        title: "Tenant",
        cell: (service) => named("tenants", service.tenant),
        order: (service) => service.tenant,
      },
      { title: "Backend", cell: backend },
      { title: "Open to a network at", cell: openAt, order: (service) => -service.openAt.length },
      { title: "Tags", cell: (service) => tags(service.tags) },
      {
        title: "Bridge port",
        class: "figure",
        cell: (service) => service.bridgePort,
        order: (service) => service.bridgePort,
      },
      {
        title: "Listeners ready",
        class: "figure",
        cell: ({ live: { listeners } }) =>
          listeners.length ? `${number(having(listeners, "ready"))} of ${number(listeners.length)}` : NONE,
      },
    ],
    ...options,
  });
}

export function serviceHealth(service) {
  return healthOf(service.state);
}

export function openAt({ openAt }) {
  return openAt.length ? h("strong", openAt.join(", ")) : NONE;
}
