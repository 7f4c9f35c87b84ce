// Line charts, drawn by uPlot.

import { fill, h } from "./dom.js";
import { compact } from "./format.js";

/**
 * @typedef {object} Line
 * @property {string} name
 * @property {(number | null)[]} values
 * @property {boolean} [isPrevious] Drawn dashed and grey.
 *
 * @typedef {object} Plot
 * @property {number[]} xs Ascending. Times are seconds since 1970.
 * @property {Line[]} lines
 * @property {(at: number) => string} title Of a point.
 * @property {(value: number) => string} format
 * @property {"days" | { zone: string }} axis
 * @property {boolean} [isShare] Its values are near 1, so the scale ends there and need not begin at 0.
 * @property {(value: number) => string} [tick]
 * @property {boolean} [isOpen] The first line's last point is still growing, so the way to it is dotted.
 * @property {DayState[]} [states] Of each point.
 */

const COLOURS = 6;
const DAY = 86_400;
const DAY_STEPS = [1, 2, 3, 7, 14, 28, 56, 91, 182, 364, 728, 3_640, 36_400].map((days) => days * DAY);

/** A colour of the theme, as a canvas needs it. @param {string} name */
function colour(name) {
  const probe = document.body.appendChild(h("span"));
  probe.style.color = `var(--${name})`;
  const { color } = getComputedStyle(probe);
  probe.remove();
  return color;
}

export class Chart {
  #tip = h("div.tip", { hidden: true, "aria-live": "polite" });
  #canvas = h("div");
  /** @type {import("uplot") | undefined} */
  #plot;
  /** @type {Plot | undefined} */
  #data;
  #height;

