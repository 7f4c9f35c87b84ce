// A month of days by state.

import { addDays, addMonths } from "../days.js";
import { h } from "../dom.js";
import { compact, dayName } from "../format.js";
import { go } from "../route.js";
import { legend } from "../widgets.js";

/** @typedef {{ day: string, stream: string, state: string, correction: string | null, rows: number, shadowed: number }} StreamDay */

const A_MONDAY = "2024-01-01";
/** @type {Record<string, number>} */
const MOVES = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -7, ArrowDown: 7 };

/** @param {StreamDay[]} streams Of one day. */
export function stateOfDay(streams) {
  const corrected = streams.filter(({ state }) => state === "corrected").length;
  if (streams.length === 0) return "no_rows";
  return corrected === 0 ? "live" : corrected === streams.length ? "corrected" : "partly_corrected";
}

/** @param {string} day @param {Intl.DateTimeFormatOptions} parts */
const spell = (day, parts) => new Date(day).toLocaleDateString(undefined, { timeZone: "UTC", ...parts });

/** Six weeks that hold the chosen day, and mostly what came before it. @param {string} chosen @param {string} today */
export function shownDays(chosen, today) {
  const monthEnd = addDays(addMonths(chosen, 1), -1);
  const last = chosen <= today && chosen > addDays(today, -35) ? today : monthEnd;
  const to = addDays(last, (7 - new Date(last).getUTCDay()) % 7);
  return { from: addDays(to, -41), to };
}

/** @param {{ days: StreamDay[], chosen: string, today: string, delivered: string[] }} data */
export function calendar({ days, chosen, today, delivered }) {
  const { from, to } = shownDays(chosen, today);
  const cell = (/** @type {string} */ day) => {
    const streams = days.filter((row) => row.day === day);
    const [state, rows] = [stateOfDay(streams), streams.reduce((sum, { rows }) => sum + rows, 0)];
    const isReady = delivered.includes(day) && state !== "corrected";
    const onkeydown = (/** @type {KeyboardEvent} */ event) => {
      if (!MOVES[event.key]) return;
      event.preventDefault();
      go({ day: addDays(day, MOVES[event.key]), job: null });
    };
    return h(
      "button.day",
      {
        "data-day": day,
        "data-state": state,
        "data-key": day === chosen ? "chosen day" : undefined,
        "aria-pressed": String(day === chosen),
        "aria-current": day === today && "date",
        "aria-label": `${dayName(day)}: ${state.replace("_", " ")}${isReady ? ", a copy is ready" : ""}`,
        tabindex: day === chosen ? 0 : -1,
        onclick: () => go({ day, job: null }),
        onkeydown,
      },
      h("b", {}, spell(day, { day: "numeric", month: day === from || day.endsWith("-01") ? "short" : undefined })),
      h("small", {}, rows > 0 && compact(rows, 1000)),
      isReady && h("i", { "data-state": "ready" }),
    );
  };
  const turn = (/** @type {string} */ label, /** @type {string} */ arrow, /** @type {number} */ months) =>
    h(
      "button.quiet",
      { "aria-label": label, "data-key": label, onclick: () => go({ day: addMonths(chosen, months), job: null }) },
      arrow,
    );
  const months = new Intl.DateTimeFormat(undefined, { timeZone: "UTC", month: "long", year: "numeric" });
  const weekdays = Array.from({ length: 7 }, (_, at) =>
    h("span.muted", {}, spell(addDays(A_MONDAY, at), { weekday: "short" })),
  );
  return [
    h(
      "div.caption",
      {},
      h("b", {}, months.formatRange(Date.parse(from), Date.parse(to))),
      h("div.tools", {}, turn("Earlier", "‹", -1), turn("Later", "›", 1)),
    ),
    h(
      "div.calendar",
      {},
      weekdays,
      Array.from({ length: 42 }, (_, at) => cell(addDays(from, at))),
    ),
    h(
      "div.caption",
      {},
      legend("live", "Live"),
      legend("partly_corrected", "Partly corrected"),
      legend("corrected", "Corrected"),
      legend("ready", "A copy is ready"),
    ),
  ];
}
