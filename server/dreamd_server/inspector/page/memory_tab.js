// A checkpoint's memory, and what that checkpoint changed in it.

import { h } from "./dom.js";
import { citing, messageLink } from "./messages.js";
import { choice, step } from "./route.js";
import { counted, exact } from "./words.js";

/** @import { Answers, Change } from "./answers.js" */
/** @import { Moment } from "./messages.js" */
/** @import { Route } from "./route.js" */

const TAGS = /** @type {const} */ ({ kept: "div", added: "ins", dropped: "del" });
const SECTION_TAG = /^<\/?[a-z_]+>$/;

/**
 * @param {Moment} moment
 * @param {Route} route
 * @param {Answers["checkpoint"]} answer
 * @param {number | undefined} used the checkpoint of the chosen call
 */
export function memoryTab(moment, route, { checkpoint, last_number: last, lines }, used) {
  const { number, first_sequence: start, last_sequence: end } = checkpoint;
  const count = (/** @type {Change} */ wanted) => lines.filter(([change]) => change === wanted).length;
  const write = citing(moment, route.query);
  const showsChanges = route.lines === "changes";
  const shown = (showsChanges ? changes(lines) : lines.filter(([change]) => change !== "dropped")).map(
    ([change, text]) =>
      h(number > 1 || showsChanges ? TAGS[change] : "div", SECTION_TAG.test(text) ? "tag" : {}, write(text || " ")),
  );
  return [
    h(
      "div",
      "bar",
      h("h3", {}, `Checkpoint ${exact(number)} of ${exact(last)}`),
      step(number > 1 && { checkpoint: number - 1 }, "Earlier"),
      step(number < last && { checkpoint: number + 1 }, "Later"),
      h("span", "grow"),
      choice("Lines", [
        ["Whole", { lines: "" }, !showsChanges],
        ["Changes", { lines: "changes" }, showsChanges],
      ]),
    ),
    h(
      "p",
      "footnote",
      ["It compacted ", messageLink(moment, start, "", `#${start}`), " to ", messageLink(moment, end, "", `#${end}`)],
      ` (${counted(checkpoint.source_tokens, "token")}), added ${counted(count("added"), "line")} and dropped ${exact(count("dropped"))}. `,
      `The memory then had ${counted(checkpoint.memory_tokens, "token")}.`,
      checkpoint.summarizer !== "builtin" && ` Its notes are by ${checkpoint.summarizer}.`,
    ),
    used !== undefined &&
      used !== number &&
      h("p", "notice", `Call ${moment.call} used ${used ? `checkpoint ${used}` : "no checkpoint"}.`),
    checkpoint.error && h("p", "notice", checkpoint.error),
    h("div", "text lines", shown),
  ];
}

/**
 * The lines that changed, each under the tag of its section and the first line of its passage, which has the #N.
 * @param {[Change, string][]} lines
 */
function changes(lines) {
  const wanted = new Set();
  let [section, passage] = [0, 0];
  for (const [at, [change, text]] of lines.entries()) {
    if (SECTION_TAG.test(text)) section = at;
    if (!text.startsWith(" ")) passage = at;
    if (change !== "kept") wanted.add(section).add(passage).add(at);
  }
  return lines.filter((_, at) => wanted.has(at));
}
