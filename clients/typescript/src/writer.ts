/** A session's writes, and what they remember between calls. Each builds on the context whose cursor it sent. */

import { randomUUID } from "node:crypto";
import { rpc, type CallOptions, type Connection } from "./connection.js";
import { Context, type RecentContexts } from "./context.js";
import { InvalidInputError, OverBudgetError, WrongStateError } from "./errors.js";
import type * as pb from "./gen/dreamd/v1/memory_pb.js";
import { encode, type Encoded, type MessageInput } from "./messages.js";
import { FORMATS, int64, policyMessage, present, TASK_STATES } from "./values.js";
import type { Format, Labels, Policy, PolicyMessage, TaskState } from "./values.js";

/** These take effect with the object's first write or context, if they differ from what is stored. */
export interface SessionOptions extends Policy {
  /** The system prompt: text, or a list of blocks. It is the pin named `system`. */
  system?: string | readonly object[];
  format?: Format;
  labels?: Labels;
}

export interface AppendOptions extends CallOptions {
  /** The state after these messages, where it cannot be told from them. */
  taskState?: TaskState;
  /** Fail with ConflictError unless the log ends here. */
  expectedSequence?: number;
  /** An id of your own makes it safe to repeat the call yourself. */
  requestId?: string;
}

export interface SyncOptions extends CallOptions {
  taskState?: TaskState;
}

export interface Keyed {
  /** A hash of the message's content. */
  key: string;
  /** A function is called only if the sidecar may lack the message. */
  message: MessageInput | (() => MessageInput);
}

const SYSTEM_PIN = "system";
// With no earlier sync to go by, guess one step's worth: a reply and a few results.
const GUESSED_NEW_MESSAGES = 4;

function pinned(pin: string, message: MessageInput): Encoded[] {
  const isContent = typeof message === "string" || Array.isArray(message);
  return [{ ...encode(isContent ? { role: "system", content: message } : message, 1), pin }];
}

function bodyOf({ message }: Keyed): MessageInput {
  return typeof message === "function" ? (message as () => MessageInput)() : message;
}

export class Writer<M> {
  readonly #format: pb.Format;
  readonly #givenSystem: Encoded[];
  #system: Encoded[]; // or what `pin` has put in its place
  #pinnedAt = 0; // a rewind to before this may have taken that
  #labels: Labels;
  #policy: PolicyMessage;
  #latest?: Context<M>;
  #syncedKeys?: string[];
  #isOpen = false; // whether the sidecar has this object's system prompt, labels and policy

  constructor(
    private readonly connection: Connection,
    private readonly recent: RecentContexts,
    private readonly sessionId: string,
    { system, format, labels, ...policy }: SessionOptions,
  ) {
    this.#system = this.#givenSystem = system?.length ? pinned(SYSTEM_PIN, system) : [];
    this.#format = FORMATS.number(format);
    this.#labels = { ...labels };
    this.#policy = policyMessage(policy);
  }

