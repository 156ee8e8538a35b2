import { randomUUID } from "node:crypto";
import type { DescMethod } from "@bufbuild/protobuf";
import { rpc, type CallOptions, type Connection, type Request, type Response } from "./connection.js";
import { PastContext, type Context } from "./context.js";
import { DreamdError, InvalidInputError } from "./errors.js";
import { sendable, stringify, type JsonObject } from "./json.js";
import { encode, type MessageInput } from "./messages.js";
import { providerErrorText } from "./provider-error.js";
import { remove, type RemovalOptions } from "./removals.js";
import { callOf, checkpointOf, entryOf, int64, plain, policyMessage, present, sessionOf, usageOf } from "./values.js";
import type { Branch, Call, Checkpoint, Hit, Labels, LogEntry, Policy, SessionEvent, SessionInfo } from "./values.js";
import type { Note, Removal } from "./values.js";
import type { AppendOptions, Keyed, SyncOptions, Writer } from "./writer.js";

export interface CompactOptions extends CallOptions {
  /** Resolve only once the checkpoints are committed, within ten minutes unless `timeoutMs` is set. Default true. */
  wait?: boolean;
  /** What the summariser should focus on. */
  instructions?: string;
}

/** Both ends are included. */
export interface LogOptions extends CallOptions {
  firstSequence?: number;
  lastSequence?: number;
  /** A branch to read instead of the log. */
  branch?: number;
}

export interface RewindOptions extends CallOptions {
  /** Fail with ConflictError if the log has changed since that context. */
  cursor?: string;
  /** A branch to go back to, up to its message `lastSequence`, or whole if that is 0. */
  branch?: number;
}

const COMPACTION_TIMEOUT_MS = 600_000;

/** One conversation. `M` is the type of a message in your provider's SDK. */
export class Session<M = JsonObject> {
  readonly id: string;
  readonly #connection: Connection;
  readonly #writer: Writer<M>;

  constructor(connection: Connection, writer: Writer<M>) {
    this.id = writer.sessionId;
    this.#connection = connection;
    this.#writer = writer;
  }

