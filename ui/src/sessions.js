// Sessions: the funnel, match rates, delays, and one session by key.

import { post, quoteName } from "./api.js";
import { fill, h } from "./dom.js";
import { exact, percent } from "./format.js";
import { stringify } from "./json.js";
import { Panel } from "./panel.js";
import { findLastDay, rangeControls, readRange } from "./range.js";
import { go, settings } from "./route.js";
import { delays, matchRates, readJoins, within } from "./sessions/joins.js";
import { lookup } from "./sessions/lookup.js";
import { bar, button, card, choice, empty } from "./widgets.js";

const USUAL_DAYS = "7";

/** @param {SessionShape} session @param {DayRange | null} range @param {AbortSignal} signal */
async function readFunnel({ name, streams }, range, signal) {
  const counts = streams.slice(1).map((stream) => `count(*) filter (where ${quoteName(stream)} > 0)`);
  const sql = `select count(*), ${counts.join(", ")} from ${quoteName(`${name}_sessions`)} where ${within("session_time", range)}`;
  return { streams, counts: /** @type {number[]} */ ((await post("v1/sql", { sql }, signal)).rows[0]) };
}

/** @param {{ streams: string[], counts: number[] }} data */
function funnel({ streams, counts }) {
  if (counts[0] === 0) return empty("No sessions began in these days");
  const stage = (/** @type {string} */ stream, /** @type {number} */ at) => {
    const shares = at === 0 ? [] : [`${percent(counts[at], counts[0])} of ${streams[0]}`];
    if (at > 1) shares.push(`${percent(counts[at], counts[at - 1])} of ${streams[at - 1]}`);
    const text = h(
      "div.caption",
      {},
      h("b", {}, stream),
      h("span.muted", {}, shares.join(" · ")),
      h("div.tools.figure", {}, exact(counts[at])),
    );
    return h("div.stage", { "data-stream": stream }, text, bar(counts[at] / counts[0]));
  };
  return [
    ...streams.map(stage),
    h("p.muted", {}, "Sessions that began in these days and have at least one such event."),
  ];
}

/** @param {Context} context @returns {Promise<Page>} */
export async function sessions(context) {
  const { me, pipeline, signal } = context;
  const [first] = pipeline.sessions;
  if (!first) {
    const why = me.tenant
      ? "None is open to this token."
      : "A [session] table in the pipeline file joins streams into sessions.";
    return { element: empty("No sessions", why), update() {} };
  }
  const lastDay = await findLastDay(context, first.streams[0]);
  const [stages, rates, spread] = [new Panel(signal, funnel), new Panel(signal, matchRates), new Panel(signal, delays)];
  const [controls, one] = [h("div.toolbar"), lookup(context)];
  let shown = "";

  /** These scan events, so they are read on request and not over and over. @param {SessionShape} session */
  function count(session) {
    const range = readRange(lastDay, USUAL_DAYS);
    stages.load((signal) => readFunnel(session, range, signal));
    /** @type {ReturnType<typeof readJoins> | undefined} */
    let reading;
    const joins = (/** @type {AbortSignal} */ signal) =>
      (reading ??= readJoins(session, range, signal).finally(() => (reading = undefined)));
    spread.load(joins);
    rates.load(joins);
  }

  function update() {
    const session = pipeline.sessions.find(({ name }) => name === settings().get("session")) ?? first;
    const names = pipeline.sessions.map(({ name }) => name);
    const choose = choice("Session", names, session.name, (name) => go({ session: name }, new URLSearchParams()));
    fill(
      controls,
      choose,
      rangeControls(lastDay, USUAL_DAYS),
      h(
        "div.tools",
        {},
        button("Refresh", () => count(session)),
      ),
    );
    const wanted = stringify([session.name, readRange(lastDay, USUAL_DAYS)]);
    if (wanted !== shown) count(session);
    shown = wanted;
    one.show(session);
  }

  // An unmatched event belongs to no tenant, so a tenant's match rate would always be 100%.
  const top = h(
    "div.columns.wide",
    {},
    card("Funnel", stages.element),
    !me.tenant && card("Match rates", rates.element),
  );
  return {
    element: h("div.stack", {}, controls, top, card("Delay after the session's start", spread.element), one.element),
    update,
  };
}
