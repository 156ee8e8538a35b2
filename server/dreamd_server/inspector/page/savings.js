// What dreamd saved or cost. A saving is against calls that were never made, so it is always marked as an estimate.

import { h, table } from "./dom.js";
import { brief, counted, dollars, exact, percent } from "./words.js";

/** @import { Answers, Totals } from "./answers.js" */

/** @param {Answers["savings"]} savings */
export function savingsPanel({ totals, days }) {
  if (!totals.calls) return h("p", "muted", "No model has answered a call yet, so there is no bill to compare.");
  const { sent, baseline, breaks } = totals;
  const rows = days.map((each) => [
    new Date(each.day * 1000).toISOString().slice(0, 10),
    exact(each.totals.calls),
    savedTokens(each.totals),
    savedCost(each.totals),
  ]);
  return [
    h(
      "dl",
      "tiles",
      costTile(totals),
      tile(
        "Input tokens",
        savedTokens(totals),
        `${sentMark(totals)}${brief(sent.input_tokens)} sent, against ≈${brief(baseline.input_tokens)} without dreamd`,
      ),
      tile(
        "Read from the cache",
        `${sentMark(totals)}${percent(sent.cache_hit_rate)}`,
        `against ≈${percent(baseline.cache_hit_rate)} without dreamd`,
      ),
      tile(
        "Cache breaks",
        exact(breaks.dreamd + breaks.caller + breaks.time),
        `${exact(breaks.dreamd)} by dreamd, ${exact(breaks.caller)} by the caller, ${exact(breaks.time)} by time`,
      ),
    ),
    h(
      "p",
      "footnote",
      "≈ marks an estimate. ",
      provenance(totals),
      " The side without dreamd never passes the model's window.",
    ),
    days.length > 1 &&
      h(
        "details",
        "days",
        h("summary", { "data-key": "days" }, "By day"),
        table(["Day (UTC)", ">Calls", ">Input tokens", ">Cost"], rows),
      ),
  ];
}

/** @param {Totals} totals */
export function savedTokens({ calls, saved_tokens: saved }) {
  return calls ? difference(saved, brief(Math.abs(saved)), "fewer") : h("span", "muted", "no calls");
}

/** @param {Totals} totals */
export function savedCost({ calls, priced_calls: priced, saved_cost: saved }) {
  if (saved === null) return h("span", "muted", calls ? "no price" : "–");
  return [difference(saved, dollars(Math.abs(saved)), "less"), priced < calls && h("small", "muted", " in part")];
}

/** @param {Totals} totals */
export function sentMark(totals) {
  return totals.measured_calls < totals.calls ? "≈" : "";
}

/** @param {number} saved @param {string} amount @param {string} less */
function difference(saved, amount, less) {
  if (!saved) return h("span", {}, "no change");
  return h("span", saved > 0 ? "gain" : "loss", `≈${amount} ${saved > 0 ? less : "more"}`);
}

/** @param {Totals} totals */
function costTile(totals) {
  const { sent, baseline, calls, priced_calls: priced } = totals;
  if (!priced)
    return tile(
      "Cost",
      savedCost(totals),
      "Fewer tokens can still cost more, if the cache breaks. Give --price to see.",
    );
  const part = priced < calls ? `, for the ${exact(priced)} of ${exact(calls)} calls that have a price` : "";
  const comparison = `${sentMark(totals)}${dollars(sent.cost)}, against ≈${dollars(baseline.cost)} without dreamd${part}`;
  return tile("Cost", savedCost(totals), comparison);
}

/** @param {Totals} totals */
function provenance({ calls, measured_calls: measured }) {
  if (!measured) return `The sums cover ${counted(calls, "answered call")}, none measured by the provider.`;
  return `The provider measured what was sent in ${exact(measured)} of ${counted(calls, "answered call")}.`;
}

/** @param {string} name @param {import("./dom.js").Children} value @param {string} detail */
function tile(name, value, detail) {
  return h("div", {}, h("dt", {}, name), h("dd", "value", value), h("dd", "muted", detail));
}