  /** After a delete, or on finding that the session has expired. */
  startOver(): void {
    if (!this.#system.length) this.#system = this.#givenSystem;
    this.forget();
  }

  /** Before a rewind, which may take the system prompt too. */
  forget(): void {
    this.#latest = this.#syncedKeys = undefined;
    this.#isOpen = false;
    this.recent.delete(this.sessionId);
  }

  /** If it took a system prompt that came from `pin`, what is left of the log says which one stands. */
  rewoundTo(end: number): number {
    if (end < this.#pinnedAt) [this.#system, this.#pinnedAt] = [end ? [] : this.#givenSystem, 0];
    return end;
  }

  /** Or else opening again, after a rewind, would undo an update. */
  noteUpdate(policy: PolicyMessage, labels: Labels = {}): void {
    this.#policy = Object.assign({}, this.#policy, policy);
    this.#labels = Object.fromEntries(Object.entries({ ...this.#labels, ...labels }).filter(([, value]) => value));
  }

  async pin(name: string, message: MessageInput, options: CallOptions): Promise<Context<M>> {
    if (!name) throw new InvalidInputError("a pin needs a name");
    if (name !== SYSTEM_PIN) return this.append(pinned(name, message), options);
    const before = this.#system;
    this.#system = pinned(name, message);
    this.#isOpen = false;
    try {
      const context = await this.append([], options);
      this.#pinnedAt = context.lastSequence;
      return context;
    } catch (error) {
      if (error instanceof OverBudgetError) this.#pinnedAt = (error.rewindTo ?? 0) + 1;
      if (error instanceof InvalidInputError) this.#system = before;
      throw error;
    }
  }

  async append(messages: Encoded[], options: AppendOptions): Promise<Context<M>> {
    const { taskState, expectedSequence, requestId, ...call } = options;
    const base = this.#baseFor(messages);
    const opens = !this.#isOpen;
    const request = {
      ...this.#writeFields(base, taskState),
      // A caller's own id must name the same messages when it is repeated, so the system prompt always goes with it.
      messages: opens || requestId ? [...this.#system, ...messages] : messages,
      requestId: requestId || randomUUID(),
      expectedSequence: int64("expectedSequence", expectedSequence),
      labels: opens || requestId ? this.#labels : {},
    };
    const response = await this.connection.call(rpc.appendMessage, request, call);
    if (response.lastSequence <= messages.length && this.#mustStartOver()) return this.append([], call);
    if (opens && (await this.#open(response, call))) return this.append([], call);
    return this.#written(base, response);
  }

  async sync(list: readonly Keyed[], { taskState, ...call }: SyncOptions): Promise<Context<M>> {
    if (this.#system.length) {
      throw new InvalidInputError("a synced session takes its system prompt from the caller, not from `system`");
    }
    const opens = !this.#isOpen;
    const keys = list.map(({ key }) => key);
    let messages: Encoded[] = [];
    for (let firstNew = this.#firstUnsynced(keys); ;) {
      const lacking = list.slice(firstNew, list.length - messages.length);
      messages = [...lacking.map((item, at) => encode(bodyOf(item), firstNew + at + 1)), ...messages];
      const base = this.#baseFor(messages);
      const request = { ...this.#writeFields(base, taskState), keys, messages, labels: this.#labels };
      const response = await this.connection.call(rpc.syncSession, request, call);
      if (!response.needsMessages) {
        this.#syncedKeys = keys;
        const policyChanged = opens && (await this.#open(response, call));
        // Writing again, unlike a read, tells the sidecar which context the next reply will be made from.
        return policyChanged ? this.sync(list, { taskState, ...call }) : this.#written(base, response);
      }
      firstNew = Number(response.matched);
    }
  }

  async matching(keys: readonly string[], options: CallOptions): Promise<number> {
    // A last key that no log has, and that lacks its body, makes this sync a read.
    const request = { sessionId: this.sessionId, format: this.#format, keys: [...keys, randomUUID()] };
    const matched = Number((await this.connection.call(rpc.syncSession, request, options)).matched);
    this.#syncedKeys = keys.slice(0, matched);
    return matched;
  }

  async context(maxTokens: number | undefined, options: CallOptions): Promise<Context<M>> {
    const hasSettings = [this.#system, this.#labels, this.#policy].some((setting) => Object.keys(setting).length);
    if (!this.#isOpen && hasSettings) {
      const context = await this.append([], options);
      if (!maxTokens) return context;
    }
    const base = this.#baseFor([]);
    const request = { sessionId: this.sessionId, cursor: base?.cursor, maxTokens: int64("maxTokens", maxTokens) };
    try {
      const { context } = await this.connection.call(rpc.getContext, request, options);
      if (!context?.cursor && this.#mustStartOver()) return await this.context(maxTokens, options);
      return this.#adopt(new Context(present(context), base));
    } catch (error) {
      throw error instanceof WrongStateError ? new OverBudgetError(error.message) : error;
    }
  }

  /**
   * A new object starts from the client's last context of this session. Not with thinking, though: its cursor must name
   * the context that the reply was made from, which another process may have fetched.
   */
  #baseFor(messages: Encoded[]): Context<M> | undefined {
    if (this.#latest || messages.some(({ json }) => json.includes('thinking"'))) return this.#latest;
    return this.recent.get(this.sessionId) as Context<M> | undefined;
  }

  /** For a session that turns out to have expired, or to have been deleted. Whether there is more to send it. */
  #mustStartOver(): boolean {
    const [wasOpen, hadSystem] = [this.#isOpen, this.#system.length > 0];
    this.startOver();
    return wasOpen ? this.#system.length + Object.keys(this.#labels).length > 0 : this.#system.length > 0 && !hadSystem;
  }

  #adopt(context: Context<M>): Context<M> {
    this.recent.set(this.sessionId, context);
    return (this.#latest = context);
  }

  #writeFields(base: Context<M> | undefined, taskState: TaskState | undefined) {
    return {
      sessionId: this.sessionId,
      format: this.#format,
      taskState: TASK_STATES.number(taskState),
      policy: this.#policy,
      cursor: base?.cursor,
      returnContext: true,
    };
  }

  #firstUnsynced(keys: string[]): number {
    const known = this.#syncedKeys;
    if (!known) return Math.max(0, keys.length - GUESSED_NEW_MESSAGES);
    const first = keys.findIndex((key, at) => key !== known[at]);
    return first < 0 ? keys.length : first;
  }

  /** True if the policy had to change, which makes the response's context obsolete. */
  async #open({ policyDiffers }: { policyDiffers: boolean }, options: CallOptions): Promise<boolean> {
    if (policyDiffers) {
      await this.connection.call(rpc.updateSession, { sessionId: this.sessionId, policy: this.#policy }, options);
    }
    this.#isOpen = true;
    return policyDiffers;
  }

  #written(base: Context<M> | undefined, response: pb.AppendMessageResponse | pb.SyncSessionResponse): Context<M> {
    if (response.contextError) {
      const rewindTo = Number(response.contextError.lastSequence);
      throw new OverBudgetError(
        `the messages are stored, but no context fits: ${response.contextError.reason}. ` +
          `Raise maxContextTokens, or rewind to ${rewindTo}`,
        rewindTo,
      );
    }
    return this.#adopt(new Context(present(response.context), base));
  }
}
