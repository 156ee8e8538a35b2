import { setTimeout as sleep } from "node:timers/promises";
import { UnavailableError } from "./errors.js";

const FIRST_PAUSE_MS = 20;
const LONGEST_PAUSE_MS = 500;

/** Growing pauses from the first failure on, for a limited time. */
export class Backoff {
  #giveUpAt?: number;
  #longest = FIRST_PAUSE_MS;

  constructor(
    private readonly retryMs: number,
    private readonly signal?: AbortSignal,
    private readonly deadline = Infinity,
  ) {}

  /** Throws the error unless it is an outage and there is time for another try. */
  async pauseAfter(error: unknown): Promise<void> {
    this.#giveUpAt ??= Math.min(Date.now() + this.retryMs, this.deadline - FIRST_PAUSE_MS);
    const pause = (this.#longest * (1 + Math.random())) / 2;
    if (!(error instanceof UnavailableError) || Date.now() + pause > this.#giveUpAt) throw error;
    this.#longest = Math.min(2 * this.#longest, LONGEST_PAUSE_MS);
    await sleep(pause, undefined, { signal: this.signal }).catch(() => this.signal?.throwIfAborted());
  }
}
