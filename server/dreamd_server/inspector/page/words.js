// Figures, times and stored text, as the page words them.

import { h } from "./dom.js";

const EXACT = new Intl.NumberFormat("en");
const BRIEF = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const DOLLARS = new Intl.NumberFormat("en", { style: "currency", currency: "USD" });
const CENTS = new Intl.NumberFormat("en", { style: "currency", currency: "USD", maximumSignificantDigits: 2 });
const TIME = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "medium" });
const UNITS = /** @type {const} */ ([
  ["d", 86_400],
  ["h", 3_600],
  ["min", 60],
]);

export const exact = (/** @type {number} */ figure) => EXACT.format(figure);
export const brief = (/** @type {number} */ figure) => BRIEF.format(figure);
export const dollars = (/** @type {number} */ amount) => (amount && amount < 0.01 ? CENTS : DOLLARS).format(amount);
export const percent = (/** @type {number} */ share) =>
  share > 0 && share < 0.005 ? "<1%" : `${Math.round(share * 100)}%`;
export const time = (/** @type {number} */ seconds) => TIME.format(seconds * 1000);

/** @param {number} figure @param {string} noun */
export function counted(figure, noun) {
  return `${exact(figure)} ${noun}${figure === 1 ? "" : "s"}`;
}

/** @param {number} seconds since 1970 */
export function ago(seconds) {
  const age = Date.now() / 1000 - seconds;
  const unit = UNITS.find(([, length]) => age >= length);
  return h("time", { title: time(seconds) }, unit ? `${Math.floor(age / unit[1])} ${unit[0]} ago` : "just now");
}

/** @param {string} text */
export function literally(text) {
  return text.replace(/[$()*+./?[\\\]^{|}]/g, "\\$&");
}

/**
 * The text, with the query marked in it, or else the query's words.
 * @param {string} text
 * @param {string} query
 */
export function marked(text, query) {
  if (!query) return [text];
  const words = text.toLowerCase().includes(query.toLowerCase()) ? [] : (query.match(/[\p{L}\p{N}_]{3,}/gu) ?? []);
  const pattern = new RegExp(`(${[query, ...words].map(literally).join("|")})`, "iu");
  return text.split(pattern).map((piece, at) => (at % 2 ? h("mark", {}, piece) : piece));
}
