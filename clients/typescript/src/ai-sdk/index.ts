/** dreamd for the Vercel AI SDK, versions 6 and 7. */

import type { Client } from "../client.js";
import { InvalidInputError } from "../errors.js";
import { isObject } from "../json.js";
import { recallTool } from "../recall-tool.js";
import type { Labels } from "../values.js";
import type { SessionOptions } from "../writer.js";
import { historyAt, lastResponse, splitInstructions } from "./history.js";
import { Outages, warn } from "./outages.js";
import { shorterPrompt } from "./prompt.js";
import { retrying } from "./retrying.js";
import { Run, type Chat } from "./run.js";
import type { ModelMessage, Step, StepStart, StoredMessage } from "./shapes.js";
import { startOfPartialResults } from "./storing.js";

export interface MemoryOptions extends Omit<SessionOptions, "system" | "format" | "memoryRole"> {
  /** Accept a list that lacks the whole history, and set the log aside. For editing a chat's first message. */
  mayRestart?: boolean;
  /** Lets the recall tool also search and read the sessions that have all of these labels. */
  recallLabels?: Labels;
  /** Ends the calls to the sidecar. The SDK does not pass its own to `prepareStep`. */
  signal?: AbortSignal;
}

/** Every member is an option of `generateText`, `streamText` and `ToolLoopAgent`. */
export interface Memory {
  /** Syncs the history, and puts the context in its place. The step's model is made to retry once if that is too long. */
  prepareStep: <M extends ModelMessage, L = never>(step: StepStart<M, L>) => Promise<{ messages: M[]; model?: L }>;
  /** Stores the last reply and finishes the task, so that compaction runs before the user's next message. */
  onFinish: (run: { steps: readonly Step[] }) => Promise<void>;
  tools: { recall: ReturnType<typeof recall> };
}

const LEAST_BUDGET = 200;

function recall({ session, outages }: Chat, labels: Labels) {
  const acrossSessions = Object.keys(labels).length > 0;
  const { description, input_schema: schema } = recallTool("anthropic", { acrossSessions });
  const jsonSchema = () => structuredClone(schema);
  return {
    description,
    // A Standard Schema that lets anything in, since recall answers bad arguments with advice.
    inputSchema: {
      "~standard": {
        version: 1 as const,
        vendor: "dreamd",
        validate: (value: unknown) => ({ value: value as Record<string, unknown> }),
        jsonSchema: { input: jsonSchema, output: jsonSchema },
      },
    },
    execute: (input: Record<string, unknown>, call: { abortSignal?: AbortSignal }) =>
      session.recall(input, { ...outages.patience, labels, signal: call.abortSignal }).catch((error: unknown) => {
        outages.rideOut(error);
        return "Earlier messages cannot be read at the moment. Go on with what you have, or try again later.";
      }),
  };
}

/** Now, since an outage would hide the sidecar's refusal. */
function checkSettings({ maxContextTokens = LEAST_BUDGET, system, format, memoryRole }: SessionOptions): void {
  if (maxContextTokens < LEAST_BUDGET) {
    throw new InvalidInputError(`maxContextTokens is ${maxContextTokens}, but must be at least ${LEAST_BUDGET}`);
  }
  if (system ?? format ?? memoryRole) {
    throw new InvalidInputError("dreamdMemory takes no system, format or memoryRole; give instructions to the SDK");
  }
}

/** Keeps the chat `sessionId` within its budget. Make one for each request, or keep it. */
export function dreamdMemory(client: Client, sessionId: string, options: MemoryOptions = {}): Memory {
  const { mayRestart = false, recallLabels = {}, signal, ...settings } = options;
  checkSettings(settings);
  // Version 7 refuses system messages, so the memory is the user's.
  const session = client.session<StoredMessage>(sessionId, { ...settings, format: "anthropic", memoryRole: "user" });
  const chat = { session, outages: Outages.of(client), mayRestart, signal };
  const runs = new WeakMap<readonly Step[], Run>();

  return {
    tools: { recall: recall(chat, recallLabels) },

    async prepareStep<M extends ModelMessage, L>(start: StepStart<M, L>) {
      const [instructions, history] = splitInstructions(historyAt(start));
      const run = runs.get(start.steps) ?? new Run(chat, history, !start.initialMessages);
      const context = history.length ? await run.prepare(history, start.steps) : [];
      runs.set(start.steps, run);
      const messages = instructions.concat(context) as M[];
      if (!isObject(start.model)) return { messages };
      const model = retrying(start.model, async (error, { prompt, abortSignal }) => {
        const shorter = await run.shorten(error, abortSignal);
        return shorter && shorterPrompt(prompt, context, shorter);
      });
      return { messages, model };
    },

    async onFinish({ steps }) {
      const run = runs.get(steps);
      if (!run && steps.length)
        warn("DREAMD_UNUSED", "this adapter's prepareStep was not called, so it kept no budget and no log");
      if (!run?.history.length) return;
      const history = [...run.history, ...lastResponse(steps, run.isVersion6)];
      // The sidecar takes a reply's results in one message, and would give up on the calls that it lacks.
      const partial = startOfPartialResults(history);
      await run.store(history.slice(0, partial), steps, partial === undefined ? "finished" : undefined);
    },
  };
}
