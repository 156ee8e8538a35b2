/** The caller's list is not simply the last one and more: it is saved, cut, edited or stale. */

import assert from "node:assert/strict";
import { test } from "node:test";
import * as ai7 from "ai";
import { ConflictError } from "dreamd-client";
import { dreamdMemory } from "dreamd-client/ai-sdk";
import { chatOn, client, output, read, thoughts, tools, warnings, type Message } from "./chats.js";
import { ScriptedModel, textOf } from "./scripted-model.js";
import { all } from "./sidecar.js";

test("messages that a saved context lacks return from the log when the budget grows", async (t) => {
  const options = { maxContextTokens: 3000, keepTasks: 10 }; // so no checkpoint outlives the small budget
  const chat = chatOn("7 ToolLoopAgent", t.name, options);
  await chat.say("Read it.", [read("big", 4000)], "Done");
  await chat.sayAndSaveContext("One");
  options.maxContextTokens = 100_000;
  await chat.say("Two", "Done");
  await chat.say("Three", "Done");
  assert.ok(!JSON.stringify(chat.messages).includes(output("big", 4000)));
  assert.ok(textOf(chat.model.last).includes(output("big", 4000)));
});

test("a trip through UI messages is no edit", async (t) => {
  const model = new ScriptedModel("v4");
  const messages: ai7.UIMessage[] = [];
  for (const text of ["One", "Two"]) {
    model.script.push([read("a"), read("b")], "Done");
    messages.push({ id: text, role: "user", parts: [{ type: "text", text }] });
    const { stream } = ai7.streamText({
      ...dreamdMemory(client, t.name),
      model: model.model,
      tools,
      messages: await ai7.convertToModelMessages(messages),
      stopWhen: ai7.isStepCount(2),
    });
    messages.push((await all(ai7.readUIMessageStream({ stream: ai7.toUIMessageStream({ stream }) }))).at(-1)!);
  }
  assert.equal(thoughts(model), 3);
});

test("a list without the history is refused, whatever it has in common with the log", async (t) => {
  const chat = chatOn("7 ToolLoopAgent", t.name);
  const memory = chat.memory();
  chat.memory = () => memory;
  for (const text of ["Go on.", "Two", "Three"]) await chat.say(text, "Yes.");
  const [first, reply, ...rest] = chat.messages as [Message, Message, ...Message[]];
  for (const list of [[first], rest, [rest[0]!, reply, rest[2]!]]) {
    chat.messages = list;
    await assert.rejects(chat.resume(["No."]), ConflictError);
  }
  assert.deepEqual([chat.model.prompts.length, (await chat.log()).length], [3, 6]);
});

test("passing only the newest message is refused even if no reply was ever stored", async (t) => {
  const prepare = (content: string) =>
    dreamdMemory(client, t.name).prepareStep({ messages: [{ role: "user", content }], steps: [] });
  await prepare("One");
  await assert.rejects(prepare("Two"), ConflictError);
});

test("the first reply can be made again, with a warning, and a later one without", async (t) => {
  const [chat, warned] = [chatOn("7 ToolLoopAgent", t.name), warnings(t)];
  const regenerate = (reply: string) => (chat.messages.pop(), chat.resume([reply]));
  await chat.say("One", "A");
  await regenerate("B");
  await chat.say("Two", "C");
  await regenerate("D");
  assert.match((await chat.log()).join(), /One.*"B".*Two.*"D"/);
  assert.deepEqual(warned(), ["DREAMD_SET_ASIDE"]);
});

test("a stale tab is warned of, loses nothing, and the other tab goes on", async (t) => {
  const [chat, warned] = [chatOn("7 ToolLoopAgent", t.name), warnings(t)];
  await chat.compactTasks(4);
  const fresh = chat.messages;
  chat.messages = fresh.slice(0, 4);
  await chat.say("From the stale tab.", "Yes.");
  assert.deepEqual(warned(), ["DREAMD_SET_ASIDE"]);
  const [aside, ...others] = await all(chat.session.branches());
  assert.deepEqual([aside?.firstSequence, aside?.lastSequence, others], [5, 16, []]);

  chat.messages = fresh;
  await chat.say("From the fresh tab.", "Yes.");
  assert.match(textOf(chat.model.last), /<memory>.*Task 4.*fresh tab/);
  assert.equal((await chat.log()).length, 18);
});

test("a context without a memory that lost its mark is not stored as history", async (t) => {
  const chat = chatOn("7 ToolLoopAgent", t.name);
  await chat.say("Ask me.", [["confirm", {}]]);
  await chat.sayAndSaveContext("Never mind.");
  chat.messages = chat.messages.map(({ role, content }) => ({ role, content }) as Message);
  await chat.say("Read it.", [read("a")], "Done");
  await chat.say("Thanks.", "Yes.");
  assert.match(textOf(chat.model.last), /Ask me.*interrupted.*Never mind.*Read it.*a ends.*Done.*Thanks/);
  assert.doesNotMatch((await chat.log()).join(), /interrupted/);
  assert.equal((await chat.log()).length, 10);
});

test("a list that grows and is edited within a run is stored as it would be at first sight", async (t) => {
  const call = (toolCallId: string) => ({ type: "tool-call" as const, toolCallId, toolName: "read", input: {} });
  const result = (toolCallId: string): ai7.ModelMessage => ({
    role: "tool",
    content: [{ type: "tool-result", toolCallId, toolName: "read", output: { type: "text", value: toolCallId } }],
  });
  const whole: ai7.ModelMessage[] = [
    { role: "user", content: "Read." },
    { role: "assistant", content: [call("a"), call("b"), call("late")] },
    ...["a", "b"].map(result),
    { role: "user", content: "Go on." },
    { role: "assistant", content: [call("c")] },
    ...["c", "late", "stray"].map(result),
  ];
  const lists = [1, 3, 4, 5, 9].map((length) => whole.slice(0, length));
  lists.push(whole.with(4, { role: "user", content: "Stop." }));
  const logOf = async (id: string) => (await all(client.session(id).log())).map(({ json }) => json);
  const kept = dreamdMemory(client, t.name);
  const steps: [] = [];
  for (const [at, messages] of lists.entries()) {
    const fresh = await dreamdMemory(client, `${t.name} ${at}`).prepareStep({ messages, steps });
    assert.deepEqual(await kept.prepareStep({ messages, steps }), fresh);
    assert.deepEqual(await logOf(t.name), await logOf(`${t.name} ${at}`));
  }
});
