import { Connection, rpc, type CallOptions } from "./connection.js";
import { recentContexts } from "./context.js";
import { InvalidInputError } from "./errors.js";
import { sendable, type JsonObject } from "./json.js";
import { remove, requiredLabels, type RemovalOptions } from "./removals.js";
import { Session } from "./session.js";
import type { ClientOptions } from "./settings.js";
import { plain, sessionOf, type Hits, type Imported, type Labels, type Removal, type SessionInfo } from "./values.js";
import { specOf, Writer, type SessionOptions } from "./writer.js";

type Lines = Iterable<string> | AsyncIterable<string>;

export interface ImportOptions extends Pick<CallOptions, "signal"> {
  /** Check everything, and store nothing. */
  dryRun?: boolean;
}

const PART_CHARS = 1 << 20;

async function* parts(lines: Lines, dryRun: boolean): AsyncGenerator<{ lines: string[]; dryRun: boolean }> {
  let part: string[] = [];
  let size = 0;
  for await (const line of lines) {
    const text = line.trim(); // a byte order mark goes too
    if (text) part.push(text);
    size += text.length;
    if (size >= PART_CHARS) {
      yield { lines: part, dryRun };
      [part, size] = [[], 0];
    }
  }
  yield { lines: part, dryRun };
}

/** A connection to a sidecar. Make one for the process. It connects at the first call. */
export class Client {
  readonly #connection: Connection;
  readonly #recent = recentContexts();

  constructor(options: ClientOptions | string = {}) {
    this.#connection = new Connection(typeof options === "string" ? { address: options } : options);
  }

  get address(): string {
    return this.#connection.address;
  }

  /** Names a session, new or old, without a call. `M` is the type of a message in your provider's SDK. */
  session<M = JsonObject>(sessionId: string, options: SessionOptions = {}): Session<M> {
    return new Session(this.#connection, new Writer<M>(this.#connection, this.#recent, sessionId, specOf(options)));
  }

  /** The sessions that have all of these labels, by id, without their memory. */
  async *sessions(options: CallOptions & { labels?: Labels } = {}): AsyncGenerator<SessionInfo, void> {
    for await (const page of this.#connection.pages(rpc.listSessions, { labels: options.labels }, options)) {
      yield* page.sessions.map(sessionOf);
    }
  }

  /** Searches the logs of the sessions that have all of these labels. The best match is first. */
  async search(query: string, options: CallOptions & { labels?: Labels; limit?: number } = {}): Promise<Hits> {
    const request = { query: sendable(query), labels: options.labels, limit: options.limit };
    const { hits, searchedSessions, isPartial } = await this.#connection.call(rpc.searchSessions, request, options);
    return Object.assign(hits.map(plain), { searchedSessions: Number(searchedSessions), isPartial });
  }

  /** Erases a text from every session that has all of these labels. Lists those that had it. */
  async redact(text: string, options: RemovalOptions & { labels: Labels }): Promise<Removal[]> {
    const request = { text: sendable(text), labels: requiredLabels(options.labels) };
    return remove(this.#connection, rpc.redact, request, options);
  }

  /** Erases every session that has all of these labels, and lists them. */
  async delete(options: RemovalOptions & { labels: Labels }): Promise<Removal[]> {
    return remove(this.#connection, rpc.deleteSessions, { labels: requiredLabels(options.labels) }, options);
  }

  /**
   * Creates one session from the lines of its export, whole or not at all.
   * It has no deadline. An array is sent again if the connection breaks; an iterator cannot be.
   */
  async importLines(lines: Lines, { dryRun = false, ...options }: ImportOptions = {}): Promise<Imported> {
    if (typeof lines === "string") throw new InvalidInputError("importLines takes lines, not one text: split it");
    const backoff = this.#connection.backoff(options);
    for (;;) {
      try {
        return plain(await this.#connection.upload(rpc.importSession, parts(lines, dryRun), options));
      } catch (error) {
        if (!Array.isArray(lines)) throw error;
        await backoff.pauseAfter(error);
      }
    }
  }

  /** Ends all calls and streams. An idle client does not keep the process alive. */
  close(): void {
    this.#connection.close();
  }
}
