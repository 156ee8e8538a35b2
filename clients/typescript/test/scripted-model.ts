/** A model for the real AI SDK that follows a script, and checks each prompt as a provider would. */

import assert from "node:assert/strict";
import { createHash } from "node:crypto";
import { simulateReadableStream, type LanguageModel } from "ai";
import { tokensOf, tooLong, WINDOW } from "./metered-provider.js";

export interface PromptPart {
  type: string;
  text?: string;
  toolCallId?: string;
  toolName?: string;
  output?: { type: string; value: unknown };
  providerOptions?: { anthropic?: { signature: string } };
}
export type Prompt = { role: string; content: string | PromptPart[] }[];
/** Text is an answer. A list holds calls, each a tool's name and its input. */
export type Reply = string | [string, object][];

export const partsOf = (prompt: Prompt) =>
  prompt.flatMap(({ content }) => (typeof content === "string" ? [] : content));
export const textOf = (prompt: Prompt) =>
  JSON.stringify(prompt, (key, value: unknown) => (key === "providerOptions" ? undefined : value));
const signatureOf = (prefix: Prompt) =>
  createHash("sha256")
    .update(JSON.stringify(prefix.map(({ role }, at) => [role, partsOf(prefix.slice(at, at + 1)).map(essence)])))
    .digest("hex");
const essence = ({ type, text, toolCallId, output }: PromptPart) => [type, text, toolCallId, output?.value];

/** Each call is answered in the next message, and each thinking block follows what it was made from. */
function check(prompt: Prompt): void {
  const ids = (at: number, type: string) =>
    partsOf(prompt.slice(at, at + 1)).flatMap((part) => (part.type === type ? [[part.toolCallId, part.toolName]] : []));
  prompt.forEach((message, at) => {
    assert.deepEqual(ids(at + 1, "tool-result").sort(), ids(at, "tool-call").sort());
    for (const { providerOptions } of partsOf([message]).filter(({ type }) => type === "reasoning")) {
      assert.equal(providerOptions?.anthropic?.signature, signatureOf(prompt.slice(0, at)), "stale thinking");
    }
  });
}

export class ScriptedModel {
  readonly prompts: Prompt[] = [];
  readonly script: Reply[] = [];
  /** Each fails one call, ahead of the script. */
  readonly failures: Error[] = [];
  tools: unknown;
  /** Whether it counts a prompt's tokens, and refuses one that passes the window. */
  isMetered = false;
  refusals = 0;
  /** If set, a streamed call fails inside its stream, after these. */
  partsBeforeError?: object[];

  constructor(private readonly specificationVersion: string) {}

  get last(): Prompt {
    return this.prompts.at(-1)!;
  }

  get model(): LanguageModel {
    const doGenerate = (call: { prompt: Prompt; tools: unknown }) => Promise.resolve(this.#reply(call));
    const streamed = async (call: { prompt: Prompt; tools: unknown }) => {
      const { content, ...end } = await doGenerate(call);
      const chunks = content.flatMap(({ type, text, ...rest }): object[] => {
        if (text === undefined) return [{ type, ...rest }];
        const id = type;
        return [
          { type: `${type}-start`, id },
          { type: `${type}-delta`, id, delta: text, ...rest },
          { type: `${type}-end`, id },
        ];
      });
      return [...chunks, { type: "finish", ...end }];
    };
    const doStream = async (call: { prompt: Prompt; tools: unknown }) => {
      const chunks = await streamed(call).catch((error: unknown) => {
        if (!this.partsBeforeError) throw error;
        return [...this.partsBeforeError, { type: "error", error }];
      });
      return { stream: simulateReadableStream({ chunks, initialDelayInMs: null, chunkDelayInMs: null }) };
    };
    const { specificationVersion } = this;
    return {
      specificationVersion,
      provider: "script",
      modelId: "script",
      supportedUrls: {},
      doGenerate,
      doStream,
    } as never;
  }

  #reply({ prompt, tools }: { prompt: Prompt; tools: unknown }) {
    check(prompt);
    const failure = this.failures.shift();
    if (failure) throw failure;
    const tokens = this.isMetered ? tokensOf(prompt) : 0;
    if (tokens > WINDOW) {
      this.refusals++;
      throw new Error(tooLong(tokens).error.message);
    }
    const number = this.prompts.push(prompt);
    this.tools = tools;
    const reply = this.script.shift()!;
    const providerMetadata = { anthropic: { signature: signatureOf(prompt) } };
    const content: { type: string; text?: string }[] = [
      { type: "reasoning", text: `thought ${number}`, ...{ providerMetadata } },
      ...(typeof reply === "string"
        ? [{ type: "text", text: reply }]
        : reply.map(([toolName, input], at) => ({
            type: "tool-call",
            toolCallId: `call-${number}-${at}`,
            toolName,
            input: JSON.stringify(input),
          }))),
    ];
    const finishReason = { unified: typeof reply === "string" ? "stop" : "tool-calls" };
    return {
      content,
      finishReason,
      usage: { inputTokens: { total: tokens }, outputTokens: { total: 1 } },
      warnings: [],
    };
  }
}
