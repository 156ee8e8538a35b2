// The first view: all sessions, what they saved, and search across them.

import { ask } from "./api.js";
import { form, h, Region, table } from "./dom.js";
import { current, go, href, link, step } from "./route.js";
import { savedCost, savedTokens, savingsPanel } from "./savings.js";
import { ago, brief, counted, exact, marked } from "./words.js";

/** @import { Answers, Labels, Session } from "./answers.js" */
/** @import { View } from "./main.js" */

const REFRESH_MILLISECONDS = 15_000; // each one scans the store
const REFRESHES_TO_A_SUM = 4;

/** @returns {View} */
export function storeView() {
  const [savings, filter, hits, sessions] = [
    new Region("savings"),
    new Region("chips"),
    new Region(""),
    new Region("sessions"),
  ];
  const search = form(
    { type: "search", "aria-label": "Search all sessions", placeholder: "Words that were said, or a session's id" },
    "Search",
    (query) => {
      go({ query });
    },
  );
  const labelField = { "aria-label": "Label", placeholder: "label=value", pattern: "[^=]+=.+", required: true };
  const label = form(labelField, "Filter", (text) => {
    const [key = "", ...value] = text.split("=");
    go({ labels: JSON.stringify({ ...chosenLabels(), [key]: value.join("=") }), page: "" });
    label.element.reset();
  });
  const element = h(
    "div",
    "stack",
    h("h1", { tabindex: -1 }, "Sessions"),
    h("div", "finders", search.element, label.element),
    filter.element,
    hits.element,
    h("section", "card", h("h2", {}, "What did it save?"), savings.element),
    sessions.element,
  );
  const opened = Date.now();

  return {
    element,
    async update({ query, labels, page }, outages) {
      const age = Math.floor((Date.now() - opened) / REFRESH_MILLISECONDS);
      search.show(query);
      const shown = [
        filter.show([labels], filterChips),
        hits.show(
          [query, labels, outages],
          async () => query && hitList(await ask("search", { query, labels }), query),
        ),
        sessions.show([labels, page, age, outages], async () => sessionTable(await ask("sessions", { labels, page }))),
      ];
      await Promise.all(shown);
      // Last, and more seldom: it reads every call in the store.
      await savings.show([labels, Math.floor(age / REFRESHES_TO_A_SUM), outages], async () =>
        savingsPanel(await ask("savings", { labels })),
      );
    },
  };
}

/** @param {Labels} labels @param {Labels} beside those that the links keep */
export function labelChips(labels, beside = {}) {
  return Object.entries(labels)
    .sort()
    .map(([key, value]) =>
      h(
        "a",
        {
          class: "chip",
          title: `${key}=${value}`,
          href: href({ labels: JSON.stringify({ ...beside, [key]: value }) }),
        },
        `${key}=${value}`,
      ),
    );
}

/** @returns {Labels} */
function chosenLabels() {
  /** @type {unknown} */
  let labels;
  try {
    labels = JSON.parse(current().labels);
  } catch {
    return {};
  }
  return /** @type {Labels | null} */ (labels) ?? {};
}

function filterChips() {
  const labels = Object.entries(chosenLabels());
  return labels.map(([key, value]) => {
    const others = labels.filter(([other]) => other !== key);
    const changes = { labels: others.length ? JSON.stringify(Object.fromEntries(others)) : "", page: "" };
    return link(
      changes,
      { class: "chip chosen", "aria-label": `Remove the filter ${key}=${value}` },
      `${key}=${value} ×`,
    );
  });
}

/** @param {Answers["sessions"]} page */
function sessionTable({ sessions, next_page: next }) {
  const { labels, page } = current();
  if (!sessions.length) return h("p", "card muted", labels ? "No session has these labels." : "No sessions yet.");
  const rows = sessions.map((session) => [
    h("div", "chips", sessionLink(session.session_id), heldUp(session), labelChips(session.labels, chosenLabels())),
    exact(session.last_sequence),
    brief(session.usage.history_tokens),
    brief(session.usage.context_tokens),
    savedTokens(session.totals),
    savedCost(session.totals),
    ago(session.update_time),
  ]);
  const headings = ["Session", ">Messages", ">History", ">Context", ">Input tokens", ">Cost", ">Changed"];
  return [
    h("div", "card", table(headings, rows)),
    (page || next) && h("div", "bar", step(!!page && { page: "" }, "Newest"), step(!!next && { page: next }, "Older")),
  ];
}

/** @param {Session} session */
function heldUp(session) {
  return session.last_error && h("span", "badge sight-none", "Held up");
}

/** @param {string} session */
function sessionLink(session) {
  return h("a", { class: "name", href: href({ session }) }, session);
}

/** @param {Answers["search"]} found @param {string} query */
function hitList({ hits, named_session: named, searched_sessions: searched, is_partial: isPartial }, query) {
  const items = hits.map((hit) =>
    h(
      "a",
      { class: "hit", href: href({ session: hit.session_id, message: hit.sequence, branch: hit.branch, query }) },
      h(
        "span",
        "bar",
        h("span", "name", hit.session_id),
        h("span", "muted", `#${hit.sequence} ${hit.role}`, !!hit.create_time && [" · ", ago(hit.create_time)]),
        !hit.exact && h("span", "badge", "Not exact"),
      ),
      h("span", "snippet", marked(hit.snippet, query)),
    ),
  );
  return h(
    "section",
    "card",
    h("h2", {}, hits.length ? "Matching messages" : "No message matches"),
    named && h("p", {}, "A session has that id: ", sessionLink(named)),
    isPartial &&
      h("p", "notice", `The search covered only ${counted(searched, "session")}. Filter by a label to reach others.`),
    h("div", "hits", items),
  );
}
