// Every element is made here, and strings only ever become text nodes. The page's policy forbids parsing markup.

/**
 * An element. `name` is a tag and its classes, as in "div.card.wide".
 * A setting that is a function is a listener; `true` is an empty attribute, and `false` or undefined is none.
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag | `${Tag}.${string}`} name
 * @param {Record<string, string | number | boolean | undefined | ((event: any) => unknown)>} settings
 * @param {...(Child | Child[])} children
 */
export function h(name, settings = {}, ...children) {
  const [tag, ...classes] = name.split(".");
  const element = /** @type {HTMLElementTagNameMap[Tag]} */ (document.createElement(tag));
  element.classList.add(...classes.filter(Boolean));
  for (const [key, value] of Object.entries(settings)) {
    if (typeof value === "function") element.addEventListener(key.replace(/^on/, ""), value);
    else if (value !== undefined && value !== false) element.setAttribute(key, value === true ? "" : String(value));
  }
  element.append(...present(children));
  return element;
}

/** @param {(Child | Child[])[]} children */
function present(children) {
  return /** @type {(Node | string)[]} */ (children.flat().filter(Boolean));
}

/**
 * Replaces an element's children. The keyboard's focus moves to the new element with the same `data-key`.
 * @param {HTMLElement} element
 * @param {...(Child | Child[])} children
 */
export function fill(element, ...children) {
  const key = element.contains(document.activeElement) && document.activeElement?.getAttribute("data-key");
  element.replaceChildren(...present(children));
  const heir = key && element.querySelector(`[data-key="${CSS.escape(key)}"]`);
  if (heir instanceof HTMLElement) heir.focus({ preventScroll: true });
}

/** @param {Blob} content @param {string} name */
export function saveFile(content, name) {
  const link = h("a", { href: URL.createObjectURL(content), download: name });
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}
