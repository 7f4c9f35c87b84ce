// What a job changed, or would change.

import { h } from "../dom.js";
import { dayName, difference, exact, growth } from "../format.js";
import { plain, signed, table } from "../widgets.js";

/** @param {string} title @param {...Child} body */
const part = (title, ...body) => h("section.part", {}, h("h3", {}, title), ...body);

/** @param {Change["streams"]} streams */
function streamRows(streams) {
  const row = (/** @type {Change["streams"][0]} */ { stream, day, before, after, added, removed }) => [
    stream,
    dayName(day),
    before,
    signed(difference("0", String(added))),
    signed(difference(String(removed), "0")),
    after,
  ];
  return part("Rows", table(["Stream", "Day", "#Before", "#Added", "#Removed", "#After"], streams.map(row)));
}

/** @param {Change["unmatched"]} losses */
function unmatched(losses) {
  const row = (/** @type {Change["unmatched"][0]} */ { stream, session, rows, sums }) => [
    stream,
    session,
    rows,
    sums.map(([column, sum]) => `${column} ${exact(sum)}`).join("; "),
  ];
  const title = "Events that stay but lose their session";
  return losses.length > 0 && part(title, table(["Stream", "Session", "#Events", "Sums"], losses.map(row)));
}

/** @param {RollupChange} change */
function rollup({ rollup, measures, before, after, by, movers }) {
  if (movers.length === 0 && before.join() === after.join()) return [part(rollup, h("p.muted", {}, "No change."))];
  const totals = measures.map((measure, at) => [
    measure,
    exact(before[at]),
    exact(after[at]),
    signed(difference(before[at], after[at])),
    signed(growth(after[at], before[at])),
  ]);
  const mover = (/** @type {RollupChange["movers"][0]} */ { value, before, after }) => [
    plain(value),
    ...measures.map((_, at) =>
      h("span", { title: `${exact(before[at])} → ${exact(after[at])}` }, signed(difference(before[at], after[at]))),
    ),
  ];
  const headings = [{ name: by, isFigure: false }, ...measures.map((name) => ({ name, isFigure: true }))];
  return [
    part(`${rollup}, in total`, table(["Measure", "#Before", "#After", "#Change", "#In percent"], totals)),
    movers.length > 0 && part(`${rollup}: the values of ${by} that move most`, table(headings, movers.map(mover))),
  ];
}

/** A range has a change for each day, which opens on a click. @param {Change[]} changes */
export function describeChanges(changes) {
  const effects = (/** @type {Change} */ change) => [...change.rollups.flatMap(rollup), unmatched(change.unmatched)];
  if (changes.length === 0) return [];
  if (changes.length === 1) return [streamRows(changes[0].streams), ...effects(changes[0])];
  return changes.map((change) => {
    const ontoggle = () =>
      day.childElementCount === 1 && day.append(h("div", {}, streamRows(change.streams), effects(change)));
    const day = h("details.part", { ontoggle }, h("summary", {}, dayName(change.streams[0]?.day ?? "")));
    return day;
  });
}
