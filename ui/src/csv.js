// Downloads for spreadsheets.

import { saveFile } from "./dom.js";
import { isFigure } from "./format.js";
import { stringify } from "./json.js";

/** Where a spreadsheet may see a formula begin: at the start, or where some locales split a cell. */
const FORMULA = /^(?=\s*"*[=+\-@＝＋－＠]|[\t\r])|(?<=[;\t\r\n])(?="*[=+\-@＝＋－＠])/g;

/** @param {Cell} value */
function cell(value) {
  if (value === null) return "";
  if (isFigure(value) || typeof value === "boolean") return String(value);
  const text = typeof value === "string" ? value : stringify(value);
  return `"${text.replace(FORMULA, "'").replaceAll('"', '""')}"`;
}

/** @param {Answer} answer @param {string} name */
export function saveCsv({ columns, rows }, name) {
  const lines = [columns, ...rows].map((row) => `${row.map(cell).join(",")}\r\n`);
  // The mark at the start tells Excel that this is UTF-8.
  saveFile(new Blob(["\ufeff", lines.join("")], { type: "text/csv" }), `${name}.csv`);
}
