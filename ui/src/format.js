// Figures and times for people to read, in the browser's locale.

/** By the digits after the point. @type {Intl.NumberFormat[]} */
const fixed = [];
const twoPlaces = new Intl.NumberFormat(undefined, { minimumFractionDigits: 2, maximumFractionDigits: 2 });
const threeDigits = new Intl.NumberFormat(undefined, { maximumSignificantDigits: 3 });
const short = new Intl.NumberFormat(undefined, { notation: "compact", maximumSignificantDigits: 3 });
const percentage = new Intl.NumberFormat(undefined, { style: "percent", maximumSignificantDigits: 3 });
const finePercentage = new Intl.NumberFormat(undefined, {
  style: "percent",
  minimumFractionDigits: 2,
  roundingMode: "trunc",
});
const calendar = new Intl.DateTimeFormat(undefined, { timeZone: "UTC", dateStyle: "medium" });
const NONE = "–";
const DECIMAL = /^-?\d+(\.\d+)?$/;

/** @param {Cell | undefined} value */
export function isFigure(value) {
  return typeof value === "number" || typeof value === "bigint" || (typeof value === "string" && DECIMAL.test(value));
}

/** The digits after the point. @param {Cell | undefined} value */
export const placesOf = (value) => /\.(\d+)$/.exec(String(value))?.[1].length ?? 0;

/** With every digit, and at least so many after the point. @param {Cell | undefined} value */
export function exact(value, leastPlaces = 0) {
  if (!isFigure(value) || String(value).includes("e")) return String(value ?? NONE);
  const places = Math.min(100, Math.max(leastPlaces, placesOf(value)));
  fixed[places] ??= new Intl.NumberFormat(undefined, { minimumFractionDigits: places, maximumFractionDigits: places });
  // Intl reads decimal text without rounding it.
  return fixed[places].format(/** @type {number} */ (value));
}

/** Whole numbers in full, and others rounded. @param {Cell | undefined} value */
export function figure(value) {
  if (typeof value !== "number" || Number.isInteger(value)) return exact(value);
  return (Math.abs(value) < 1 ? threeDigits : twoPlaces).format(value);
}

/** As "1.23M" from `limit` up. @param {Cell | undefined} value */
export function compact(value, limit = 1e6) {
  return isFigure(value) && Math.abs(Number(value)) >= limit ? short.format(Number(value)) : figure(value);
}

/** @param {number} part @param {number} whole */
export const percent = (part, whole) => (whole ? percentage.format(part / whole) : NONE);

/** Never rounded up, so that only all is 100%. @param {number} part @param {number} whole */
export const rate = (part, whole) => (whole ? finePercentage.format(part / whole) : NONE);

/** The change in percent, with its sign; null if there is nothing to compare with. @param {Cell} now @param {Cell} then */
export function growth(now, then) {
  if (!isFigure(now) || !isFigure(then) || Number(then) === 0) return null;
  const ratio = (Number(now) - Number(then)) / Math.abs(Number(then));
  const size = Math.abs(ratio);
  const digits = { minimumFractionDigits: size === 0 || size >= 1 ? 0 : size < 0.001 ? 3 : 1 };
  return ratio.toLocaleString(undefined, { style: "percent", signDisplay: "exceptZero", ...digits });
}

/** The exact difference of two decimal figures, with its sign. Null counts as 0. @param {Figures} figures */
export function difference(...figures) {
  const [before, after] = figures.map((text) => text ?? "0");
  if (before === after) return "0";
  if (!isFigure(before) || !isFigure(after)) return `${before} → ${after}`;
  const parts = [before, after].map((text) => text.split("."));
  const places = Math.max(...parts.map(([, fraction = ""]) => fraction.length));
  const [low, high] = parts.map(([whole, fraction = ""]) => BigInt(whole + fraction.padEnd(places, "0")));
  const digits = String(high > low ? high - low : low - high).padStart(places + 1, "0");
  const size = exact(places ? `${digits.slice(0, -places)}.${digits.slice(-places)}` : digits);
  return high === low ? "0" : `${high > low ? "+" : "-"}${size}`;
}

/** @param {number} count @param {string} noun */
export const counted = (count, noun) => `${exact(count)} ${noun}${count === 1 ? "" : "s"}`;

/** @param {number} count */
export function bytes(count) {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(count, 1)) / 10));
  return `${threeDigits.format(count / 1024 ** power)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

/** @param {number} seconds */
export function duration(seconds) {
  if (seconds === 0) return "0 s";
  /** @type {[number, string][]} */
  const units = [
    [86_400, "d"],
    [3_600, "h"],
    [60, "min"],
    [1, "s"],
  ];
  const [size, unit] = units.find(([size]) => Math.abs(seconds) >= size) ?? [0.001, "ms"];
  const amount = seconds / size;
  return `${exact(Number(amount.toFixed(Math.abs(amount) < 10 ? 1 : 0)))} ${unit}`;
}

/** @param {string} day */
export const dayName = (day) => (Number.isNaN(Date.parse(day)) ? day : calendar.format(Date.parse(day)));

/** @param {DayRange} range */
export const rangeName = ({ from, to }) => calendar.formatRange(Date.parse(from), Date.parse(to));

/** @param {string | number} time @param {string} timeZone */
export function timeName(time, timeZone) {
  return new Date(time).toLocaleString(undefined, { timeZone, dateStyle: "medium", timeStyle: "medium" });
}
