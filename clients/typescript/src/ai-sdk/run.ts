/** One call of `generateText` or `streamText`: its history as the log's items, and its contexts as messages. */

import type { Context, ContextEntry } from "../context.js";
import { InvalidInputError } from "../errors.js";
import { mark, type Returned } from "./returning.js";
import { served } from "./serving.js";
import type { ModelMessage } from "./shapes.js";
import { ItemCache, type Item } from "./storing.js";

/** Leading system messages are instructions. They stay out of the log, which a change to them would empty. */
export function splitInstructions(list: readonly ModelMessage[]): [ModelMessage[], ModelMessage[]] {
  const first = list.findIndex(({ role }) => role !== "system");
  return first < 0 ? [[...list], []] : [list.slice(0, first), list.slice(first)];
}

export class Run {
  /** As of the latest step. */
  history: readonly ModelMessage[] = [];
  readonly #historyItems = new ItemCache();
  readonly #contextItems = new ItemCache();
  readonly #changed = new WeakMap<ContextEntry, ModelMessage[]>();
  #marked?: ModelMessage;

  constructor(
    readonly isVersion6: boolean,
    private readonly returned: Returned | undefined,
  ) {}

  itemsOf(history: readonly ModelMessage[]): Item[] {
    if (this.#marked && history.includes(this.#marked)) {
      throw new InvalidInputError(
        "`messages` holds the previous context; hand dreamd the whole argument of prepareStep",
      );
    }
    const { returned } = this;
    if (!returned) return this.#historyItems.itemsOf(history);
    return returned.items.concat(this.#historyItems.itemsOf(history.slice(returned.messages)));
  }

  messagesOf(context: Context, items: readonly Item[]): ModelMessage[] {
    const messages: ModelMessage[] = [];
    let firstChanged: number | undefined;
    for (const entry of context.entries) {
      const item = items[entry.sequence - 1];
      const own = this.#changed.get(entry) ?? served(entry, items, messages);
      if (own !== item?.originals) {
        this.#changed.set(entry, own);
        firstChanged ??=
          messages.length +
          Math.max(
            0,
            own.findIndex((message) => !item?.originals.includes(message)),
          );
      }
      messages.push(...own);
    }
    if (firstChanged !== undefined) this.#marked = mark(messages, firstChanged, items, this.#contextItems);
    return messages;
  }
}
