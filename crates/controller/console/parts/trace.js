// Tracing a Service from a node: the form, and each hop of the answer.

import { action } from "../core/action.js";
import { h } from "../core/dom.js";
import { fleet, isOwnNode } from "../core/fleet.js";
import { duration, plain, words } from "../core/format.js";
import { views } from "../core/rights.js";
import { remember } from "../core/route.js";
import { search } from "../core/search.js";
import { api } from "../core/session.js";
import { explanation } from "./problems.js";
import { button, failure, status, textInput } from "./widgets.js";

const SUGGESTIONS = 30;
const TIMEOUT_SECONDS = 45;
const HOP_TONES = { ok: "good", failed: "bad" };

/** An address only fills the form in. A trace dials a backend, so it waits for the user's word. */
export function tracer(query) {
  const asked = { service: query.get("service") ?? "", from: query.get("from") ?? "" };
  const services = action(() => api("/services"));
  const trace = action(async () => {
    const service = asked.service.trim();
    asked.from = asked.from.trim() || (await firstOrigin(service));
    const body = { service, from: asked.from };
    remember(body);
    return api("/trace", { body, seconds: TIMEOUT_SECONDS });
  });

  function input(name, label, choices, focused) {
    const oninput = (event) => (asked[name] = event.target.value);
    const onfocus = () => services.value ?? services.run();
    const found = search([...new Set(choices)], asked[name], (choice) => ({ choice })).slice(0, SUGGESTIONS);
    return [
      textInput({
        name,
        placeholder: label,
        "aria-label": label,
        list: `${name}-choices`,
        required: name === "service",
        value: asked[name],
        focused,
        oninput,
        onfocus,
      }),
      h(
        "datalist",
        { id: `${name}-choices` },
        found.map((value) => h("option", { value })),
      ),
    ];
  }

  function view({ nodes }) {
    const listeners = services.value?.find((service) => service.address === asked.service)?.live.listeners;
    const reported = listeners?.filter(canTrace);
    const origins = reported?.length
      ? reported.map((listener) => listener.agent)
      : nodes.map((node) => node.name).filter(isOwnNode);
    return h(
      "section.card.trace",
      h(
        "form",
        { onsubmit: trace.run },
        h("h2", "Trace"),
        input("service", "Service", services.value?.map((service) => service.address) ?? []),
        h("span.muted", "from"),
        input("from", "Node (optional)", origins, query.has("service") && !query.has("from")),
        button(
          ".primary",
          trace,
          { focused: query.has("service") && query.has("from") },
          trace.isBusy ? "Tracing…" : "Run trace",
        ),
        trace.value && h("button", { type: "button", onclick: trace.clear }, "Clear"),
      ),
      h("div", { "aria-live": "polite" }, failure(trace.error), trace.value && result(trace.value)),
    );
  }

  return { view, hops: () => trace.value?.hops ?? [] };
}

export function canTrace(listener) {
  return isOwnNode(listener.agent);
}

/** As `selvedge trace` chooses: a node with a listener, or else a gateway. */
async function firstOrigin(service) {
  const { live } = await api(`/services/${encodeURIComponent(service)}`);
  const listeners = live.listeners.filter(canTrace);
  const listener = listeners.find(({ state }) => state !== "offline") ?? listeners[0];
  const origin =
    listener?.agent ?? fleet.value.nodes.find((node) => node.gateway && isOwnNode(node.name))?.name;
  const nobody = views.fleet() ? "no node" : "none of your nodes";
  if (!origin) throw new Error(`${nobody} has a listener for ${service}; tag one, or name it in \`expose\``);
  return origin;
}

function result(answer) {
  const verdict =
    answer.outcome === "ok"
      ? { tone: "good", text: "Connected" }
      : { tone: "bad", text: words(answer.outcome.replace(/^agent/, "node")) };
  return h(
    ".result",
    h(
      "ol.hops",
      answer.hops.map((one) => hop(one, answer.message)),
    ),
    h(".verdict", status(verdict), h("div", explanation(answer))),
  );
}

function hop({ kind, agent, peer, address, state, roundTripMicros, error }, verdict) {
  const tone = HOP_TONES[state] ?? "idle";
  const place = kind === "link" ? `${agent} → ${peer ?? "?"}` : `${words(kind)} on ${agent}`;
  const detail = [
    address,
    roundTripMicros != null && duration(roundTripMicros),
    tone === "idle" && "not reached",
    error && !verdict.includes(error) && plain(error),
  ];
  return h(
    "li",
    { class: tone },
    status({ tone, text: place }),
    h("small", detail.filter(Boolean).join(" · ")),
  );
}
