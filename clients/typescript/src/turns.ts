import { DeadlineExceededError } from "./errors.js";

const CALLS_AT_ONCE = 32; // the sidecar refuses calls past a limit, which all its clients share

/** Lets a few calls run at once, and the rest in the order of their arrival. */
export class Turns {
  readonly #waiting = new Set<() => void>();
  #free = CALLS_AT_ONCE;
  #answeredAt = 0;

  /** Waiting counts against `timeoutMs` only while no call gets an answer, so a long line fails only in an outage. */
  async run<T>(timeoutMs: number, signal: AbortSignal | undefined, call: (deadline: number) => Promise<T>): Promise<T> {
    const calledAt = Date.now();
    const deadline = () => Math.max(calledAt, this.#answeredAt) + timeoutMs;
    if (this.#free) this.#free--;
    else await this.#wait(deadline, signal);
    try {
      const answer = await call(deadline());
      this.#answeredAt = Date.now();
      return answer;
    } finally {
      const [next] = this.#waiting;
      if (next) next();
      else this.#free++;
    }
  }

  #wait(deadline: () => number, signal?: AbortSignal): Promise<void> {
    return new Promise((resolve, reject) => {
      let timer: NodeJS.Timeout | undefined;
      const leave = (error?: Error) => {
        this.#waiting.delete(leave);
        clearTimeout(timer);
        signal?.removeEventListener("abort", check);
        if (error) reject(error);
        else resolve();
      };
      const check = () => {
        const left = deadline() - Date.now();
        if (signal?.aborted) leave(signal.reason as Error);
        else if (left > 0) timer = setTimeout(check, Math.min(left, 2 ** 30));
        else leave(new DeadlineExceededError("dreamd did not answer the calls before this one in time"));
      };
      this.#waiting.add(leave);
      signal?.addEventListener("abort", check);
      check();
    });
  }
}
