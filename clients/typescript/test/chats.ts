/** Applications on the real AI SDK, with a sidecar for the test file that imports this. */

import { after, type TestContext } from "node:test";
import * as ai7 from "ai";
import * as ai6 from "ai6";
import { Client } from "dreamd-client";
import { dreamdMemory, type Memory, type MemoryOptions } from "dreamd-client/ai-sdk";
import { z } from "zod";
import { partsOf, ScriptedModel, type Reply } from "./scripted-model.js";
import { all, Sidecar } from "./sidecar.js";

export type Message = ai7.ModelMessage;

export const sidecar = await new Sidecar().start();
export const client = new Client(sidecar.address);
after(() => sidecar.remove());

export const output = (name: string, words: number) =>
  `${name} begins. ${"lorem ipsum ".repeat(words / 2)}${name} ends.`;
const file = z.object({ name: z.string(), words: z.number() });
export const tools = {
  read: { inputSchema: file, execute: ({ name, words }: z.infer<typeof file>) => output(name, words) },
  fail: {
    inputSchema: file,
    execute: ({ name, words }: z.infer<typeof file>): string => {
      throw new Error(output(name, words));
    },
  },
  erase: { inputSchema: z.object({}), needsApproval: true, execute: () => "erased" },
  confirm: { inputSchema: z.object({}) }, // runs in the browser
};
export const read = (name: string, words = 10): [string, object] => ["read", { name, words }];
export const thoughts = (model: ScriptedModel) => partsOf(model.last).filter(({ type }) => type === "reasoning").length;

// The calls are written out for each version, so that the compiler holds the adapter to both.
export const SDKS = {
  async "6 generateText"(memory: Memory, model: unknown, messages: Message[], steps: number) {
    const result = await ai6.generateText({
      ...memory,
      model: model as ai6.LanguageModel,
      tools: { ...tools, ...memory.tools },
      messages: messages as ai6.ModelMessage[],
      allowSystemInMessages: messages[0]?.role === "system",
      stopWhen: ai6.stepCountIs(steps),
    });
    return result.response.messages as Message[];
  },
  async "6 streamText"(memory: Memory, model: unknown, messages: Message[], steps: number) {
    const result = ai6.streamText({
      ...memory,
      model: model as ai6.LanguageModel,
      tools: { ...tools, ...memory.tools },
      messages: messages as ai6.ModelMessage[],
      allowSystemInMessages: messages[0]?.role === "system",
      stopWhen: ai6.stepCountIs(steps),
      onError: () => undefined,
    });
    for await (const part of result.fullStream) if (part.type === "error") throw part.error;
    return (await result.response).messages as Message[];
  },
  async "7 ToolLoopAgent"(memory: Memory, model: unknown, messages: Message[], steps: number) {
    const agent = new ai7.ToolLoopAgent({
      ...memory,
      model: model as ai7.LanguageModel,
      tools: { ...tools, ...memory.tools },
      allowSystemInMessages: messages[0]?.role === "system",
      stopWhen: ai7.isStepCount(steps),
    });
    return (await agent.generate({ messages })).responseMessages;
  },
  async "7 streamText"(memory: Memory, model: unknown, messages: Message[], steps: number) {
    const result = ai7.streamText({
      ...memory,
      model: model as ai7.LanguageModel,
      tools: { ...tools, ...memory.tools },
      messages,
      allowSystemInMessages: messages[0]?.role === "system",
      stopWhen: ai7.isStepCount(steps),
      onError: () => undefined,
    });
    for await (const part of result.stream) if (part.type === "error") throw part.error;
    return result.responseMessages;
  },
};

/** An application that keeps the whole list as JSON, and nothing else between requests. */
export function chatOn(sdk: keyof typeof SDKS, name: string, options: MemoryOptions = {}) {
  const id = `${sdk} ${name}`;
  const chat = {
    session: client.session(id),
    client,
    model: new ScriptedModel(sdk.startsWith("6") ? "v3" : "v4"),
    messages: [] as Message[],
    memory: (): Memory => dreamdMemory(chat.client, id, options),
    async resume(script: Reply[]) {
      chat.model.script.splice(0, Infinity, ...script);
      const added = await SDKS[sdk](chat.memory(), chat.model.model, chat.messages, script.length);
      chat.messages = JSON.parse(JSON.stringify([...chat.messages, ...added])) as Message[];
    },
    async say(content: ai7.UserContent, ...script: Reply[]) {
      chat.messages.push({ role: "user", content });
      await chat.resume(script);
    },
    log: async () => (await all(chat.session.log())).map(({ json }) => json),
    async compactTasks(count: number) {
      for (let task = 1; task <= count; task++) {
        await chat.say(`Task ${task}`, [read(`file-${task}`, 600)], `Done ${task}`);
        await chat.session.compact();
      }
    },
    /** Hands each step to a new adapter and client, as another process would get it. */
    forgetEachStep() {
      chat.memory = () => ({
        ...dreamdMemory(client, id, options),
        prepareStep: (step) => dreamdMemory(new Client(sidecar.address), id, options).prepareStep(step),
      });
    },
    /** The application's list becomes the context of its last step, with the reply. */
    async sayAndSaveContext(text: string) {
      const fresh = chat.memory;
      let context: Message[] = [];
      chat.memory = () => {
        const memory = fresh();
        const prepareStep: Memory["prepareStep"] = async (step) => {
          const prepared = await memory.prepareStep(step);
          context = prepared.messages as Message[];
          return prepared;
        };
        return { ...memory, prepareStep };
      };
      await chat.say(text, "Noted.");
      chat.memory = fresh;
      chat.messages = JSON.parse(JSON.stringify([...context, chat.messages.at(-1)])) as Message[];
    },
  };
  return chat;
}

export const SDK_NAMES = Object.keys(SDKS) as (keyof typeof SDKS)[];

/** Gives the codes of the warnings since this call. */
export function warnings(t: TestContext): () => unknown[] {
  const { mock } = t.mock.method(process, "emitWarning", () => undefined);
  return () => mock.calls.map((call) => (call.arguments[1] as { code?: string }).code);
}
