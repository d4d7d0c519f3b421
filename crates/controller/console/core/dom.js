// Views are plain data, and only what differs is written to the page, so a live update keeps the
// focus, the selection and what was typed. Strings only ever become text nodes and attribute values.

const SVG = "http://www.w3.org/2000/svg";
/** Events that come too often to draw again after each. */
const FREQUENT = ["pointermove", "scroll"];
const OWN_PROPS = ["key", "created", "focused"];
const drawn = new WeakMap();
let draw = () => {};
let afterwards = null;

/**
 * Describes an element: `h("a.button", {href}, "Text")`. The properties may be left out.
 * `key` identifies it among its siblings, and `style` holds pixels. When the element is made,
 * `created` is called with it, and it takes the focus if it is `focused`.
 */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const props = children[0]?.constructor === Object ? children.shift() : {};
  const names = [...classes, props.class].filter(Boolean).join(" ");
  return new View(tag || "div", { ...props, class: names || null }, children);
}

export function mount(root, view) {
  draw = () => patchChildren(root, [view()]);
}

/** Draws once for all the calls of one task, and then runs `then`. */
export function redraw(then) {
  if (!afterwards) {
    afterwards = [];
    queueMicrotask(() => {
      const waiting = afterwards;
      afterwards = null;
      draw();
      waiting.forEach((run) => run());
    });
  }
  if (then) afterwards.push(then);
}

class View {
  constructor(tag, props, children) {
    Object.assign(this, { tag, props, children });
  }
}

/** An absent child keeps its place in the numbering, so that its siblings keep their elements. */
function* keyed(children, path = "") {
  for (const [index, child] of children.entries()) {
    if (Array.isArray(child)) yield* keyed(child, `${path}${index}.`);
    else if (child instanceof View) yield [`${path}${child.props.key ?? index} ${child.tag}`, child];
    else if (child || child === 0) yield [`${path}${index}`, String(child)];
  }
}

function patchChildren(parent, children) {
  const wanted = new Map(keyed(children));
  const kept = new Map();
  for (const node of [...parent.childNodes]) {
    const key = drawn.get(node)?.key;
    if (wanted.has(key)) kept.set(key, node);
    else node.remove();
  }
  let next = parent.firstChild;
  for (const [key, view] of wanted) {
    const node = kept.get(key) ?? create(view, parent);
    if (node === next) next = next.nextSibling;
    else parent.insertBefore(node, next);
    if (view instanceof View) {
      patchProps(node, drawn.get(node)?.props ?? {}, view.props);
      patchChildren(node, view.children);
    } else if (node.data !== view) {
      node.data = view;
    }
    drawn.set(node, { key, props: view.props });
    if (kept.has(key)) continue;
    view.props?.created?.(node);
    if (view.props?.focused) node.focus();
  }
}

function create(view, parent) {
  if (!(view instanceof View)) return document.createTextNode("");
  const isSvg = view.tag === "svg" || parent.namespaceURI === SVG;
  return isSvg ? document.createElementNS(SVG, view.tag) : document.createElement(view.tag);
}

function patchProps(element, before, after) {
  for (const name of Object.keys({ ...before, ...after })) {
    const value = after[name];
    if (value === before[name] || OWN_PROPS.includes(name)) continue;
    if (name.startsWith("on")) {
      element[name] = value && ((event) => handle(value, event));
    } else if (name === "style") {
      for (const [side, pixels] of Object.entries(value ?? {})) element.style[side] = `${pixels}px`;
    } else if (name === "value" && element.matches("input, textarea")) {
      if (element.value !== value) element.value = value ?? "";
    } else if (value == null || value === false) {
      element.removeAttribute(name);
    } else {
      element.setAttribute(name, value === true ? "" : value);
    }
  }
}

/** The view is drawn again after each handler, and once more when an async one has finished. */
function handle(handler, event) {
  if (event.type === "submit") event.preventDefault();
  const result = handler(event);
  if (!FREQUENT.includes(event.type)) redraw();
  if (result instanceof Promise) result.finally(() => redraw());
}
