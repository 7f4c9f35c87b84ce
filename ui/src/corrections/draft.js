// The form that says where a day's new rows come from.

import { post, quoteName, quoteText, upload } from "../api.js";
import { fill, h } from "../dom.js";
import { go } from "../route.js";
import { button, choice, field } from "../widgets.js";

/** @typedef {{ request: object, files: { stream: string, file: File }[] }} Draft */

/** What each preview of this tab was of, so that the very same can be applied. @type {Map<string, Draft>} */
export const previewed = new Map();
export const WHO = "explorer";

/** Submits it and shows its job. An upload serves one request, so files are sent each time. @param {Draft} draft @param {boolean} preview */
export async function submit(draft, preview) {
  const files = [];
  for (const { stream, file } of draft.files) files.push({ stream, path: file.name, upload: await upload(file) });
  /** @type {Job} */
  const job = await post("v1/corrections", { ...draft.request, files, preview, detach: !preview, who: WHO });
  if (preview) previewed.set(job.id, draft);
  go({ job: job.id });
}

/** @typedef {{ body: Child[], read: () => Draft }} Source */

/** @param {string} day @param {Deliveries} deliveries @returns {Source} */
function fromFolder(day, { prefixes, folders }) {
  const ready = folders.find((folder) => folder.day === day)?.from;
  const place = h("input", { value: ready, required: true, placeholder: `${prefixes[0]}/${day}`, spellcheck: "false" });
  const advice = ready ? "A copy of this day is ready." : `It must be under ${prefixes.join(" or ")}.`;
  return {
    body: [field("Folder or S3 prefix", place), h("p.muted", {}, advice)],
    read: () => ({ request: { from: [place.value.trim()] }, files: [] }),
  };
}

/** @param {Pipeline} pipeline @returns {Source} */
function fromFiles({ streams }) {
  const inputs = streams.map(() => h("input", { type: "file", multiple: true }));
  const chosen = () =>
    inputs.flatMap((input, at) => [...(input.files ?? [])].map((file) => ({ stream: streams[at], file })));
  return {
    body: [
      h(
        "div.columns",
        {},
        inputs.map((input, at) => field(streams[at], input)),
      ),
      h("p.muted", {}, "Each file holds rows of the whole day. A stream without files stays as it is."),
    ],
    read() {
      if (chosen().length === 0) throw new Error("Choose a file for at least one stream.");
      return { request: {}, files: chosen() };
    },
  };
}

/** @param {string} day @param {Pipeline} pipeline @returns {Source} */
function fromQuery(day, { streams, tables }) {
  const text = h("textarea.code", { rows: 4, required: true, spellcheck: "false" });
  let stream = "";
  const choose = (/** @type {string} */ name) => {
    const time = quoteName(tables.find((table) => table.name === name)?.time ?? "");
    stream = name;
    text.value = `select * from ${quoteName(name)}\nwhere cast(${time} as date) = ${quoteText(day)}`;
  };
  choose(streams[0]);
  return {
    body: [choice("Stream", streams, stream, choose), field("The rows to keep", text)],
    read: () => ({ request: { sql: { [stream]: text.value } }, files: [] }),
  };
}

/** @param {string} day @param {Pipeline} pipeline @param {Deliveries} deliveries */
export function draftForm(day, pipeline, deliveries) {
  /** @type {Record<string, Source>} */
  const sources = {
    ...(deliveries.prefixes.length > 0 && { "A folder that the server reads": fromFolder(day, deliveries) }),
    "Files from this computer": fromFiles(pipeline),
    "A query": fromQuery(day, pipeline),
  };
  let source = Object.keys(sources)[0];
  const body = h("div.stack", {}, sources[source].body);
  const to = h("input", { type: "date", value: day, min: day, required: true });
  const [trim, force] = [h("input", { type: "checkbox" }), h("input", { type: "checkbox" })];
  const previewDraft = () => {
    if (!form.reportValidity()) return;
    const { request, files } = sources[source].read();
    return submit(
      { request: { ...request, day, to: to.value, trim: trim.checked, force: force.checked }, files },
      true,
    );
  };
  const preview = button("Preview", previewDraft, "primary");
  const form = h(
    "form.stack",
    { onsubmit: (/** @type {Event} */ event) => (event.preventDefault(), preview.click()) },
    h(
      "div.toolbar",
      {},
      choice("New rows from", Object.keys(sources), source, (name) => fill(body, sources[(source = name)].body)),
      field("Last day", to),
    ),
    body,
    h("label.check", {}, trim, "Leave out rows of other days"),
    h("label.check", {}, force, "Accept a copy with under half the rows"),
    h("div.actions", {}, h("span.muted", {}, "A preview changes nothing."), preview),
  );
  return form;
}
