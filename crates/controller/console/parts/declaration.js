// An object's YAML, on its page.

import { h } from "../core/dom.js";
import { feed } from "../core/feed.js";
import { href } from "../core/route.js";
import { failure } from "./widgets.js";

export function exportPath(kind, name) {
  return `/export?${new URLSearchParams({ kind, name })}`;
}

export function declaration(kind, name) {
  const yaml = feed(exportPath(kind, name), 10);
  return (mayEdit) =>
    h(
      "section.card",
      h(
        "header",
        h("h2", "Declaration"),
        mayEdit && h("a.button", { href: href("apply", null, { kind, name }) }, "Edit"),
      ),
      yaml.value ? h("pre.yaml", { tabindex: 0 }, yaml.value.replace(/^---\n/, "")) : failure(yaml.error),
    );
}
