/** Times one step of a tool loop, on a new and on a 200k-token session, against a sidecar of its own. */

import type { ModelMessage } from "ai";
import { Client } from "dreamd-client";
import { dreamdMemory } from "dreamd-client/ai-sdk";
import { Sidecar } from "../test/sidecar.js";

const WARM_UP = 20;
const SAMPLES = 100;
// Nothing is compacted, so the whole session is in every context.
const POLICY = { maxContextTokens: 1_000_000, windowTokens: 500_000, dreamTokens: 500_000 };
const [FEW_ROUNDS, MANY_ROUNDS] = [2, 400];
const OUTPUT = 'Line of a tool\'s output, with "quotes" and a path /srv/app/main.py.\n'.repeat(21);

type Step = () => Promise<unknown>;

const sidecar = await new Sidecar().start();
const client = new Client(sidecar.address);

function chatRound(id: string, content: string): object[] {
  const call = { id, type: "function", function: { name: "read", arguments: `{"id":"${id}"}` } };
  return [
    { role: "assistant", content: null, tool_calls: [call] },
    { role: "tool", tool_call_id: id, content },
  ];
}

function sdkRound(toolCallId: string, value: string): ModelMessage[] {
  const call = { toolCallId, toolName: "read" };
  return [
    { role: "assistant", content: [{ type: "tool-call", ...call, input: { id: toolCallId } }] },
    { role: "tool", content: [{ type: "tool-result", ...call, output: { type: "text", value } }] },
  ];
}

function history<M>(rounds: number, round: (id: string, output: string) => M[]) {
  const ask = { role: "user" as const, content: "Read everything." };
  return [ask, ...Array.from({ length: rounds }, (_, n) => round(`old-${n}`, OUTPUT)).flat()];
}

async function clientStep(id: string, rounds: number, isStateless: boolean): Promise<Step> {
  const kept = client.session(id, POLICY);
  await kept.append(history(rounds, chatRound));
  let step = 0;
  return async () => {
    const session = isStateless ? client.session(id, POLICY) : kept;
    return (await session.append(chatRound(`new-${step++}`, "ok"))).messages;
  };
}

async function adapterStep(id: string, rounds: number, isStateless: boolean): Promise<Step> {
  const kept = dreamdMemory(client, id, POLICY);
  const messages = history(rounds, sdkRound);
  const steps: [] = [];
  await kept.prepareStep({ messages, steps });
  return () => {
    messages.push(...sdkRound(`new-${messages.length}`, "ok"));
    return (isStateless ? dreamdMemory(client, id, POLICY) : kept).prepareStep({ messages, steps });
  };
}

/** All take each step before any takes the next, so the machine's drift falls on all alike. */
async function mediansInTurn(steps: Step[]): Promise<number[]> {
  const columns = steps.map((step) => ({ step, times: [] as number[] }));
  for (let n = -WARM_UP; n < SAMPLES; n++) {
    for (const { step, times } of columns) {
      const start = performance.now();
      await step();
      if (n >= 0) times.push(performance.now() - start);
    }
  }
  return columns.map(({ times }) => times.sort((a, b) => a - b)[SAMPLES / 2] ?? NaN);
}

const warmUp = await adapterStep("warm-up", 1, false);
for (let n = 0; n < 10 * WARM_UP; n++) await warmUp();

console.log("| Median milliseconds | New session | 200,000 tokens | Ratio |\n|---|---|---|---|");
for (const [way, prepare] of Object.entries({ append: clientStep, prepareStep: adapterStep })) {
  for (const isStateless of [false, true]) {
    const name = `${way}, ${isStateless ? "new" : "kept"} object`;
    const [short = NaN, long = NaN] = await mediansInTurn([
      await prepare(`${name}, short`, FEW_ROUNDS, isStateless),
      await prepare(`${name}, long`, MANY_ROUNDS, isStateless),
    ]);
    console.log(`| ${name} | ${short.toFixed(2)} | ${long.toFixed(2)} | ${(long / short).toFixed(2)}x |`);
  }
}
await sidecar.remove();
