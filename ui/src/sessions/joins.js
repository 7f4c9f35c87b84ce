// How many followers find their root, and how long after it they come.

import { quoteName, quoteText, records } from "../api.js";
import { Chart } from "../chart.js";
import { h } from "../dom.js";
import { counted, dayName, duration, exact, percent, rate } from "../format.js";
import { bar, empty, legend, table } from "../widgets.js";

/** `bucket` is null for unmatched events, 0 for early ones, and then one more than its place in BOUNDS. */
/** @typedef {{ stream: string, day: string, bucket: number | null, events: number }} Tally */
/** @typedef {{ session: SessionShape, tallies: Tally[] }} Joins */

/** In seconds. The last bucket has all that is longer. */
const BOUNDS = [0, 1, 5, 15, 60, 300, 900, 3_600, 21_600, 86_400, 604_800];

/** @param {string} column @param {DayRange | null} range */
export function within(column, range) {
  return range ? `cast(${column} as date) between ${quoteText(range.from)} and ${quoteText(range.to)}` : "true";
}

/** @param {SessionShape} session @param {DayRange | null} range @param {AbortSignal} signal @returns {Promise<Joins>} */
export async function readJoins(session, range, signal) {
  const cases = BOUNDS.map((bound, at) => `when delay < ${bound} then ${at}`).join(" ");
  const sql = `select stream, day, case ${cases} when delay is not null then ${BOUNDS.length} end as bucket, count(*) as events
    from (select stream, cast(event_time as date) as day,
        round(extract(epoch from event_time) - extract(epoch from session_time), 6) as delay
      from ${quoteName(`${session.name}_events`)}
      where stream <> ${quoteText(session.streams[0])} and ${within("event_time", range)})
    group by all order by 1, 2, 3`;
  return { session, tallies: await records(sql, signal) };
}

/** @param {Tally[]} tallies */
const total = (tallies) => tallies.reduce((sum, { events }) => sum + events, 0);
/** @param {Tally[]} tallies */
const matched = (tallies) => total(tallies.filter(({ bucket }) => bucket !== null));

/** @param {Joins} joins */
export function matchRates({ session, tallies }) {
  if (tallies.length === 0) return empty("No events in these days");
  const followers = session.streams
    .slice(1)
    .map((name) => ({ name, own: tallies.filter(({ stream }) => stream === name) }));
  const days = [...new Set(tallies.map(({ day }) => day))].sort();
  const daily = (/** @type {Tally[]} */ own) =>
    days
      .map((day) => own.filter((tally) => tally.day === day))
      .map((some) => (some.length ? matched(some) / total(some) : null));
  const rows = followers.map(({ name, own }, at) => [
    legend(`series-${at % 6}`, name),
    total(own),
    total(own) - matched(own),
    rate(matched(own), total(own)),
  ]);
  const chart = new Chart("Match rates by day", 132).show({
    xs: days.map((day) => Date.parse(day) / 1000),
    lines: followers.map(({ name, own }) => ({ name, values: daily(own) })),
    title: (at) => dayName(days[at]),
    format: (share) => rate(share, 1),
    tick: (share) => percent(share, 1),
    axis: "days",
    isShare: true,
  });
  return [table(["Stream", "#Events", "#Unmatched", "#Matched"], rows), days.length > 1 && chart];
}

/** @param {number} bucket */
function bucketName(bucket) {
  if (bucket === 0) return "early";
  const [low, high] = [BOUNDS[bucket - 1], BOUNDS[bucket]];
  return high ? `${duration(low)} – ${duration(high)}` : `${duration(low)} or more`;
}

/** @param {Joins} joins */
export function delays({ session, tallies }) {
  if (matched(tallies) === 0) return empty("No matched events in these days");
  const buckets = Array.from({ length: Math.max(...tallies.map(({ bucket }) => bucket ?? 0)) + 1 }, (_, at) => at);
  const spread = (/** @type {string} */ name) => {
    const counts = buckets.map((at) => total(tallies.filter(({ stream, bucket }) => stream === name && bucket === at)));
    const all = counts.reduce((sum, count) => sum + count);
    const line = (/** @type {number} */ count, /** @type {number} */ at) =>
      h(
        "div.spread",
        { title: counted(count, "event") },
        h("span.muted", {}, bucketName(at)),
        bar(count / Math.max(...counts)),
        h("span.number", {}, count > 0 && percent(count, all)),
      );
    return h("div", {}, h("h3", {}, name, h("span.muted", {}, ` ${exact(all)}`)), counts.map(line));
  };
  return h("div.columns", {}, session.streams.slice(1).map(spread));
}
