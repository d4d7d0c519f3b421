// Every authority and certificate, searchable, the soonest to end first.

import { h } from "../core/dom.js";
import { feed } from "../core/feed.js";
import { NONE, abridged, count, moment } from "../core/format.js";
import { api } from "../core/session.js";
import { list } from "../parts/table.js";
import { empty, heading, loaded, named, note, status } from "../parts/widgets.js";

/** A certificate is renewed at half life, so one with less than this share left is overdue. */
const OVERDUE_SHARE = 0.25;
const WARNING_DAYS = 30;
/** The controller reads every certificate, and each node has three. */
const TIMEOUT_SECONDS = 120;

export function certificatesPage() {
  const certificates = feed(() => api("/certificates", { seconds: TIMEOUT_SECONDS }), 30);
  const authorities = feed("/authorities", 10);
  const kind = (one) => (one.isCA ? "Authority" : "Certificate");
  const rows = list({
    noun: "certificate",
    none: empty("No certificates yet", "They are issued as nodes are declared."),
    fieldsOf: (one) => ({
      name: one.name,
      state: health(one).text,
      kind: kind(one),
      node: one.node,
      authority: one.caName,
      host: one.hosts.split(","),
      subject: one.subject,
      serial: one.serialNumber,
    }),
    columns: [
      { title: "Name", class: "name", cell: (one) => one.name, order: (one) => one.name },
      { title: "State", cell: (one) => status(health(one)) },
      { title: "Kind", cell: kind, order: kind },
      { title: "Node", cell: (one) => named("nodes", one.node), order: (one) => one.node },
      { title: "Issued by", cell: (one) => one.caName ?? NONE, order: (one) => one.caName },
      {
        title: "Hosts",
        class: "clipped",
        cell: (one) => h("span", { title: one.hosts }, one.hosts.replaceAll(",", ", ") || NONE),
      },
      { title: "Ends", class: "figure", cell: (one) => moment(one.validTo), order: ends },
      {
        title: "Left",
        class: "figure",
        cell: (one) => (one.isExpired ? NONE : count(one.daysRemaining, "day")),
        order: ends,
      },
    ],
  });
  const view = (all) => h(".card", rows(all.certificates.toSorted((a, b) => ends(a) - ends(b))));
  return {
    title: "Certificates",
    view: () => [
      heading("Certificates"),
      authorities.value?.authorities.map(rollover),
      loaded(certificates, view),
    ],
  };
}

function rollover({ name, previous }) {
  if (!previous) return null;
  const { waitingFor, waitingCount, retiresAt } = previous;
  const waiting = waitingCount > 0 && ` It waits for ${abridged(waitingFor, waitingCount)}.`;
  return note(
    "idle",
    `${name} is moving to a new root. The old one is trusted until ${moment(retiresAt)} at the latest.`,
    waiting,
  );
}

function ends(certificate) {
  return Date.parse(certificate.validTo);
}

function health(certificate) {
  if (certificate.isExpired) return { tone: "bad", text: "Expired" };
  const share = (ends(certificate) - Date.now()) / (ends(certificate) - Date.parse(certificate.validFrom));
  const endsSoon = certificate.daysRemaining < WARNING_DAYS && share < OVERDUE_SHARE;
  return endsSoon ? { tone: "warn", text: "Ends soon" } : { tone: "good", text: "Valid" };
}
