/** A session's writes and contexts. Each builds on the context whose cursor it sent. */

import { randomUUID } from "node:crypto";
import { rpc, type CallOptions, type Connection, type Request, type Response } from "./connection.js";
import { Context, type RecentContexts } from "./context.js";
import { NotFoundError, OverBudgetError, WrongStateError } from "./errors.js";
import { sendable, stringify } from "./json.js";
import { encode, type Encoded, type MessageInput } from "./messages.js";
import { FORMATS, int64, policyMessage, present, TASK_STATES, usageMessage } from "./values.js";
import type { Format, Labels, Policy, PolicyMessage, ReportedUsage, TaskState } from "./values.js";

/** These take effect with the object's first write or context, if they differ from what is stored. */
export interface SessionOptions extends Policy {
  /** The system prompt: text, or a list of blocks. It is the pin named `system`. */
  system?: string | readonly object[];
  format?: Format;
  labels?: Labels;
}

export interface SyncOptions extends CallOptions {
  /** The state after these messages, where it cannot be told from them. */
  taskState?: TaskState;
  /** For the call made from the last context: figures, a response or its `usage`. One that is stored brings its own. */
  reportedUsage?: ReportedUsage | object | null;
}

export interface AppendOptions extends SyncOptions {
  /** Fail with ConflictError unless the log ends here. */
  expectedSequence?: number;
  /** An id of your own makes it safe to repeat the call yourself. */
  requestId?: string;
}

export interface Keyed {
  /** A hash of the message's content. */
  key: string;
  /** A function is called only if the sidecar may lack the message. */
  message: MessageInput | (() => MessageInput);
}

type WithSpec = typeof rpc.appendMessage | typeof rpc.syncSession | typeof rpc.getContext;

