// The days that a page covers: the last few that have rows, two dates, or all.

import { get, report } from "./api.js";
import { addDays, asDay, today } from "./days.js";
import { h } from "./dom.js";
import { go, settings } from "./route.js";
import { choice, field } from "./widgets.js";

const LENGTHS = ["1", "3", "7", "14", "30", "90", "365"];

/** @param {string} usual The length when the URL names none. */
function chosen(usual) {
  const [name, from, to] = [settings().get("range"), asDay(settings().get("from")), asDay(settings().get("to"))];
  if (from && to) return { name: "custom", range: from <= to ? { from, to } : { from: to, to: from } };
  return { name: name && [...LENGTHS, "all"].includes(name) ? name : usual, range: null };
}

/** Null is all time. @param {string} lastDay @param {string} usual @returns {DayRange | null} */
export function readRange(lastDay, usual) {
  const { name, range } = chosen(usual);
  return range ?? (name === "all" ? null : { from: addDays(lastDay, 1 - Number(name)), to: lastDay });
}

/** @param {string} lastDay @param {string} usual */
export function rangeControls(lastDay, usual) {
  const { name } = chosen(usual);
  const range = readRange(lastDay, usual) ?? { from: addDays(lastDay, -29), to: lastDay };
  /** @type {[string, string][]} */
  const lengths = LENGTHS.map((days) => [days, days === "1" ? "Latest day" : `Latest ${days} days`]);
  const choose = (/** @type {string} */ name) =>
    go(name === "custom" ? { range: null, ...range } : { range: name, from: null, to: null });
  const list = choice("Time range", [...lengths, ["all", "All time"], ["custom", "Custom"]], name, choose);
  if (name !== "custom") return [list];
  const dates = [range.from, range.to].map((value) => h("input", { type: "date", value, required: true }));
  const onsubmit = (/** @type {Event} */ event) => {
    event.preventDefault();
    go({ from: dates[0].value, to: dates[1].value });
  };
  const set = h("button", { "data-key": "set days" }, "Set");
  return [list, h("form.toolbar", { onsubmit }, field("From", dates[0]), field("To", dates[1]), set)];
}

/**
 * The last day that has rows, and no later than today, since a wrong clock can stamp a row with any time.
 * @param {Context} context
 * @param {string} table In which a tenant's last day is looked for.
 */
export async function findLastDay({ me, pipeline, signal }, table) {
  const now = today(pipeline);
  if (me.tenant) {
    const time = pipeline.tables.find(({ name }) => name === table)?.time;
    const request = { model: table, grain: "day", to: now, order: [`-${time}`], limit: 1 };
    return String((await report(request, signal)).rows[0]?.[0] ?? now);
  }
  /** @type {Status} */
  const status = await get("v1/status", signal);
  const days = status.streams.flatMap(({ last_day }) => last_day ?? []);
  const last = days.sort().at(-1) ?? now;
  return last < now ? last : now;
}
