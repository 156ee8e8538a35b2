/** Calls to the sidecar: deadlines, cancellation, retries, pages and streams. */

import { Readable, type Writable } from "node:stream";
import { pipeline } from "node:stream/promises";
import { create, fromBinary, toBinary } from "@bufbuild/protobuf";
import type { DescMethod, MessageInitShape, MessageShape } from "@bufbuild/protobuf";
import {
  Client as Channel,
  connectivityState,
  type ChannelCredentials,
  type Metadata,
  type ServiceError,
} from "@grpc/grpc-js";
import { Backoff } from "./backoff.js";
import { DreamdError, InvalidInputError, UnavailableError } from "./errors.js";
import { MemoryService } from "./gen/dreamd/v1/memory_pb.js";
import { addressOf, credentialsOf, metadataOf, type ClientOptions } from "./settings.js";
import { errorOf } from "./statuses.js";
import { Turns } from "./turns.js";

export interface CallOptions {
  /** Ends the call, which then rejects with the signal's reason. A write may have been stored. */
  signal?: AbortSignal;
  /** In place of the client's. Streams have no deadline. */
  timeoutMs?: number;
  /** In place of the client's. */
  retryMs?: number;
}

export const rpc = MemoryService.method;
export type Request<M extends DescMethod> = MessageInitShape<M["input"]>;
export type Response<M extends DescMethod> = MessageShape<M["output"]>;
type Paged = (typeof rpc)[
  "listMessages" | "listCheckpoints" | "listSessions" | "listBranches" | "listCalls" | "redact" | "deleteSessions"];
type Callback<T> = (error: ServiceError | null, response?: T) => void;
interface Cancellable {
  cancel(): void;
}

const PAGE_SIZE = 1000;
const CHANNEL_OPTIONS = {
  "grpc.enable_http_proxy": 0, // http_proxy would capture even loopback
  "grpc.max_receive_message_length": -1,
  "grpc.enable_retries": 0, // the client has its own, and gRPC's keep a copy of each request
  "grpc.enable_channelz": 0,
  "grpc.use_local_subchannel_pool": 1, // a new channel does not inherit another's back-off
};

// gRPC would keep the socket of a client that was dropped without `close`.
const dropped = new FinalizationRegistry<Channel>((channel) => {
  channel.close();
});

function encoded<M extends DescMethod>(method: M, request: Request<M>): Buffer {
  try {
    const bytes = toBinary<M["input"]>(method.input, create<M["input"]>(method.input, request));
    return Buffer.from(bytes.buffer, bytes.byteOffset, bytes.length);
  } catch (cause) {
    throw new InvalidInputError(`an argument of ${method.name} is out of range or of the wrong type`, { cause });
  }
}

/** Requests are encoded before the call, so that a bad one is the caller's error and a retry costs nothing. */
function wire<M extends DescMethod>(method: M) {
  const decode = (bytes: Buffer): Response<M> => fromBinary<M["output"]>(method.output, bytes);
  return [`/${method.parent.typeName}/${method.name}`, (bytes: Buffer) => bytes, decode] as const;
}

export class Connection {
  readonly address: string;
  readonly #timeoutMs: number;
  readonly #retryMs: number;
  readonly #metadata: Metadata;
  readonly #credentials: ChannelCredentials;
  readonly #turns = new Turns();
  readonly #running = new Set<Cancellable>();
  #channel?: Channel;
  #isClosed = false;

