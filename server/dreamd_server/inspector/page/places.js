// The words for where a message stands in a context. The sidecar decides which place it has.

import { h } from "./dom.js";

/** @import { Place } from "./answers.js" */

/** @type {Record<Place, {sight: "all" | "some" | "none", name: string, reason: string, advice?: string}>} */
export const PLACES = {
  verbatim: { sight: "all", name: "Seen whole", reason: "The message itself is in the context." },
  shortened: {
    sight: "some",
    name: "Shortened",
    reason: "The context has a changed copy: cut to fit a limit, or given the earlier output that it refers to.",
    advice: "A larger max_context_tokens cuts less.",
  },
  carried: {
    sight: "some",
    name: "Carried",
    reason:
      "Its instructions or paste are in the carried message. Of any rest, the model has only what the memory kept.",
  },
  memory: {
    sight: "some",
    name: "Memory only",
    reason: "It was compacted, so the model has only what the memory kept of it.",
    advice: "Give the agent the recall tool, pin what must hold, or raise memory_tokens or keep_tasks.",
  },
  left_out: {
    sight: "none",
    name: "Left out",
    reason: "It gave way to the budget, or to the provider's own summary, and the memory does not reach it.",
    advice: "Raise max_context_tokens, and see whether compaction is held up.",
  },
  replaced_pin: {
    sight: "none",
    name: "Replaced pin",
    reason: "It is a pin that had been replaced or removed. Pins never go into the memory.",
  },
  dropped: {
    sight: "none",
    name: "Dropped",
    reason: "The provider would have refused it, as it does an empty reply or stale thinking.",
  },
  other_branch: {
    sight: "none",
    name: "Other branch",
    reason: "A rewind, an edit or a changed system prompt put it on another branch than this context.",
  },
  not_yet_said: { sight: "none", name: "Not yet said", reason: "It came after this call." },
};

/** @param {Place} place */
export function placeBadge(place) {
  return h("span", `badge sight-${PLACES[place].sight}`, PLACES[place].name);
}
