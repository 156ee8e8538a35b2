/** What lets an agent go on without the sidecar. It is kept by client, since an adapter may last one request. */

import { LRUCache } from "lru-cache";
import type { Client } from "../client.js";
import type { CallOptions } from "../connection.js";
import { RECENT_LIMITS, sizeOf, type Context } from "../context.js";
import { DeadlineExceededError, ExhaustedError, UnavailableError } from "../errors.js";

/** A context, and the keys of the items that it was made from. */
export interface Served {
  context: Context<unknown>;
  keys: readonly string[];
}

const BRIEFLY = { retryMs: 0, timeoutMs: 1000 };
const OUTAGES = [UnavailableError, DeadlineExceededError, ExhaustedError];
const byClient = new WeakMap<Client, Outages>();

export function warn(code: string, text: string): void {
  process.emitWarning(text, { type: "DreamdWarning", code });
}

export class Outages {
  readonly lastServed = new LRUCache<string, Served>({
    ...RECENT_LIMITS,
    sizeCalculation: ({ context }) => sizeOf(context),
  });
  /** Until a sync is stored again. */
  isDown = false;

  static of(client: Client): Outages {
    if (!byClient.has(client)) byClient.set(client, new Outages());
    return byClient.get(client) as Outages;
  }

  /** For the first call of a step: the client's retries are waited out once, not at every step. */
  get patience(): CallOptions {
    return this.isDown ? BRIEFLY : {};
  }

  /** Throws the error unless it is an outage. */
  rideOut(error: unknown): void {
    if (!OUTAGES.some((kind) => error instanceof kind)) throw error;
    if (!this.isDown) warn("DREAMD_OUTAGE", `running without dreamd until it is back: ${(error as Error).message}`);
    this.isDown = true;
  }
}
