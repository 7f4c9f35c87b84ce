// The state of a page is in its URL, after the #, so that filters reach no server's log.

function read() {
  const [, page, settings] = /^#?\/?([^?]*)\??(.*)$/s.exec(location.hash) ?? [];
  return { page, settings: new URLSearchParams(settings) };
}

export const pageName = () => read().page;
export const settings = () => read().settings;

/**
 * A link to this page with some settings changed. Null removes one.
 * @param {Record<string, string | null>} changes
 */
export function link(changes, from = settings()) {
  for (const [name, value] of Object.entries(changes)) {
    if (value === null) from.delete(name);
    else from.set(name, value);
  }
  return `#/${pageName()}${from.size ? "?" : ""}${from}`;
}

/** @param {Record<string, string | null>} changes @param {URLSearchParams} [from] */
export function go(changes, from) {
  location.hash = link(changes, from);
}
