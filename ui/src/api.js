// The public HTTP API. Paths are relative, so the page also works behind a proxy's prefix.

import { parse, parseStart, stringify } from "./json.js";

const TOKEN = "trueup-token";
/** Of a larger answer only the start is read, which ends the query. */
const MOST_CHARACTERS = 4_000_000;
const BUSY_RETRIES = 3;

export class ApiError extends Error {
  /** @param {number} status 0 if no answer came. @param {string} message */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/** The token is kept for this tab alone, and never put in a URL. */
export const token = {
  get: () => sessionStorage.getItem(TOKEN),
  /** @param {string | null} secret */
  set: (secret) => (secret ? sessionStorage.setItem(TOKEN, secret) : sessionStorage.removeItem(TOKEN)),
};

/**
 * @param {string} path
 * @param {RequestInit} request
 * @returns {Promise<Response>}
 */
async function send(path, request, retries = BUSY_RETRIES) {
  const secret = token.get();
  const headers = { ...request.headers, ...(secret && { authorization: `Bearer ${secret}` }) };
  const response = await fetch(path, { ...request, headers, cache: "no-store" }).catch((error) => {
    throw request.signal?.aborted ? error : new ApiError(0, "The server does not answer.");
  });
  if (response.ok) return response;
  if (response.status === 429 && retries > 0) {
    await new Promise((resolve) => setTimeout(resolve, 500 + Math.random() * 1000));
    return send(path, request, retries - 1);
  }
  if (response.status === 401) dispatchEvent(new Event("unauthenticated"));
  const answer = await response.json().catch(() => null);
  throw new ApiError(response.status, answer?.error?.message ?? `The server answered ${response.status}.`);
}

/** @param {string} path @param {object} body @param {AbortSignal} [signal] */
function sendJson(path, body, signal) {
  const headers = { "content-type": "application/json" };
  return send(path, { method: "POST", headers, body: stringify(body), signal });
}

/** @param {string} path @param {AbortSignal} [signal] */
export async function get(path, signal) {
  return parse(await (await send(path, { signal })).text());
}

/** @param {string} path @param {object} body @param {AbortSignal} [signal] */
export async function post(path, body, signal) {
  return parse(await (await sendJson(path, body, signal)).text());
}

/** @param {string} path @param {object} body */
export async function postForFile(path, body) {
  return (await sendJson(path, body)).blob();
}

/** @param {File} file @returns {Promise<string>} its id */
export async function upload(file) {
  return (await (await send("v1/uploads", { method: "POST", body: file })).json()).upload;
}

/** @param {object} request @param {AbortSignal} [signal] @returns {Promise<ReportAnswer>} */
export function report(request, signal) {
  return post("v1/report", request, signal);
}

/**
 * @param {string} sql
 * @param {AbortSignal} signal
 * @returns {Promise<Answer & { isCut: boolean }>}
 */
export async function query(sql, signal) {
  const { body } = await sendJson("v1/sql", { sql }, signal);
  const reader = /** @type {NonNullable<Response["body"]>} */ (body).pipeThrough(new TextDecoderStream()).getReader();
  let text = "";
  while (text.length < MOST_CHARACTERS) {
    const { value, done } = await reader.read().catch((error) => {
      throw signal.aborted ? error : new ApiError(0, "The answer was cut off; the server's log has the cause.");
    });
    if (done) return { ...parse(text), isCut: false };
    text += value;
  }
  await reader.cancel();
  return { ...parseStart(text.replace(/\]\s*\}\s*$/, "")), isCut: true };
}

/** A query's rows as objects. @param {string} sql @param {AbortSignal} signal @returns {Promise<any[]>} */
export async function records(sql, signal) {
  const { columns, rows } = await post("v1/sql", { sql }, signal);
  return rows.map((/** @type {Cell[]} */ row) => Object.fromEntries(row.map((cell, at) => [columns[at], cell])));
}

/** A table's or column's name in SQL. @param {string} name */
export function quoteName(name) {
  return `"${name.replaceAll('"', '""')}"`;
}

/** @param {string} text */
export function quoteText(text) {
  return `'${text.replaceAll("'", "''")}'`;
}
