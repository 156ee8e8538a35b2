/** Usage and refusals, with OpenAI's and Anthropic's own SDKs. */

import assert from "node:assert/strict";
import { after, test } from "node:test";
import Anthropic from "@anthropic-ai/sdk";
import { Client, InvalidInputError, UnavailableError, type Context, type Format } from "dreamd-client";
import OpenAI from "openai";
import { meteredProvider, tooLong, WINDOW } from "./metered-provider.js";
import { Sidecar } from "./sidecar.js";
import { relay } from "./stand-ins.js";

const sidecar = await new Sidecar().start();
const client = new Client(sidecar.address);
after(() => sidecar.remove());

type Options = Awaited<ReturnType<typeof meteredProvider>>["options"];
const user = (content: string) => ({ role: "user", content });
const paste = (number: number) => user(`Paste ${number}. ${"lorem ipsum ".repeat(800)}`);
const history = [1, 2, 3, 4].flatMap((number) => [paste(number), { role: "assistant", content: "Noted." }]);
const model = "m";
const chat = (options: Options) => new OpenAI(options).chat.completions;
const responses = (options: Options) => new OpenAI(options).responses;
const claude = (options: Options) => new Anthropic(options).messages;

const WAYS: Record<string, [Format, (options: Options, messages: never[]) => Promise<object>]> = {
  "a chat completion": ["openai_chat", (options, messages) => chat(options).create({ model, messages })],
  "a streamed chat completion": [
    "openai_chat",
    (options, messages) =>
      chat(options)
        .stream({ model, messages, stream_options: { include_usage: true } })
        .finalChatCompletion(),
  ],
  "a response": ["openai_responses", (options, input) => responses(options).create({ model, input })],
  "a streamed response": [
    "openai_responses",
    (options, input) => responses(options).stream({ model, input }).finalResponse(),
  ],
  "a response.completed event": [
    "openai_responses",
    async (options, input) => {
      for await (const event of await responses(options).create({ model, input, stream: true })) {
        if (event.type === "response.completed") return event;
      }
      assert.fail("the stream has no end");
    },
  ],
  "Anthropic's message": [
    "anthropic",
    (options, messages) => claude(options).create({ model, messages, max_tokens: 9 }),
  ],
  "Anthropic's streamed message": [
    "anthropic",
    (options, messages) => claude(options).stream({ model, messages, max_tokens: 9 }).finalMessage(),
  ],
};

/** The context has grown by a short reply since the provider counted. */
function assertPredicts({ usage }: Context<unknown>, tokens: number): void {
  assert.ok(usage.requestTokens >= tokens && usage.requestTokens < tokens + 100, `${usage.requestTokens}, ${tokens}`);
}

for (const [way, [format, call]] of Object.entries(WAYS)) {
  test(`${way} is stored as its message, and reports its usage`, async (t) => {
    const { options, seen } = await meteredProvider(t);
    const session = client.session<never>(t.name, { format });
    const context = await session.append(await call(options, (await session.append(paste(1))).messages));
    assert.equal(context.messages.length, 2);
    assert.match(context.entries[1]!.json, /"role":"assistant".*"Noted\."/);
    assert.doesNotMatch(context.entries[1]!.json, /usage|parsed/);
    assertPredicts(context, seen.tokens);
  });

  test(`a long session in an unknown window is refused once, with ${way}`, async (t) => {
    const { options, seen } = await meteredProvider(t);
    const session = client.session<never>(t.name, { format });
    for (let number = 1; number <= 20; number++) {
      const { messages } = await session.append(paste(number));
      const again = async (error: unknown) => call(options, (await session.shorten(error)).messages);
      await session.append(await call(options, messages).catch(again));
    }
    assert.equal(seen.refusals, 1);
  });
}

test("a long session in a known window is never refused", async (t) => {
  const { options, seen } = await meteredProvider(t);
  const session = client.session<never>(t.name, { modelWindowTokens: WINDOW });
  for (let number = 1; number <= 20; number++) {
    const { messages, usage } = await session.append(paste(number));
    assert.equal(usage.modelWindowTokens, WINDOW);
    await session.append(await chat(options).create({ model, messages }));
  }
  assert.equal(seen.refusals, 0);
});

