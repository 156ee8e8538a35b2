/** One call of `generateText` or `streamText`: its history as the log's items, and its contexts as messages. */

import { isDeepStrictEqual } from "node:util";
import type { Context, ContextEntry } from "../context.js";
import { InvalidInputError, NotFoundError } from "../errors.js";
import type { Session } from "../session.js";
import type { TaskState } from "../values.js";
import { checkDeparture } from "./departure.js";
import { withDataToMeasure } from "./files.js";
import { lastResponse } from "./history.js";
import type { Outages, Served } from "./outages.js";
import { loggedItems, mark, returnedContext, withOriginals, type Returned } from "./returning.js";
import { served, withParts } from "./serving.js";
import { partsOf, signatureOf, type ModelMessage, type Step, type StoredMessage } from "./shapes.js";
import { ItemCache, keysOf, unbound, type Item } from "./storing.js";
import { reportedUsageOf } from "./usage.js";

export interface Chat {
  session: Session<StoredMessage>;
  outages: Outages;
  mayRestart: boolean;
  signal?: AbortSignal;
}

export class Run {
  readonly #historyItems = new ItemCache();
  readonly #contextItems = new ItemCache();
  readonly #changed = new WeakMap<ContextEntry, ModelMessage[]>();
  readonly #verbatim = new WeakMap<ContextEntry, Item>(); // or each step would compare all of the context's text
  readonly #stale: ReadonlySet<ModelMessage>; // their thinking was not made from what this run would put before them
  #hasSynced = false;
  #last?: Served;
  #returned?: Returned;
  #marked?: ModelMessage;
  #pending?: { stepNumber: number; context: Context<unknown> }; // the model's latest call, unless made in an outage

  /** @param history As of the latest step. */
  constructor(
    private readonly chat: Chat,
    public history: readonly ModelMessage[],
    readonly isVersion6: boolean,
  ) {
    this.#stale = new Set(history);
    this.#last = chat.outages.lastServed.get(chat.session.id);
  }

