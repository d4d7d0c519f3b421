// Small pieces that the pages are built from.

import { h } from "../core/dom.js";
import { isOwnNode } from "../core/fleet.js";
import { NONE, plain } from "../core/format.js";
import { views } from "../core/rights.js";
import { href } from "../core/route.js";
import { icon } from "./icons.js";

const HAS_PAGE = {
  // A hub that no agent runs has none.
  nodes: (name) => name !== "default-router" && isOwnNode(name),
  services: views.service,
  tenants: views.tenant,
};

/** A shape and a word beside the colour, for those who cannot tell it. */
export function status({ tone, text }) {
  return h("span.status", { class: tone }, icon(tone), text);
}

/** A link to the page of a node, a Service or a tenant, if the user may see it. */
export function named(section, name) {
  if (!name) return NONE;
  return HAS_PAGE[section](name) ? h("a", { href: href(section, name) }, name) : name;
}

export function tags(list) {
  return list?.length
    ? h(
        "span.tags",
        list.map((tag) => h("span.tag", tag)),
      )
    : NONE;
}

/** The controller's messages put commands between backticks. */
export function prose(text) {
  return plain(text)
    .split(/`([^`]+)`/)
    .map((part, index) => (index % 2 ? h("code", part) : part));
}

export function heading(title, beside, ...actions) {
  return h("header.heading", h("h1", title), beside, h(".actions", actions));
}

export function card(title, ...content) {
  return h("section.card", h("header", h("h2", title)), content);
}

export function facts(pairs) {
  return h(
    "dl.facts",
    pairs.filter(Boolean).map(([name, value]) => h("div", h("dt", name), h("dd", value ?? NONE))),
  );
}

export function empty(title, text, ...actions) {
  return h(".empty", h("strong", title), text && h("p", prose(text)), actions);
}

export function note(tone, ...content) {
  return h(".note", { class: tone, role: tone === "bad" ? "alert" : null }, icon(tone), h("div", content));
}

export function failure(error) {
  return error && note("bad", prose(error.message));
}

export function field(label, control, help) {
  return h("label.field", h("span", label), control, help && h("small", help));
}

/** For names, hosts and searches, which a phone or a browser should not correct. */
export function textInput(props) {
  return h("input", { autocomplete: "off", autocapitalize: "off", spellcheck: "false", ...props });
}

export function searchBox(label, value, change) {
  const props = { type: "search", placeholder: label, "aria-label": label, "aria-keyshortcuts": "/", value };
  return h(
    ".search",
    icon("search"),
    textInput({ ...props, oninput: (event) => change(event.target.value) }),
    h("kbd", "/"),
  );
}

/** It stays enabled while busy, because a disabled button drops the keyboard's focus. */
export function button(selector, work, props, ...label) {
  return h(`button${selector}`, { "aria-busy": String(work.isBusy), ...props }, label);
}

/** Shows a feed's value once there is one, and says so if it may be out of date. */
export function loaded(feed, view) {
  if (feed.error?.status === 404) return empty("Not found", feed.error.message);
  if (!feed.value) return feed.error ? failure(feed.error) : h("p.loading", "Loading…");
  return [
    feed.error?.status > 0 && note("warn", `This may be out of date: ${feed.error.message}`),
    view(feed.value),
  ];
}

/** An error beside a good state is that of the last connection through a listener. */
export function withCause(state, error) {
  return [status(state), error && h("p.hint", state.tone === "good" && "Last connection: ", plain(error))];
}
