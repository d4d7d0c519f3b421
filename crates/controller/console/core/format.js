// Numbers, times and messages as people read them.

const WHOLE = new Intl.NumberFormat("en");
const SIZE_UNITS = ["B", "kB", "MB", "GB", "TB"];
const NAMED_AT_MOST = 8;

export const NONE = "–";

/** Puts `plant-2` before `plant-10`. */
export const byText = new Intl.Collator("en", { numeric: true }).compare;

export function number(value) {
  return WHOLE.format(value);
}

export function count(value, noun) {
  return `${number(value)} ${noun}${value === 1 ? "" : "s"}`;
}

/** The first few of `total` names. */
export function abridged(names, total = names.length) {
  const shown = names.slice(0, NAMED_AT_MOST);
  return shown.join(", ") + (total > shown.length ? ` and ${number(total - shown.length)} more` : "");
}

export function size(bytes) {
  let [value, unit] = [bytes, 0];
  while (value >= 999.5 && unit < SIZE_UNITS.length - 1) [value, unit] = [value / 1000, unit + 1];
  return `${value.toFixed(unit && value < 10 ? 1 : 0)} ${SIZE_UNITS[unit]}`;
}

export function rate(bytesPerSecond) {
  return `${size(bytesPerSecond)}/s`;
}

export function span(seconds) {
  const minutes = Math.floor(seconds / 60);
  if (minutes >= 60) return `${number(Math.floor(minutes / 60))} h ${minutes % 60} min`;
  return `${minutes ? `${minutes} min ` : ""}${Math.floor(seconds % 60)} s`;
}

export function duration(micros) {
  if (micros == null) return NONE;
  if (micros >= 1e6) return `${(micros / 1e6).toFixed(1)} s`;
  return `${(micros / 1000).toFixed(micros < 1000 ? 2 : micros < 10_000 ? 1 : 0)} ms`;
}

export function moment(time) {
  return new Date(time).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "short" });
}

/** To the second, for a record. */
export function instant(time) {
  return new Date(time).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "medium" });
}

export function endpoint(host, port) {
  return host.includes(":") ? `[${host}]:${port}` : `${host || "*"}:${port}`;
}

/** With times on the reader's clock, and without the system's number for an error. */
export function plain(message) {
  return message
    .replace(/ \(os error \d+\)/g, "")
    .replace(/\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ/g, (time) => (Date.parse(time) ? moment(time) : time));
}

/** `portNotBound` becomes `Port not bound`. */
export function words(identifier) {
  const spaced = identifier.replace(/(?<=[a-z])[A-Z]/g, " $&").toLowerCase();
  return spaced.charAt(0).toUpperCase() + spaced.slice(1);
}
