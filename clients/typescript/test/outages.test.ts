import assert from "node:assert/strict";
import { describe, test } from "node:test";
import { Client, InvalidInputError } from "dreamd-client";
import { dreamdMemory } from "dreamd-client/ai-sdk";
import { chatOn, output, read, SDK_NAMES, sidecar, thoughts, warnings } from "./chats.js";
import { textOf } from "./scripted-model.js";
import { silence } from "./stand-ins.js";

type Chat = ReturnType<typeof chatOn>;

const impatient = () => new Client({ address: sidecar.address, retryMs: 100 });

/** Runs each action ahead of the step with that number, in the chat's next run. */
function beforeSteps(chat: Chat, actions: Record<number, () => Promise<unknown>>): void {
  const fresh = chat.memory;
  chat.memory = () => {
    const memory = (chat.memory = fresh)();
    return {
      ...memory,
      prepareStep: async (step) => (await actions[step.steps.length]?.(), memory.prepareStep(step)),
    };
  };
}

/** The log is that of a session which gets the same list at once, but for how it holds thinking. */
async function assertWhole(chat: Chat): Promise<void> {
  const twin = chatOn("7 ToolLoopAgent", `${chat.session.id} twin`);
  await twin.memory().prepareStep({ messages: chat.messages, steps: [] });
  const bare = (json: string) =>
    (JSON.parse(json) as { content: { type: string }[] }).content.filter(
      ({ type }) => !/thinking|reasoning/.test(type),
    );
  const log = await chat.log();
  assert.equal(log.length, chat.messages.length);
  assert.deepEqual(log.map(bare), (await twin.log()).map(bare));
}

for (const sdk of SDK_NAMES) {
  describe(`ai ${sdk}`, () => {
    test("with the sidecar killed in a run, the agent goes on, says so once, and catches up", async (t) => {
      const [chat, warned] = [chatOn(sdk, t.name), warnings(t)];
      chat.client = impatient();
      await chat.compactTasks(3);
      beforeSteps(chat, { 1: () => sidecar.stop() });
      await chat.say("Go", [read("a")], [["recall", { sequence: 1 }]], [read("b")], "Done");
      assert.match(textOf(chat.model.last), /<memory>.*a ends.*cannot be read at the moment.*b ends/);
      assert.equal(thoughts(chat.model), 3);
      await chat.say("More", [read("c")], "Done");
      assert.match(textOf(chat.model.last), /<memory>.*b ends.*More.*c ends/);
      assert.ok(!textOf(chat.model.last).includes(output("file-1", 600)));

      await sidecar.start();
      await chat.say("Back", [read("d")], "Done");
      await assertWhole(chat);
      assert.deepEqual(warned(), ["DREAMD_OUTAGE"]);
    });
  });
}

test("a run that outlasts an outage catches up with its thinking, and the next outage is reported again", async (t) => {
  const [chat, warned] = [chatOn("7 streamText", t.name), warnings(t)];
  chat.client = impatient();
  const [stop, start] = [() => sidecar.stop(), () => sidecar.start()];
  beforeSteps(chat, { 1: stop, 3: start, 4: stop, 5: start });
  await chat.say("Go", ...["a", "b", "c", "d", "e"].map((name) => [read(name)]), "Done");
  assert.equal(thoughts(chat.model), 5);
  await assertWhole(chat);
  assert.deepEqual(warned(), ["DREAMD_OUTAGE", "DREAMD_OUTAGE"]);
});

test("a process without a context sends the whole list, and no thinking goes stale on another", async (t) => {
  const chat = chatOn("7 ToolLoopAgent", t.name);
  warnings(t);
  await chat.compactTasks(3);
  await sidecar.stop();
  chat.client = impatient();
  await chat.say("Go", [read("a")], "Done");
  assert.ok(textOf(chat.model.last).includes(output("file-1", 600)));
  await sidecar.start();
  chat.client = impatient();
  await chat.say("Back", [read("b")], "Done");
  assert.match(textOf(chat.model.last), /<memory>/);
  await assertWhole(chat);
});

test("a list that was edited during an outage does not get the last context", async (t) => {
  const chat = chatOn("7 ToolLoopAgent", t.name);
  warnings(t);
  chat.client = impatient();
  await chat.say("The password is swordfish.", "Noted.");
  await chat.compactTasks(2);
  await sidecar.stop();
  t.after(() => sidecar.start());
  chat.messages[0]!.content = "The password is secret.";
  await chat.say("Go on.", "Yes.");
  assert.doesNotMatch(textOf(chat.model.last), /swordfish/);
});

test("thinking from an outage is left out once the paste before it is clipped", async (t) => {
  const [chat, warned] = [chatOn("7 ToolLoopAgent", t.name, { maxContextTokens: 4000 }), warnings(t)];
  chat.client = impatient();
  beforeSteps(chat, { 0: () => sidecar.stop(), 1: () => sidecar.start() });
  await chat.say(output("paste", 20_000), [read("a")], [read("b")], "Done");
  assert.equal(thoughts(chat.model), 1);
  assert.deepEqual(warned(), ["DREAMD_OUTAGE"]);
});

test("a session that vanishes during a run is refilled", async (t) => {
  const chat = chatOn("6 generateText", t.name, { maxContextTokens: 50_000 });
  await chat.compactTasks(3);
  beforeSteps(chat, { 1: () => chat.session.delete() });
  await chat.say("Go", [read("a")], [read("b")], "Done");
  await assertWhole(chat);
  assert.equal((await chat.session.info()).policy.maxContextTokens, 50_000);
});

test("a sidecar that hangs is waited for in full only once", async (t) => {
  const [chat, warned] = [chatOn("7 ToolLoopAgent", t.name), warnings(t)];
  const client = (chat.client = new Client({ address: await silence(t), timeoutMs: 50 }));
  t.after(() => {
    client.close();
  });
  const { mock } = t.mock.method(Object.getPrototypeOf(chat.session) as Chat["session"], "info");
  await chat.say("Hi", "Hello");
  assert.deepEqual(
    mock.calls.map((call) => call.arguments[0]?.retryMs),
    [undefined, 0],
  );
  assert.deepEqual(warned(), ["DREAMD_OUTAGE"]);
});

test("bad input is no outage", async () => {
  const step = { messages: [{ role: "user" as const, content: "Hi" }], steps: [] };
  await assert.rejects(dreamdMemory(impatient(), "a\nb").prepareStep(step), InvalidInputError);
});
