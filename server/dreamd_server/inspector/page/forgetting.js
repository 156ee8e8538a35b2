// "Why did it forget that?": search hits and single messages, each with whether the model could see it.

import { h } from "./dom.js";
import { citing, contextRow, messageBody, messageLink } from "./messages.js";
import { placeBadge, PLACES } from "./places.js";
import { link } from "./route.js";
import { counted, exact, literally, marked, time } from "./words.js";

/** @import { Answers } from "./answers.js" */
/** @import { Moment } from "./messages.js" */
/** @import { Route } from "./route.js" */

const MOST_LINES = 6;
const CHARS_AROUND = 60;

/** @param {Moment} moment */
function when({ call }) {
  return call ? `at call ${call}` : "now";
}

/** @param {Moment} moment @param {Answers["hits"]} found @param {string} query */
export function hitList(moment, { hits }, query) {
  if (!hits.length)
    return h("p", "muted", "No message on any branch matches. It had other words, or dreamd never got it.");
  const items = hits.map((hit) =>
    messageLink(
      { ...moment, branch: hit.branch },
      hit.sequence,
      "hit",
      h(
        "span",
        "bar",
        h("strong", {}, `#${hit.sequence}`),
        h("span", "grow muted", hit.role, !hit.exact && " · not exact"),
        placeBadge(hit.place),
      ),
      h("span", "snippet", marked(hit.snippet, query)),
    ),
  );
  return [h("p", "footnote", `Best matches, and what the model has of each ${when(moment)}.`), h("div", "hits", items)];
}

/** @param {Moment} moment @param {Route} route @param {Answers["message"]} message */
export function messagePanel(moment, { query, branch }, message) {
  const { sequence, checkpoint, stand_in: standIn } = message;
  const { sight, name, reason, advice } = PLACES[message.place];
  const about = [
    message.role,
    counted(message.tokens, "token"),
    message.pin && `pin ${message.pin}`,
    branch && `branch ${branch}`,
    message.create_time && time(message.create_time),
  ];
  const named = { session: moment.session, message: sequence, branch };
  const inLog =
    branch === moment.branch &&
    link({ tab: "log", from: Math.max(sequence - 5, 1) }, { class: "button" }, "Show in the log");
  return [
    h(
      "div",
      "bar",
      h("h3", "grow", `Message #${sequence}`),
      link({ message: 0, branch: 0 }, { class: "button" }, query ? "Back to matches" : "Close"),
    ),
    h("p", "footnote", about.filter(Boolean).join(" · ")),
    h(
      "div",
      `verdict sight-${sight}`,
      h("strong", {}, `${name} ${when(moment)}`),
      h(
        "p",
        {},
        reason,
        checkpoint > 0 && [
          " See what ",
          link({ tab: "memory", checkpoint, lines: "changes" }, {}, `checkpoint ${checkpoint}`),
          " changed.",
        ],
      ),
      advice && h("p", "footnote", advice),
    ),
    ...(message.memory === null ? [] : keptLines(moment, message.memory, sequence, query)),
    standIn && h("div", "rows", h("h4", {}, "What the context has"), contextRow(moment, standIn)),
    h("h4", {}, "As it was said"),
    ...messageBody(message.body, named, (text) => marked(text, query), inLog),
  ];
}

/**
 * The memory's passages that cite the message, and its other lines that have the query.
 * @param {Moment} moment @param {string} memory @param {number} sequence @param {string} query
 */
function keptLines(moment, memory, sequence, query) {
  const passages = memory.split(/\n(?! )/); // a passage's later lines are indented
  const cites = new RegExp(`#${sequence}\\b`);
  const own = passages.filter((passage) => cites.test(passage));
  const says = new RegExp(`.{0,${CHARS_AROUND}}${literally(query)}.{0,${CHARS_AROUND}}`, "iu");
  const elsewhere = (query ? passages : []).flatMap((passage) => {
    const match = cites.test(passage) ? null : says.exec(passage);
    return match ? `${match.index ? `${/^#\d+ /.exec(passage)?.[0] ?? ""}…` : ""}${match[0]}` : [];
  });
  const write = citing(moment, query);
  const list = (/** @type {string[]} */ lines) => [
    h(
      "div",
      "text lines",
      lines.slice(0, MOST_LINES).map((line) => h("div", {}, write(line))),
    ),
    lines.length > MOST_LINES && h("p", "footnote", `And ${exact(lines.length - MOST_LINES)} more.`),
  ];
  return [
    h("h4", {}, "What the memory kept"),
    ...(own.length ? list(own) : [h("p", "absent", `No line of the memory cites #${sequence}.`)]),
    query && !says.test(memory) && h("p", "absent", `The memory does not have “${query}”.`),
    ...(elsewhere.length ? [h("h4", {}, `Where else it has “${query}”`), ...list(elsewhere)] : []),
  ];
}
