// A dimension's values by one metric. A click on one filters the page.

import { report } from "../api.js";
import { h } from "../dom.js";
import { compact, exact, growth } from "../format.js";
import { Panel } from "../panel.js";
import { bar, button, card, empty, plain, signed } from "../widgets.js";
import { filterOf, isChosen, rankRequest, toggleFilter } from "./view.js";

/** @typedef {import("./view.js").View} View */

const [FEW, MANY] = [7, 50];

export class Ranking {
  #limit = FEW;
  #name;
  #metric = h("span.muted");

  /** @param {string} dimension @param {AbortSignal} signal */
  constructor(dimension, signal) {
    this.#name = dimension;
    this.panel = new Panel(signal, (/** @type {{ view: View, rows: Cell[][], limit: number }} */ data) =>
      this.#render(data),
    );
    this.element = card(dimension, this.panel.element, this.#metric);
    this.element.dataset.dimension = dimension;
  }

  /** @param {View} view @param {Promise<void>} [turn] Waited for first. @returns {Promise<void>} */
  load(view, turn) {
    const limit = this.#limit;
    this.#metric.textContent = view.rankedBy;
    // One more, to know whether there are more.
    const request = rankRequest(view, this.#name, limit + 1);
    return this.panel.load(async (signal) => {
      await turn;
      return { view, limit, rows: (await report(request, signal)).rows };
    });
  }

  /** @param {{ view: View, rows: Cell[][], limit: number }} data @returns {Child | Child[]} */
  #render({ view, rows, limit }) {
    if (rows.length === 0) return empty("No rows");
    const largest = Math.max(...rows.map(([, amount]) => Math.abs(Number(amount))));
    const hasChanges = view.compares && rows.some(([, amount, before]) => growth(amount, before));
    const line = (/** @type {Cell[]} */ [value, amount, before]) =>
      h(
        "button.rank",
        {
          "aria-pressed": String(isChosen(view, this.#name, value)),
          "data-key": `${typeof value} ${value}`,
          title: `${value}: ${exact(amount)}`,
          onclick: () => toggleFilter(this.#name, value),
        },
        bar(Math.abs(Number(amount)) / largest),
        h("span.value", {}, plain(value)),
        h("span.number", {}, compact(amount, 1e5)),
        hasChanges && h("span.number.change", {}, signed(growth(amount, before))),
      );
    const resize = () => {
      this.#limit = limit === FEW ? MANY : FEW;
      return this.load(view);
    };
    const more =
      (rows.length > limit || limit === MANY) && button(limit === FEW ? "Show more" : "Show fewer", resize, "quiet");
    if (more) more.dataset.key = "resize";
    const isFiltered = filterOf(view, this.#name).length > 0;
    return [h(`div.ranks.${isFiltered ? "filtered" : ""}`, {}, rows.slice(0, limit).map(line)), more];
  }
}
