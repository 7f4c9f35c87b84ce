// What a newcomer does after `trueup demo --serve`.

import assert from "node:assert/strict";
import { after, test } from "node:test";
import { Server, launch, open, press, sees, totals, visit } from "./support.js";

const [server, browser] = [new Server(), await launch()];
after(() => Promise.all([browser.close(), server.stop()]));
await server.start(["demo", "--serve"]);

test("live traffic moves the figures, and shows in Health", () =>
  visit(browser, server, "/", async (tab) => {
    const title = await tab.locator('[data-metric="requests"] button').getAttribute("title");
    await tab.locator(`[data-metric="requests"] button:not([title="${title}"])`).waitFor();
    await tab.locator('[data-metric="requests"] canvas').waitFor();
    await tab.locator('[data-dimension="site"]').getByText("US").waitFor();
    await open(tab, "Health");
    await sees(tab, /^[1-9][\d,.]*$/, '.tile:has-text("Events a second")');
    await sees(tab, '"ts": "yesterday"');
  }));

test("a correction is previewed, applied and undone", async () => {
  const { day } = (await (await fetch(`${server.url}/v1/deliveries`)).json()).folders[0];
  const clicks = () => server.figure(`select sum(clicks) from seller_daily where day = '${day}'`);
  const live = clicks();
  await visit(browser, server, `/explore?from=${day}&to=${day}`, async (tab) => {
    const dayIs = (/** @type {string} */ state) => tab.locator(`[data-day="${day}"][data-state="${state}"]`).waitFor();
    const chartSays = async (/** @type {string} */ state) => {
      await tab.locator('[data-metric="clicks"] canvas').waitFor();
      await tab.locator('[data-metric="clicks"] .chart').press("ArrowRight");
      await sees(tab, `· ${state}`, '[data-metric="clicks"]');
    };
    await totals(tab, "clicks", live);
    await chartSays("live");

    await open(tab, "Corrections");
    await dayIs("live");
    await press(tab, "Preview");
    await sees(tab, "Nothing has changed yet");
    await sees(tab, "the values of seller_id that move most");
    const foretold = await tab
      .locator('.part:has-text("seller_daily, in total") tr:has-text("clicks") td')
      .nth(3)
      .innerText();
    assert.equal(clicks(), live);

    await press(tab, "Apply");
    await sees(tab, "This correction is in force");
    await dayIs("corrected");
    const [corrected, number] = [clicks(), (/** @type {string} */ text) => Number(text.replaceAll(",", ""))];
    assert.notEqual(corrected, live);
    assert.equal(number(foretold), number(corrected) - number(live));
    await open(tab, "Explore");
    await totals(tab, "clicks", corrected);
    await chartSays("corrected");

    await open(tab, "Corrections");
    await press(tab, "Undo");
    await press(tab, "Undo it");
    await sees(tab, "The correction was taken back");
    await dayIs("live");
    assert.equal(clicks(), live);
  });
});

test("a job can be cancelled", () =>
  visit(browser, server, "/corrections", async (tab) => {
    await tab.getByLabel("New rows from").selectOption("A query");
    await tab.getByLabel("The rows to keep").fill("select a.* from requests a, requests b where a.ts < b.ts");
    await tab.getByLabel("Leave out rows of other days").check();
    await press(tab, "Preview");
    await tab.getByRole("progressbar").first().waitFor();
    await press(tab, "Cancel");
    await sees(tab, "cancelled", "h2");
    assert.equal(server.run("jobs").jobs.at(-1).state, "cancelled");
  }));
