// SQL: an editor, the tables and their columns, and the answer.

import { postForFile, query, quoteName, records } from "./api.js";
import { saveCsv } from "./csv.js";
import { fill, h, saveFile } from "./dom.js";
import { counted, duration, exact } from "./format.js";
import { Panel } from "./panel.js";
import { link, settings } from "./route.js";
import { editor, isBare } from "./sql/editor.js";
import { MOST_ROWS, resultChart, resultTable } from "./sql/result.js";
import { button, card, empty } from "./widgets.js";

/** @typedef {{ table_schema: string, table_name: string, column_name: string, data_type: string }} Column */
/** @typedef {{ sql: string, answer: Answer & { isCut: boolean }, seconds: number }} Result */

const COLUMNS = `select table_schema, table_name, column_name, data_type from information_schema.columns
  where table_schema in ('public', 'system') order by table_schema, table_name, ordinal_position`;
/** Arrow's names of types, and the pipeline file's. @type {[RegExp, string][]} */
const TYPES = [
  [/Utf8/, "text"],
  [/^U?Int|^Decimal\d+\(\d+, 0\)/, "int"],
  [/^Float/, "float"],
  [/^Bool/, "bool"],
  [/^Decimal/, "decimal"],
  [/^Date/, "date"],
  [/^Timestamp/, "timestamp"],
];

const spelled = (/** @type {string} */ name) => (isBare(name) ? name : quoteName(name));

/** @param {Column[]} columns @param {(word: string) => void} insert @param {(sql: string) => void} run */
function tableList(columns, insert, run) {
  const nameOf = (/** @type {Column} */ column) =>
    (column.table_schema === "system" ? "system." : "") + spelled(column.table_name);
  const column = (/** @type {Column} */ { column_name, data_type }) => {
    const type = TYPES.find(([pattern]) => pattern.test(data_type))?.[1] ?? data_type.toLowerCase();
    return h(
      "button.quiet",
      { onclick: () => insert(spelled(column_name)) },
      h("span", {}, column_name),
      h("span.muted", {}, type),
    );
  };
  const tables = [...Map.groupBy(columns, nameOf)].map(([name, own]) => {
    const sample = `select ${own
      .filter((c) => c.column_name !== "nth")
      .map((c) => spelled(c.column_name))
      .join(", ")}\nfrom ${name}\nlimit 100`;
    return h(
      "details.table",
      {},
      h("summary", {}, name),
      own.map(column),
      button("Show some rows", () => run(sample)),
    );
  });
  return tables.length ? tables : empty("No tables");
}

/** @param {Result} result */
function summary({ answer: { rows, epoch, isCut }, seconds }) {
  const count = isCut ? `More than ${counted(rows.length, "row")}` : counted(rows.length, "row");
  const shown = rows.length > MOST_ROWS ? `; the table shows the first ${exact(MOST_ROWS)}` : "";
  return `${count} at epoch ${exact(epoch)}, in ${duration(seconds)}${shown}`;
}

/** @param {Result} result @param {string} zone */
function resultCard(result, zone) {
  const { sql, answer } = result;
  const [body, views] = [h("div"), h("div.switch", { role: "group", "aria-label": "View" })];
  const draw = (/** @type {string} */ chosen) => {
    const choose = (/** @type {string} */ view) => () => {
      history.replaceState(null, "", link({ view }));
      draw(view);
    };
    const option = (/** @type {string} */ view, /** @type {string} */ name) =>
      h("button", { "aria-pressed": String(view === chosen), "data-key": view, onclick: choose(view) }, name);
    fill(views, option("table", "Table"), option("chart", "Chart"));
    fill(body, chosen === "chart" ? resultChart(answer, zone) : resultTable(answer));
  };
  draw(settings().get("view") === "chart" ? "chart" : "table");
  const csv = button(answer.isCut ? `CSV of the first ${exact(answer.rows.length)}` : "CSV", () =>
    saveCsv(answer, "query"),
  );
  const parquet = button("Parquet", async () =>
    saveFile(await postForFile("v1/sql", { sql, format: "parquet" }), "query.parquet"),
  );
  return card(h("span.muted", { role: "status" }, summary(result)), body, views, csv, parquet);
}

/** @param {Context} context @returns {Page} */
export function sql({ pipeline, signal }) {
  const result = new Panel(signal, (/** @type {Result | string} */ data) =>
    typeof data === "string"
      ? h("div.card", {}, empty(data, "Write a query, or open a table in the list."))
      : resultCard(data, pipeline.timezone),
  );
  const text = editor(() => run(text.read()));
  const stop = button("Stop", () => rest("The query was stopped"), "danger");

  /** @param {string} why */
  function rest(why) {
    stop.hidden = true;
    result.load(async () => why);
  }

  /** @param {string} sql */
  function run(sql) {
    if (settings().get("sql") !== sql) history.pushState(null, "", link({ sql }));
    update();
  }

  function update() {
    const sql = settings().get("sql") ?? "";
    text.write(sql);
    if (!sql.trim()) return rest("No query yet");
    result.load(async (signal) => {
      const started = performance.now();
      stop.hidden = false;
      const answer = await query(sql, signal).finally(() => signal.aborted || (stop.hidden = true));
      return { sql, answer, seconds: (performance.now() - started) / 1000 };
    });
  }

  const tables = new Panel(signal, (/** @type {Column[]} */ columns) => tableList(columns, text.insert, run));
  tables.load((signal) => records(COLUMNS, signal));
  const tools = [h("span.muted", {}, "Ctrl+Enter"), stop, button("Run", () => run(text.read()), "primary")];
  const work = h("div.stack", {}, card("Query", text.element, ...tools), result.element);
  return { element: h("div.split.narrow", {}, card("Tables", tables.element), work), update };
}
