// A real server and a real browser, for one file of scenarios.

import assert from "node:assert/strict";
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { chromium } from "playwright-core";

/** @typedef {import("playwright-core").Page} Tab */

const BINARY = process.env.TRUEUP_BINARY ?? "trueup";
/** For what should be prompt, on a busy machine. */
const PATIENCE_MS = 90_000;

export class Server {
  folder = mkdtempSync(join(tmpdir(), "trueup-ui-"));
  url = "";
  token = "";
  /** @type {import("node:child_process").ChildProcess | undefined} */
  #process;

  /** @param {string[]} words */
  async start(words) {
    const env = { ...process.env, TMPDIR: this.folder };
    const child = (this.#process = spawn(BINARY, [...words, "--listen", "127.0.0.1:0"], { cwd: this.folder, env }));
    let printed = "";
    this.url = await new Promise((resolve, reject) => {
      const read = (/** @type {Buffer} */ bytes) => {
        const [url] = /http:\/\/127\.0\.0\.1:\d+(?=\s)/.exec((printed += bytes)) ?? [];
        if (url) resolve(url);
      };
      child.stdout.on("data", read);
      child.stderr.on("data", read);
      child.on("error", reject).on("exit", () => reject(new Error(printed)));
    });
  }

  /** Runs a client command, and gives its JSON. @param {...string} words */
  run(...words) {
    const env = { ...process.env, TRUEUP_URL: this.url, TRUEUP_TOKEN: this.token || undefined };
    const settings = { cwd: this.folder, env, stdio: /** @type {const} */ ("pipe") };
    return JSON.parse(String(execFileSync(BINARY, [...words, "--format", "json"], settings)));
  }

  /** The first value of a query, as the page writes a whole number. @param {string} sql */
  figure(sql) {
    return this.run("query", sql).rows[0][0].toLocaleString("en-US");
  }

  /** @param {string} stream @param {string} lines */
  async post(stream, lines) {
    const headers = this.token ? { authorization: `Bearer ${this.token}` } : undefined;
    assert.ok((await fetch(`${this.url}/v1/streams/${stream}`, { method: "POST", body: lines, headers })).ok);
  }

  async stop() {
    if (this.#process?.kill("SIGKILL")) await once(this.#process, "exit");
    rmSync(this.folder, { recursive: true, force: true });
  }
}

export function launch() {
  const executablePath = String(execFileSync("sh", ["-c", "command -v chromium"])).trim();
  return chromium.launch({ executablePath, timeout: PATIENCE_MS });
}

/**
 * Runs a scenario in a new tab. It fails if a script does, if the page breaks its policy, or if it asks another host.
 * @param {import("playwright-core").Browser} browser
 * @param {Server} server
 * @param {string} place After the #.
 * @param {(tab: Tab) => Promise<void>} scenario
 */
export async function visit(browser, server, place, scenario) {
  // The browser's zone is far from the pipelines', whose days the page must keep to.
  const tab = await browser.newPage({
    locale: "en-US",
    timezoneId: "Asia/Tokyo",
    viewport: { width: 1440, height: 900 },
  });
  /** @type {string[]} */
  const faults = [];
  tab.setDefaultTimeout(PATIENCE_MS);
  tab.on("pageerror", (error) => faults.push(String(error.stack)));
  tab.on("console", (message) => /Content Security|Trusted/.test(message.text()) && faults.push(message.text()));
  tab.on("request", (request) => new URL(request.url()).origin !== server.url && faults.push(request.url()));
  try {
    await tab.goto(`${server.url}/#${place}`);
    await scenario(tab);
  } catch (error) {
    console.error(`At ${tab.url()} the page says:\n${await tab.innerText("body")}`, faults);
    throw error;
  } finally {
    await tab.close();
  }
  assert.deepEqual(faults, []);
}

/** @param {Tab} tab @param {string} name */
export const press = (tab, name) => tab.getByRole("button", { name, exact: true }).click();

/** @param {Tab} tab @param {string} name */
export const open = (tab, name) => tab.getByRole("link", { name, exact: true }).click();

/** Waits until the text is on the page. @param {Tab} tab @param {string | RegExp} text */
export const sees = (tab, text, within = "body") => tab.locator(within).getByText(text).first().waitFor();

/** Waits until a metric has this exact total. @param {Tab} tab @param {string} metric @param {string} figure */
export const totals = (tab, metric, figure) =>
  tab.locator(`[data-metric="${metric}"] [title^="${figure}. "]`).waitFor();

/** The content of the file that an action downloads. @param {Tab} tab @param {() => Promise<void>} action */
export async function download(tab, action) {
  const [file] = await Promise.all([tab.waitForEvent("download"), action()]);
  return readFileSync(await file.path(), "utf8");
}
