/** dreamd for the Vercel AI SDK, versions 6 and 7. */

import type { Client } from "../client.js";
import { ConflictError, OverBudgetError } from "../errors.js";
import { recallTool } from "../recall-tool.js";
import type { Session } from "../session.js";
import type { TaskState } from "../values.js";
import type { SessionOptions } from "../writer.js";
import { historyAt, lastResponse } from "./history.js";
import { loggedItems, returnedContext } from "./returning.js";
import { Run, splitInstructions } from "./run.js";
import { partsOf, signatureOf, type ModelMessage, type Step, type StepStart } from "./shapes.js";
import { itemOf, startOfPartialResults, type Item } from "./storing.js";

export interface MemoryOptions extends Omit<SessionOptions, "system" | "format" | "memoryRole"> {
  /** Accept a list that does not begin as the log does, and drop the log. For editing a chat's first message. */
  mayRestart?: boolean;
  /** Ends the calls to the sidecar. The SDK does not pass its own to `prepareStep`. */
  signal?: AbortSignal;
}

/** Every member is an option of `generateText`, `streamText` and `ToolLoopAgent`. */
export interface Memory {
  /** Syncs the history, and puts the context in its place. */
  prepareStep: <M extends ModelMessage>(step: StepStart<M>) => Promise<{ messages: M[] }>;
  /** Stores the last reply and finishes the task, so that compaction runs before the user's next message. */
  onFinish: (run: { steps: readonly Step[] }) => Promise<void>;
  tools: { recall: ReturnType<typeof recall> };
}

const PLACEHOLDER = itemOf('{"role":"user","content":"[The history is being replaced.]"}', []);

function recall(session: Session) {
  const { description, input_schema: schema } = recallTool("anthropic");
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
      session.recall(input, { signal: call.abortSignal }),
  };
}

function hasThinking({ originals }: Item): boolean {
  return originals.some((message) => partsOf(message).some(signatureOf));
}

/** Keeps the chat `sessionId` within its budget. Make one for each request or keep it: dreamd has all the state. */
export function dreamdMemory(client: Client, sessionId: string, options: MemoryOptions = {}): Memory {
  const { mayRestart = false, signal, ...settings } = options;
  // Version 7 refuses system messages, so the memory is the user's.
  const session = client.session(sessionId, { ...settings, format: "anthropic", memoryRole: "user" });
  const runs = new WeakMap<readonly Step[], Run>();
  let syncedFirstKey: string | undefined;

  /** Looks at what a sync would drop, for a list that this object has not followed so far. */
  async function takeOver(items: Item[]): Promise<void> {
    const keys = items.map(({ key }) => key);
    const matched = await session.matching(keys, { signal });
    const [dropped, next] = await loggedItems(session, {
      firstSequence: matched + 1,
      lastSequence: matched + 2,
      signal,
    });
    const leavesOutHistory = !matched && next && next.key !== keys[1];
    if (leavesOutHistory && !mayRestart) {
      throw new ConflictError(
        `the list does not begin as session "${sessionId}" does, so a sync would drop all its history. Nothing was ` +
          "stored. Pass the whole list at each call; to start afresh, set mayRestart or use another session id",
      );
    }
    // Behind an edit or into an empty log, thinking arrives without the context that it was made from. The sidecar
    // takes that to be the latest one it served, so have it serve one that no reply can follow.
    if ((dropped ?? !matched) && items.slice(matched).some(hasThinking)) {
      await sync([...items.slice(0, Math.max(matched, 1)), PLACEHOLDER]).catch((error: unknown) => {
        if (!(error instanceof OverBudgetError)) throw error;
      });
    }
  }

  function sync(items: Item[], taskState?: TaskState) {
    return session.sync(items, { taskState, signal });
  }

  return {
    tools: { recall: recall(session) },

    async prepareStep<M extends ModelMessage>(start: StepStart<M>) {
      const [instructions, history] = splitInstructions(historyAt(start));
      const run =
        runs.get(start.steps) ?? new Run(!start.initialMessages, await returnedContext(session, history, signal));
      const items = run.itemsOf(history);
      if (!items[0]) return { messages: instructions as M[] };
      if (items[0].key !== syncedFirstKey) await takeOver(items);
      const context = await sync(items);
      syncedFirstKey = items[0].key;
      run.history = history;
      runs.set(start.steps, run);
      return { messages: instructions.concat(run.messagesOf(context, items)) as M[] };
    },

    async onFinish({ steps }) {
      const run = runs.get(steps);
      if (!run) return;
      const history = [...run.history, ...lastResponse(steps, run.isVersion6)];
      // The sidecar takes a reply's results in one message, and would give up on the calls that it lacks.
      const partial = startOfPartialResults(history);
      await sync(run.itemsOf(history.slice(0, partial)), partial === undefined ? "finished" : undefined);
    },
  };
}
