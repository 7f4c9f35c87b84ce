// Each metric as a figure and over time.

import { Chart } from "../chart.js";
import { addDays, addMonths, countDays, dayAt, today } from "../days.js";
import { h } from "../dom.js";
import { compact, dayName, exact, figure, growth, isFigure, rangeName, timeName } from "../format.js";
import { go } from "../route.js";
import { empty, legend, signed } from "../widgets.js";

/** @typedef {import("./view.js").View} View */
/** @typedef {{ x: number, days: DayRange, row?: Cell[] }} Point */

/** @type {Record<string, number>} */
const STEPS = { hour: 3_600, day: 86_400, week: 604_800 };
/** A row with a wild time must not have the page make up millions of empty points. */
const LONGEST_GAP = 400;
const STATE_NAMES = { live: "live", corrected: "corrected", partly_corrected: "partly corrected" };

/**
 * The rows, with an empty point for each step that has none, so that no line is drawn across a gap.
 * @param {Cell[][]} rows @param {string} grain @param {string} zone
 */
function points(rows, grain, zone) {
  /** @type {Point[]} */
  const all = [];
  const daysAt = (/** @type {number} */ x) => {
    const from = dayAt(x * 1000, grain === "hour" ? zone : "UTC");
    return { from, to: grain === "month" ? addDays(addMonths(from, 1), -1) : addDays(from, grain === "week" ? 6 : 0) };
  };
  for (const row of rows) {
    const [x, last, step] = [Date.parse(String(row[0])) / 1000, all.at(-1)?.x, STEPS[grain]];
    if (!(x > 0 && x < 25e10)) continue;
    for (let gap = 1; last && step && gap <= LONGEST_GAP && last + gap * step < x; gap++) {
      all.push({ x: last + gap * step, days: daysAt(last + gap * step) });
    }
    all.push({ x, days: daysAt(x), row });
  }
  return all;
}

/** @param {DayRange} days @param {ReportAnswer["days"]} known @returns {DayState} */
function stateOf({ from, to }, known) {
  const states = new Set(known.filter((span) => span.from <= to && span.to >= from).map((span) => span.state));
  return states.size > 1 ? "partly_corrected" : ([...states][0] ?? "live");
}

/** @param {View} view @param {ReportAnswer} answer @param {Pipeline} pipeline */
function caption({ model, range, compares }, { days }, pipeline) {
  if (!model.time) return null;
  const before = range && { from: addDays(range.from, -countDays(range)), to: addDays(range.from, -1) };
  const isOpen = range && range.to >= today(pipeline);
  const hasPartly = days.some(({ state }) => state === "partly_corrected");
  return h(
    "div.caption",
    {},
    h(
      "span",
      { title: `Days in ${pipeline.timezone}` },
      h("b", {}, range ? rangeName(range) : "All time"),
      isOpen && ", today so far",
    ),
    h(
      "div.tools",
      {},
      compares && before && legend("previous", rangeName(before)),
      legend("live", "Live"),
      hasPartly && legend("partly_corrected", "Partly corrected"),
      legend("corrected", "Corrected"),
    ),
  );
}

export class Trends {
  /** Kept, so that an update does not take the cursor from under the pointer. @type {Map<string, Chart>} */
  #charts = new Map();
  #pipeline;

  /** @param {Pipeline} pipeline */
  constructor(pipeline) {
    this.#pipeline = pipeline;
  }

  /** @param {{ view: View, answer: ReportAnswer }} data */
  render({ view, answer }) {
    if (answer.rows.length === 0) {
      const hasFilters = Object.keys(view.filters).length > 0;
      return empty(
        "No rows",
        hasFilters ? "Nothing in these days passes the filters." : "Choose other days, or load some logs.",
      );
    }
    const all = view.model.time ? points(answer.rows, view.grain, this.#pipeline.timezone) : [];
    // The period before has rows for hours that are still to come in this one.
    const isToCome = (/** @type {Point} */ { x, row = [] }) =>
      x * 1000 > Date.now() && !row.slice(1, 1 + view.metrics.length).some(Boolean);
    while (view.grain === "hour" && all.length > 0 && isToCome(all[all.length - 1])) all.pop();
    const metric = (/** @type {string} */ name) =>
      h(
        "div.metric",
        { "data-metric": name },
        this.#total(view, answer, name),
        all.length > 0 && this.#chart(view, answer, all, name),
      );
    return [caption(view, answer, this.#pipeline), ...view.metrics.map(metric)];
  }

  /** @param {View} view @param {ReportAnswer} answer @param {string} name */
  #total({ rankedBy, compares }, { totals = {} }, name) {
    const [now, then] = [totals[name], totals[`${name}_previous`]];
    const change = growth(now, then);
    const settings = { "aria-pressed": String(name === rankedBy), "data-key": `rank by ${name}` };
    return h(
      "button.total",
      { ...settings, title: `${exact(now)}. Rank the dimensions by ${name}`, onclick: () => go({ by: name }) },
      h("span.name", {}, name),
      h("span.figure", {}, compact(now)),
      compares && h("span.muted", {}, change ? [signed(change), ` from ${compact(then, 1e5)}`] : "none before"),
    );
  }

  /** @param {View} view @param {ReportAnswer} answer @param {Point[]} all @param {string} name */
  #chart({ grain, compares }, { columns, days }, all, name) {
    const chart = this.#charts.get(name) ?? new Chart(`${name} over time`, 108);
    this.#charts.set(name, chart);
    const values = (/** @type {string} */ column) => {
      const at = columns.lastIndexOf(column);
      return all.map(({ row }) => (isFigure(row?.[at]) ? Number(row?.[at]) : null));
    };
    const [zone, states] = [this.#pipeline.timezone, all.map((point) => stateOf(point.days, days))];
    const when = (/** @type {Point} */ { x, days }) =>
      grain === "hour" ? timeName(x * 1000, zone) : grain === "day" ? dayName(days.from) : rangeName(days);
    const previous = compares
      ? [{ name: "the period before", values: values(`${name}_previous`), isPrevious: true }]
      : [];
    return chart.show({
      xs: all.map(({ x }) => x),
      lines: [{ name, values: values(name) }, ...previous],
      title: (at) => `${when(all[at])} · ${STATE_NAMES[states[at]]}`,
      format: figure,
      axis: grain === "hour" ? { zone } : "days",
      states,
      isOpen: all[all.length - 1].days.to >= today(this.#pipeline),
    });
  }
}
