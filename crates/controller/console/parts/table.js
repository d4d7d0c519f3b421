// Lists that can be searched, sorted and paged.

import { h } from "../core/dom.js";
import { byText, count, number } from "../core/format.js";
import { currentRoute, remember } from "../core/route.js";
import { search } from "../core/search.js";
import { empty, searchBox } from "./widgets.js";

const PAGE_ROWS = 50;

/** A column is {title, cell, order?, class?}. `order` gives a row's number or text to sort by. */
function table(columns, rows, { keyOf, header }) {
  const row = (item) =>
    h(
      "tr",
      { key: keyOf?.(item) },
      columns.map((column) => h("td", { class: column.class }, column.cell(item))),
    );
  return h(".scrolls", h("table", h("thead", h("tr", columns.map(header))), h("tbody", rows.map(row))));
}

/**
 * Returns a view of any number of items. A page's main list keeps its search in the address. A
 * list that `isPart` of a page shows its search only once it has more than one page. `onFind`
 * hears of a new search, once it is in the address.
 */
export function list({ noun, columns, fieldsOf, keyOf, none, isPart = false, onFind }) {
  let text = (!isPart && currentRoute().query.get("q")) || "";
  let [sorted, direction, page, hasSearched] = [null, 1, 0, false];

  function find(typed) {
    [text, page, hasSearched] = [typed, 0, true];
    if (!isPart) remember({ q: typed });
    onFind?.();
  }

  function header(column) {
    const sort = () => ([sorted, direction, page] = [column, sorted === column ? -direction : 1, 0]);
    const way = sorted === column && (direction > 0 ? "ascending" : "descending");
    const title = column.order ? h("button", { onclick: sort }, column.title) : column.title;
    return h("th", { class: column.class, "aria-sort": way }, title);
  }

  function compare(...pair) {
    const [a, b] = pair.map((item) => sorted.order(item) ?? "");
    return direction * (typeof a === "number" && typeof b === "number" ? a - b : byText(a, b));
  }

  function pager(total, pages) {
    const step = (label, to) => {
      const exists = to >= 0 && to < pages;
      return h("button", { "aria-disabled": String(!exists), onclick: () => exists && (page = to) }, label);
    };
    const range = `${number(page * PAGE_ROWS + 1)}–${number(Math.min((page + 1) * PAGE_ROWS, total))}`;
    return h(
      "footer.pager",
      h("span", `${range} of ${number(total)}`),
      step("Previous", page - 1),
      step("Next", page + 1),
    );
  }

  return (items) => {
    // The search may be why there are none, and must stay to be undone.
    if (!items.length && !(onFind && (text || hasSearched))) return none;
    const found = search(items, text, fieldsOf);
    const pages = Math.ceil(found.length / PAGE_ROWS);
    page = Math.max(0, Math.min(page, pages - 1));
    const rows = (sorted ? found.toSorted(compare) : found).slice(page * PAGE_ROWS, (page + 1) * PAGE_ROWS);
    const tally = (text.trim() && `${number(found.length)} of `) + count(items.length, noun);
    return [
      (!isPart || text || items.length > PAGE_ROWS) &&
        h(".toolbar", searchBox(`Search ${noun}s`, text, find), h("span.muted", { role: "status" }, tally)),
      rows.length
        ? table(columns, rows, { keyOf, header })
        : text
          ? empty("Nothing matches", `No ${noun} matches “${text}”.`)
          : none,
      pages > 1 && pager(found.length, pages),
    ];
  };
}
