// The frame around the pages: signing in, the tabs and the theme.

import { ApiError, get, token } from "./api.js";
import { corrections } from "./corrections.js";
import { fill, h } from "./dom.js";
import { explore } from "./explore.js";
import { health } from "./health.js";
import { pageName } from "./route.js";
import { sessions } from "./sessions.js";
import { sql } from "./sql.js";
import { button, empty, field, problem } from "./widgets.js";

/** @type {{ name: string, title: string, open: (context: Context) => Page | Promise<Page>, isForTenants: boolean }[]} */
const PAGES = [
  { name: "explore", title: "Explore", open: explore, isForTenants: true },
  { name: "corrections", title: "Corrections", open: corrections, isForTenants: false },
  { name: "sessions", title: "Sessions", open: sessions, isForTenants: true },
  { name: "sql", title: "SQL", open: sql, isForTenants: true },
  { name: "health", title: "Health", open: health, isForTenants: false },
];
const THEME = "trueup-theme";

const [top, main] = [h("header.top"), h("main", { tabindex: -1 })];
const darkness = matchMedia("(prefers-color-scheme: dark)");
/** Where each page was left, so that its tab leads back there. @type {Map<string, string>} */
const places = new Map();
/** @type {{ name: string, leave: AbortController, page?: Page } | undefined} */
let current;

const theme = () => localStorage.getItem(THEME) ?? (darkness.matches ? "dark" : "light");

function switchTheme() {
  localStorage.setItem(THEME, theme() === "dark" ? "light" : "dark");
  applyTheme();
}

function applyTheme() {
  document.documentElement.dataset.theme = theme();
  for (const chart of document.querySelectorAll(".chart")) chart.dispatchEvent(new Event("themed"));
}

/** @param {Identity} [me] @param {string} [zone] */
function showTop(me, zone) {
  const tab = (/** @type {(typeof PAGES)[0]} */ { name, title }) => {
    const onclick = (/** @type {MouseEvent} */ event) => {
      if (event.currentTarget instanceof HTMLAnchorElement) event.currentTarget.href = places.get(name) ?? `#/${name}`;
    };
    return h(
      "a",
      { href: `#/${name}`, "data-key": name, "aria-current": name === current?.name && "page", onclick },
      title,
    );
  };
  const signOut = () => {
    token.set(null);
    location.replace(location.pathname);
  };
  const tenant = me?.tenant && h("span.badge", {}, `${me.tenant.column} ${me.tenant.value}`);
  fill(
    top,
    button("Skip to the page", () => main.focus(), "quiet"),
    h("span.brand", {}, h("img", { src: "ui/icon.svg", alt: "" }), "trueup"),
    me && h("nav", { "aria-label": "Pages" }, PAGES.filter((page) => page.isForTenants || !me.tenant).map(tab)),
    h(
      "div.tools",
      {},
      zone && h("span.muted.zone", { title: "Days and times are in this zone" }, zone),
      me && !me.open && [h("bdi.muted", {}, me.name), tenant, button("Sign out", signOut, "quiet")],
      h("button.quiet.theme", {
        "aria-label": "Switch between light and dark",
        title: "Light or dark",
        onclick: switchTheme,
      }),
    ),
  );
}

function showSignIn() {
  if (main.querySelector(".sign-in")) return;
  const wasRefused = token.get() !== null;
  token.set(null);
  current?.leave.abort();
  current = undefined;
  // A header takes no other characters.
  const secret = h("input", { type: "password", required: true, autocomplete: "off", pattern: "\\s*[!-~]+\\s*" });
  const onsubmit = (/** @type {Event} */ event) => {
    event.preventDefault();
    token.set(secret.value.trim());
    route();
  };
  const advice = h("p.muted", {}, "This server needs a token. It is kept in this tab until you close it.");
  const refusal = wasRefused && problem("The server does not accept that token. It may have been revoked.");
  const submit = h("button.primary", {}, "Sign in");
  showTop();
  fill(
    main,
    h("form.card.sign-in", { onsubmit }, h("h1", {}, "Sign in"), advice, refusal, field("Token", secret), submit),
  );
  secret.focus();
}

/** @param {(typeof PAGES)[0]} wanted @param {AbortSignal} signal @returns {Promise<Page>} */
async function openPage(wanted, signal) {
  /** @type {[Identity, Pipeline]} */
  const [me, pipeline] = await Promise.all([get("v1/whoami", signal), get("v1/pipeline", signal)]);
  showTop(me, pipeline.timezone);
  const refuse = (/** @type {string} */ why) => ({
    element: empty(`${wanted.title} is not open to this token`, why),
    update() {},
  });
  if (!me.roles.some((role) => role === "read" || role === "admin")) return refuse("It needs the read role.");
  if (me.tenant && !wanted.isForTenants) return refuse(`The token reads only the rows of one ${me.tenant.column}.`);
  return wanted.open({ me, pipeline, signal });
}

async function route() {
  const wanted = PAGES.find((page) => page.name === pageName());
  if (!wanted) return location.replace(`#/${PAGES[0].name}`);
  places.set(wanted.name, location.hash);
  if (current?.name === wanted.name) return current.page?.update();
  current?.leave.abort();
  const opening = (current = { name: wanted.name, leave: new AbortController() });
  const { signal } = opening.leave;
  document.title = `${wanted.title} · trueup`;
  fill(main, h("div.skeleton", { role: "status", "aria-label": "Loading" }));
  try {
    const page = await openPage(wanted, signal);
    if (signal.aborted) return;
    current.page = page;
    fill(main, h("h1.unseen", {}, wanted.title), page.element);
    page.update();
  } catch (error) {
    if (signal.aborted) return;
    current = undefined;
    const mayChangeToken = error instanceof ApiError && error.status === 403 && token.get() !== null;
    const another = () => (token.set(null), showSignIn());
    fill(main, problem(error, mayChangeToken ? button("Use another token", another) : button("Try again", route)));
  }
}

addEventListener("hashchange", route);
addEventListener("unauthenticated", showSignIn);
darkness.addEventListener("change", applyTheme);
applyTheme();
showTop();
document.body.append(top, main);
route();
