/**
 * An application may save a context and hand it back as its history. The adapter finds the caller's own objects by their
 * place in the log, so a context that differs from the history carries a mark, which says what it stands for.
 */

import { ConflictError, NotFoundError } from "../errors.js";
import type { Session } from "../session.js";
import { partsOf, type ModelMessage, type StoredMessage } from "./shapes.js";
import { digestOfAll, ItemCache, itemOf, type Item } from "./storing.js";

/** The first `messages` of a list stand for the log up to `lastSequence`. Providers ignore others' options. */
interface Mark {
  messages: number;
  messagesDigest: string;
  lastSequence: number;
  logDigest: string;
}

/** The log's items that a list's first `messages` stand for. */
export interface Returned {
  messages: number;
  items: Item[];
}

const OWN_OPENING = /^(<memory>\nThis is a record of earlier messages|<carried>\nInstructions and pasted material)/;

function markOf({ providerOptions }: ModelMessage): Mark | undefined {
  return (providerOptions as { dreamd?: Mark } | undefined)?.dreamd;
}

/** Replaces the message at that index with a marked copy, and returns it. */
export function mark(
  context: ModelMessage[],
  at: number,
  log: readonly Item[],
  cache: ItemCache,
): ModelMessage | undefined {
  const dreamd: Mark = {
    messages: context.length,
    messagesDigest: digestOfAll(cache.itemsOf(context)),
    lastSequence: log.length,
    logDigest: digestOfAll(log),
  };
  const message = context[at];
  if (message) context[at] = { ...message, providerOptions: { ...message.providerOptions, dreamd } };
  return context[at];
}

export async function loggedItems(session: Session<StoredMessage>, signal?: AbortSignal): Promise<Item[]> {
  const items: Item[] = [];
  try {
    for await (const { json, message, kind } of session.log({ signal })) {
      items.push({ ...itemOf(json, [], message.key), isRedacted: kind === "redacted" });
    }
  } catch (error) {
    if (!(error instanceof NotFoundError)) throw error;
  }
  return items;
}

/** Undefined if the list is an ordinary history. */
export async function returnedContext(
  session: Session<StoredMessage>,
  list: readonly ModelMessage[],
  signal: AbortSignal | undefined,
): Promise<Returned | undefined> {
  const marks = list.flatMap((message) => markOf(message) ?? []);
  const opensWithMemory = list[0] && OWN_OPENING.test(partsOf(list[0])[0]?.text ?? "");
  if (!marks.length && !opensWithMemory) return undefined;

  const cache = new ItemCache();
  const log = await loggedItems(session, signal);
  for (const { messages, messagesDigest, lastSequence, logDigest } of marks) {
    const held = cache.itemsOf(list.slice(0, messages));
    const items = log.slice(0, lastSequence);
    const mayBeSame = items.length === lastSequence && items.some(({ isRedacted }) => isRedacted);
    if (digestOfAll(held) === messagesDigest && (mayBeSame || digestOfAll(items) === logDigest)) {
      return { messages, items: withOriginals(items, held) };
    }
  }
  // A context may also found a session: a sub-agent's, or one whose log has expired.
  const firstMarked = list[Math.max(0, list.findIndex(markOf))];
  const founding = cache.itemsOf(list);
  const through = founding.findIndex(({ originals }) => originals.some((message) => message === firstMarked));
  if (log.slice(0, through + 1).every(({ key }, at) => key === founding[at]?.key)) return undefined;
  throw new ConflictError(
    `the list holds a context from dreamd that was changed, or that session ${JSON.stringify(session.id)} has moved away from. ` +
      "Nothing was stored. Pass the original messages, not those that prepareStep returned",
  );
}

/** From the end, since equal messages are told apart only by their order, and a context keeps the newest. */
export function withOriginals(log: Item[], held: Item[]): Item[] {
  const byKey = new Map<string, Item[]>();
  for (const item of held) {
    const equals = byKey.get(item.key) ?? [];
    equals.push(item);
    byKey.set(item.key, equals);
  }
  return log
    .toReversed()
    .map((item) => byKey.get(item.key)?.pop() ?? item)
    .reverse();
}
