// A small pipeline with awkward values, under tokens.

import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { after, test } from "node:test";
import { Server, download, launch, open, press, sees, totals, visit } from "./support.js";

/** @typedef {import("./support.js").Tab} Tab */

const PIPELINE = `
timezone = "America/New_York"
[stream.views]
time = "ts"
columns = { ts = "timestamp", view = "text", seller = "int", campaign = "text", ad_id = "int" }
[stream.clicks]
time = "ts"
columns = { ts = "timestamp", view = "text", cost = "int" }
[session.ad]
root = "views"
key = ["view"]
within = { clicks = "1h" }
[rollup.daily]
sql = """select campaign, seller, cast(event_time as date) as day, ad_id, count(*) as events, sum(cost) as spend
         from ad_events group by all"""
`;
const TAG = "<img src=x onerror=alert(1)>";
const QUOTES = `O'Brien's "sale", 50% & #more\\`;
const FORMULA = "=1+1;=2";
/** As floats, the two ids are the same. */
const VIEWS = [
  ["v1", 7, TAG, "9007199254740993", 100],
  ["v2", 7, QUOTES, "9007199254740992", 20],
  ["v3", 7, FORMULA, "1", 3],
  ["v4", 8, "a rival's secret", "2", 4000],
];
const click = (/** @type {unknown} */ view, /** @type {unknown} */ cost) =>
  JSON.stringify({ ts: "2026-03-05T23:30:10-05:00", view, cost });

const [server, browser] = [new Server(), await launch()];
after(() => Promise.all([browser.close(), server.stop()]));
writeFileSync(join(server.folder, "pipeline.toml"), PIPELINE);
await server.start(["run", "pipeline.toml"]);
const secretOf = (/** @type {string[]} */ ...words) => server.run("token", "create", ...words).tokens[0].secret;
server.token = secretOf("boss", "--role", "admin");
for (const [view, seller, campaign, ad_id, cost] of VIEWS) {
  await server.post("views", JSON.stringify({ ts: "2026-03-05T23:30:00-05:00", view, seller, campaign, ad_id }));
  await server.post("clicks", click(view, cost));
}
await server.post("clicks", `${click("nobody's", 50_000)}\n${TAG}\n`);

/** @param {Tab} tab @param {string} token */
async function signIn(tab, token) {
  await tab.getByLabel("Token").fill(token);
  await tab.getByLabel("Token").press("Enter");
}

/** @param {string} token @param {string} place @param {(tab: Tab) => Promise<void>} scenario */
const as = (token, place, scenario) =>
  visit(browser, server, place, async (tab) => {
    await signIn(tab, token);
    await scenario(tab);
  });

/** @param {Tab} tab @param {string} within */
async function showsTagAsText(tab, within) {
  await sees(tab, TAG, within);
  assert.equal(await tab.locator("main img").count(), 0);
}

test("a click filters by the exact value, and the URL keeps it", () =>
  as(server.token, "/", async (tab) => {
    const value = (/** @type {string} */ text) => tab.locator("button.rank", { hasText: text });
    await totals(tab, "spend", "54,123");
    await sees(tab, /Feb 27\s–\sMar 5, 2026/);
    for (const [text, spend] of [
      [TAG, "100"],
      [QUOTES, "20"],
      ["9007199254740993", "100"],
    ]) {
      await value(text).press("Enter");
      await totals(tab, "spend", spend);
      await value(text).and(tab.locator('[aria-pressed="true"]:focus')).waitFor();
      await tab.reload();
      await totals(tab, "spend", spend);
      await sees(tab, text, ".chips");
      await press(tab, "Clear");
      await totals(tab, "spend", "54,123");
    }
    await showsTagAsText(tab, ".rankings");
    await tab.locator('[data-dimension="campaign"] .rank', { hasText: "null" }).click();
    await totals(tab, "spend", "50,000");
    await tab.goBack();
    await totals(tab, "spend", "54,123");

    await tab.getByText("Download").click();
    const csv = await download(tab, () => tab.getByRole("group", { name: "By campaign" }).getByText("CSV").click());
    assert.ok(csv.includes(`"'=1+1;'=2",2,3,`) && csv.includes(`"${TAG}",2,100,`), csv);
  }));

