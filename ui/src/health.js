// Health: rates, freshness, lag, memory and rejected rows.

import { get } from "./api.js";
import { Chart } from "./chart.js";
import { h } from "./dom.js";
import { bytes, compact, counted, dayName, duration, exact, rate, timeName } from "./format.js";
import { readRejected, rejectedRows } from "./health/rejected.js";
import { Panel, repeat } from "./panel.js";
import { badge, bar, card, empty, problem, table, tile } from "./widgets.js";

/** The charts have a point for this many seconds, since a writer may send less often than every second. */
const STEP = 5;
const SPAN = 300;

/** @param {string} then @param {Status} status */
const since = (then, { now }) => duration(Math.max(1, Math.round((Date.parse(now) - Date.parse(then)) / 1000)));
const perSecond = (/** @type {number} */ rate) => compact(rate < 10 ? Number(rate.toFixed(2)) : Math.round(rate));

/** @param {Status} status */
function tiles(status) {
  const { freshness, memory_bytes, memory_budget_bytes, sources } = status;
  const lag = sources.reduce((sum, { lag }) => sum + (lag ?? 0), 0);
  return h(
    "div.tiles",
    {},
    tile("Events a second", perSecond(status.rows_per_second), "over the last minute"),
    tile(
      "Freshness",
      freshness ? duration(freshness.mean_seconds) : "–",
      freshness
        ? `from arrival to visible; ${duration(freshness.slowest_seconds)} at worst`
        : "no writes in the last minute",
    ),
    tile(
      "Lag",
      sources.length ? compact(lag) : "–",
      sources.length ? "messages and files that wait" : "no topics or watched folders",
    ),
    tile("Memory", memory_bytes === null ? "–" : bytes(memory_bytes), `of a budget of ${bytes(memory_budget_bytes)}`),
    tile("Epoch", exact(status.epoch), `version ${status.version}, up for ${since(status.started, status)}`),
  );
}

/** The whole steps since the start, five minutes at most. @param {Status} status */
function steps({ now, started, activity }) {
  const [end, start] = [now, started].map((time) => Math.floor(Date.parse(time) / 1000 / STEP) * STEP);
  const count = Math.max(1, Math.min(SPAN - STEP, end - start) / STEP);
  return Array.from({ length: count }, (_, at) => {
    const x = end - (count - at) * STEP;
    return { x, seconds: activity.filter(({ time }) => time >= x && time < x + STEP) };
  });
}

/** @param {Status} status */
function streams(status) {
  const row = (/** @type {Status["streams"][0]} */ stream) => [
    stream.stream,
    perSecond(stream.rows_per_second),
    stream.rows,
    stream.rejected,
    stream.shadowed,
    bytes(stream.bytes),
    stream.last_day ? dayName(stream.last_day) : "–",
    stream.last_write ? `${since(stream.last_write, status)} ago` : "none since the start",
  ];
  const headings = ["Stream", "#A second", "#Rows", "#Rejected", "#Shadowed", "#In files", "Last day", "Last write"];
  return card("Streams", table(headings, status.streams.map(row)));
}

/** @param {Status} status */
function sources({ sources }) {
  const rows = [...Map.groupBy(sources, ({ stream, source }) => `${stream} ${source}`).values()].map((parts) => {
    const [{ stream, kind, source, state }, lags] = [parts[0], parts.flatMap(({ lag }) => lag ?? [])];
    const lag = lags.length
      ? counted(
          lags.reduce((sum, lag) => sum + lag),
          kind === "kafka" ? "message" : "file",
        )
      : "–";
    return [stream, h("span.wrap", {}, source), badge(state), lag];
  });
  const none = empty("No topics or watched folders", "Rows come over HTTP, so nothing waits to be read.");
  return card("Sources", rows.length ? table(["Stream", "Source", "State", "#Lag"], rows) : none);
}