  /** @param {string} label @param {number} height */
  constructor(label, height) {
    this.#height = height;
    const settings = { tabindex: 0, role: "group", "aria-label": `${label}. Arrow keys read the values.` };
    this.element = h("div.chart", { ...settings, "data-key": `chart ${label}` }, this.#canvas, this.#tip);
    this.element.style.height = `${height}px`;
    this.element.addEventListener("keydown", (event) => this.#step(event));
    this.element.addEventListener("blur", () => this.#plot?.setCursor({ left: -10, top: -10 }));
    new ResizeObserver(() => this.#fit()).observe(this.element);
    this.element.addEventListener("themed", () => (this.#discard(), this.#fit()));
  }

  /** @param {Plot} data */
  show(data) {
    const shape = (/** @type {Plot | undefined} */ data) =>
      JSON.stringify([data?.axis, data?.lines.map((l) => l.name)]);
    if (shape(data) !== shape(this.#data)) this.#discard();
    this.#data = data;
    this.#plot?.setData(this.#columns(data));
    if (!this.#plot && this.element.isConnected) this.#fit();
    return this.element;
  }

  #discard() {
    this.#plot?.destroy();
    this.#plot = undefined;
  }

  /** @param {Plot} data @returns {import("uplot").AlignedData} */
  #columns({ xs, lines, isOpen }) {
    const [first, ...others] = lines.map((line) => line.values);
    const ending = first.map((value, at) => (isOpen && at >= first.length - 2 ? value : null));
    return [xs, isOpen ? first.with(-1, null) : first, ...others, ending];
  }

  #fit() {
    const size = { width: this.element.clientWidth, height: this.#height };
    if (!size.width || !this.#data) this.#discard();
    else if (this.#plot) this.#plot.setSize(size);
    else this.#plot = new uPlot({ ...size, ...this.#options(this.#data) }, this.#columns(this.#data), this.#canvas);
  }

  /** @param {Plot} data @returns {Omit<import("uplot").Options, "width" | "height">} */
  #options({ lines, axis, tick, isShare }) {
    const axisStyle = { stroke: colour("muted"), font: `11px ${getComputedStyle(document.body).fontFamily}` };
    const timeZone = typeof axis === "object" ? axis.zone : "UTC";
    const bands = { corrected: colour("corrected-soft"), partly_corrected: colour("partly-soft") };
    return {
      legend: { show: false },
      padding: [8, 26, 0, 0],
      cursor: { y: false, drag: { x: false, y: false } },
      tzDate: (seconds) => uPlot.tzDate(new Date(seconds * 1000), timeZone),
      scales: {
        x: { range: (plot) => span(plot.data[0], axis === "days" ? DAY : 60) },
        y: { range: (_, low, high) => (isShare ? [Math.max(0, low - 0.01), 1] : fromZero(low, high)) },
      },
      axes: [
        {
          ...axisStyle,
          size: 24,
          gap: 4,
          space: 72,
          grid: { show: false },
          ticks: { show: false },
          ...(axis === "days" && { incrs: DAY_STEPS }),
          values: (_, ticks, __, ___, step) => timeTicks(ticks, step, timeZone),
        },
        {
          ...axisStyle,
          size: 52,
          gap: 6,
          space: 28,
          grid: { stroke: colour("grid"), width: 1 },
          ticks: { show: false },
          values: (_, ticks) => ticks.map(tick ?? ((value) => compact(value, 1000))),
        },
      ],
      series: [
        {},
        ...lines.map((line, at) => {
          const stroke = colour(line.isPrevious ? "faint" : `series-${at % COLOURS}`);
          const isAlone = at === 0 && lines.slice(1).every((other) => other.isPrevious);
          const look = line.isPrevious ? { dash: [4, 4], width: 1.25 } : { width: 1.75 };
          const points = { size: 4, fill: stroke, space: 24, filter: lonePoints };
          return { stroke, ...look, points, ...(isAlone && { fill: colour("area") }) };
        }),
        { stroke: colour("series-0"), width: 1.75, dash: [2, 4], points: { show: true, size: 4 } },
      ],
      hooks: { drawClear: [(plot) => this.#shade(plot, bands)], setCursor: [(plot) => this.#explain(plot)] },
    };
  }

  /** @param {import("uplot")} plot @param {Partial<Record<DayState, string>>} bands */
  #shade(plot, bands) {
    const { left, top, width, height } = plot.bbox;
    const places = (this.#data?.xs ?? []).map((x) => plot.valToPos(x, "x", true));
    const edge = (/** @type {number} */ at) =>
      Math.round(at === 0 ? left : at === places.length ? left + width : (places[at - 1] + places[at]) / 2);
    plot.ctx.save();
    this.#data?.states?.forEach((state, at) => {
      plot.ctx.fillStyle = bands[state] ?? "transparent";
      plot.ctx.fillRect(edge(at), top, edge(at + 1) - edge(at), height);
    });
    plot.ctx.restore();
  }

  /** @param {import("uplot")} plot */
  #explain(plot) {
    const [at, data, left] = [plot.cursor.idx ?? -1, this.#data, plot.cursor.left ?? -1];
    this.#tip.hidden = at < 0 || left < 0;
    if (this.#tip.hidden || !data) return;
    const line = (/** @type {Line} */ { name, values: { [at]: value } }) =>
      h("div", {}, h("span", {}, name), h("b", {}, value === null ? "–" : data.format(value)));
    fill(this.#tip, h("strong", {}, data.title(at)), data.lines.map(line));
    const x = plot.over.offsetLeft + left;
    const fits = x + 12 + this.#tip.offsetWidth < plot.width;
    this.#tip.style.left = `${Math.max(0, fits ? x + 12 : x - 12 - this.#tip.offsetWidth)}px`;
  }

  /** @param {KeyboardEvent} event */
  #step(event) {
    const [plot, xs, step] = [this.#plot, this.#data?.xs, { ArrowLeft: -1, ArrowRight: 1 }[event.key]];
    if (!plot || !xs || !step) return;
    event.preventDefault();
    const from = this.#tip.hidden ? (step > 0 ? -1 : xs.length) : (plot.cursor.idx ?? 0);
    plot.setCursor({ left: plot.valToPos(xs[Math.max(0, Math.min(xs.length - 1, from + step))], "x"), top: 0 });
  }
}

/** One point is drawn in the middle. @param {ArrayLike<number>} xs @param {number} margin @returns {[number, number]} */
function span(xs, margin) {
  return xs.length > 1 ? [xs[0], xs[xs.length - 1]] : [xs[0] - margin, xs[0] + margin];
}

/** @param {number | null} low @param {number | null} high @returns {[number, number]} */
function fromZero(low, high) {
  const [bottom, top] = [Math.min(0, low ?? 0), Math.max(0, high ?? 0)];
  return bottom === top ? [0, 1] : [bottom * 1.08, top * 1.08];
}

/**
 * A value with no neighbour has no line, so it needs a point.
 * @param {import("uplot")} plot @param {number} series @param {boolean} showsAll
 */
function lonePoints(plot, series, showsAll) {
  const values = Array.from(plot.data[series], (value) => value ?? null);
  const isLone = (/** @type {number} */ at) => (values[at - 1] ?? values[at + 1] ?? null) === null;
  return showsAll ? null : values.flatMap((value, at) => (value !== null && isLone(at) ? [at] : []));
}

/** @param {number[]} ticks @param {number} step @param {string} timeZone */
function timeTicks(ticks, step, timeZone) {
  const format = (/** @type {Intl.DateTimeFormatOptions} */ parts) =>
    new Intl.DateTimeFormat(undefined, { timeZone, hourCycle: "h23", ...parts });
  const date = format(step < 28 * DAY ? { month: "short", day: "numeric" } : { month: "short", year: "numeric" });
  const time = format({ hour: "2-digit", minute: "2-digit", second: step < 60 ? "2-digit" : undefined });
  return ticks.map((tick) => {
    const clock = time.format(tick * 1000);
    return step >= DAY || !/[1-9]/.test(clock) ? date.format(tick * 1000) : clock;
  });
}
