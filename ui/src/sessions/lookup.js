// One session, by its key.

import { get, quoteName, quoteText, records } from "../api.js";
import { fill, h } from "../dom.js";
import { duration, timeName } from "../format.js";
import { Panel } from "../panel.js";
import { go, settings } from "../route.js";
import { badge, button, card, empty, field, plain, table } from "../widgets.js";

/** @typedef {Record<string, Cell>} SessionEvent */

const KEY = "key.";
const MOST_EVENTS = 500;
const FRAME = ["stream", "event_time", "session_time", "nth"];

/** @param {{ events: SessionEvent[] | null, session: SessionShape }} found @param {string} zone */
function timeline({ events, session }, zone) {
  if (!events) return empty("Give a key", "Its events will be shown in order, each with its delay.");
  if (events.length === 0) return empty("No events have this key");
  const time = (/** @type {Cell} */ text) => Date.parse(String(text));
  const roots = new Map(
    events.filter(({ stream }) => stream === session.streams[0]).map((root) => [root.session_time, root]),
  );
  const row = (/** @type {SessionEvent} */ event) => {
    const root = roots.get(event.session_time);
    // A follower repeats its root's columns, which are shown once.
    const isOwn = (/** @type {[string, Cell]} */ [name, value]) =>
      value !== null && ![...FRAME, ...session.key].includes(name) && (event === root || value !== root?.[name]);
    const values = Object.entries(event)
      .filter(isOwn)
      .map(([name, value]) => h("span", {}, h("span.muted", {}, `${name} `), plain(value)));
    const delay =
      event.session_time === null
        ? badge("unmatched")
        : duration((time(event.event_time) - time(event.session_time)) / 1000);
    return [
      h("b", {}, String(event.stream)),
      timeName(String(event.event_time), zone),
      event === root ? "" : delay,
      h("div.pairs", {}, values),
    ];
  };
  const inOrder = events.toSorted((one, other) => time(one.event_time) - time(other.event_time));
  return [
    table(["Event", "Time", "#Delay", "Columns"], inOrder.slice(0, MOST_EVENTS).map(row)),
    events.length > MOST_EVENTS && h("p.muted", {}, `These are the first ${MOST_EVENTS} of ${events.length} events.`),
  ];
}

/** Finds a key that has an event of the last stream that has any. @param {SessionShape} session @param {AbortSignal} signal */
async function showExample({ name, key, streams }, signal) {
  for (const stream of streams.toReversed()) {
    const table = quoteName(`${name}_events`);
    const matched = `stream = ${quoteText(stream)} and session_time is not null`;
    const [found] = await records(
      `select ${key.map(quoteName).join(", ")} from ${table} where ${matched} limit 1`,
      signal,
    );
    if (found) return go(Object.fromEntries(key.map((column) => [KEY + column, String(found[column])])));
  }
  throw new Error("There are no sessions yet.");
}

/** @param {Context} context */
export function lookup({ pipeline, signal }) {
  const panel = new Panel(signal, (/** @type {Parameters<typeof timeline>[0]} */ found) =>
    timeline(found, pipeline.timezone),
  );
  const controls = h("div");

  /** @param {SessionShape} session */
  function show(session) {
    const values = session.key.map((column) => settings().get(KEY + column) ?? "");
    const inputs = values.map((value, at) =>
      h("input", { value, required: true, spellcheck: "false", "data-key": KEY + at }),
    );
    const onsubmit = (/** @type {Event} */ event) => {
      event.preventDefault();
      go(Object.fromEntries(session.key.map((column, at) => [KEY + column, inputs[at].value])));
      panel.refresh();
    };
    const buttons = [
      h("button.primary", { "data-key": "look up" }, "Look up"),
      button("Show an example", () => showExample(session, signal)),
    ];
    fill(
      controls,
      h(
        "form.toolbar.key",
        { onsubmit },
        inputs.map((input, at) => field(session.key[at], input)),
        buttons,
      ),
    );
    const path = `v1/sessions/${encodeURIComponent(session.name)}?${new URLSearchParams(session.key.map((column, at) => [column, values[at]]))}`;
    panel.load(async (signal) => ({ session, events: values.includes("") ? null : (await get(path, signal)).events }));
  }

  return { element: card("One session", h("div.stack", {}, controls, panel.element)), show };
}
