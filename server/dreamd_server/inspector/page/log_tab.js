// A page of the log, with what the model could see of each message.

import { ask } from "./api.js";
import { h } from "./dom.js";
import { messageLink, rowCells } from "./messages.js";
import { placeBadge } from "./places.js";
import { step } from "./route.js";

const PAGE = 50;

/** @param {import("./messages.js").Moment} moment @param {number} first @param {number} end the context's last message */
export async function logTab(moment, first, end) {
  const lastPage = Math.max(end - PAGE + 1, 1);
  const from = first || lastPage;
  const { rows, has_more: hasMore } = await ask("log", { ...moment, first: from });
  return [
    h(
      "div",
      "bar",
      step(from > 1 && { from: 1 }, "First"),
      step(from > 1 && { from: Math.max(from - PAGE, 1) }, "Earlier"),
      step(hasMore && { from: from + rows.length }, "Later"),
      step(from !== lastPage && { from: 0 }, "Last"),
    ),
    h(
      "div",
      "rows log",
      rows.map((row) => messageLink(moment, row.sequence, "row", rowCells(row, placeBadge(row.place)))),
    ),
    !rows.length && h("p", "muted", "No messages here."),
  ];
}