  constructor(options: ClientOptions) {
    this.#timeoutMs = options.timeoutMs ?? 30_000;
    this.#retryMs = options.retryMs ?? 15_000;
    if (!(this.#timeoutMs > 0 && this.#retryMs >= 0)) {
      throw new InvalidInputError("timeoutMs must be above 0, and retryMs at least 0");
    }
    this.address = addressOf(options);
    this.#metadata = metadataOf(options);
    this.#credentials = credentialsOf(options);
  }

  close(): void {
    this.#isClosed = true;
    for (const call of this.#running) call.cancel();
    this.#channel?.close();
  }

  backoff({ signal, retryMs = this.#retryMs }: CallOptions, deadline?: number): Backoff {
    return new Backoff(retryMs, signal, deadline);
  }

  /** Makes a call that is safe to repeat, and repeats it while the sidecar is away. A function runs at its turn. */
  call<M extends DescMethod>(
    method: M,
    request: Request<M> | (() => Request<M>),
    options: CallOptions,
  ): Promise<Response<M>> {
    const { signal, timeoutMs = this.#timeoutMs } = options;
    const retrying = async (deadline: number) => {
      const bytes = encoded(method, typeof request === "function" ? request() : request);
      const backoff = this.backoff(options, deadline);
      for (;;) {
        try {
          return await this.#answer<Response<M>>(signal, (callback) =>
            this.#open().makeUnaryRequest(...wire(method), bytes, this.#metadata.clone(), { deadline }, callback),
          );
        } catch (error) {
          await backoff.pauseAfter(error);
        }
      }
    };
    // A compaction would hold its turn for minutes.
    if (method.name === rpc.compactSession.name) return retrying(Date.now() + timeoutMs);
    return this.#turns.run(timeoutMs, signal, retrying);
  }

  async *pages<M extends Paged>(method: M, request: Request<M>, options: CallOptions): AsyncGenerator<Response<M>> {
    let pageToken = "";
    do {
      const page = await this.call(method, { ...request, pageSize: PAGE_SIZE, pageToken }, options);
      yield page;
      pageToken = page.nextPageToken;
    } while (pageToken);
  }

  /** A stream that `resumes` is opened again whenever it breaks or ends; another, only before its first item. */
  async *download<M extends DescMethod>(
    method: M,
    request: Request<M>,
    options: CallOptions & { resumes: boolean },
  ): AsyncGenerator<Response<M>> {
    let backoff = this.backoff(options);
    let hasAnswered = false;
    for (;;) {
      try {
        for await (const response of this.#stream(method, encoded(method, request), options.signal)) {
          [backoff, hasAnswered] = [this.backoff(options), true];
          yield response;
        }
        if (!options.resumes) return;
        throw new UnavailableError("dreamd ended the stream");
      } catch (error) {
        if (hasAnswered && !options.resumes) throw error;
        await backoff.pauseAfter(error);
      }
    }
  }

  /** If `requests` fails, the call is cancelled, so the sidecar never takes a part for the whole. */
  async upload<M extends DescMethod>(
    method: M,
    requests: AsyncIterable<Request<M>>,
    { signal }: CallOptions,
  ): Promise<Response<M>> {
    let failure: { cause: unknown } | undefined;
    async function* parts(call: Cancellable): AsyncGenerator<Buffer> {
      try {
        for await (const request of requests) yield encoded(method, request);
      } catch (cause) {
        failure = { cause };
        call.cancel();
        throw cause;
      }
    }
    const ended = new AbortController();
    try {
      return await this.#answer<Response<M>>(signal, (callback) => {
        const call = this.#open().makeClientStreamRequest(...wire(method), this.#metadata.clone(), callback);
        // The call's status reports every failure.
        pipeline(Readable.from(parts(call), { highWaterMark: 1 }), call as Writable, { signal: ended.signal }).catch(
          () => undefined,
        );
        return call;
      });
    } catch (error) {
      throw failure ? failure.cause : error;
    } finally {
      ended.abort();
    }
  }

  /** A channel that has failed refuses calls until its own next try, even if the sidecar is back. So it is replaced. */
  #open(): Channel {
    const state = this.#channel?.getChannel().getConnectivityState(false);
    if (this.#channel && state !== connectivityState.TRANSIENT_FAILURE) return this.#channel;
    this.#channel?.close();
    dropped.unregister(this);
    this.#channel = new Channel(this.address, this.#credentials, CHANNEL_OPTIONS);
    dropped.register(this, this.#channel, this);
    return this.#channel;
  }

  async #answer<T>(signal: AbortSignal | undefined, start: (callback: Callback<T>) => Cancellable): Promise<T> {
    this.#checkWanted(signal);
    let release: (() => void) | undefined;
    const [error, response] = await new Promise<Parameters<Callback<T>>>((resolve) => {
      const call = start((...outcome) => {
        resolve(outcome);
      });
      release = this.#track(call, signal);
    });
    release?.();
    if (error) this.#fail(error, signal);
    return response as T;
  }

  async *#stream<M extends DescMethod>(method: M, bytes: Buffer, signal?: AbortSignal): AsyncGenerator<Response<M>> {
    this.#checkWanted(signal);
    const call = this.#open().makeServerStreamRequest(...wire(method), bytes, this.#metadata.clone());
    const release = this.#track(call, signal);
    call.on("error", () => undefined); // cancelling emits one after the reader has gone
    try {
      yield* call as AsyncIterable<Response<M>>;
    } catch (error) {
      this.#fail(error as ServiceError, signal);
    } finally {
      release();
      call.cancel();
    }
  }

  #track(call: Cancellable, signal?: AbortSignal): () => void {
    const cancel = () => {
      call.cancel();
    };
    this.#running.add(call);
    signal?.addEventListener("abort", cancel);
    return () => {
      this.#running.delete(call);
      signal?.removeEventListener("abort", cancel);
    };
  }

  #checkWanted(signal?: AbortSignal): void {
    signal?.throwIfAborted();
    if (this.#isClosed) throw new DreamdError("the client is closed");
  }

  #fail(error: ServiceError, signal?: AbortSignal): never {
    this.#checkWanted(signal);
    throw errorOf(error, this.address);
  }
}
