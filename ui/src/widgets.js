// The small parts that pages are made of.

import { h } from "./dom.js";
import { exact } from "./format.js";
import { stringify } from "./json.js";

/** @param {Child} title @param {Child | Child[]} body @param {...Child} tools */
export function card(title, body, ...tools) {
  return h("section.card", {}, h("header", {}, h("h2", {}, title), h("div.tools", {}, ...tools)), body);
}

/** @param {string} title @param {Child} [advice] */
export function empty(title, advice) {
  return h("div.empty", {}, h("strong", {}, title), advice && h("p", {}, advice));
}

/** @param {unknown} error @param {Child} [action] */
export function problem(error, action) {
  const message = error instanceof Error ? error.message : String(error);
  return h("div.problem", { role: "alert" }, h("span", {}, message), action);
}

/** A state's name, in its colour. @param {string} state */
export function badge(state) {
  return h("span.badge", { "data-state": state }, state.replace("_", " "));
}

/** A colour and what it means. @param {string} state @param {string} text */
export function legend(state, text) {
  return h("span.legend", {}, h("i", { "data-state": state }), text);
}

/** @param {string} label @param {Child} value @param {Child} [note] */
export function tile(label, value, note) {
  return h("div.card.tile", {}, h("h2", {}, label), h("div.figure", {}, value), h("p.muted", {}, note));
}

/** A bar that fills this share of its track. @param {number} share */
export function bar(share) {
  const filled = h("span");
  filled.style.width = `${Math.max(0, Math.min(1, share || 0)) * 100}%`;
  return h("span.bar", { "aria-hidden": "true" }, filled);
}

/** A change that begins with its sign. @param {string | null} text */
export function signed(text) {
  const direction = /^\+/.test(text ?? "") ? "up" : /^[-−]/.test(text ?? "") ? "down" : "muted";
  return h(`span.${direction}`, {}, text ?? "–");
}

/** A value as it is stored. Null and empty text look like no text that a user could send. @param {Cell} value */
export function plain(value) {
  if (value === null || value === "") return h("em.muted", {}, value === null ? "null" : "empty");
  return h("bdi", {}, typeof value === "object" ? stringify(value) : String(value));
}

/**
 * A heading that begins with # marks a column of figures, which are aligned to the right.
 * @param {(string | { name: string, isFigure: boolean })[]} headings
 * @param {(Child | number)[][]} rows
 */
export function table(headings, rows) {
  const columns = headings.map((heading) =>
    typeof heading === "string" ? { name: heading.replace(/^#/, ""), isFigure: heading.startsWith("#") } : heading,
  );
  const style = (/** @type {number} */ at) => ({ class: columns[at].isFigure ? "number" : undefined });
  const head = columns.map(({ name }, at) => h("th", { scope: "col", ...style(at) }, name));
  const line = (/** @type {(Child | number)[]} */ row) =>
    h("tr", {}, ...row.map((cell, at) => h("td", style(at), typeof cell === "number" ? exact(cell) : cell)));
  const whole = h("table", {}, h("thead", {}, h("tr", {}, head)), h("tbody", {}, rows.map(line)));
  return h("div.scroll", {}, whole);
}

/** @param {string} label @param {HTMLElement} control */
export function field(label, control) {
  return h("label.field", {}, h("span", {}, label), control);
}

/**
 * A labelled list to choose from.
 * @param {string} label
 * @param {(string | [string, string])[]} options Each a value, or a value and its name.
 * @param {string} chosen
 * @param {(value: string) => void} choose
 */
export function choice(label, options, chosen, choose) {
  /** @type {HTMLSelectElement} */
  const list = h("select", { "data-key": label, "aria-label": label, onchange: () => choose(list.value) });
  for (const option of options) {
    const [value, name] = typeof option === "string" ? [option, option] : option;
    list.append(h("option", { value, selected: value === chosen }, name));
  }
  return field(label, list);
}

/** @param {string} label @param {boolean} checked @param {(checked: boolean) => void} change */
export function checkbox(label, checked, change, key = label) {
  /** @type {HTMLInputElement} */
  const box = h("input", { type: "checkbox", checked, "data-key": key, onchange: () => change(box.checked) });
  return h("label.check", {}, box, label);
}

/**
 * A button that is off while its work goes on, and shows a failure in a dialog.
 * @param {string} label
 * @param {() => unknown} work
 * @param {"" | "primary" | "danger" | "quiet"} style
 */
export function button(label, work, style = "") {
  const onclick = async () => {
    if (element.ariaDisabled === "true") return;
    element.ariaDisabled = "true";
    try {
      await work();
    } catch (error) {
      await ask("That did not work", problem(error));
    } finally {
      element.ariaDisabled = null;
    }
  };
  const element = h(`button.${style}`, { type: "button", "data-key": label, onclick }, label);
  return element;
}

/**
 * Shows a dialog, and tells whether the user chose `action`.
 * @param {string} title @param {Child} body @param {string} [action]
 * @returns {Promise<boolean>}
 */
export function ask(title, body, action) {
  const answers = [h("button", { value: "" }, action ? "Go back" : "Close")];
  if (action) answers.push(h("button.primary", { value: "yes" }, action));
  const form = h("form.actions", { method: "dialog" }, answers);
  const dialog = h("dialog", { "aria-label": title }, h("h2", {}, title), body, form);
  document.body.append(dialog);
  dialog.showModal();
  return new Promise((resolve) =>
    dialog.addEventListener("close", () => (dialog.remove(), resolve(dialog.returnValue === "yes"))),
  );
}

/** A button that opens a small panel. Escape, or a click elsewhere, closes it. @param {string} label */
export function menu(label) {
  const body = h("div.menu-body");
  const summary = h("summary", { "data-key": label }, label);
  const element = h("details.menu", {}, summary, body);
  element.addEventListener("keydown", (event) => {
    if (event.key !== "Escape") return;
    element.open = false;
    summary.focus();
  });
  return { element, body };
}

addEventListener("click", (event) => {
  for (const open of document.querySelectorAll("details.menu[open]")) {
    if (!event.composedPath().includes(open)) open.removeAttribute("open");
  }
});
