// A session's context against its full history, call by call, with its checkpoints and cache breaks.

import { fill, h, svg } from "./dom.js";
import { brief, exact } from "./words.js";

/** @import { Span } from "./answers.js" */
/** @typedef {{spans: Span[], chosen: number, calls: number, fitsContext: boolean}} Drawing */

const [LEFT, RIGHT, TOP, PLOT_HEIGHT, LANE_HEIGHT, AXIS_HEIGHT] = [46, 12, 10, 170, 13, 24];

/** The rows of marks under the plot. Each has a shape of its own, so that colour is not all that tells them apart. */
const LANES = /** @type {const} */ ([
  { field: "adoptions", name: "New checkpoint", className: "checkpoint", shape: "m0-4.5 4.5 4.5-4.5 4.5-4.5-4.5z" },
  { field: "breaks_by_dreamd", name: "Cache broken by dreamd", className: "by-dreamd", shape: "m0-4 4.5 8h-9z" },
  { field: "breaks_by_caller", name: "Cache broken by the caller", className: "by-caller", shape: "m-3.5-3.5h7v7h-7z" },
  { field: "breaks_by_time", name: "Cache expired", className: "by-time", shape: "m-4 0a4 4 0 1 0 8 0 4 4 0 1 0-8 0" },
]);

