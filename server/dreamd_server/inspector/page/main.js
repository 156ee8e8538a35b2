// Shows the view that the URL names, and keeps it up to date.

import { ask, keepToken, Locked } from "./api.js";
import { fill, form, h, problem } from "./dom.js";
import { current, href, renewLinks } from "./route.js";
import { sessionView } from "./session_view.js";
import { storeView } from "./store_view.js";

/**
 * @typedef {object} View
 * @property {HTMLElement} element
 * @property {(route: import("./route.js").Route, outages: number) => Promise<void>} update
 *   Loads what has changed. `outages` counts up after a failure, so that what failed is loaded again.
 */

const POLL_MILLISECONDS = 1_500;

const [source, trouble, main] = [h("span", "source muted"), h("div", "trouble"), h("main")];
/** @type {{session: string, view: View, hasLoaded: boolean} | undefined} */
let shown;
let outages = 0;

async function update() {
  takeToken();
  const route = current();
  if (shown?.session !== route.session) {
    const isFirst = !shown;
    shown = {
      session: route.session,
      view: route.session ? sessionView(route.session) : storeView(),
      hasLoaded: false,
    };
    document.title = route.session ? `${route.session} · dreamd` : "dreamd";
    fill(main, shown.view.element);
    if (!isFirst) main.querySelector("h1")?.focus();
  }
  const updated = shown;
  renewLinks(main);
  try {
    // Asking for the title each time shows whether the server is still there, and still takes the token.
    const [{ title }] = await Promise.all([ask("about"), updated.view.update(route, outages)]);
    if (source.textContent !== title) source.textContent = title;
    if (updated !== shown) return;
    updated.hasLoaded = true;
    main.hidden = false;
    fill(trouble, null);
  } catch (error) {
    if (updated !== shown) return;
    outages += 1;
    main.hidden = !updated.hasLoaded || error instanceof Locked;
    const told = error instanceof Locked ? lock() : problem(error);
    if (told.textContent !== trouble.textContent) fill(trouble, told);
  }
}

/** Takes the token out of the address bar, and so out of links that are copied from there. */
function takeToken() {
  const token = new URLSearchParams(location.hash.slice(1)).get("token");
  if (!token) return;
  keepToken(token);
  history.replaceState(null, "", href(current()));
}

function lock() {
  const { element } = form(
    { type: "password", "aria-label": "The link or its token", required: true },
    "Open",
    (link) => {
      keepToken(link.split("token=").at(-1) ?? "");
      void update();
    },
  );
  const advice = "Open the link that `dreamd ui` printed, or paste it here. Its token changes at each start.";
  return h("section", "card", h("h1", {}, "This page needs its token"), h("p", {}, advice), element);
}

async function poll() {
  if (!document.hidden || !shown) await update();
  setTimeout(() => void poll(), POLL_MILLISECONDS);
}

const brand = h(
  "a",
  { class: "brand", href: "#" },
  h("img", { src: "icon.svg", alt: "", width: 18, height: 18 }),
  "dreamd",
);
document.body.append(h("header", {}, h("div", "bar", brand, h("a", { href: "#" }, "Sessions"), source)), trouble, main);
addEventListener("hashchange", () => void update());
addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.target instanceof HTMLInputElement) return;
  event.preventDefault();
  main.querySelector("input")?.focus();
});
void poll();
