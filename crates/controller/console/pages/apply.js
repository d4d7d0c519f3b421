// Checking and applying YAML, and following the change to the nodes.

import { action } from "../core/action.js";
import { h, redraw } from "../core/dom.js";
import { feed } from "../core/feed.js";
import { abridged, count, endpoint, words } from "../core/format.js";
import { manages } from "../core/rights.js";
import { href } from "../core/route.js";
import { api, session } from "../core/session.js";
import { exportPath } from "../parts/declaration.js";
import { editor, readText, showLine } from "../parts/editor.js";
import { list } from "../parts/table.js";
import { button, card, empty, failure, heading, named, note, prose } from "../parts/widgets.js";

/** What the controller's messages call the text. */
const SOURCE = "editor";
const TIMEOUT_SECONDS = 150;
const REASONS_SHOWN = 8;
const PAGES = { Agent: "nodes", Service: "services", TFRTenant: "tenants" };
const EXAMPLE = `apiVersion: iofog.org/v3
kind: Service
metadata: {name: historian, tags: [historian]}
spec: {type: agent, resource: plant, targetPort: 5432, private: true}`;

// It outlasts a look at another page, and a session that ends, but is shown to no other user.
let draft = { user: null, text: "" };

export function applyPage({ query }) {
  if (draft.user !== session.user) draft = { user: session.user, text: "" };
  const mayApply = manages.anything();
  const title = mayApply ? "Apply YAML" : "Check YAML";
  let rollout = null;
  const load = action(async (reading) => change(await reading));
  const send = action(async (dryRun) => {
    load.clear();
    rollout?.stop();
    const body = { files: [{ name: SOURCE, text: draft.text }], dryRun };
    const answer = await api("/apply", { body, seconds: TIMEOUT_SECONDS }).catch(pointAtLine);
    rollout = dryRun ? null : follow(answer.concerned);
    return { ...answer, dryRun };
  });
  const [changes, opened, closed] = [changeList(), portList("Open to"), portList("Was open to")];

  function change(text) {
    draft.text = text;
    // What a check found says nothing about other text.
    if (send.value?.dryRun) send.clear();
  }

  function open({ target }) {
    const [file] = target.files;
    target.value = "";
    return file && load.run(readText(file));
  }

  const outcome = (answer) => [
    answer.dryRun ? note("idle", "The documents are valid. Nothing was stored.") : progress(rollout),
    answer.warnings.map((warning) => note("warn", prose(warning))),
    card(answer.dryRun ? "Would change" : "Changes", changes(answer.changes)),
    answer.openedPorts.length > 0 &&
      card(answer.dryRun ? "Ports that would open" : "Ports that open", opened(answer.openedPorts)),
    answer.closedPorts.length > 0 &&
      card(answer.dryRun ? "Ports that would close" : "Ports that close", closed(answer.closedPorts)),
  ];
  const advice = h(
    ".card",
    mayApply
      ? empty(
          "All or nothing",
          "Every document is checked, and then all are stored together. Check shows what would change, and which ports would open.",
        )
      : empty(
          "Nothing is stored",
          "Check shows what these documents would change, and which ports would open. Only an admin can apply them.",
        ),
  );
  const view = () => [
    heading(
      title,
      null,
      h(
        "label.button",
        "Open a file",
        h("input.unseen", { type: "file", accept: ".yaml,.yml", onchange: open }),
      ),
      button(
        mayApply ? "" : ".primary",
        send,
        { onclick: () => send.run(true), title: "Ctrl+Enter" },
        "Check",
      ),
      mayApply && button(".primary", send, { onclick: () => send.run(false) }, "Apply"),
    ),
    h(
      ".apply",
      editor({ text: draft.text, placeholder: EXAMPLE, change, submit: () => send.run(true) }),
      h(
        ".stack",
        { "aria-live": "polite" },
        failure(load.error ?? send.error) || (send.value ? outcome(send.value) : advice),
      ),
    ),
  ];

  if (query.has("kind")) load.run(api(exportPath(query.get("kind"), query.get("name")))).then(() => redraw());
  return { title, view };
}

function pointAtLine(error) {
  const line = error.message.match(`${SOURCE}:([1-9]\\d*)`)?.[1];
  if (line) showLine(Number(line));
  throw error;
}

function follow(concerned) {
  const rollout = feed(async () => {
    const answer = await api("/rollout", { body: concerned });
    if (!answer.waiting.length && !answer.microservices?.some(isStarting)) rollout.stop();
    return answer;
  }, 1);
  return rollout;
}

function isStarting({ release }) {
  return release === "pending";
}

function progress({ value, error }) {
  if (!value)
    return note(
      error ? "warn" : "idle",
      error ? `Stored, but ${error.message}.` : "Stored. Asking the nodes…",
    );
  const { waiting, offline, microservices = [] } = value;
  const [starting, failed] = [microservices.filter(isStarting), microservices.filter((it) => !isStarting(it))];
  const lines = (some) =>
    some
      .slice(0, REASONS_SHOWN)
      .map(({ name, reason }) => h("p", h("a", { href: href("workloads", name) }, name), `: ${reason}`));
  const reasons = waiting
    .slice(0, REASONS_SHOWN)
    .map(({ agent, reason }) => h("p", named("nodes", agent), `: ${reason}`));
  return [
    waiting.length
      ? note("idle", `Stored. Waiting for ${count(waiting.length, "node")}…`, reasons)
      : !microservices.length && note("good", "Applied, and in force on every online node."),
    starting.length > 0 &&
      note("idle", `Waiting for ${count(starting.length, "microservice")}…`, lines(starting)),
    failed.length > 0 && note("bad", `Stored, but ${count(failed.length, "microservice")} failed.`, lines(failed)),
    offline.length > 0 && note("warn", `Not online, so still without it: ${abridged(offline)}`),
  ];
}

function changeList() {
  return list({
    noun: "object",
    isPart: true,
    none: empty("No documents"),
    fieldsOf: (change) => change,
    columns: [
      { title: "Kind", cell: (change) => change.kind },
      {
        title: "Name",
        class: "name",
        cell: ({ kind, name }) => (PAGES[kind] ? named(PAGES[kind], name) : name),
      },
      {
        title: "Result",
        cell: ({ action }) => h(action === "unchanged" ? "span.muted" : "strong", words(action)),
      },
    ],
  });
}

function portList(reach) {
  return list({
    noun: "port",
    isPart: true,
    fieldsOf: ({ agent, port, purpose }) => ({ node: agent, port, purpose }),
    columns: [
      {
        title: "Node",
        class: "name",
        cell: ({ agent, more }) => (more ? `${agent} and ${more} more` : agent),
      },
      { title: "Address", cell: (port) => h("code", endpoint(port.host, port.port)) },
      { title: "For", class: "wraps", cell: (port) => port.purpose },
      { title: reach, cell: (port) => (port.localOnly ? "That node" : h("strong", "The network")) },
    ],
  });
}
