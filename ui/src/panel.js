// A part of a page that waits for the server, and says so when it is loading or has failed.

import { fill, h } from "./dom.js";
import { stringify } from "./json.js";
import { button, problem } from "./widgets.js";

/** A live page rests this many times as long as its last round took, so that it never keeps a server busy. */
const REST = 4;

/** @template Data */
export class Panel {
  #body = h("div", {}, h("div.skeleton", { role: "status", "aria-label": "Loading" }));
  #alert = h("div");
  element = h("div.panel", { "aria-busy": "true" }, this.#alert, this.#body);
  #request = new AbortController();
  #shown = "";
  #signal;
  #render;
  /** @type {((signal: AbortSignal) => Promise<Data>) | null} */
  #fetch = null;

  /** @param {AbortSignal} signal @param {(data: Data) => Child | Child[]} render */
  constructor(signal, render) {
    this.#signal = signal;
    this.#render = render;
  }

  /** Shows something else. What was asked before is cancelled. @param {(signal: AbortSignal) => Promise<Data>} fetch */
  load(fetch) {
    this.#fetch = fetch;
    this.element.ariaBusy = "true";
    return this.#ask(fetch);
  }

  /** Brings what it shows up to date, without a flicker. */
  async refresh() {
    if (this.#fetch && this.element.ariaBusy !== "true") await this.#ask(this.#fetch);
  }

  cancel() {
    this.#request.abort();
  }

  /** @param {(signal: AbortSignal) => Promise<Data>} fetch */
  async #ask(fetch) {
    this.cancel();
    this.#request = new AbortController();
    const signal = AbortSignal.any([this.#signal, this.#request.signal]);
    try {
      const data = await fetch(signal);
      if (signal.aborted) return;
      const shown = stringify(data);
      if (shown !== this.#shown) fill(this.#body, this.#render(data));
      this.#shown = shown;
      fill(this.#alert);
    } catch (error) {
      if (signal.aborted) return;
      // Old figures may stay beside the error only if they answer the same question.
      if (this.element.ariaBusy === "true") {
        this.#shown = "";
        fill(this.#body);
      }
      const again = button("Try again", () => this.load(fetch), "quiet");
      fill(this.#alert, problem(error, again));
    }
    this.element.ariaBusy = "false";
  }
}

/**
 * Repeats work for as long as the page is open and seen.
 * @param {number} leastMs @param {AbortSignal} signal @param {() => Promise<unknown>} work
 */
export async function repeat(leastMs, signal, work) {
  for (let tookMs = 0; ;) {
    await new Promise((resolve) => setTimeout(resolve, Math.max(leastMs, REST * tookMs)));
    if (signal.aborted) return;
    const started = performance.now();
    if (!document.hidden) await work();
    tookMs = performance.now() - started;
  }
}