/** @param {Status} status */
function workers({ workers }) {
  const largest = Math.max(...workers.map(({ hot_bytes }) => hot_bytes));
  const rows = workers.map((worker) => [
    String(worker.worker),
    String(worker.process),
    bar(worker.hot_bytes / largest),
    bytes(worker.hot_bytes),
    bytes(worker.run_bytes),
  ]);
  return card("Workers", table(["Worker", "Process", "Share", "#In memory", "#On disk"], rows));
}

/** @param {Status} status */
function joins({ joins }) {
  const rows = joins.map(({ session, stream, events, matched }) => [session, stream, events, rate(matched, events)]);
  return (
    rows.length > 0 &&
    card("Match rates of the newest events", table(["Session", "Stream", "#Events", "#Matched"], rows))
  );
}

/** @param {Status} status */
function feeds({ feeds }) {
  const rows = feeds.map(({ name, delivered, error }) => [
    name,
    badge(error ? "retrying" : "running"),
    delivered ?? "–",
  ]);
  return rows.length > 0 && card("Feeds and routes", table(["Name", "State", "#Delivered to epoch"], rows));
}

/** @param {Status} status */
function dimensions({ dimensions }) {
  const rows = dimensions.map(({ dimension, source, state, rows }) => [dimension, source, badge(state), rows]);
  return rows.length > 0 && card("Dimensions", table(["Dimension", "Source", "State", "#Rows"], rows));
}

/** @param {Status} status */
function nodes({ nodes, seconds_behind }) {
  const behind = seconds_behind !== null && h("span.muted", {}, `This replica is ${duration(seconds_behind)} behind`);
  const rows = nodes.map(({ name, role, epoch }) => [name, role, epoch]);
  return (rows.length > 1 || behind) && card("Nodes", table(["Name", "Role", "#Epoch"], rows), behind);
}

/** @param {Context} context @returns {Page} */
export function health({ pipeline, signal }) {
  const zone = pipeline.timezone;
  const [rates, freshness] = [new Chart("Events a second", 160), new Chart("Freshness", 160)];
  const rejected = new Panel(signal, (/** @type {Parameters<typeof rejectedRows>[0]} */ data) =>
    rejectedRows(data, zone),
  );
  let [rejectedNow, rejectedShown] = [0, 0];

  /** @param {Status} status */
  function charts(status) {
    const all = steps(status);
    const plot = {
      xs: all.map(({ x }) => x),
      title: (/** @type {number} */ at) => timeName(all[at].x * 1000, zone),
      axis: { zone },
    };
    const accepted = all.map(({ seconds }) => seconds.reduce((sum, { accepted }) => sum + accepted, 0) / STEP);
    const slowest = all.map(({ seconds }) =>
      seconds.length ? Math.max(...seconds.map((second) => second.slowest_seconds)) : null,
    );
    return h(
      "div.columns.wide",
      {},
      card(
        "Events a second",
        rates.show({ ...plot, lines: [{ name: "accepted", values: accepted }], format: perSecond }),
      ),
      card(
        "The slowest write, from arrival to visible",
        freshness.show({ ...plot, lines: [{ name: "slowest", values: slowest }], format: duration, tick: duration }),
      ),
    );
  }

  const overview = new Panel(signal, (/** @type {Status} */ status) => {
    rejectedNow = status.streams.reduce((sum, stream) => sum + stream.rejected, 0);
    const parts = h(
      "div.columns.wide",
      {},
      sources(status),
      workers(status),
      joins(status),
      dimensions(status),
      feeds(status),
      nodes(status),
    );
    return h(
      "div.stack",
      {},
      status.problems.map((text) => problem(text)),
      tiles(status),
      charts(status),
      streams(status),
      parts,
    );
  });
  repeat(2000, signal, () => overview.refresh());
  // This one scans rows, so it has its own pace, and rests while nothing is rejected.
  repeat(5000, signal, async () => {
    if (rejectedNow !== rejectedShown) await ((rejectedShown = rejectedNow), rejected.refresh());
  });

  function update() {
    overview.load((signal) => get("v1/status", signal));
    rejected.load(readRejected);
  }
  return { element: h("div.stack", {}, overview.element, card("Rejected rows", rejected.element)), update };
}
