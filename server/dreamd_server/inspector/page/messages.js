// A message's text. Long text comes a piece at a time, and media only as part of the JSON, when that is asked for.

import { ask } from "./api.js";
import { button, fill, h, Region } from "./dom.js";
import { current, go, link } from "./route.js";
import { counted, exact, marked } from "./words.js";

/** @import { Body, ContextRow, Piece, Row } from "./answers.js" */
/** @import { Question } from "./api.js" */
/** @import { Children } from "./dom.js" */
/** @typedef {{session: string, call: number, branch: number}} Moment A context: a call's, or today's for call 0. */
/** @typedef {(text: string) => import("./dom.js").Child[]} Writer */

const JSON_BLOCK = -1;
const CITATION = /((?<![\w&/#])#[1-9]\d{0,8}\b)/;

/**
 * Opens a message beside the context. The link names the call, so that it shows the same to whoever gets it.
 * @param {Moment} moment
 * @param {number} message
 * @param {string} className
 * @param {Children[]} children
 */
export function messageLink({ call, branch }, message, className, ...children) {
  return link({ message, branch, call }, { class: className }, ...children);
}

/** Writes text that dreamd made, with a link for each #N. @param {Moment} moment @param {string} query @returns {Writer} */
export function citing(moment, query) {
  return (text) =>
    text
      .split(CITATION)
      .flatMap((piece, at) =>
        at % 2 ? messageLink(moment, Number(piece.slice(1)), "citation", piece) : marked(piece, query),
      );
}

/** @param {Row} row @param {Children} badge */
export function rowCells(row, badge) {
  return [
    h("span", "sequence", row.sequence ? `#${row.sequence}` : ""),
    h("span", row.sequence && row.role === "user" ? "role user" : "role", row.role),
    h("span", "preview", row.preview),
    h("span", {}, badge),
    h("span", { class: "tokens", title: "Tokens" }, exact(row.tokens)),
  ];
}

/** A message of a context, which opens to show its text as it was sent. @param {Moment} moment @param {ContextRow} row */
export function contextRow(moment, row) {
  const badge =
    (row.is_shortened && h("span", "badge sight-some", "Shortened")) || (row.is_filler && h("span", "badge", "Filler"));
  const inside = new Region("opened");
  const element = h("details", {}, h("summary", "row", rowCells(row, badge)), inside.element);
  element.addEventListener("toggle", () => {
    if (!element.open) return;
    go({ call: moment.call }, "replace"); // so that the next call does not take away what is being read
    const { query } = current();
    const named = { session: moment.session, call: moment.call, position: row.position };
    const write = row.sequence ? (/** @type {string} */ text) => marked(text, query) : citing(moment, query);
    const original = row.is_shortened && messageLink(moment, row.sequence, "button", "Whole message");
    void inside.show([query], async () => messageBody(await ask("body", { ...named, query }), named, write, original));
  });
  return element;
}

/**
 * @param {Body} body
 * @param {Question} named how to ask for more of it
 * @param {Writer} write
 * @param {Children} actions
 */
export function messageBody({ blocks, more_blocks: more }, named, write, actions) {
  const json = h("div", { tabindex: -1 });
  const showJson = button("JSON", async (pressed) => {
    fill(
      json,
      block(await ask("piece", { ...named, block: JSON_BLOCK }), { ...named, block: JSON_BLOCK }, (text) => [text]),
    );
    pressed.remove();
    json.focus({ preventScroll: true });
  });
  return [
    ...blocks.map((piece, number) => block(piece, { ...named, block: number }, write)),
    more > 0 && h("p", "muted", `The JSON has ${counted(more, "more block")}.`),
    json,
    h("div", "bar", showJson, actions),
  ];
}

/** @param {Piece} first @param {Question} named @param {Writer} write */
function block(first, named, write) {
  const text = h("div", { class: "text", tabindex: -1 }, write(first.text));
  const [before, after] = [h("div"), h("div")];
  const offer = (/** @type {number} */ start, /** @type {number} */ end) => {
    fill(before, start > 0 && button(`Show from the start (${counted(start, "character")} before)`, () => load(0)));
    fill(
      after,
      end < first.length &&
        button(`Show more (${counted(first.length - end, "character")} left)`, () => load(end, start)),
    );
  };
  const load = async (/** @type {number} */ from, start = 0) => {
    const piece = await ask("piece", { ...named, start: from });
    fill(text, [...(from ? text.childNodes : []), ...write(piece.text)]);
    text.focus({ preventScroll: true });
    offer(start, piece.end);
  };
  offer(first.start, first.end);
  return h("div", "block", first.title && h("h4", {}, first.title), before, first.length > 0 && text, after);
}
