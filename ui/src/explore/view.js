// What the URL asks of the explore page, and the reports that answer it.

import { countDays } from "../days.js";
import { parse, stringify } from "../json.js";
import { readRange } from "../range.js";
import { go, settings } from "../route.js";

/**
 * @typedef {object} View
 * @property {Model} model
 * @property {DayRange | null} range
 * @property {string} grain
 * @property {boolean} compares
 * @property {string[]} metrics
 * @property {string} rankedBy
 * @property {string[]} dimensions
 * @property {Record<string, Cell[]>} filters
 */

export const USUAL_DAYS = "7";
const FILTER = "filter.";
const USUAL_METRICS = 10;
const USUAL_DIMENSIONS = 6;

/** Those that can be added up over any dimensions. @param {Model} model */
export const usableMetrics = (model) => model.metrics.filter((metric) => metric.combines).map(({ name }) => name);

/** @param {Model} model @param {Identity} me */
export function usableDimensions(model, me) {
  return model.dimensions.filter(({ name }) => name !== model.time && name !== me.tenant?.column);
}

/** @param {Model} model */
export function usableGrains(model) {
  const hasHours = model.dimensions.some(({ name, type }) => name === model.time && type === "timestamp");
  return [...(hasHours ? ["hour"] : []), "day", "week", "month"];
}

/** @param {Model} model @param {Identity} me */
function usualDimensions(model, me) {
  // Raw events have columns with a value for each row, which rank slowly and say nothing.
  const isGroup = (/** @type {Model["dimensions"][0]} */ { name, type }) =>
    model.kind === "rollup" || (["text", "bool"].includes(type) && !/(^|_)id$|Id$/.test(name));
  return usableDimensions(model, me)
    .filter(isGroup)
    .map(({ name }) => name)
    .slice(0, USUAL_DIMENSIONS);
}

/** @param {Model} model */
function usualMetrics(model) {
  const names = usableMetrics(model);
  return (model.kind === "rollup" ? names : names.filter((name) => !name.includes("("))).slice(0, USUAL_METRICS);
}

/** @param {string} name @returns {Cell[] | null} */
function readList(name) {
  try {
    const list = parse(settings().get(name) ?? "null");
    return Array.isArray(list) ? list : null;
  } catch {
    return null;
  }
}

/** A list, or one value as it is written. @param {string} dimension @returns {Cell[]} */
const readFilter = (dimension) => readList(FILTER + dimension) ?? settings().getAll(FILTER + dimension);

/** @param {string} name @param {Cell[]} list */
export const writeList = (name, list) => go({ [name]: stringify(list) });

/** @param {Model} model @param {Identity} me @param {string} lastDay @returns {View} */
export function readView(model, me, lastDay) {
  const among = (/** @type {string[]} */ all, /** @type {Cell[] | null} */ some) =>
    some && all.filter((name) => some.includes(name));
  const range = model.time ? readRange(lastDay, USUAL_DAYS) : null;
  const [grains, days] = [usableGrains(model), range ? countDays(range) : 30];
  const usualGrain = days <= 7 ? grains[0] : days <= 120 ? "day" : "week";
  const chosen = among(usableMetrics(model), readList("metrics"));
  const metrics = chosen?.length ? chosen : usualMetrics(model);
  const dimensions = usableDimensions(model, me).map(({ name }) => name);
  // A filter on an unknown name is kept, so that the server refuses it. Dropped, it would widen the answer unseen.
  const filters = [...new Set(settings().keys())]
    .filter((key) => key.startsWith(FILTER))
    .map((key) => [key.slice(FILTER.length), readFilter(key.slice(FILTER.length))]);
  return {
    model,
    range,
    grain: grains.find((grain) => grain === settings().get("grain")) ?? usualGrain,
    compares: range !== null && settings().get("compare") !== "none",
    metrics,
    rankedBy: metrics.find((name) => name === settings().get("by")) ?? metrics[0],
    dimensions: among(dimensions, readList("dimensions")) ?? usualDimensions(model, me),
    filters: Object.fromEntries(filters),
  };
}

/** A number that was typed in is text. @param {Cell} one @param {Cell} other */
const isSame = (one, other) => (one === null ? other === null : other !== null && String(one) === String(other));

/** @param {View} view @param {string} dimension */
export const filterOf = ({ filters }, dimension) => (Object.hasOwn(filters, dimension) ? filters[dimension] : []);

/** @param {View} view @param {string} dimension @param {Cell} value */
export const isChosen = (view, dimension, value) => filterOf(view, dimension).some((other) => isSame(value, other));

/**
 * Adds a value to a filter, or takes it out. It reads the URL, since a ranking that is loading shows an older view.
 * @param {string} dimension @param {Cell} value
 */
export function toggleFilter(dimension, value) {
  const before = readFilter(dimension);
  const others = before.filter((other) => !isSame(value, other));
  const values = others.length < before.length ? others : [...before, value];
  go({ [FILTER + dimension]: values.length ? stringify(values) : null });
}

/** @param {View} view */
export function clearFilters({ filters }) {
  go(Object.fromEntries(Object.keys(filters).map((name) => [FILTER + name, null])));
}

/** The metrics over time. @param {View} view */
export function trendRequest({ model, range, grain, compares, metrics, filters }) {
  return {
    model: model.name,
    metrics,
    filters,
    ...range,
    ...(model.time && { grain }),
    ...(compares && { compare: "previous" }),
  };
}

/**
 * A dimension's values, the largest first. Its own filter is left out, so that more values can be chosen.
 * @param {View} view @param {string} dimension @param {number} limit
 */
export function rankRequest({ model, range, compares, rankedBy, filters }, dimension, limit) {
  return {
    model: model.name,
    dimensions: [dimension],
    metrics: [rankedBy],
    filters: Object.fromEntries(Object.entries(filters).filter(([name]) => name !== dimension)),
    ...range,
    ...(compares && { compare: "previous" }),
    order: [`-${rankedBy}`],
    limit,
  };
}
