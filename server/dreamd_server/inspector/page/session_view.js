// One session: its savings, its chart, and all that belongs to the call that is chosen there.

import { ask } from "./api.js";
import { Chart } from "./chart.js";
import { callSummary, contextTab } from "./context_tab.js";
import { form, h, Region } from "./dom.js";
import { hitList, messagePanel } from "./forgetting.js";
import { logTab } from "./log_tab.js";
import { memoryTab } from "./memory_tab.js";
import { choice, go, step } from "./route.js";
import { savingsPanel } from "./savings.js";
import { labelChips } from "./store_view.js";
import { ago, counted, exact } from "./words.js";

/** @import { Answers, Session } from "./answers.js" */
/** @import { View } from "./main.js" */
/** @import { Route } from "./route.js" */

const ZOOM = 4;
const FEWEST_CALLS_SHOWN = 20;

/** @param {string} id @returns {View} */
export function sessionView(id) {
  const [about, savings, zoom, plot] = [new Region("chips"), new Region("savings"), new Region("bar"), new Region("")];
  const [steps, summary, tabs, tab] = [
    new Region("bar grow"),
    new Region("summary"),
    new Region(""),
    new Region("tab"),
  ];
  const finding = new Region("finding");
  const chart = new Chart((call) => {
    go({ call, now: 0, checkpoint: 0 }, "replace");
  });
  const callField = form({ type: "number", min: 1, "aria-label": "Call number", required: true }, "Go", (number) => {
    go({ call: Number(number), now: 0, checkpoint: 0 });
  });
  const callBar = h("div", "bar call", h("h2", {}, "Call"), callField.element, steps.element);
  const search = form(
    { type: "search", "aria-label": "Search this session", placeholder: "Words that were said, or #12" },
    "Find",
    (text) => {
      const sequence = /^#(\d+)$/.exec(text)?.[1];
      go({ query: sequence ? "" : text, message: Number(sequence ?? 0), branch: 0 });
    },
  );
  const element = h(
    "div",
    "stack",
    h("div", "title", h("h1", { class: "name", tabindex: -1 }, id), about.element),
    h("section", "card", h("h2", {}, "What did it save?"), savings.element),
    h("section", "card", h("div", "bar", h("h2", "grow", "Tokens at each call"), zoom.element), plot.element),
    h(
      "div",
      "columns",
      h("section", "card forgetting", h("h2", {}, "Why did it forget that?"), search.element, finding.element),
      h("section", "card", callBar, summary.element, tabs.element, tab.element),
    ),
  );
  const [askChart, askContext] = [keepingTheLast("chart"), keepingTheLast("context")];
  let openMessage = "";

  /** @param {Route} route @param {Session} session @param {number} call @param {unknown} version */
  async function showChart(route, session, call, version) {
    const { first, last, scale } = route;
    void zoom.show(
      [first, last, scale, call, session.calls],
      () => session.calls > 0 && zoomLinks(route, call, session.calls),
    );
    const asked = askChart({ session: id, first, last }, version);
    await plot.show(
      [first, last, session.calls > 0, await asked.then(({ spans }) => spans.length > 0, String)],
      async () =>
        (await asked).spans.length
          ? chart.element
          : h(
              "p",
              "muted",
              session.calls ? "No calls in this range." : "No calls yet: no write has asked for a context.",
            ),
    );
    const { spans } = await asked.catch(() => ({ spans: [] }));
    if (route === newest) chart.draw({ spans, chosen: call, calls: session.calls, fitsContext: scale === "context" });
  }

  /** @param {Route} route @param {Session} session @param {number} call @param {string} version @param {number} outages */
  async function showCall(route, session, call, version, outages) {
    const { query, message, branch } = route;
    const asked = askContext({ session: id, call }, version);
    const context = await asked.catch(() => null);
    if (route !== newest) return;
    const moment = { session: id, call, branch: Math.max(context?.call?.branch ?? 0, 0) };
    const at = [moment, call > 0 ? outages : version]; // a past call stays as it is

    const showTab = () => {
      if (route.tab === "log") {
        const end = context?.call?.last_sequence ?? session.last_sequence;
        return tab.show([at, route.tab, route.from, version], () => logTab(moment, route.from, end));
      }
      if (route.tab !== "memory") return tab.show([at, !context], () => context && contextTab(moment, context));
      const used = context?.call?.checkpoint;
      const checkpoint = route.checkpoint || used;
      return tab.show([at, route.tab, checkpoint, route.lines, query, checkpoint || version], async () =>
        checkpoint || session.memory_last_sequence
          ? memoryTab(moment, route, await ask("checkpoint", { session: id, checkpoint, branch: moment.branch }), used)
          : h("p", "muted", "There is no memory yet: the context has not needed one."),
      );
    };
    await Promise.all([
      summary.show([call, version], async () => callSummary(await asked)),
      showTab(),
      finding.show([at, query, message, branch], async () => {
        if (message)
          return messagePanel(moment, route, await ask("message", { session: id, call, message, branch, query }));
        if (query) return hitList(moment, await ask("hits", { session: id, call, query }), query);
        return h(
          "p",
          "muted",
          "Find a message, or follow any #N, to learn whether the model could see it at the chosen call.",
        );
      }),
    ]);
  }

  /** @type {Route | undefined} */
  let newest;
  return {
    element,
    async update(route, outages) {
      newest = route;
      const session = await ask("session", { session: id });
      if (route !== newest) return;
      const version = JSON.stringify([session, outages]);
      const call = route.now ? 0 : route.call || session.calls;
      search.show(route.query);
      callField.show(call ? String(call) : "");
      callBar.hidden = !session.calls;
      const named = route.message ? `${route.message}/${route.branch}` : "";
      const opensMessage = named && named !== openMessage;
      openMessage = named;
      await Promise.all([
        about.show([version, ago(session.update_time).textContent], () => aboutSession(session)),
        steps.show([call, session.calls, route.call, route.now], () => callSteps(route, call, session.calls)),
        tabs.show([route.tab], () => tabLinks(route)),
        showCall(route, session, call, version, outages),
        showChart(route, session, call, version),
        savings.show([version], async () => savingsPanel(await ask("savings", { session: id }))),
      ]);
      if (!opensMessage) return;
      finding.element.focus({ preventScroll: true });
      finding.element.parentElement?.scrollIntoView({ block: "nearest" });
    },
  };
}