// With no earlier sync to go by, guess one step's worth: a reply and a few results.
const GUESSED_NEW_MESSAGES = 4;
const LACKS_A_PART = /has no (branch|call) -?\d+[^'"]*$/; // after the session's id, which is in quotes

export function specOf({ system, format, labels, ...policy }: SessionOptions) {
  const prompt =
    typeof system === "string"
      ? { case: "system" as const, value: sendable(system) }
      : { case: "systemBlocks" as const, value: stringify(system) };
  const spec = { format: FORMATS.number(format), labels: { ...labels }, policy: policyMessage(policy) };
  return { ...spec, prompt: system?.length ? prompt : undefined };
}

export class Writer<M> {
  readonly #spec: ReturnType<typeof specOf>;
  #specDigest = "";
  #latest?: Context<M>;
  #synced?: { keys: readonly string[]; listId?: string };

  constructor(
    private readonly connection: Connection,
    private readonly recent: RecentContexts,
    readonly sessionId: string,
    spec: ReturnType<typeof specOf>,
  ) {
    this.#spec = spec;
  }

  forgetContext(): void {
    this.#latest = this.#synced = undefined;
    this.recent.delete(this.sessionId);
  }

  /** The next call opens the session anew. */
  forgetSession(): void {
    this.#specDigest = "";
    this.forgetContext();
  }

  /** Whichever call finds the session gone reports it, and no later write does. */
  readonly rethrow = (error: unknown): never => {
    if (error instanceof NotFoundError && !LACKS_A_PART.test(error.message)) this.forgetSession();
    throw error;
  };

  /** Or else sending the spec again would undo the update. */
  noteUpdate(policy: PolicyMessage, labels: Labels = {}): void {
    Object.assign(this.#spec.policy, policy);
    Object.assign(this.#spec.labels, labels);
  }

  /** Or else sending the spec again would undo the unpin. */
  forgetPrompt(): void {
    this.#spec.prompt = undefined;
  }

  /** The new session's writer. */
  async fork(newSessionId: string, lastSequence: bigint | undefined, options: CallOptions): Promise<Writer<M>> {
    const fork = new Writer<M>(this.connection, this.recent, newSessionId, structuredClone(this.#spec));
    const source = { sessionId: this.sessionId, specDigest: this.#specDigest };
    const request = { ...source, newSessionId, lastSequence, requestId: randomUUID() };
    fork.#specDigest = (await this.connection.call(rpc.forkSession, request, options).catch(this.rethrow)).specDigest;
    return fork;
  }

  async append(messages: Encoded[], options: AppendOptions): Promise<Context<M>> {
    const request = {
      messages,
      requestId: options.requestId || randomUUID(),
      expectedSequence: int64("expectedSequence", options.expectedSequence),
      taskState: TASK_STATES.number(options.taskState),
      reportedUsage: usageMessage(options.reportedUsage),
      returnContext: true,
    };
    return this.#adopt(...(await this.#call(rpc.appendMessage, request, options, messages)));
  }

  async sync(list: readonly Keyed[], options: SyncOptions): Promise<Context<M>> {
    const keys = list.map(({ key }) => key);
    const taskState = TASK_STATES.number(options.taskState);
    const reportedUsage = usageMessage(options.reportedUsage);
    let messages: Encoded[] = [];
    let firstNew = this.#firstUnsynced(keys);
    // With no bodies, a sidecar of 0.1.0 would take a change for an empty list.
    const listId = firstNew < keys.length ? this.#synced?.listId : undefined;
    let listed = listId ? { changedKeys: { listId, kept: BigInt(firstNew), added: keys.slice(firstNew) } } : { keys };
    for (;;) {
      const lacking = list.slice(firstNew, list.length - messages.length).map(({ message }, at) => {
        return encode(typeof message === "function" ? (message as () => MessageInput)() : message, firstNew + at + 1);
      });
      messages = lacking.concat(messages);
      const request = { ...listed, messages, taskState, reportedUsage, returnContext: true };
      const [response, base] = await this.#call(rpc.syncSession, request, options, messages);
      if (response.needsKeys) listed = { keys };
      else if (response.needsMessages) firstNew = Number(response.matched);
      else {
        this.#synced = { keys, listId: response.listId };
        return this.#adopt(response, base);
      }
    }
  }

  async matching(keys: readonly string[], options: CallOptions): Promise<number> {
    // A last key that no log has, and that lacks its body, makes this sync a read.
    const request = { sessionId: this.sessionId, format: this.#spec.format, keys: [...keys, randomUUID()] };
    const matched = Number((await this.connection.call(rpc.syncSession, request, options)).matched);
    this.#synced = { keys: keys.slice(0, matched) };
    return matched;
  }

  async context(maxTokens: number | undefined, options: CallOptions): Promise<Context<M>> {
    return this.#adopt(...(await this.#getContext({ maxTokens: int64("maxTokens", maxTokens) }, options)));
  }

  /** Undefined unless the error says that the last context was too long. */
  async shorten(providerError: string, options: CallOptions): Promise<Context<M> | undefined> {
    const [response, base] = await this.#getContext({ providerError }, options);
    // Otherwise the caller may send its context again, so that one stays the last.
    return response.wasTooLong ? this.#adopt(response, base) : undefined;
  }

  async #getContext(request: Request<typeof rpc.getContext>, options: CallOptions) {
    try {
      return await this.#call(rpc.getContext, request, options);
    } catch (error) {
      throw error instanceof WrongStateError ? new OverBudgetError(error.message) : error;
    }
  }

  /** Adds the spec or its digest, and a cursor. Returns the answer, and the context that the cursor names. */
  async #call<W extends WithSpec>(method: W, fields: Request<W>, options: CallOptions, messages: Encoded[] = []) {
    let base: Context<M> | undefined;
    const request = (specDigest: string): Request<W> => {
      base = this.#latest ?? this.#borrowedContext(messages);
      const spec = specDigest ? undefined : this.#spec;
      return { ...fields, sessionId: this.sessionId, cursor: base?.cursor, spec, specDigest };
    };
    try {
      let response: Response<W> = await this.connection.call(method, () => request(this.#specDigest), options);
      if (response.needsSpec) response = await this.connection.call(method, () => request(""), options);
      this.#specDigest = response.specDigest;
      return [response, base] as const;
    } catch (error) {
      return this.rethrow(error);
    }
  }

  /**
   * A new object starts from the client's last context of this session. Not with thinking, though: its cursor must name
   * the context that the reply was made from, which another process may have fetched.
   */
  #borrowedContext(messages: Encoded[]): Context<M> | undefined {
    if (messages.some(({ json }) => json.includes('thinking"'))) return undefined;
    return this.recent.get(this.sessionId) as Context<M> | undefined;
  }

  #firstUnsynced(keys: string[]): number {
    const known = this.#synced?.keys;
    if (!known) return Math.max(0, keys.length - GUESSED_NEW_MESSAGES);
    const first = keys.findIndex((key, at) => key !== known[at]);
    return first < 0 ? keys.length : first;
  }

  #adopt(response: Response<WithSpec>, base: Context<M> | undefined): Context<M> {
    if ("contextError" in response && response.contextError) {
      const rewindTo = Number(response.contextError.lastSequence);
      const wayOut = "matched" in response ? `shorten the list's messages after` : "rewind to";
      throw new OverBudgetError(
        `the messages are stored, but no context fits: ${response.contextError.reason}. ` +
          `Raise maxContextTokens, or ${wayOut} message ${rewindTo}`,
        rewindTo,
      );
    }
    this.#latest = new Context(present(response.context), base);
    this.recent.set(this.sessionId, this.#latest);
    return this.#latest;
  }
}