test("sessions, SQL and rejected rows show text as text", () =>
  as(server.token, "/sessions", async (tab) => {
    await sees(tab, "100% of views", '[data-stream="clicks"]');
    await sees(tab, "80.00%");
    await sees(tab, "100%", '.spread:has-text("5 s – 15 s")');
    await tab.getByLabel("view", { exact: true }).fill("v1");
    await press(tab, "Look up");
    await showsTagAsText(tab, ".pairs");
    await sees(tab, "10 s", "td");

    await open(tab, "SQL");
    const run = async (/** @type {string} */ sql) => {
      await tab.getByLabel("SQL").fill(sql);
      await tab.getByLabel("SQL").press("Control+Enter");
    };
    await run(`select campaign as "${TAG}", sum(spend) as spend, max(ad_id) as ad_id from daily group by 1`);
    await showsTagAsText(tab, "th");
    await sees(tab, "9007199254740993", "td");
    await press(tab, "Chart");
    await showsTagAsText(tab, ".rank");
    await run(`select "${TAG}" from daily`);
    await showsTagAsText(tab, "[role=alert]");
    await run(`select repeat('],["', 50) from views, unnest(range(100000))`);
    await sees(tab, /More than [\d,]+ rows/);

    await open(tab, "Health");
    await showsTagAsText(tab, "code");
  }));

test("files from the browser correct a day, and a bad one is refused with its cause", () =>
  as(server.token, "/corrections", async (tab) => {
    const preview = async (/** @type {string} */ lines) => {
      await tab.getByLabel("clicks").setInputFiles({ name: "cleaned.jsonl", mimeType: "", buffer: Buffer.from(lines) });
      await press(tab, "Preview");
    };
    await preview(`${click("v1", "much")}\n`);
    await sees(tab, "much", "[role=alert]");
    await press(tab, "Back to the day");
    await preview(VIEWS.map(([view, , , , cost]) => click(view, view === "v1" ? 60 : cost)).join("\n"));
    await showsTagAsText(tab, "td");
    await sees(tab, "-50,040", "td");
    await press(tab, "Apply");
    await tab.locator('[data-day="2026-03-05"][data-state="partly_corrected"]').waitFor();
    assert.equal(server.figure("select sum(spend) from daily"), "4,083");
    await press(tab, "Undo");
    await press(tab, "Undo it");
    await sees(tab, "The correction was taken back");
  }));

test("a seller sees its own rows, and only the pages that it can use", () =>
  as("wrong", "/", async (tab) => {
    await sees(tab, "does not accept that token");
    const token = secretOf("seven", "--tenant", "seller=7");
    await signIn(tab, token);
    await totals(tab, "spend", "123");
    await showsTagAsText(tab, ".rankings");
    assert.deepEqual(await tab.locator("nav a").allInnerTexts(), ["Explore", "Sessions", "SQL"]);
    assert.doesNotMatch(await tab.innerText("body"), /rival/);
    assert.equal(await tab.getByRole("alert").count(), 0);
    assert.ok(!tab.url().includes(token));

    await open(tab, "Sessions");
    await sees(tab, /^3$/, '[data-stream="views"]');
    await tab.getByLabel("view", { exact: true }).fill("v4");
    await press(tab, "Look up");
    await sees(tab, "No events have this key");
    await open(tab, "SQL");
    await sees(tab, "daily", "summary");
    assert.doesNotMatch(await tab.innerText("main"), /system\./);
    await tab.goto(`${server.url}/#/health`);
    await sees(tab, "Health is not open to this token");

    await open(tab, "Explore");
    await totals(tab, "spend", "123");
    server.run("token", "revoke", "seven");
    await sees(tab, "It may have been revoked");
  }));

test("a reader sees corrections and cannot make one", () =>
  as(secretOf("analyst"), "/corrections", async (tab) => {
    await sees(tab, "It needs a token with the admin role");
    assert.equal(await tab.getByRole("button", { name: "Preview" }).count(), 0);
  }));

test("when the server goes, the page says so", () =>
  as(server.token, "/", async (tab) => {
    await totals(tab, "spend", "54,123");
    await server.stop();
    await sees(tab, "The server does not answer");
  }));
