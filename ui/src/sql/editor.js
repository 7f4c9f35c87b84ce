// A text area with its SQL in colour. The colours are a copy of the text that lies behind it.

import { fill, h } from "../dom.js";

const KEYWORDS = `all and as asc between by case cast cross desc describe distinct else end exists explain false filter
  from full group having ilike in inner interval is join left like limit not null offset on or order over partition right
  select show then true union using when where with`.split(/\s+/);
const TOKEN = new RegExp(`(--.*)|('[^']*'?)|("[^"]*"?)|\\b(\\d[\\d.]*)\\b|\\b(${KEYWORDS.join("|")})\\b`, "gi");
const CLASSES = ["comment", "text", "", "digits", "keyword"];
const LONGEST_COLOURED = 20_000;

/** @param {string} sql @returns {Child[]} */
function coloured(sql) {
  if (sql.length > LONGEST_COLOURED) return [sql];
  // Between two stretches of other text, `split` puts each of the pattern's groups.
  return sql.split(TOKEN).map((piece, at) => {
    const group = at % (CLASSES.length + 1);
    return piece && (group === 0 ? piece : h(`span.${CLASSES[group - 1]}`, {}, piece));
  });
}

/** @param {() => void} run Called on Ctrl+Enter. */
export function editor(run) {
  const behind = h("pre", { "aria-hidden": "true" });
  const paint = () => fill(behind, coloured(text.value), "\n");
  const onkeydown = (/** @type {KeyboardEvent} */ event) => {
    if (event.key !== "Enter" || !(event.ctrlKey || event.metaKey)) return;
    event.preventDefault();
    run();
  };
  /** @type {HTMLTextAreaElement} */
  const text = h("textarea", {
    "aria-label": "SQL",
    spellcheck: "false",
    autocapitalize: "off",
    oninput: paint,
    onkeydown,
  });
  return {
    element: h("div.editor.code", {}, behind, text),
    read: () => text.value,
    /** @param {string} sql */
    write(sql) {
      if (text.value !== sql) text.value = sql;
      paint();
    },
    /** @param {string} word */
    insert(word) {
      text.setRangeText(word, text.selectionStart, text.selectionEnd, "end");
      text.focus();
      paint();
    },
  };
}

/** Whether SQL can have this name without quotes. @param {string} name */
export const isBare = (name) => /^[a-z_][a-z\d_]*$/.test(name) && !KEYWORDS.includes(name);
