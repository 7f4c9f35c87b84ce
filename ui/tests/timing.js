// Times each page against a running server, from the start of its load until every panel is drawn.
// Usage: node tests/timing.js http://127.0.0.1:7474

import { launch } from "./support.js";

const ROUNDS = 5;
const PAGES = ["explore", "corrections", "sessions", "sql", "health"];

/** Runs in the page. @returns {Promise<{ first: number, all: number }>} */
function untilDrawn() {
  let first = 0;
  return new Promise((resolve, reject) => {
    const look = () => {
      const fault = document.querySelector(".panel > :first-child > .problem, main > .problem");
      if (fault) return reject(new Error(fault.textContent));
      first ||= document.querySelector('.panel[aria-busy="false"]') ? performance.now() : 0;
      if (!first || document.querySelector('[aria-busy="true"]')) return setTimeout(look, 10);
      requestAnimationFrame(() => setTimeout(() => resolve({ first, all: performance.now() })));
    };
    look();
  });
}

const median = (/** @type {number[]} */ times) => Math.round(times.sort((a, b) => a - b)[times.length >> 1]);
const [url, ...chosen] = process.argv.slice(2);
const browser = await launch();
const tab = await browser.newPage({ viewport: { width: 1440, height: 900 } });
for (const page of chosen.length ? chosen : PAGES) {
  const rounds = [];
  while (rounds.length < ROUNDS) {
    await tab.goto("about:blank");
    await tab.goto(`${url}/#/${page}`, { waitUntil: "commit" });
    rounds.push(await tab.evaluate(untilDrawn));
  }
  const [first, all] = [rounds.map(({ first }) => first), rounds.map(({ all }) => all)].map(median);
  console.log(`${page}: the first panel after ${first} ms and all after ${all} ms (medians of ${ROUNDS})`);
}
await browser.close();