  /** The context of this history. If the sidecar gives none, the last one plus what is new. */
  async prepare(history: readonly ModelMessage[], steps: readonly Step[]): Promise<ModelMessage[]> {
    if (this.#marked && history.includes(this.#marked)) {
      throw new InvalidInputError(
        "`messages` holds the previous context; hand dreamd the whole argument of prepareStep",
      );
    }
    const fresh = await this.store(history, steps);
    this.history = history;
    this.#pending = fresh && { stepNumber: steps.length, context: fresh };
    const items = this.#itemsOf(history);
    const base = fresh ?? this.#lastContextOf(items);
    const end = base?.lastSequence ?? 0;
    const added = items.slice(end).flatMap(({ originals }) => originals.flatMap((one) => this.#asIs(one)));
    const { messages, firstChanged } = this.#messagesOf(base?.entries ?? [], items.slice(0, end));
    if (firstChanged !== undefined) {
      this.#marked = mark(messages, firstChanged, items.slice(0, end), this.#contextItems);
    }
    return messages.concat(added);
  }

  /** Hands back the provider's error for this step. Gives a shorter context if the error was about length. */
  async shorten(error: unknown, signal = this.chat.signal): Promise<ModelMessage[] | undefined> {
    const pending = this.#pending;
    if (!pending || !this.#isLastServed(pending.context)) return undefined;
    try {
      await this.chat.session.shorten(error, { signal, retryMs: 0 });
      // Another process may have written since, and only a sync gives the context of this run's own history.
      const context = await this.store(this.history, []);
      this.#pending = context && { ...pending, context };
      return context && this.#messagesOf(context.entries, this.#itemsOf(this.history)).messages;
    } catch {
      return undefined; // the application gets the provider's error, whatever kept the sidecar from helping
    }
  }

  /** Undefined in an outage. */
  async store(
    history: readonly ModelMessage[],
    steps: readonly Step[],
    taskState?: TaskState,
  ): Promise<Context<unknown> | undefined> {
    const { session, outages, signal } = this.chat;
    try {
      const isFollowing = this.#hasSynced && !outages.isDown;
      const items = isFollowing ? this.#itemsOf(history) : await this.#takeOver(history);
      const reportedUsage = this.#usageIn(steps);
      const context = await session.sync(withDataToMeasure(items), { taskState, reportedUsage, signal });
      this.#last = { context, keys: keysOf(items) };
      outages.lastServed.set(session.id, this.#last);
      [this.#hasSynced, outages.isDown] = [true, false];
      if (context.lastSequence !== items.length) {
        // The sidecar has recognised a context of its own that lost its mark, and stored only what was new.
        this.#returned = { messages: history.length, items: withOriginals(await loggedItems(session, signal), items) };
      }
      return context;
    } catch (error) {
      outages.rideOut(error);
      return undefined;
    }
  }

  /** Looks at the log before this run's first sync, and after an outage. */
  async #takeOver(history: readonly ModelMessage[]): Promise<Item[]> {
    const { session, outages, mayRestart, signal } = this.chat;
    const end = await session.info({ ...outages.patience, signal }).then(
      ({ lastSequence }) => lastSequence,
      (error: unknown) => (error instanceof NotFoundError ? 0 : Promise.reject(error as Error)),
    );
    if (this.#hasSynced) return this.#itemsOf(history);
    this.#returned = await returnedContext(session, history, signal);
    const items = this.#itemsOf(history);
    const matched = await session.matching(keysOf(items), { signal });
    if (matched < end) await checkDeparture(session, items, { matched, end, mayRestart, signal });
    // The sidecar takes new thinking to be made from the context that it last served. Only the next reply can be.
    const bound = matched && matched === end && !outages.isDown ? matched + 1 : matched;
    return items.map((item, at) => (at < bound ? item : unbound(item)));
  }

  /** Usage and errors are taken to be about the session's last context, which may by now be another run's. */
  #isLastServed(context: Context<unknown>): boolean {
    return this.chat.outages.lastServed.get(this.chat.session.id)?.context === context;
  }

  #usageIn(steps: readonly Step[]): object | undefined {
    const pending = this.#pending;
    const step = pending && this.#isLastServed(pending.context) ? steps[pending.stepNumber] : undefined;
    // A provider that runs tools itself adds up the input of several calls, which says nothing of the context's size.
    const ranTools = lastResponse(steps, this.isVersion6)
      .flatMap(partsOf)
      .some((part) => part.providerExecuted);
    return step && !ranTools ? reportedUsageOf(step) : undefined;
  }

  #lastContextOf(items: readonly Item[]): Context<unknown> | undefined {
    const last = this.#last;
    return last && isDeepStrictEqual(keysOf(items.slice(0, last.context.lastSequence)), last.keys)
      ? last.context
      : undefined;
  }

  #itemsOf(history: readonly ModelMessage[]): Item[] {
    const { messages = 0, items = [] } = this.#returned ?? {};
    return items.concat(this.#historyItems.itemsOf(history.slice(messages)));
  }

  /** A message that the sidecar has not laid out. */
  #asIs(message: ModelMessage): ModelMessage[] {
    return this.#stale.has(message) ? withParts(message, (part) => (signatureOf(part) ? [] : [part])) : [message];
  }

  #messagesOf(entries: readonly ContextEntry[], items: readonly Item[]) {
    const messages: ModelMessage[] = [];
    let firstChanged: number | undefined;
    for (const entry of entries) {
      const item = items[entry.sequence - 1];
      if (item && this.#verbatim.get(entry) === item) {
        messages.push(...item.originals);
        continue;
      }
      const own = this.#changed.get(entry) ?? served(entry, items, messages);
      if (own === item?.originals) this.#verbatim.set(entry, item);
      else {
        this.#changed.set(entry, own);
        const changed = own.findIndex((message) => !item?.originals.includes(message));
        firstChanged ??= messages.length + Math.max(0, changed);
      }
      messages.push(...own);
    }
    return { messages, firstChanged };
  }
}
