// A query's answer, as a table or as a chart.

import { Chart } from "../chart.js";
import { h } from "../dom.js";
import { dayName, exact, figure, isFigure, placesOf, timeName } from "../format.js";
import { bar, empty, legend, plain, table } from "../widgets.js";

export const MOST_ROWS = 1000;
const MOST_BARS = 50;
const MOST_LINES = 6;

/** The places of the columns that hold amounts. Ids and years are numbers too, but are not grouped or drawn. @param {Answer} answer */
function amounts({ columns, rows }) {
  const isAmount = (/** @type {string} */ name, /** @type {number} */ at) =>
    !/(^|_)(id|year)$|Id$/.test(name) &&
    rows.some((row) => typeof row[at] === "number" || typeof row[at] === "bigint") &&
    rows.every((row) => row[at] === null || isFigure(row[at]));
  return columns.flatMap((name, at) => (isAmount(name, at) ? [at] : []));
}

/** @param {Answer} answer */
export function resultTable(answer) {
  const [figures, rows] = [amounts(answer), answer.rows.slice(0, MOST_ROWS)];
  const headings = answer.columns.map((name, at) => ({ name, isFigure: figures.includes(at) }));
  // JSON has lost the zeros at the ends of amounts such as 12.50.
  const places = answer.columns.map((_, at) =>
    Math.max(0, ...rows.map((row) => placesOf(row[at])).filter((count) => count <= 4)),
  );
  const cell = (/** @type {Cell} */ value, /** @type {number} */ at) =>
    value !== null && figures.includes(at) ? exact(value, places[at]) : plain(value);
  const element = table(
    headings,
    rows.map((row) => row.map(cell)),
  );
  element.tabIndex = 0;
  element.classList.add("result");
  return [element, rows.length === 0 && empty("No rows")];
}

/** @param {Answer} answer @param {number[]} drawn */
function bars({ columns, rows }, drawn) {
  const shown = rows.slice(0, MOST_BARS);
  const column = (/** @type {number} */ at) => {
    const largest = Math.max(...shown.map((row) => Math.abs(Number(row[at]))));
    const line = (/** @type {Cell[]} */ row) =>
      h(
        "div.rank",
        {},
        bar(Math.abs(Number(row[at])) / largest),
        h("span.value", {}, plain(row[0])),
        h("span.number", {}, figure(row[at])),
      );
    return h("div", {}, h("h3", {}, columns[at]), shown.map(line));
  };
  return [
    h("div.columns", {}, drawn.map(column)),
    rows.length > MOST_BARS && h("p.muted", {}, `The first ${MOST_BARS} rows are drawn.`),
  ];
}

/** Lines if the first column is a day or a time with a row for each, and otherwise bars. @param {Answer} answer @param {string} zone */
export function resultChart(answer, zone) {
  const drawn = amounts(answer)
    .filter((at) => at > 0)
    .slice(0, MOST_LINES);
  if (drawn.length === 0)
    return empty("Nothing to draw", "A chart needs a first column of names or times, and then columns of figures.");
  const timed = answer.rows
    .filter(([first]) => first !== null)
    .map((row) => ({ row, x: /^\d{4}-\d\d-\d\d(T|$)/.test(String(row[0])) ? Date.parse(String(row[0])) / 1000 : NaN }));
  if (timed.length === 0 || timed.some(({ x }) => Number.isNaN(x))) return bars(answer, drawn);
  if (new Set(timed.map(({ x }) => x)).size < timed.length)
    return empty("Several rows have the same time", "Group by the first column alone.");
  timed.sort((one, other) => one.x - other.x);
  const hasHours = String(timed[0].row[0]).includes("T");
  const lines = drawn.map((at) => ({
    name: answer.columns[at],
    values: timed.map(({ row }) => (row[at] === null ? null : Number(row[at]))),
  }));
  const chart = new Chart("The answer", 340).show({
    xs: timed.map(({ x }) => x),
    lines,
    title: (at) => (hasHours ? timeName(timed[at].x * 1000, zone) : dayName(String(timed[at].row[0]))),
    format: figure,
    axis: hasHours ? { zone } : "days",
  });
  return [
    h(
      "div.caption",
      {},
      lines.map(({ name }, at) => legend(`series-${at}`, name)),
    ),
    chart,
  ];
}
