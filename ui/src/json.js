// JSON whose numbers keep every digit. An id above 2^53 that went through a float would name another row.

const STRING = /"[^"\\]*(?:\\.[^"\\]*)*"/.source;
const STRING_OR_NUMBER = new RegExp(`${STRING}|-?\\d[\\d.eE+-]*`, "g");
const STRING_OR_BRACKET = new RegExp(`${STRING}|["[\\]]`, "g");
/** The key under which a long integer passes through JSON.parse. No column can have this name. */
const DIGITS = "";

/** @param {string} text */
export function parse(text) {
  if (!/[\d.]{16}/.test(text)) return JSON.parse(text);
  const guarded = text.replace(STRING_OR_NUMBER, (token) => {
    if (/^-?\d+$/.test(token)) return Number.isSafeInteger(Number(token)) ? token : `{"${DIGITS}":"${token}"}`;
    const isRounded = /^-?[\d.]{17,}$/.test(token) && Number(token).toFixed(token.split(".")[1].length) !== token;
    return isRounded && String(Number(token)) !== token.replace(/\.?0+$/, "") ? `"${token}"` : token;
  });
  return JSON.parse(guarded, (_, value) => (typeof value?.[DIGITS] === "string" ? BigInt(value[DIGITS]) : value));
}

/** Long integers become text, which the API reads as numbers. @param {unknown} value */
export function stringify(value) {
  return JSON.stringify(value, (_, part) => (typeof part === "bigint" ? String(part) : part));
}

/**
 * The whole rows in the start of a query's answer.
 * @param {string} start
 * @returns {Answer}
 */
export function parseStart(start) {
  let [depth, end] = [0, 0];
  for (const { 0: token, index } of start.matchAll(STRING_OR_BRACKET)) {
    if (token === '"') break;
    if (token === "[" && ++depth === 1) end = index + 1;
    if (token === "]" && --depth === 1) end = index + 1;
  }
  return parse(`${start.slice(0, end)}]}`);
}
