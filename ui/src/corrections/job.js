// One job: its progress, what it changed, and what can be done next.

import { post } from "../api.js";
import { countDays } from "../days.js";
import { h } from "../dom.js";
import { counted, duration, rangeName, timeName } from "../format.js";
import { go, link } from "../route.js";
import { ask, badge, button, card, problem } from "../widgets.js";
import { describeChanges } from "./change.js";
import { WHO, previewed, submit } from "./draft.js";

const KINDS = { correction: "Correction", preview: "Preview", undo: "Undo" };

/** @param {Pick<Job, "state">} job */
export const isUnfinished = ({ state }) => state === "queued" || state === "running";

/** @param {Pick<Job, "first_day" | "last_day">} job */
export const daysOf = (job) => rangeName({ from: job.first_day, to: job.last_day });

/** @param {Job} job */
export function progress(job) {
  const days = countDays({ from: job.first_day, to: job.last_day });
  // The size of a day is not known before it is read, so there is a share to show only once some days are done.
  const bar = h("progress", { max: days, value: job.days_done || undefined, "aria-label": "Progress" });
  const text = `${counted(job.rows_read, "row")} read${days > 1 ? `, ${job.days_done} of ${days} days done` : ""}`;
  return h("div.progress", {}, bar, h("span.muted", {}, job.state === "queued" ? "Waiting for its turn" : text));
}

/** @param {Job} job @param {boolean} isActive @returns {Child[]} */
function outcome(job, isActive) {
  if (isUnfinished(job)) return [];
  if (job.same_as)
    return ["Nothing changes: ", h("a", { href: link({ job: job.same_as }) }, job.same_as), " holds these rows."];
  if (job.kind === "preview")
    return [job.state === "done" ? "Nothing has changed yet. This is what would." : "Nothing changed."];
  if (job.days_done === 0) return ["Nothing changed."];
  if (job.kind === "undo") return ["The correction was taken back, in every table at once."];
  if (!isActive) return ["This correction is no longer in force. This is what it changed at the time."];
  return [
    job.state === "done"
      ? "This correction is in force."
      : `It switched ${counted(job.days_done, "day")} before it stopped.`,
  ];
}

/** @param {Job} job */
async function undo(job) {
  const effect = h(
    "p",
    {},
    `${daysOf(job)} will be as if this correction had never been made, in every table at once.`,
  );
  if (!(await ask("Undo this correction?", effect, "Undo it"))) return;
  go({ job: (await post(`v1/corrections/${encodeURIComponent(job.id)}/undo`, { who: WHO })).id });
}

/** @param {Job} job @param {boolean} isActive */
function actions(job, isActive) {
  const draft = previewed.get(job.id);
  const cancel = () => post(`v1/jobs/${encodeURIComponent(job.id)}/cancel`, {});
  if (isUnfinished(job)) return button("Cancel", cancel, "danger");
  if (isActive) return button("Undo", () => undo(job), "danger");
  return draft && job.state === "done" && !job.same_as && button("Apply", () => submit(draft, false), "primary");
}

/** @param {Job} job @param {{ isActive: boolean, mayCorrect: boolean, zone: string }} facts */
export function jobCard(job, { isActive, mayCorrect, zone }) {
  const took = job.finished && duration((Date.parse(job.finished) - Date.parse(job.submitted)) / 1000);
  /** @type {[string, Child][]} */
  const facts = [
    ["Job", job.id],
    ["By", job.who],
    ["When", `${timeName(job.submitted, zone)}${took ? `, in ${took}` : ""}`],
    ["From", job.source],
    ["Left out", job.rows_trimmed > 0 && `${counted(job.rows_trimmed, "row")} of other days`],
  ];
  const body = [
    h("p.lead", { role: "status" }, outcome(job, isActive)),
    isUnfinished(job) && progress(job),
    job.error && problem(job.error.message),
    h(
      "dl",
      {},
      facts.flatMap(([name, fact]) => (fact ? [h("dt", {}, name), h("dd", {}, fact)] : [])),
    ),
    ...describeChanges(job.changes),
  ];
  const title = h("span", {}, `${KINDS[job.kind]} of ${daysOf(job)} `, badge(job.state));
  return card(
    title,
    body,
    button("Back to the day", () => go({ job: null, day: job.first_day })),
    mayCorrect && actions(job, isActive),
  );
}
