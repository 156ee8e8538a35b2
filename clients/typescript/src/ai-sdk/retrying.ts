/** A step's model, which calls again with a shorter prompt if the provider finds the first too long. */

import type { ModelMessage } from "./shapes.js";

type Prompt = readonly ModelMessage[];

interface Call {
  prompt: Prompt;
  abortSignal?: AbortSignal;
}

interface StreamPart {
  type: string;
  error?: unknown;
}

interface Model {
  doGenerate(call: Call): PromiseLike<unknown>;
  doStream(call: Call): PromiseLike<{ stream: ReadableStream<StreamPart> }>;
}

/** Hands back the error that a call got. Gives a shorter prompt if one is worth a try. */
export type HandBack = (error: unknown, call: Call) => Promise<Prompt | undefined>;

const BEFORE_OUTPUT = new Set(["stream-start", "response-metadata", "raw"]);

/** Some providers refuse inside the stream. If that comes before any output, `replace` may give another stream. */
function replaceable(
  first: ReadableStream<StreamPart>,
  replace: (error: unknown) => Promise<ReadableStream<StreamPart> | undefined>,
): ReadableStream<StreamPart> {
  let reader = first.getReader();
  let held: StreamPart[] | undefined = [];
  let isCancelled = false;
  return new ReadableStream({
    async pull(controller) {
      for (;;) {
        const { value: part } = await reader.read();
        if (held && part && BEFORE_OUTPUT.has(part.type)) {
          held.push(part);
          continue;
        }
        const next = held && part?.type === "error" ? await replace(part.error) : undefined;
        if (isCancelled) return next?.cancel();
        if (next) {
          reader.cancel().catch(() => undefined);
          [reader, held] = [next.getReader(), []];
          continue;
        }
        for (const early of held ?? []) controller.enqueue(early);
        held = undefined;
        if (part) controller.enqueue(part);
        else controller.close();
        return;
      }
    },
    cancel(reason) {
      isCancelled = true;
      return reader.cancel(reason);
    },
  });
}

function failedStream(error: unknown): ReadableStream<StreamPart> {
  return new ReadableStream({
    start(controller) {
      controller.enqueue({ type: "error", error });
      controller.close();
    },
  });
}

/** For one step. Tools run outside the model's call, so a retry repeats none. */
export function retrying<L extends object>(original: L, handBack: HandBack): L {
  const model = original as Model;
  let shorter: Prompt | undefined; // also for the SDK's own retries, which bring the first prompt again

  /** A second refusal is handed back too, for the sake of the next run. */
  async function mayRetry(error: unknown, call: Call): Promise<boolean> {
    const prompt = call.abortSignal?.aborted ? undefined : await handBack(error, call);
    if (shorter || !prompt) return false;
    shorter = prompt;
    return true;
  }

  async function send<T>(call: Call, method: (call: Call) => PromiseLike<T>): Promise<T> {
    try {
      return await method({ ...call, prompt: shorter ?? call.prompt });
    } catch (error) {
      if (await mayRetry(error, call)) return send(call, method);
      throw error;
    }
  }

  const own: Model = {
    doGenerate: (call) => send(call, (sent) => model.doGenerate(sent)),
    async doStream(call) {
      const open = () => send(call, (sent) => model.doStream(sent));
      const result = await open();
      const replace = async (error: unknown) =>
        (await mayRetry(error, call)) ? open().then(({ stream }) => stream, failedStream) : undefined;
      return { ...result, stream: replaceable(result.stream, replace) };
    },
  };
  return new Proxy(original, {
    get: (target, name): unknown => Reflect.get(Object.hasOwn(own, name) ? own : target, name),
  });
}
