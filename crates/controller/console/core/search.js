// Searching. Every word must occur in some field; `field:value` must equal that field.

/** `fieldsOf` gives an item's fields, each a value or a list of values. */
export function search(items, text, fieldsOf) {
  const words = text.toLowerCase().split(/\s+/).filter(Boolean);
  if (!words.length) return items;
  return items.filter((item) => {
    const fields = fieldsOf(item);
    return words.every((word) => matches(fields, word));
  });
}

function matches(fields, word) {
  const [, field, wanted] = word.match(/^(\w+):(.+)$/) ?? [];
  if (field && Object.hasOwn(fields, field)) return texts([fields[field]]).includes(wanted);
  return texts(Object.values(fields)).some((text) => text.includes(word));
}

function texts(values) {
  return values.flat().flatMap((value) => (value == null ? [] : String(value).toLowerCase()));
}