test("usage may be given as figures or as the provider's object, with an append or a sync", async (t) => {
  const reply = { role: "assistant", content: "Hello" };
  const session = client.session(t.name);
  await session.append(user("Hi"));
  await assert.rejects(session.append(reply, { reportedUsage: 7 as never }), InvalidInputError);
  assertPredicts(await session.append(reply, { reportedUsage: { inputTokens: 700 } }), 700);

  const synced = client.session(`${t.name} 2`);
  const list = [user("Hi"), reply].map((message) => ({ key: message.role, message }));
  await synced.sync(list.slice(0, 1), { reportedUsage: null });
  assertPredicts(await synced.sync(list, { reportedUsage: { prompt_tokens: 900 } }), 900);
});

test("a stream, or a piece of one, is refused with what to pass instead", async (t) => {
  const { options } = await meteredProvider(t);
  const request = { model, stream: true as const };
  const streams: [Format, AsyncIterable<object>][] = [
    ["openai_chat", await chat(options).create({ ...request, messages: [], stream_options: { include_usage: true } })],
    ["openai_responses", await responses(options).create({ ...request, input: "Hi" })],
    ["anthropic", await claude(options).create({ ...request, messages: [], max_tokens: 9 })],
  ];
  for (const [format, stream] of streams) {
    const session = client.session(`${t.name} ${format}`, { format });
    const refusal = { name: "InvalidInputError", message: /finalChatCompletion/ };
    await assert.rejects(session.append(stream), refusal);
    for await (const piece of stream) {
      if (!("type" in piece && piece.type === "response.completed"))
        await assert.rejects(session.append(piece), refusal);
    }
  }
});

test("an error that is not about length is thrown again", async (t) => {
  const { options, seen } = await meteredProvider(t);
  const session = client.session<never>(t.name);
  const { messages } = await session.append(history);
  seen.failures.push([429, '{"error": {"message": "Slow down."}}']);
  const limited = await chat(options)
    .create({ model, messages })
    .catch((error: unknown) => error);
  for (const error of [limited, new TypeError("a bug"), "Overloaded", undefined]) {
    await assert.rejects(session.shorten(error), (thrown) => thrown === error);
  }
  assert.deepEqual((await session.context()).messages, messages);
});

test("a 413 without a body gives a shorter context", async (t) => {
  const { options, seen } = await meteredProvider(t);
  const session = client.session<never>(t.name);
  const { messages, usage } = await session.append([...history, user("Go on.")]);
  seen.failures.push([413, ""]);
  const error = await chat(options)
    .create({ model, messages })
    .catch((error: unknown) => error);
  assert.ok((await session.shorten(error)).usage.contextTokens < usage.contextTokens);
});

test("an error's body or text will do, even if it echoes the prompt", async (t) => {
  const body = { echo: "lorem ".repeat(50_000), ...tooLong(30_000) };
  for (const [at, error] of [body, JSON.stringify(body), new Error(body.error.message)].entries()) {
    const session = client.session(`${t.name} ${at}`);
    await session.append([...history, ...history, user("Go on.")]);
    assert.ok((await session.shorten(error)).usage.modelWindowTokens <= WINDOW);
  }
});

test("only a few kilobytes of an error are sent, and none of its request", async (t) => {
  const { address, seen } = await relay(t, sidecar.address);
  const session = new Client(address).session(t.name);
  await session.append(user("Hi"));
  const request = { headers: { authorization: "secret-key" } };
  const errors = [
    Object.assign(new Error("Failed. ".repeat(50_000)), { status: 500, ...request, request }),
    { status: 401, error: { message: "No such key: secret-key" } },
  ];
  for (const error of errors) await assert.rejects(session.shorten(error), (thrown) => thrown === error);
  const sent = Buffer.concat(seen.chunksUp);
  assert.deepEqual([sent.includes("Failed."), sent.includes("secret-key"), sent.length < 6000], [true, false, true]);
});

test("without the sidecar, the provider's error is the cause of the failure", async () => {
  const absent = new Client({ address: `unix:${sidecar.folder}/absent`, retryMs: 0 });
  const error = new Error("Overloaded");
  const isWrapped = (thrown: unknown) => thrown instanceof UnavailableError && thrown.cause === error;
  await assert.rejects(absent.session("chat").shorten(error), isWrapped);
});

test("the limits of the model are stored with the policy", async (t) => {
  const limits = { modelWindowTokens: 64_000, maxContextImages: 5, maxContextBytes: 3_000_000 };
  const session = client.session(t.name, limits);
  await session.append(user("Hi"));
  const { policy } = await session.info();
  assert.deepEqual(policy, { ...policy, ...limits });
});
