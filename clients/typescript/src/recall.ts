/** Answers the recall tool. Offsets count code points, so that every client gives the same pages. */

import type { CallOptions } from "./connection.js";
import { InvalidInputError, NotFoundError } from "./errors.js";
import { isObject, sendable, type JsonObject } from "./json.js";
import { readable } from "./readable.js";
import { MOST_NEIGHBOURS, RECALL } from "./recall-tool.js";
import type { Session } from "./session.js";

type History = Pick<Session<unknown>, "search" | "log">;

const PAGE_CHARS = 8000;
const EXCERPT_CHARS = 500;
const LEAD_IN_CHARS = 200;
const QUERY_CHARS = 1000;
const HITS = 8;
const HOW = 'Call recall with {"query": "words, a path or an id"} to search, or {"sequence": N} to read message #N.';

/** The model's mistakes get a text that helps it on. An outage is the application's to handle, so it throws. */
export async function answerRecall(history: History, input: unknown, options: CallOptions): Promise<string> {
  try {
    const fields = fieldsOf(input);
    const words = typeof fields.query === "string" ? fields.query : fields.query ? JSON.stringify(fields.query) : "";
    const query = sendable(slice(words.trim(), 0, QUERY_CHARS));
    const sequence = numberOf(fields, "sequence");
    if (!sequence) return query ? await search(history, query, options) : HOW;

    const offset = numberOf(fields, "offset") ?? 0;
    const reach = Math.min(MOST_NEIGHBOURS, numberOf(fields, "neighbours") ?? (offset ? 0 : 1));
    const range = { firstSequence: Math.max(1, sequence - reach), lastSequence: sequence + reach };
    const texts = new Map<number, string>();
    for await (const entry of history.log({ ...options, ...range })) texts.set(entry.sequence, readable(entry.json));
    if (!texts.has(sequence)) return `There is no message #${sequence}. ${HOW}`;
    const shown = Array.from(texts, ([at, text]) =>
      at === sequence ? page(at, text, offset, query) : preview(at, text),
    );
    return sendable(shown.join("\n\n"));
  } catch (error) {
    if (error instanceof InvalidInputError) return `Error: ${error.message}. ${HOW}`;
    if (error instanceof NotFoundError) return "This conversation has no earlier messages.";
    throw error;
  }
}

function fieldsOf(input: unknown): JsonObject {
  try {
    if (typeof input === "string") input = JSON.parse(input);
  } catch {
    throw new InvalidInputError("the arguments are not valid JSON");
  }
  if (!isObject(input)) throw new InvalidInputError("the arguments are not a JSON object");
  return input;
}

function numberOf(fields: JsonObject, name: string): number | undefined {
  const value = fields[name] ?? "";
  if (value === "") return undefined;
  const number = typeof value === "string" ? Number(/^#?(\d{1,15})$/.exec(value.trim())?.[1]) : value;
  if (typeof number === "number" && Number.isSafeInteger(number) && number >= 0) return number;
  throw new InvalidInputError(`\`${name}\` must be one whole number, not below 0`);
}

async function search(history: History, query: string, options: CallOptions): Promise<string> {
  const lines = (await history.search(query, { ...options, limit: 2 * HITS }))
    // The call that asks for this search is in the log too, and matches it perfectly.
    .filter(({ role, snippet }) => !(role === "assistant" && snippet.includes(`${RECALL} {`)))
    .slice(0, HITS)
    .map((hit) => `#${hit.sequence} ${hit.role}: ${slice(hit.snippet.trim().replace(/\s+/g, " "), 0, EXCERPT_CHARS)}`);
  if (!lines.length) return "No message matches. Try other words, or a part of a path or an id.";
  return ["Best matches first. Give `sequence` to read one in full.", ...lines].join("\n");
}

function page(sequence: number, text: string, offset: number, query: string): string {
  const size = length(text);
  if (offset && offset >= size) return `#${sequence} has only ${size} characters.`;
  let note = "";
  if (query && size > PAGE_CHARS) {
    const rest = text.slice(advance(text, 0, offset));
    const found = rest.search(new RegExp(query.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&"), "iu"));
    if (found < 0) note = "; the query does not occur from here on";
    else offset += Math.max(0, length(rest.slice(0, found)) - LEAD_IN_CHARS);
  }
  const end = Math.min(size, offset + PAGE_CHARS);
  if (end - offset === size) return `#${sequence}\n${text}`;
  const more = end < size ? `\n[Read on with {"sequence": ${sequence}, "offset": ${end}}]` : "";
  return `#${sequence} (characters ${offset} to ${end} of ${size}${note})\n${slice(text, offset, end)}${more}`;
}

function preview(sequence: number, text: string): string {
  const size = length(text);
  if (size <= EXCERPT_CHARS) return `#${sequence}\n${text}`;
  return `#${sequence} (the first ${EXCERPT_CHARS} of ${size} characters)\n${slice(text, 0, EXCERPT_CHARS)}`;
}

/** The index that lies this many code points after another. */
function advance(text: string, index: number, points: number): number {
  for (; points > 0 && index < text.length; points--) index += (text.codePointAt(index) ?? 0) > 0xffff ? 2 : 1;
  return index;
}

function slice(text: string, start: number, end: number): string {
  const first = advance(text, 0, start);
  return text.slice(first, advance(text, first, end - start));
}

function length(text: string): number {
  return text.replace(/[\u{10000}-\u{10ffff}]/gu, " ").length;
}