/**
 * Asks again only when the question or the session's version has changed.
 * @template {keyof Answers} Name
 * @param {Name} name
 */
function keepingTheLast(name) {
  /** @type {{key: string, answer: Promise<Answers[Name]>} | undefined} */
  let last;
  return (/** @type {import("./api.js").Question} */ question, /** @type {unknown} */ version) => {
    const key = JSON.stringify([question, version]);
    if (last?.key !== key) last = { key, answer: ask(name, question) };
    return last.answer;
  };
}

/** @param {Session} session */
function aboutSession(session) {
  const pending = session.pending_checkpoints;
  const counts = [
    counted(session.last_sequence, "message"),
    counted(session.calls, "call"),
    pending && `${counted(pending, "checkpoint")} pending`,
  ];
  return [
    h("span", "muted", counts.filter(Boolean).join(" · "), " · changed ", ago(session.update_time)),
    ...labelChips(session.labels),
    session.last_error && h("p", "problem", `Compaction is held up: ${session.last_error}`),
  ];
}

/** @param {Route} route @param {number} call @param {number} calls */
function callSteps(route, call, calls) {
  const to = (/** @type {number} */ number) => ({ call: number, now: 0, checkpoint: 0 });
  return [
    h("span", "muted", `of ${exact(calls)}`),
    step(call !== 1 && to(call ? call - 1 : calls), "Previous"),
    step(call > 0 && call < calls && to(call + 1), "Next"),
    h("span", "grow"),
    choice("Follow", [
      ["Latest call", to(0), !route.call && !route.now],
      ["Now", { ...to(0), now: 1 }, route.now > 0],
    ]),
  ];
}

/** @param {Route} route */
function tabLinks({ tab }) {
  return choice(
    "Views",
    [
      ["Context", { tab: "" }, tab !== "memory" && tab !== "log"],
      ["Memory", { tab: "memory" }, tab === "memory"],
      ["Log", { tab: "log" }, tab === "log"],
    ],
    "tabs",
  );
}

/** @param {Route} route @param {number} call @param {number} calls */
function zoomLinks(route, call, calls) {
  const shown = (route.last || calls) - (route.first || 1) + 1;
  const width = Math.max(Math.ceil(shown / ZOOM), FEWEST_CALLS_SHOWN);
  const first = Math.max(Math.min((call || calls) - Math.floor(width / 2), calls - width + 1), 1);
  const last = first + width > calls ? 0 : first + width - 1;
  return [
    step(shown > width && { first, last }, "Zoom in"),
    step(shown < calls && { first: 0, last: 0 }, "All calls"),
    choice("Scale", [
      ["Fit history", { scale: "" }, route.scale !== "context"],
      ["Fit context", { scale: "context" }, route.scale === "context"],
    ]),
  ];
}
