/** The adapter reports usage, and retries a call that was too long. */

import assert from "node:assert/strict";
import { describe, test } from "node:test";
import { createAnthropic } from "@ai-sdk/anthropic";
import { createOpenAI } from "@ai-sdk/openai";
import { streamText, type LanguageModel } from "ai";
import type { Bill, Session } from "dreamd-client";
import { dreamdMemory, type Memory } from "dreamd-client/ai-sdk";
import { chatOn, client, output, read, SDK_NAMES, type Message } from "./chats.js";
import { meteredProvider, tokensOf, WINDOW } from "./metered-provider.js";
import { partsOf, textOf, type Reply } from "./scripted-model.js";

const reads = (count: number): Reply[] => Array.from({ length: count }, (_, at) => [read(`file-${at}`, 1600)]);

function meteredChat(...args: Parameters<typeof chatOn>) {
  const chat = chatOn(...args);
  chat.model.isMetered = true;
  return chat;
}

async function billsOf(session: Session<unknown>): Promise<Bill[]> {
  const bills = [];
  for await (const { bill } of session.calls()) if (bill) bills.push(bill);
  return bills;
}

/** The application changes the messages that the adapter gives it. */
function editing(chat: ReturnType<typeof chatOn>, edit: (messages: Message[]) => Message[]): void {
  const memory = chat.memory();
  const prepareStep: Memory["prepareStep"] = async (step) => {
    const prepared = await memory.prepareStep(step);
    return { ...prepared, messages: edit(prepared.messages as Message[]) as never };
  };
  chat.memory = () => ({ ...memory, prepareStep });
}

for (const sdk of SDK_NAMES) {
  describe(sdk, () => {
    test("a run in a known window is never refused", async (t) => {
      const chat = meteredChat(sdk, t.name, { modelWindowTokens: WINDOW });
      await chat.say("Read them all.", ...reads(20), "Done.");
      assert.equal(chat.model.refusals, 0);
    });

    test("the last step's usage is reported too", async (t) => {
      const chat = meteredChat(sdk, t.name);
      await chat.say("Hi", "Hello");
      const error = (await chat.session.info()).usage.requestTokens - tokensOf(chat.model.last);
      assert.ok(error >= 0 && error < 200, String(error));
    });

    test("each model call is billed once, under its model's name", async (t) => {
      const chat = meteredChat(sdk, t.name);
      await chat.say("Read.", ...reads(2), "Done.");
      await chat.say("Again.", ...reads(1), "Done.");
      assert.deepEqual(
        (await billsOf(chat.session)).map(({ sent, isMeasured, model }) => [sent.total, isMeasured, model]),
        chat.model.prompts.map((prompt) => [tokensOf(prompt), true, "script"]),
      );
    });

    test("a model call without usage is billed by an estimate", async (t) => {
      const chat = chatOn(sdk, t.name);
      await chat.say("Read.", ...reads(2), "Done.");
      assert.deepEqual(
        (await billsOf(chat.session)).map(({ isMeasured }) => isMeasured),
        [false, false, false],
      );
    });

    test("an unknown window costs one refusal, and no tool runs twice", async (t) => {
      const chat = meteredChat(sdk, t.name);
      chat.messages.push({ role: "system", content: "Be brief." });
      await chat.say("Read them all.", ...reads(20), "Done.");
      await chat.say("Again.", ...reads(10), "Done.");
      assert.deepEqual([chat.model.refusals, chat.model.prompts.length, chat.messages.length], [1, 32, 65]);
      assert.equal((await billsOf(chat.session)).length, 32);
      assert.ok(chat.model.prompts.every((prompt) => prompt[0]!.content === "Be brief."));
    });

    test("a retry's prompt is the one that the SDK would make, files included", async (t) => {
      const chat = chatOn(sdk, t.name);
      const file = { type: "file" as const, data: "data:image/png;base64,QUJD", mediaType: "image/png" };
      await chat.say("Read.", [read("large", 30_000)], "Done.");
      chat.model.failures.push(new Error("prompt is too long"));
      await chat.say([{ type: "text", text: "" }, file, { type: "text", text: "Look." }], [read("small")], "Done.");
      const [before, retried, next] = chat.model.prompts.slice(-3);
      assert.ok(textOf(retried!).length < textOf(before!).length);
      assert.equal(partsOf(retried!).filter(({ type }) => type === "file").length, 1);
      assert.equal(textOf(retried!), textOf(next!.slice(0, -2)));
    });

    test("a second refusal, or another error, reaches the application", async (t) => {
      const chat = meteredChat(sdk, t.name);
      await chat.say("Read.", ...reads(5), "Done.");
      const [first, second, third] = [1, 2, 3].map(() => new Error("prompt is too long"));
      chat.model.failures.push(first!, second!, third!);
      await assert.rejects(chat.say("More.", "No."), (error) => error === second);

      const other = new Error("The model is asleep.");
      chat.model.failures.splice(0, 1, other);
      await assert.rejects(chat.resume(["No."]), (error) => error === other);
    });
  });
}

