// Corrections: the days by state, the jobs, and what each changed.

import { get, quoteText, records } from "./api.js";
import { calendar, shownDays, stateOfDay } from "./corrections/calendar.js";
import { draftForm } from "./corrections/draft.js";
import { daysOf, isUnfinished, jobCard, progress } from "./corrections/job.js";
import { addDays, asDay, today } from "./days.js";
import { fill, h } from "./dom.js";
import { dayName } from "./format.js";
import { stringify } from "./json.js";
import { Panel, repeat } from "./panel.js";
import { link, settings } from "./route.js";
import { badge, card, empty, table } from "./widgets.js";

/** @typedef {import("./corrections/calendar.js").StreamDay} StreamDay */
/** @typedef {Pick<Job, "id" | "kind" | "state" | "first_day" | "last_day"> & { active_days: number, running?: Job }} JobRow */

const MOST_JOBS = 50;
const JOBS = `select id, kind, state, active_days, first_day, last_day from system.corrections
  order by submitted desc limit ${MOST_JOBS}`;

/** @param {DayRange} range @param {AbortSignal} signal @returns {Promise<StreamDay[]>} */
function readDays({ from, to }, signal) {
  const days = `day between ${quoteText(from)} and ${quoteText(to)}`;
  return records(`select day, stream, state, correction, rows, shadowed from system.days where ${days}`, signal);
}

/** The table has a job as it was last saved, and the queue as it is. @param {AbortSignal} signal */
async function readJobs(signal) {
  /** @type {JobRow[]} */
  const jobs = await records(JOBS, signal);
  /** @type {Job[]} */
  const running = jobs.some(isUnfinished) ? (await get("v1/status", signal)).jobs.filter(isUnfinished) : [];
  return {
    chosen: settings().get("job"),
    jobs: jobs.map((job) => ({ ...job, running: running.find(({ id }) => id === job.id) })),
  };
}

/** @param {{ jobs: JobRow[], chosen: string | null }} data */
function jobList({ jobs, chosen }) {
  if (jobs.length === 0) return empty("No jobs yet", "Every preview, correction and undo will be listed here.");
  const item = (/** @type {JobRow} */ job) =>
    h(
      "a.job",
      {
        href: link({ job: job.id, day: job.first_day }),
        "aria-current": job.id === chosen && "true",
        "data-key": job.id,
      },
      h("b", {}, job.kind),
      h("span", {}, daysOf(job)),
      badge(job.active_days > 0 && job.state === "done" ? "in_force" : job.state),
      job.running && progress(job.running),
    );
  return [
    h("div.jobs", {}, jobs.map(item)),
    jobs.length === MOST_JOBS && h("p.muted", {}, "Older jobs are in system.corrections."),
  ];
}

/** @param {{ day: string, streams: StreamDay[] }} data */
function dayCard({ day, streams }) {
  const row = (/** @type {StreamDay} */ { stream, state, rows, shadowed, correction }) => [
    stream,
    badge(state),
    rows,
    shadowed,
    correction && h("a", { href: link({ job: correction }) }, correction),
  ];
  const headings = ["Stream", "State", "#Rows", "#Live rows set aside", "Correction"];
  const title = h("span", {}, `${dayName(day)} `, badge(stateOfDay(streams)));
  return card(title, streams.length ? table(headings, streams.map(row)) : empty("No rows on this day"));
}

/** @param {Context} context @returns {Promise<Page>} */
export async function corrections({ me, pipeline, signal }) {
  const mayCorrect = me.roles.includes("admin");
  /** @type {Deliveries} */
  const deliveries = mayCorrect ? await get("v1/deliveries", signal) : { prefixes: [], folders: [] };
  const delivered = deliveries.folders.map(({ day }) => day);
  const ended = `select max(day) as day from system.days where day < ${quoteText(today(pipeline))}`;
  const usualDay = delivered[0] ?? (await records(ended, signal))[0].day ?? addDays(today(pipeline), -1);

  const month = new Panel(signal, calendar);
  const jobs = new Panel(signal, jobList);
  const dayPanel = new Panel(signal, dayCard);
  const jobPanel = new Panel(signal, (/** @type {{ job: Job, isActive: boolean }} */ { job, isActive }) =>
    jobCard(job, { isActive, mayCorrect, zone: pipeline.timezone }),
  );
  const [form, detail] = [h("div"), h("div.stack")];
  let formDay = "";

  /** @param {string} day */
  function showDay(day) {
    const why = !mayCorrect
      ? "It needs a token with the admin role."
      : day >= today(pipeline) && "It has not ended yet.";
    const body = () => (why ? empty("This day cannot be corrected here", why) : draftForm(day, pipeline, deliveries));
    // The form is kept while its day is, so that a failed preview can be mended.
    if (day !== formDay) fill(form, card("Correct this day", body()));
    formDay = day;
    dayPanel.load(async (signal) => ({ day, streams: await readDays({ from: day, to: day }, signal) }));
    fill(detail, dayPanel.element, form);
  }

  /** @param {string} id */
  function showJob(id) {
    jobPanel.load(async (signal) => {
      /** @type {Job} */
      const job = await get(`v1/jobs/${encodeURIComponent(id)}`, signal);
      const active = `select active_days from system.corrections where id = ${quoteText(id)}`;
      return { job, isActive: job.kind === "correction" && (await records(active, signal))[0]?.active_days > 0 };
    });
    if (!jobPanel.element.isConnected) fill(detail, jobPanel.element);
  }

  function update() {
    const [chosen, id, now] = [asDay(settings().get("day")) ?? usualDay, settings().get("job"), today(pipeline)];
    month.load(async (signal) => ({
      days: await readDays(shownDays(chosen, now), signal),
      chosen,
      today: now,
      delivered,
    }));
    jobs.load(readJobs);
    if (id) showJob(id);
    else showDay(chosen);
  }

  const panels = [month, jobs, dayPanel, jobPanel];
  const refresh = () => Promise.all(panels.map((panel) => panel.element.isConnected && panel.refresh()));
  // Jobs are watched closely, and without queries. Days change otherwise only by their counts of rows.
  let lastJobs = "";
  repeat(700, signal, async () => {
    const now = stringify((await get("v1/status", signal).catch(() => ({ jobs: null }))).jobs);
    if (now === lastJobs || panels.some(({ element }) => element.isConnected && element.ariaBusy === "true")) return;
    lastJobs = now;
    await refresh();
  });
  repeat(10_000, signal, refresh);
  const side = h(
    "div.stack",
    {},
    h("section.card", { "aria-label": "Days" }, month.element),
    card("Jobs", jobs.element),
  );
  return { element: h("div.split", {}, side, detail), update };
}
