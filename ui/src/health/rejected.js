// Rejected rows: the commonest reasons, and the latest rows as they came.

import { records } from "../api.js";
import { h } from "../dom.js";
import { timeName } from "../format.js";
import { empty, plain, table } from "../widgets.js";

const REASONS = `select stream, reason, count(*) as rows, max(time) as last from system.rejected
  group by all order by 3 desc, 4 desc limit 10`;
const LATEST = `select time, stream, origin, left(try_cast(bytes as text), 300) as text from system.rejected
  order by time desc limit 10`;

/** @param {AbortSignal} signal */
export async function readRejected(signal) {
  const [reasons, latest] = await Promise.all([records(REASONS, signal), records(LATEST, signal)]);
  return { reasons, latest };
}

/** @param {Awaited<ReturnType<typeof readRejected>>} data @param {string} zone */
export function rejectedRows({ reasons, latest }, zone) {
  if (reasons.length === 0) return empty("No rows have been rejected");
  const wrapped = (/** @type {string} */ text) => h("span.wrap", {}, plain(text));
  const asItCame = (/** @type {string | null} */ text) =>
    text === null ? h("em.muted", {}, "not text") : h("code.wrap", {}, plain(text));
  return [
    table(
      ["Stream", "Reason", "#Rows", "Last seen"],
      reasons.map((row) => [row.stream, wrapped(row.reason), row.rows, timeName(row.last, zone)]),
    ),
    h(
      "section.part",
      {},
      h("h3", {}, "The latest, as they came"),
      table(
        ["Stream", "Origin", "Row", "Time"],
        latest.map((row) => [row.stream, wrapped(row.origin), asItCame(row.text), timeName(row.time, zone)]),
      ),
    ),
    h("p.muted", {}, "Once the pipeline can read them, ", h("code", {}, "trueup replay --rejected"), " admits them."),
  ];
}
