// Downloads for spreadsheets.

import { saveFile } from "./dom.js";
import { isFigure } from "./format.js";
import { stringify } from "./json.js";

/** A spreadsheet would run text that begins so as a formula. */
const FORMULA = /^(\s*[=+\-@]|[\t\r])/;

/** @param {Cell} value */
function cell(value) {
  if (value === null) return "";
  if (isFigure(value) || typeof value === "boolean") return String(value);
  const text = typeof value === "string" ? value : stringify(value);
  return `"${FORMULA.test(text) ? "'" : ""}${text.replaceAll('"', '""')}"`;
}

/** @param {Answer} answer @param {string} name */
export function saveCsv({ columns, rows }, name) {
  const lines = [columns, ...rows].map((row) => `${row.map(cell).join(",")}\r\n`);
  // The mark at the start tells Excel that this is UTF-8.
  saveFile(new Blob(["\ufeff", lines.join("")], { type: "text/csv" }), `${name}.csv`);
}
