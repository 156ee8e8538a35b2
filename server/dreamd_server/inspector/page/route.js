// What the page shows is all in the URL's fragment, which the browser sends to nobody.

import { h } from "./dom.js";

/** @typedef {ReturnType<typeof current>} Route */

export function current() {
  const fields = new URLSearchParams(location.hash.slice(1));
  const text = (/** @type {string} */ name) => fields.get(name) ?? "";
  const number = (/** @type {string} */ name) => (/^\d{1,9}$/.test(text(name)) ? Number(text(name)) : 0);
  return {
    session: text("session"),
    query: text("query"),
    labels: text("labels"), // a JSON object
    page: text("page"),
    call: number("call"), // 0 follows the latest
    now: number("now"), // 1 for the context as it is now, in place of a call's
    tab: text("tab"),
    message: number("message"),
    branch: number("branch"), // of that message
    checkpoint: number("checkpoint"),
    lines: text("lines"), // of the memory
    from: number("from"), // the log's first row
    first: number("first"), // the chart's first call
    last: number("last"),
    scale: text("scale"),
  };
}

/** @param {Partial<Route>} route */
export function href(route) {
  const set = Object.entries(route).filter(([, value]) => value);
  return `#${new URLSearchParams(set.map(([name, value]) => [name, String(value)]))}`;
}

/**
 * @param {Partial<Route>} changes
 * @param {"assign" | "replace"} how the latter adds nothing to the browser's history
 */
export function go(changes, how = "assign") {
  location[how](href({ ...current(), ...changes }));
}

/** @type {WeakMap<Element, Partial<Route>>} */
const changesOf = new WeakMap();

/**
 * A link that changes some of the route, and keeps the rest.
 * @param {Partial<Route>} changes
 * @param {import("./dom.js").Attributes} attributes
 * @param {import("./dom.js").Children[]} children
 */
export function link(changes, attributes, ...children) {
  const element = h("a", { ...attributes, href: href({ ...current(), ...changes }) }, ...children);
  changesOf.set(element, changes);
  return element;
}

/** Such links outlast the route that they were made under. @param {ParentNode} within */
export function renewLinks(within) {
  const route = current();
  for (const element of within.querySelectorAll("a")) {
    const changes = changesOf.get(element);
    if (changes) element.href = href({ ...route, ...changes });
  }
}

/**
 * A link that is only text while it leads nowhere.
 * @param {Partial<Route> | false} changes
 * @param {string} label
 */
export function step(changes, label) {
  const attributes = { class: "button", "data-key": label };
  return changes
    ? link(changes, attributes, label)
    : h("span", { ...attributes, "aria-disabled": true, tabindex: -1 }, label);
}

/**
 * Links of which one is chosen.
 * @param {string} name
 * @param {[label: string, changes: Partial<Route>, isChosen: boolean][]} options
 * @param {string} className
 */
export function choice(name, options, className = "choice") {
  const links = options.map(([label, changes, isChosen]) =>
    link(changes, { "aria-current": isChosen, "data-key": label }, label),
  );
  return h("nav", { class: className, "aria-label": name }, links);
}
