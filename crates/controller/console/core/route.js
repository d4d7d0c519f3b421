// Addresses within the console: #/SECTION[/NAME][?QUERY]

/** Where the console is served, which is also the controller's address. */
export function consoleUrl() {
  return location.origin + location.pathname;
}

export function currentRoute() {
  const [, section, name, query] = location.hash.match(/^#?\/?([^/?]*)\/?([^?]*)\??(.*)$/s);
  return { section, name: decoded(name), query: new URLSearchParams(query) };
}

export function href(section, name, query = {}) {
  const given = String(new URLSearchParams(Object.entries(query).filter(([, value]) => value)));
  return `#/${section}${name ? `/${encodeURIComponent(name)}` : ""}${given && `?${given}`}`;
}

/** The current address with some of its query changed. */
export function hrefWith(changes) {
  const { section, name, query } = currentRoute();
  return href(section, name, { ...Object.fromEntries(query), ...changes });
}

/** Notes a choice in the address, for a reload or a colleague, without leaving the page. */
export function remember(changes) {
  history.replaceState(null, "", hrefWith(changes));
}

function decoded(text) {
  try {
    return decodeURIComponent(text);
  } catch {
    return text;
  }
}