export class Chart {
  /** @type {Drawing} */
  #drawing = { spans: [], chosen: 0, calls: 0, fitsContext: false };
  #plot = h("div", { class: "plot", tabindex: 0, role: "slider", "aria-label": "Call", "aria-valuemin": 1 });
  #legend = h("ul", "legend");
  #tip = h("div", { class: "tip", hidden: true });
  element = h("div", "chart", this.#plot, this.#tip, this.#legend);

  /** @param {(call: number) => void} choose */
  constructor(choose) {
    new ResizeObserver(() => {
      this.draw(this.#drawing);
    }).observe(this.#plot);
    this.#plot.addEventListener("pointermove", (event) => {
      this.#point(event);
    });
    this.#plot.addEventListener("pointerleave", () => (this.#tip.hidden = true));
    this.#plot.addEventListener("click", (event) => {
      const span = this.#spanAt(event);
      if (span) choose(span.peak.number);
    });
    this.#plot.addEventListener("keydown", (event) => {
      const call = this.#callFor(event.key);
      if (call === undefined || event.altKey || event.metaKey) return;
      event.preventDefault();
      this.#drawing.chosen = Math.min(Math.max(call, 1), this.#drawing.calls);
      choose(this.#drawing.chosen);
    });
  }

  /** @param {Drawing} drawing */
  draw(drawing) {
    const { spans, chosen, calls, fitsContext } = (this.#drawing = drawing);
    const width = this.#plot.clientWidth;
    if (!spans.length || !width) return;
    const lanes = LANES.filter((lane) => spans.some((span) => span[lane.field]));
    const bottom = TOP + PLOT_HEIGHT;
    const height = bottom + lanes.length * LANE_HEIGHT + AXIS_HEIGHT;
    const sizes = spans.flatMap(({ peak }) => [peak.context_tokens, fitsContext ? 0 : peak.history_tokens]);
    const most = Math.max(...sizes, 1) * 1.05;
    const y = (/** @type {number} */ tokens) => bottom - (tokens / most) * PLOT_HEIGHT;
    const points = (/** @type {(span: Span) => number} */ size) =>
      spans.map((span) => `${this.#x(span.peak.number)},${y(size(span))}`);
    const series = (/** @type {string} */ name, /** @type {string[]} */ along) => [
      svg("path", {
        class: `area ${name}`,
        d: `M${along.join("L")}V${bottom}H${this.#x(spans[0]?.peak.number ?? 0)}z`,
      }),
      svg("path", { class: `line ${name}`, d: `M${along.join("L")}h0` }),
    ];
    const [first, last] = this.#range();

    const grid = ticks(0, most, 5).flatMap((tokens) => [
      svg("path", { class: "grid", d: `M${LEFT} ${y(tokens)}H${width - RIGHT}` }),
      svg("text", { x: LEFT - 8, y: y(tokens) + 4, "text-anchor": "end" }, brief(tokens)),
    ]);
    const axis = ticks(first, last, Math.max(width / 110, 5)).map((call) =>
      svg("text", { x: Math.min(this.#x(call), width - 20), y: height - 4, "text-anchor": "middle" }, exact(call)),
    );
    const marks = lanes.map((lane, row) => {
      const level = bottom + (row + 0.85) * LANE_HEIGHT;
      const marked = spans.filter((span) => span[lane.field]);
      return svg("path", {
        class: `mark ${lane.className}`,
        d: marked.map((span) => `M${this.#x(span.peak.number)} ${level}${lane.shape}`).join(""),
      });
    });
    const cursor =
      first <= chosen && chosen <= last && svg("path", { class: "cursor", d: `M${this.#x(chosen)} ${TOP}V${bottom}` });
    const curves = svg(
      "svg", // of its own, since that clips the history when the scale fits the context
      { width, height: bottom + 2 },
      series(
        "history",
        points((span) => span.peak.history_tokens),
      ),
      series(
        "context",
        points((span) => span.peak.context_tokens),
      ),
    );
    const unit = svg("text", { x: 0, y: height - 4 }, "Call");
    fill(this.#plot, svg("svg", { width, height, "aria-hidden": true }, grid, curves, marks, unit, axis, cursor));
    this.#plot.ariaValueMax = String(calls);
    this.#plot.ariaValueNow = String(chosen || calls);

    const isThinned = spans.length < last - first + 1;
    fill(this.#legend, [
      key("line context", "m-6 0h12", isThinned ? "Context, the largest of each few calls" : "Context"),
      key("line history", "m-6 0h12", "Full history"),
      ...lanes.map((lane) => key(`mark ${lane.className}`, lane.shape, lane.name)),
    ]);
  }

  /** @returns {[number, number]} */
  #range() {
    const { spans } = this.#drawing;
    return [spans[0]?.first_number ?? 1, spans.at(-1)?.last_number ?? 1];
  }

  /** @param {number} call */
  #x(call) {
    const [first, last] = this.#range();
    return LEFT + (last > first ? (call - first) / (last - first) : 0.5) * (this.#plot.clientWidth - LEFT - RIGHT);
  }

  /** @param {MouseEvent} event */
  #spanAt(event) {
    const x = event.clientX - this.#plot.getBoundingClientRect().left;
    const distance = (/** @type {Span} */ span) => Math.abs(this.#x(span.peak.number) - x);
    return this.#drawing.spans.toSorted((one, other) => distance(one) - distance(other))[0];
  }

  /** @param {MouseEvent} event */
  #point(event) {
    const span = this.#spanAt(event);
    if (!span) return;
    const { number, context_tokens: context, history_tokens: history } = span.peak;
    const events = LANES.filter((lane) => span[lane.field]).map((lane) => lane.name);
    const { first_number: first, last_number: last, least_context_tokens: least } = span;
    const around = last > first ? [`In calls ${exact(first)} to ${exact(last)}:`, `Least context ${exact(least)}`] : [];
    const lines = [`Context ${exact(context)}`, `Full history ${exact(history)}`, ...around, ...events];
    fill(this.#tip, [h("strong", {}, `Call ${exact(number)}`), ...lines.map((line) => h("div", {}, line))]);
    this.#tip.hidden = false;
    const x = this.#x(number);
    this.#tip.style.left = `${x > this.#plot.clientWidth / 2 ? x - this.#tip.offsetWidth - 10 : x + 10}px`;
  }

  /** @param {string} pressed */
  #callFor(pressed) {
    const { spans, calls } = this.#drawing;
    const chosen = this.#drawing.chosen || calls + 1;
    const adoptions = spans.filter((span) => span.adoptions).map((span) => span.last_number);
    /** @type {Record<string, number>} */
    const targets = {
      ArrowLeft: chosen - 1,
      ArrowRight: chosen + 1,
      PageDown: adoptions.findLast((call) => call < chosen) ?? 1,
      PageUp: adoptions.find((call) => call > chosen) ?? calls,
      Home: 1,
      End: calls,
    };
    return targets[pressed];
  }
}

/** Round figures from `first` to `last`, about so many. @param {number} first @param {number} last @param {number} about */
function ticks(first, last, about) {
  const rough = Math.max((last - first) / about, 1);
  const power = 10 ** Math.floor(Math.log10(rough));
  const stride = power * ([1, 2, 5].find((factor) => factor * power >= rough) ?? 10);
  const start = Math.ceil(first / stride);
  return Array.from({ length: Math.floor(last / stride) - start + 1 }, (_, at) => (start + at) * stride);
}

/** @param {string} className @param {string} shape @param {string} name */
function key(className, shape, name) {
  return h(
    "li",
    {},
    svg("svg", { width: 14, height: 14, "aria-hidden": true }, svg("path", { class: className, d: `M7 7${shape}` })),
    name,
  );
}