for (const sdk of ["6 streamText", "7 streamText"] as const) {
  test(`${sdk} retries a refusal inside the stream, but not after output`, async (t) => {
    const chat = meteredChat(sdk, t.name);
    chat.model.partsBeforeError = [{ type: "stream-start", warnings: [] }];
    await chat.say("Read them all.", ...reads(10), "Done.");
    assert.equal(chat.model.refusals, 1);

    const late = new Error("prompt is too long");
    chat.model.partsBeforeError.push({ type: "text-start", id: "1" }, { type: "text-delta", id: "1", delta: "So" });
    chat.model.failures.push(late);
    await assert.rejects(chat.say("More.", "No."), (error) => error === late);
    assert.deepEqual(chat.model.script, ["No."]);
  });
}

test("a retry keeps what the application added after the context", async (t) => {
  const chat = meteredChat("7 ToolLoopAgent", t.name);
  editing(chat, (messages) => [...messages, { role: "user", content: "A reminder." }]);
  await chat.say(output("paste", 16_000), "Done.");
  assert.equal(chat.model.refusals, 1);
  assert.match(textOf(chat.model.last.slice(-1)), /A reminder/);
});

test("a retry never undoes the application's edit, and the next run fits", async (t) => {
  const chat = meteredChat("7 ToolLoopAgent", t.name);
  editing(chat, (messages) => JSON.parse(JSON.stringify(messages).replaceAll("hunter2", "***")) as Message[]);
  await assert.rejects(chat.say(`hunter2 ${output("paste", 16_000)}`, "Done."), /too long/);
  await chat.resume(["Done."]);
  assert.equal(chat.model.refusals, 1);
  assert.doesNotMatch(textOf(chat.model.prompts.flat()), /hunter2/);
});

const PROVIDERS = {
  OpenAI: (options: object): LanguageModel => createOpenAI(options)("gpt-5"),
  Anthropic: (options: object): LanguageModel => createAnthropic(options)("claude-sonnet-4-5"),
};

for (const [name, create] of Object.entries(PROVIDERS)) {
  test(`a long chat through ${name}'s provider is refused once`, async (t) => {
    const { options, seen } = await meteredProvider(t);
    const model = create(options);
    const messages: Message[] = [];
    for (let number = 1; number <= 20; number++) {
      messages.push({ role: "user", content: output(`paste ${number}`, 1600) });
      const providerOptions = { openai: { store: false } };
      const result = streamText({ ...dreamdMemory(client, t.name), model, messages, providerOptions });
      await result.consumeStream();
      assert.equal(await result.text, "Noted.");
      messages.push(...(await result.responseMessages));
    }
    assert.equal(seen.refusals, 1);
  });
}

test("Anthropic's cache reads and one-hour writes reach the bill", async (t) => {
  const { options } = await meteredProvider(t);
  const model = createAnthropic(options)("m");
  await streamText({ model, prompt: "Hi", ...dreamdMemory(client, t.name) }).consumeStream();
  const [bill] = await billsOf(client.session(t.name));
  const { total, cacheRead, cacheWrite } = bill!.sent;
  assert.deepEqual([total - cacheRead, cacheWrite, bill!.isLongLived, bill!.model], [105, 100, true, "m"]);
});
