// One context: its bill, and its messages by part.

import { ask } from "./api.js";
import { button, h } from "./dom.js";
import { contextRow } from "./messages.js";
import { link } from "./route.js";
import { savedCost, savedTokens, sentMark } from "./savings.js";
import { counted, exact, percent, time } from "./words.js";

/** @import { Answers, Call, Part } from "./answers.js" */
/** @import { Moment } from "./messages.js" */

const PARTS = { pinned: "Pinned", carried: "Carried", memory: "Memory", recent: "Recent messages" };
const BREAKS = {
  dreamd: "The cache broke: dreamd changed the context.",
  caller: "The cache broke: the caller changed the history, the system prompt or the tools.",
  time: "The cache had expired.",
};

/** @param {Answers["context"]} context */
export function callSummary({ call, totals, usage, parts, is_exact: isExact }) {
  const shares = parts.map((part) => {
    const share = h("span", `part-${part.name}`);
    share.style.flexGrow = String(part.tokens);
    return share;
  });
  const bill = call?.bill && [
    call.bill.model && `${call.bill.model}: `,
    `${sentMark(totals)}${exact(totals.sent.input_tokens)} input tokens with tools and prompt, `,
    `${sentMark(totals)}${percent(totals.sent.cache_hit_rate)} from the cache. Against the same call without dreamd: `,
    savedTokens(totals),
    ...(totals.priced_calls ? [", ", savedCost(totals)].flat() : []),
    ". ",
    call.cache_break && BREAKS[call.cache_break],
  ];
  return [
    h(
      "p",
      "bar",
      h(
        "span",
        "grow",
        h("strong", {}, counted(usage.context_tokens, "token")),
        ` for a history of ${exact(usage.history_tokens)}`,
      ),
      h("span", "muted", call ? time(call.create_time) : "As it is now"),
    ),
    h("div", { class: "shares", "aria-hidden": true }, shares),
    h(
      "ul",
      "legend",
      parts.map((part) =>
        h("li", {}, h("span", `swatch part-${part.name}`), `${PARTS[part.name]} ${exact(part.tokens)}`),
      ),
    ),
    call && h("p", "footnote", bill ?? "No model is known to have answered this call."),
    !!call?.branch && h("p", "notice", `This call was made on branch ${call.branch}, which has since been set aside.`),
    !isExact && h("p", "notice", "This is not exactly what was sent: its memory or a message has been changed since."),
  ];
}

/** @param {Moment} moment @param {Answers["context"]} context */
export function contextTab(moment, { call, parts }) {
  if (!parts.length) return h("p", "muted", "The context is empty.");
  const sections = parts.map((part) =>
    h(
      "section",
      "part",
      h(
        "h3",
        "bar",
        h("span", `swatch part-${part.name}`),
        PARTS[part.name],
        h(
          "span",
          "grow muted",
          part.name === "memory" ? coverage(call) : part.name !== "carried" && exact(part.messages),
        ),
        h("span", "muted", counted(part.tokens, "token")),
      ),
      part.name === "memory" && leftOut(call),
      rows(moment, part),
    ),
  );
  return [...sections, h("p", "footnote", "dreamd does not store tools, or the system prompt of a proxied call.")];
}

/** @param {Call | null} call */
function coverage(call) {
  if (!call?.checkpoint) return null;
  return [
    `of #1 to #${call.memory_last_sequence}, from `,
    link({ tab: "memory", checkpoint: call.checkpoint }, {}, `checkpoint ${call.checkpoint}`),
  ];
}

/** @param {Call | null} call */
function leftOut(call) {
  if (!call || call.tail_first_sequence <= call.memory_last_sequence + 1) return null;
  return h(
    "p",
    "notice",
    `#${call.memory_last_sequence + 1} to #${call.tail_first_sequence - 1} are left out, and not in the memory.`,
  );
}

/** @param {Moment} moment @param {Part} part @returns {HTMLElement} */
function rows(moment, part) {
  const position = part.rows[0]?.position ?? part.first;
  const earlier =
    position > part.first &&
    button(`Show earlier messages (${exact(position - part.first)})`, async (pressed) => {
      const { parts } = await ask("context", { session: moment.session, call: moment.call, position });
      const added = parts.filter((each) => each.first === part.first).map((each) => rows(moment, each));
      pressed.replaceWith(...added);
      added[0]?.querySelector("summary")?.focus();
    });
  return h(
    "div",
    "rows",
    earlier,
    part.rows.map((row) => contextRow(moment, row)),
  );
}
