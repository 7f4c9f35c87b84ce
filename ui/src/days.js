// Days are text, as in "2026-03-08", and belong to the pipeline's zone whatever the browser's is.

const DAY_MS = 86_400_000;
/** @type {Map<string, Intl.DateTimeFormat>} */
const calendars = new Map();

/** @param {number} ms @param {string} timeZone */
export function dayAt(ms, timeZone) {
  const calendar = calendars.get(timeZone) ?? new Intl.DateTimeFormat("sv", { timeZone });
  calendars.set(timeZone, calendar);
  return calendar.format(ms);
}

/** @param {Pipeline} pipeline */
export const today = (pipeline) => dayAt(Date.now(), pipeline.timezone);

/** @param {string} day @param {number} count */
export function addDays(day, count) {
  return new Date(Date.parse(day) + count * DAY_MS).toISOString().slice(0, 10);
}

/** Both ends count. @param {DayRange} range */
export function countDays({ from, to }) {
  return (Date.parse(to) - Date.parse(from)) / DAY_MS + 1;
}

/** The text if it is a day, and otherwise null. @param {string | null} text */
export function asDay(text) {
  return text && /^\d{4}-\d\d-\d\d$/.test(text) && Date.parse(text) + 1 && addDays(text, 0) === text ? text : null;
}

/** The first day of a month that is `count` after this day's. @param {string} day @param {number} count */
export function addMonths(day, count) {
  const date = new Date(`${day.slice(0, 7)}-01`);
  date.setUTCMonth(date.getUTCMonth() + count);
  return date.toISOString().slice(0, 10);
}
