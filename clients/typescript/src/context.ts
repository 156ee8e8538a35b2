/** What to send to the model, and how a context is rebuilt from its difference to an earlier one. */

import { LRUCache } from "lru-cache";
import type * as pb from "./gen/dreamd/v1/memory_pb.js";
import { copy, type JsonObject } from "./json.js";
import { jsonOf } from "./messages.js";
import { callOf, KINDS, present, usageOf, type Call, type Kind, type Usage } from "./values.js";

/** One message of a context. Successive contexts share it. */
export interface ContextEntry {
  /** The message, byte for byte: with the large integers and key order that an object cannot hold. */
  readonly json: string;
  /** Its place in the log; 0 for fillers and for a memory message of its own. */
  readonly sequence: number;
  readonly kind: Kind;
  readonly tokens: number;
}

/** One of Anthropic's system blocks. */
export interface TextBlock {
  type: "text";
  text: string;
}

class Entry implements ContextEntry {
  readonly json: string;
  readonly sequence: number;
  readonly kind: Kind;
  readonly tokens: number;
  #parsed?: object; // parsed at most once, never changed and never handed out

  constructor(message: pb.Message) {
    this.json = jsonOf(message);
    this.sequence = Number(message.sequence);
    this.kind = KINDS.word(message.kind);
    this.tokens = Number(message.tokens);
    Object.freeze(this);
  }

  fresh(): object {
    return copy((this.#parsed ??= JSON.parse(this.json) as object));
  }
}

/** What to send to the model. Its messages are its own: edit them freely, and no other context changes. */
export class Context<M = JsonObject> {
  /** Names this context, for `rewind`. */
  readonly cursor: string;
  /** The end of the log that this context reflects. */
  readonly lastSequence: number;
  readonly usage: Usage;
  readonly #entries: Entry[];
  readonly #systemEntries: Entry[];
  #messages?: M[];
  #system?: TextBlock[];

  constructor(difference: pb.Context, base: Context<M> | undefined) {
    this.cursor = difference.cursor;
    this.lastSequence = Number(difference.lastSequence);
    this.usage = usageOf(difference.usage);
    this.#entries = base ? base.#entries.slice(0, difference.reused) : [];
    for (const message of difference.messages) this.#entries.push(new Entry(message));
    this.#systemEntries = difference.system.map((message) => new Entry(message));
  }

  /** Ready for `messages`, or for `input` with Responses. */
  get messages(): M[] {
    return (this.#messages ??= this.#entries.map((entry) => entry.fresh() as M));
  }

  /** Anthropic's text blocks, ready for `system`. Empty in the other formats. */
  get system(): TextBlock[] {
    return (this.#system ??= this.#systemEntries.flatMap((entry): TextBlock[] => {
      const { content } = entry.fresh() as { content: string | TextBlock[] };
      return typeof content === "string" ? [{ type: "text", text: content }] : content;
    }));
  }

  /** For each of `messages`: its JSON text, and how it relates to the log. */
  get entries(): ContextEntry[] {
    return [...this.#entries];
  }

  /** The same for the messages behind `system`. */
  get systemEntries(): ContextEntry[] {
    return [...this.#systemEntries];
  }
}

/** The context of an earlier call, built again. Its cursor is empty. */
export class PastContext<M = JsonObject> extends Context<M> {
  readonly call: Call;
  /** Whether it is what was served. It is not once its memory has been built again. */
  readonly isExact: boolean;

  constructor({ context, call, isExact }: pb.GetCallResponse) {
    super(present(context), undefined);
    this.call = callOf(present(call));
    this.isExact = isExact;
  }
}

export type RecentContexts = LRUCache<string, Context<unknown>>;

export const RECENT_LIMITS = { max: 1000, maxSize: 16_000_000 }; // sessions, and characters

export function sizeOf({ entries, systemEntries }: Context<unknown>): number {
  return entries.concat(systemEntries).reduce((size, { json }) => size + json.length, 1);
}

/** The last context of each session in recent use, so that a handler which opens it anew gets a difference too. */
export function recentContexts(): RecentContexts {
  return new LRUCache({ ...RECENT_LIMITS, sizeCalculation: sizeOf });
}
