// The explore page's toolbar and filters.

import { postForFile, report } from "../api.js";
import { saveCsv } from "../csv.js";
import { fill, h, saveFile } from "../dom.js";
import { exact } from "../format.js";
import { rangeControls } from "../range.js";
import { go, settings } from "../route.js";
import { button, checkbox, choice, field, menu, plain } from "../widgets.js";
import { USUAL_DAYS, clearFilters, isChosen, rankRequest, toggleFilter, trendRequest } from "./view.js";
import { usableDimensions, usableGrains, usableMetrics, writeList } from "./view.js";

/** @typedef {import("./view.js").View} View */

const MOST_DOWNLOADED = 100_000;

export const isLive = () => settings().get("live") !== "off";

/** @param {string} setting @param {string[]} all @param {string[]} chosen */
function checklist(setting, all, chosen) {
  const change = (/** @type {string} */ name) => (/** @type {boolean} */ isOn) =>
    writeList(setting, isOn ? [...chosen, name] : chosen.filter((other) => other !== name));
  return all.map((name) => checkbox(name, chosen.includes(name), change(name), `${setting} ${name}`));
}

/** @param {View} view */
function downloads(view) {
  const offer = (/** @type {string} */ title, /** @type {string} */ suffix, /** @type {object} */ request) => {
    const name = `${view.model.name}-${suffix}`;
    const parquet = async () =>
      saveFile(await postForFile("v1/report", { ...request, format: "parquet" }), `${name}.parquet`);
    const csv = async () => saveCsv(await report(request), name);
    return h(
      "div.offer",
      { role: "group", "aria-label": title },
      h("span", {}, title),
      button("CSV", csv),
      button("Parquet", parquet),
    );
  };
  const ranks = view.dimensions.map((name) => {
    const request = { ...rankRequest(view, name, MOST_DOWNLOADED), metrics: view.metrics, filters: view.filters };
    return offer(`By ${name}`, name, request);
  });
  const note = h("p.muted", {}, `A ranking has its first ${exact(MOST_DOWNLOADED)} rows.`);
  return [offer(view.model.time ? `By ${view.grain}` : "Totals", "trend", trendRequest(view)), ...ranks, note];
}

/** For a value that no ranking shows. @param {View} view @param {Model["dimensions"]} dimensions @param {() => void} close */
function filterForm(view, dimensions, close) {
  const list = h(
    "select",
    {},
    dimensions.map(({ name }) => h("option", { value: name }, name)),
  );
  const value = h("input", { required: true, autocomplete: "off" });
  const onsubmit = (/** @type {Event} */ event) => {
    event.preventDefault();
    close();
    if (!isChosen(view, list.value, value.value)) toggleFilter(list.value, value.value);
  };
  return h("form.stack", { onsubmit }, field("Dimension", list), field("Value", value), h("button.primary", {}, "Add"));
}

/** @param {View} view */
function chips(view) {
  const chip = (/** @type {string} */ name, /** @type {Cell} */ value) => {
    const onclick = () => toggleFilter(name, value);
    const label = `Remove the filter ${name} ${value}`;
    return h(
      "button.chip",
      { onclick, "aria-label": label },
      h("span.muted", {}, name),
      plain(value),
      h("span", {}, "×"),
    );
  };
  const all = Object.entries(view.filters).flatMap(([name, values]) => values.map((value) => chip(name, value)));
  return all.length ? [...all, button("Clear", () => clearFilters(view), "quiet")] : [];
}

export class Controls {
  element = h("div.stack");
  // These outlive an update, so that one stays open while several of its boxes are ticked.
  #menus = {
    filter: menu("Add a filter"),
    metrics: menu("Metrics"),
    dimensions: menu("Dimensions"),
    download: menu("Download"),
  };

  /** @param {View} view @param {Model[]} models @param {Identity} me @param {string} lastDay */
  show(view, models, me, lastDay) {
    const { filter, metrics, dimensions, download } = this.#menus;
    const [{ model }, usable] = [view, usableDimensions(view.model, me)];
    const timeControls = [
      ...rangeControls(lastDay, USUAL_DAYS),
      choice("Grain", usableGrains(model), view.grain, (grain) => go({ grain })),
      view.range &&
        choice(
          "Compare with",
          [
            ["previous", "The period before"],
            ["none", "Nothing"],
          ],
          view.compares ? "previous" : "none",
          (compare) => go({ compare }),
        ),
    ];
    const kept = () =>
      new URLSearchParams([...settings()].filter(([name]) => ["range", "from", "to", "live"].includes(name)));
    const live = checkbox("Live", isLive(), (isOn) => go({ live: isOn ? null : "off" }));
    fill(metrics.body, checklist("metrics", usableMetrics(model), view.metrics));
    fill(
      dimensions.body,
      checklist(
        "dimensions",
        usable.map(({ name }) => name),
        view.dimensions,
      ),
    );
    fill(
      filter.body,
      filterForm(view, usable, () => (filter.element.open = false)),
    );
    fill(download.body, downloads(view));
    const menus = [
      usable.length > 0 && filter.element,
      metrics.element,
      usable.length > 0 && dimensions.element,
      download.element,
    ];
    const chooseModel = choice(
      "Model",
      models.map(({ name }) => name),
      model.name,
      (name) => go({ model: name }, kept()),
    );
    // Moving the menus takes the focus from them, so it is noted before they move.
    const focused = document.activeElement;
    const filters = chips(view);
    fill(
      this.element,
      h("div.toolbar", {}, chooseModel, model.time && timeControls, h("div.tools", {}, live, menus)),
      filters.length > 0 && h("div.toolbar.chips", {}, filters),
    );
    const key = CSS.escape(focused?.getAttribute("data-key") ?? "");
    /** @type {HTMLElement | null} */ (this.element.querySelector(`[data-key="${key}"]`))?.focus();
  }
}
