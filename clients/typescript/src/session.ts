import { rpc, type CallOptions, type Connection } from "./connection.js";
import type { Context, RecentContexts } from "./context.js";
import { ConflictError, InvalidInputError } from "./errors.js";
import { sendable, type JsonObject } from "./json.js";
import { encode, type MessageInput } from "./messages.js";
import { answerRecall } from "./recall.js";
import { checkpointOf, entryOf, int64, policyMessage, present, sessionOf, usageOf } from "./values.js";
import type { Checkpoint, Hit, Labels, LogEntry, Policy, SessionEvent, SessionInfo } from "./values.js";
import { Writer, type AppendOptions, type Keyed, type SessionOptions, type SyncOptions } from "./writer.js";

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
}

const COMPACTION_TIMEOUT_MS = 600_000;

/** One conversation. `M` is the type of a message in your provider's SDK. */
export class Session<M = JsonObject> {
  readonly #connection: Connection;
  readonly #writer: Writer<M>;

  constructor(
    connection: Connection,
    recent: RecentContexts,
    readonly id: string,
    options: SessionOptions,
  ) {
    this.#connection = connection;
    this.#writer = new Writer(connection, recent, id, options);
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
    return this.#writer.pin(name, message, options);
  }

  /** Makes the log equal to a list, and returns the next context. Item number N has sequence N. */
  sync(list: readonly Keyed[], options: SyncOptions = {}): Promise<Context<M>> {
    return this.#writer.sync(list, options);
  }

  /** How many leading keys the log has: what a `sync` of them would keep. Changes nothing. */
  matching(keys: readonly string[], options: CallOptions = {}): Promise<number> {
    return this.#writer.matching(keys, options);
  }

  /** What to send to the model now. `maxTokens` is a smaller budget for this call alone. */
  context({ maxTokens, ...options }: CallOptions & { maxTokens?: number } = {}): Promise<Context<M>> {
    return this.#writer.context(maxTokens, options);
  }

  /**
   * Drops all messages after `lastSequence`, and returns the new end of the log.
   * @throws ConflictError if given the `cursor` of a context, and the log has changed since.
   */
  async rewind(lastSequence: number, options: CallOptions & { cursor?: string } = {}): Promise<number> {
    const request = { sessionId: this.id, lastSequence: int64("lastSequence", lastSequence), cursor: options.cursor };
    // Left out, it would go as 0 and drop everything.
    if (request.lastSequence === undefined) throw new InvalidInputError("rewind needs the last sequence to keep");
    const before = await this.info(options);
    const backoff = this.#connection.backoff(options);
    this.#writer.forget();
    for (;;) {
      try {
        await this.#connection.callOnce(rpc.rewindSession, request, options);
        return this.#writer.rewoundTo(lastSequence);
      } catch (error) {
        await backoff.pauseAfter(error);
      }
      // It may have been carried out, and a blind repeat would drop what others have appended since.
      const now = await this.info(options);
      if (now.lastSequence === lastSequence) return this.#writer.rewoundTo(lastSequence);
      if (now.lastSequence !== before.lastSequence || now.updateTime?.getTime() !== before.updateTime?.getTime()) {
        throw new ConflictError("the connection broke during the rewind, and the session has been written to since");
      }
    }
  }

  /** Changes the given policy fields and labels. An empty value removes a label. */
  async update({ labels, ...fields }: Policy & { labels?: Labels }, options: CallOptions = {}): Promise<SessionInfo> {
    const policy = policyMessage(fields);
    const { session } = await this.#connection.call(rpc.updateSession, { sessionId: this.id, policy, labels }, options);
    this.#writer.noteUpdate(policy, labels);
    return sessionOf(present(session));
  }

  /** Erases the session and all that was derived from it. False if there was none. */
  async delete(options: CallOptions = {}): Promise<boolean> {
    const { existed } = await this.#connection.call(rpc.deleteSession, { sessionId: this.id }, options);
    this.#writer.startOver();
    return existed;
  }

  /** Compacts all history before the kept tasks now. Returns no checkpoints if there was nothing to cut. */
  async compact({ wait = true, instructions = "", ...options }: CompactOptions = {}): Promise<Checkpoint[]> {
    const request = { sessionId: this.id, wait, instructions: sendable(instructions) };
    if (wait) options.timeoutMs ??= COMPACTION_TIMEOUT_MS;
    return (await this.#connection.call(rpc.compactSession, request, options)).checkpoints.map(checkpointOf);
  }

  /** The session's size, policy, labels and memory. */
  async info(options: CallOptions = {}): Promise<SessionInfo> {
    return sessionOf(present((await this.#connection.call(rpc.getSession, { sessionId: this.id }, options)).session));
  }

  /** Searches the whole log, compacted or not. The best match is first. */
  async search(query: string, options: CallOptions & { limit?: number } = {}): Promise<Hit[]> {
    const request = { sessionId: this.id, query: sendable(query), limit: options.limit };
    const { hits } = await this.#connection.call(rpc.searchHistory, request, options);
    return hits.map(({ sequence, role, snippet }) => ({ sequence: Number(sequence), role, snippet }));
  }

  /** Answers the model's call of the recall tool, given its arguments as an object or as JSON text. */
  recall(input: unknown, options: CallOptions = {}): Promise<string> {
    return answerRecall(this, input, options);
  }

  /** The messages as they were appended, compacted or not. */
  async *log(options: LogOptions = {}): AsyncGenerator<LogEntry<M>, void> {
    const request = {
      sessionId: this.id,
      firstSequence: int64("firstSequence", options.firstSequence),
      lastSequence: int64("lastSequence", options.lastSequence),
    };
    for await (const page of this.#connection.pages(rpc.listMessages, request, options)) {
      yield* page.messages.map(entryOf<M>);
    }
  }

  /** All checkpoints by number, each after its scrapped attempts. */
  async *checkpoints(options: CallOptions = {}): AsyncGenerator<Checkpoint, void> {
    for await (const page of this.#connection.pages(rpc.listCheckpoints, { sessionId: this.id }, options)) {
      yield* page.checkpoints.map(checkpointOf);
    }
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
    for await (const { lines } of parts) yield* lines;
  }
}