  /**
   * Stores one message or a list, all or none, and returns the next context.
   * @throws OverBudgetError if the messages were stored but no context fits.
   */
  async append(messages: MessageInput | readonly MessageInput[], options: AppendOptions = {}): Promise<Context<M>> {
    const list = (Array.isArray(messages) ? messages : [messages]) as MessageInput[];
    return this.#writer.append(
      list.map((message, at) => encode(message, at + 1)),
      options,
    );
  }

  /** Keeps a message at the head of every context, in place of the last of that name. Text is a system message. */
  async pin(name: string, message: object | string, options: CallOptions = {}): Promise<Context<M>> {
    if (!name) throw new InvalidInputError("a pin needs a name");
    const isContent = typeof message === "string" || Array.isArray(message);
    const encoded = encode(isContent ? { role: "system", content: message } : message, 1);
    return this.#writer.append([{ ...encoded, pin: name }], options);
  }

  /**
   * Takes a pin or a note out of every later context. False if none of that name was standing.
   * After `unpin("system")`, this object no longer has a system prompt to send.
   */
  async unpin(name: string, options: CallOptions = {}): Promise<boolean> {
    const { existed } = await this.#call(rpc.unpin, { sessionId: this.id, name }, options);
    if (name === "system") this.#writer.forgetPrompt();
    return existed;
  }

  /** Adds a correction to every later context, where it outranks the memory. `unpin` takes its name. */
  async note(text: string, options: CallOptions = {}): Promise<Note> {
    return plain(present((await this.#call(rpc.addNote, { sessionId: this.id, text: sendable(text) }, options)).note));
  }

  /** Makes the log equal to a list, and returns the next context. Item number N has sequence N. */
  sync(list: readonly Keyed[], options: SyncOptions = {}): Promise<Context<M>> {
    return this.#writer.sync(list, options);
  }

  /** How many leading keys the session has, in its log or on a branch. Changes nothing. */
  matching(keys: readonly string[], options: CallOptions = {}): Promise<number> {
    return this.#writer.matching(keys, options);
  }

  /** What to send to the model now. `maxTokens` is a smaller budget for this call alone. */
  context({ maxTokens, ...options }: CallOptions & { maxTokens?: number } = {}): Promise<Context<M>> {
    return this.#writer.context(maxTokens, options);
  }

  /**
   * Hands back the error that the provider gave for the last context: an SDK's error, its body or its text. If it says
   * that the request was too long, this and later contexts are shorter.
   * @throws the same error if it is about anything else.
   */
  async shorten(error: unknown, options: CallOptions = {}): Promise<Context<M>> {
    const text = providerErrorText(error);
    if (!text) throw error;
    const shorter = await this.#writer.shorten(text, options).catch((failure: unknown) => {
      if (failure instanceof DreamdError) failure.cause ??= error;
      throw failure;
    });
    if (!shorter) throw error;
    return shorter;
  }

  /** Sets all messages after `lastSequence` aside as a branch, and returns the new end of the log. */
  async rewind(lastSequence: number, { cursor, branch, ...options }: RewindOptions = {}): Promise<number> {
    const end = { lastSequence: int64("lastSequence", lastSequence), branch: int64("branch", branch) };
    // Left out, it would go as 0 and empty the log.
    if (end.lastSequence === undefined) throw new InvalidInputError("rewind needs the last sequence to keep");
    this.#writer.forgetContext();
    const request = { sessionId: this.id, ...end, cursor, requestId: randomUUID() };
    return Number((await this.#call(rpc.rewindSession, request, options)).lastSequence);
  }

  /** Changes the given policy fields and labels. An empty value removes a label. */
  async update({ labels, ...fields }: Policy & { labels?: Labels }, options: CallOptions = {}): Promise<SessionInfo> {
    const policy = policyMessage(fields);
    const { session } = await this.#call(rpc.updateSession, { sessionId: this.id, policy, labels }, options);
    this.#writer.noteUpdate(policy, labels);
    return sessionOf(present(session));
  }

  /** A new session with this one's settings, and its log up to `lastSequence`. They share nothing afterwards. */
  async fork(newId: string, options: CallOptions & { lastSequence?: number } = {}): Promise<Session<M>> {
    const lastSequence = int64("lastSequence", options.lastSequence);
    return new Session(this.#connection, await this.#writer.fork(newId, lastSequence, options));
  }

  /** Erases a text from every branch, memory and note, or else all that some messages of the log or a branch say. */
  async redact(
    target: string | { sequences: readonly number[]; branch?: number },
    options: RemovalOptions = {},
  ): Promise<Removal> {
    const what =
      typeof target === "string"
        ? { text: sendable(target) }
        : {
            sequences: target.sequences.map((sequence) => int64("each of sequences", sequence) ?? 0n),
            branch: int64("branch", target.branch),
          };
    const request = { sessionId: this.id, ...what };
    const [removal] = await remove(this.#connection, rpc.redact, request, options).catch(this.#writer.rethrow);
    return removal ?? { sessionId: this.id, messages: 0, notes: 0 };
  }

  /** Erases the session and all that was derived from it. False if there was none. */
  async delete(options: CallOptions = {}): Promise<boolean> {
    const { existed } = await this.#call(rpc.deleteSession, { sessionId: this.id }, options);
    this.#writer.forgetSession();
    return existed;
  }

  /** Compacts all history before the kept tasks now. Returns no checkpoints if there was nothing to cut. */
  async compact({ wait = true, instructions = "", ...options }: CompactOptions = {}): Promise<Checkpoint[]> {
    const request = { sessionId: this.id, wait, instructions: sendable(instructions) };
    if (wait) options.timeoutMs ??= COMPACTION_TIMEOUT_MS;
    return (await this.#call(rpc.compactSession, request, options)).checkpoints.map(checkpointOf);
  }

  /** The session's size, policy, labels and memory. */
  async info(options: CallOptions = {}): Promise<SessionInfo> {
    return sessionOf(present((await this.#call(rpc.getSession, { sessionId: this.id }, options)).session));
  }

  /** Searches the whole log, compacted or not, and with `setAside` its branches too. The best match is first. */
  async search(query: string, options: CallOptions & { limit?: number; setAside?: boolean } = {}): Promise<Hit[]> {
    const request = { sessionId: this.id, query: sendable(query), limit: options.limit, setAside: options.setAside };
    return (await this.#call(rpc.searchHistory, request, options)).hits.map(plain);
  }

  /**
   * Answers the model's call of the recall tool, given its arguments as an object or as JSON text.
   * With `labels`, the model can also search and read the sessions that have all of them.
   */
  async recall(input: unknown, options: CallOptions & { labels?: Labels } = {}): Promise<string> {
    const text = typeof input === "string" ? sendable(input) : stringify(input);
    const request = { sessionId: this.id, arguments: text, labels: options.labels };
    return (await this.#call(rpc.recall, request, options)).text;
  }

  /** The messages as they were appended, compacted or not. */
  async *log(options: LogOptions = {}): AsyncGenerator<LogEntry<M>, void> {
    const request = {
      sessionId: this.id,
      firstSequence: int64("firstSequence", options.firstSequence),
      lastSequence: int64("lastSequence", options.lastSequence),
      branch: int64("branch", options.branch),
    };
    for await (const page of this.#noticing(this.#connection.pages(rpc.listMessages, request, options))) {
      yield* page.messages.map(entryOf<M>);
    }
  }

  /** What syncs and rewinds have set aside, by number. */
  async *branches(options: CallOptions = {}): AsyncGenerator<Branch, void> {
    for await (const page of this.#noticing(
      this.#connection.pages(rpc.listBranches, { sessionId: this.id }, options),
    )) {
      yield* page.branches.map(plain);
    }
  }

  /** All checkpoints by number, each after its scrapped attempts. */
  async *checkpoints(options: CallOptions = {}): AsyncGenerator<Checkpoint, void> {
    for await (const page of this.#noticing(
      this.#connection.pages(rpc.listCheckpoints, { sessionId: this.id }, options),
    )) {
      yield* page.checkpoints.map(checkpointOf);
    }
  }

  /** The contexts that writes have handed out, numbered from 1, with the bills of those that a model answered. */
  async *calls(options: CallOptions & { firstNumber?: number } = {}): AsyncGenerator<Call, void> {
    const request = { sessionId: this.id, firstNumber: int64("firstNumber", options.firstNumber) };
    for await (const page of this.#noticing(this.#connection.pages(rpc.listCalls, request, options))) {
      yield* page.calls.map(callOf);
    }
  }

  /** The context of that call, whatever has been compacted or rewound since. Changes nothing. */
  async contextAt(number: number, options: CallOptions = {}): Promise<PastContext<M>> {
    const request = { sessionId: this.id, number: int64("number", number) };
    return new PastContext(await this.#call(rpc.getCall, request, options));
  }

  /** The session's state at once and after each change, across restarts, until the loop ends or `signal` aborts. */
  async *watch({ signal }: Pick<CallOptions, "signal"> = {}): AsyncGenerator<SessionEvent, void> {
    const events = this.#connection.download(rpc.watchSession, { sessionId: this.id }, { signal, resumes: true });
    for await (const { lastSequence, usage, checkpoints } of events) {
      yield { lastSequence: Number(lastSequence), usage: usageOf(usage), checkpoints: checkpoints.map(checkpointOf) };
    }
  }

  /** A lossless copy of the session: JSON objects, without line ends. */
  async *exportLines({ signal }: Pick<CallOptions, "signal"> = {}): AsyncGenerator<string, void> {
    const parts = this.#connection.download(rpc.exportSession, { sessionId: this.id }, { signal, resumes: false });
    for await (const { lines } of this.#noticing(parts)) yield* lines;
  }

  #call<D extends DescMethod>(method: D, request: Request<D>, options: CallOptions): Promise<Response<D>> {
    return this.#connection.call(method, request, options).catch(this.#writer.rethrow);
  }

  async *#noticing<T>(responses: AsyncIterable<T>): AsyncGenerator<T, void> {
    try {
      yield* responses;
    } catch (error) {
      this.#writer.rethrow(error);
    }
  }
}
