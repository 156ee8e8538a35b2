import assert from "node:assert/strict";
import { describe, test } from "node:test";
import * as ai7 from "ai";
import { Client, ConflictError } from "dreamd-client";
import { dreamdMemory } from "dreamd-client/ai-sdk";
import { z } from "zod";
import { chatOn, client, output, read, SDK_NAMES, sidecar, thoughts, tools, warnings, type Message } from "./chats.js";
import { partsOf, ScriptedModel, textOf, type Reply } from "./scripted-model.js";
import { all } from "./sidecar.js";

for (const sdk of SDK_NAMES) {
  describe(`ai ${sdk}`, () => {
    test("through several compactions the model gets one memory and the last task, and the log keeps all", async (t) => {
      const chat = chatOn(sdk, t.name);
      await chat.say("Never deploy on a Friday.", "Understood.");
      await chat.compactTasks(4);
      await chat.say("Task 5", [read("a"), read("b")], [read("c")], "Done 5");

      const prompt = textOf(chat.model.last);
      assert.equal(prompt.split("<memory>").length, 2);
      assert.match(textOf(chat.model.last.slice(0, 1)), /<memory>.*Never deploy on a Friday/);
      assert.ok(prompt.includes(output("file-4", 600)) && !prompt.includes(output("file-3", 600)));
      assert.equal(thoughts(chat.model), 2, "the running task keeps its thinking");
      const [before, last] = chat.model.prompts.slice(-2);
      assert.equal(textOf(last!.slice(0, before!.length)), textOf(before!), "a task's prompt only grows");
      const log = await chat.log();
      assert.equal(log.length, chat.messages.length);
      assert.ok(log[4]!.includes(output("file-1", 600)));
      assert.equal((await all(chat.session.checkpoints())).length, 4);
    });

    test("steps on other processes give the model the same prompts", async (t) => {
      const [steady, moving] = [chatOn(sdk, t.name), chatOn(sdk, `${t.name} 2`)];
      moving.forgetEachStep();
      for (const chat of [steady, moving]) await chat.say("Go", [read("a")], [read("b")], "Done");
      for (const chat of [steady, moving]) await chat.say("More", [read("c")], "Done");
      assert.deepEqual(moving.model.prompts, steady.model.prompts);
      assert.equal(thoughts(moving.model), 4);
      await moving.compactTasks(2);
      await moving.say("Last", [read("d")], "Done");
      assert.match(textOf(moving.model.last), /<memory>/);
    });

    test("an edit reaches the model, and the thinking behind it does not", async (t) => {
      const chat = chatOn(sdk, t.name);
      for (const colour of ["red", "green", "blue"]) await chat.say(`I like ${colour}.`, "Noted.");
      chat.messages[2]!.content = "I like black.";
      await chat.say("Which?", "Several.");
      assert.match(textOf(chat.model.last), /red.*black.*blue/);
      assert.equal(thoughts(chat.model), 1);
    });

    test("an edit of compacted history leaves no trace in the memory", async (t) => {
      const chat = chatOn(sdk, t.name);
      await chat.say("The password is swordfish.", "Noted.");
      await chat.compactTasks(2);
      chat.messages[0]!.content = "The password is secret.";
      await chat.say("Go on.", "Yes.");
      assert.doesNotMatch(textOf(chat.model.last), /swordfish/);
      assert.match(textOf(chat.model.last), /is secret/);
    });

    test("a chat whose session has expired goes on without its thinking", async (t) => {
      const chat = chatOn(sdk, t.name);
      await chat.compactTasks(3);
      await chat.session.delete();
      await chat.say("Go on.", "Yes.");
      assert.ok(textOf(chat.model.last).includes(output("file-1", 600)));
      assert.equal((await chat.log()).length, chat.messages.length);
    });

    test("shortened outputs keep their tool and error status, and recall reads them", async (t) => {
      const chat = chatOn(sdk, t.name, { maxContextTokens: 3000, windowTokens: 100_000 });
      const calls: Reply = [["fail", { name: "broken", words: 4000 }], read("tiny")];
      await chat.say("Read them.", calls, [["recall", { sequence: 3, query: "broken ends" }]], "Done");

      const [broken, tiny] = partsOf(chat.model.prompts[1]!).filter(({ type }) => type === "tool-result");
      assert.deepEqual([broken!.toolName, broken!.output!.type], ["fail", "error-text"]);
      assert.match(broken!.output!.value as string, /Clipped here; all \d+ tokens in message #3/);
      assert.deepEqual(tiny!.output, { type: "text", value: output("tiny", 10) });
      assert.match(partsOf(chat.model.last).at(-1)!.output!.value as string, /#3 \(characters.*\n.*broken ends/);
      assert.match(JSON.stringify(chat.model.tools), /"recall".*"neighbours"/);
      assert.ok((await chat.log())[2]!.includes(output("broken", 4000)));
    });

    test("an abandoned call gets a filler, and its late result is quoted", async (t) => {
      const chat = chatOn(sdk, t.name);
      await chat.say("Ask me.", [["confirm", {}], read("a")]);
      await chat.say("Never mind.", "Fine.");
      const filler = partsOf(chat.model.last).find(({ output }) => output?.type === "error-text");
      assert.equal(filler?.toolName, "confirm");
      assert.match(filler.output!.value as string, /interrupted/);

      const late = { toolCallId: "call-1-0", toolName: "confirm", output: { type: "text", value: "Yes!" } } as const;
      chat.messages.push({ role: "tool", content: [{ type: "tool-result", ...late }] });
      await chat.resume(["Thanks."]);
      assert.match(textOf(chat.model.last.slice(-1)), /"user".*<late_tool_result>.*Yes!/);
    });

    test("a run resumes after an approval, with its thinking", async (t) => {
      const chat = chatOn(sdk, t.name);
      await chat.say("Erase it.", [["erase", {}], read("a")]);
      const request = (chat.messages[1]!.content as { approvalId?: string }[]).find((part) => part.approvalId)!;
      const approval = { type: "tool-approval-response", approvalId: request.approvalId!, approved: true } as const;
      chat.messages.push({ role: "tool", content: [approval] });
      await chat.resume(["Gone."]);
      assert.match(textOf(chat.model.last), /a ends.*erased/);
      assert.equal(thoughts(chat.model), 1);
      assert.equal((await chat.log()).length, 4);
    });

    test("a run that stops on a tool finishes its task", async (t) => {
      const chat = chatOn(sdk, t.name);
      await chat.say("First", [read("a")], [read("b")]);
      await chat.say("Second", [read("c")]);
      assert.deepEqual(
        (await chat.session.compact()).map(({ lastSequence }) => lastSequence),
        [5],
      );
    });

    test("a carried file is the caller's own", async (t) => {
      const chat = chatOn(sdk, t.name);
      await chat.say([{ type: "file", mediaType: "application/pdf", data: "JVBERi0xLjQ=" }], "I see.");
      await chat.compactTasks(3);
      const carried = chat.model.last.slice(0, 1);
      assert.match(textOf(carried), /<carried>/);
      assert.deepEqual(
        partsOf(carried).map(({ type }) => type),
        ["text", "file", "text"],
      );
    });

    test("a context that comes back as the history loses nothing", async (t) => {
      const chat = chatOn(sdk, t.name);
      await chat.compactTasks(3);
      const log = await chat.log();
      await chat.sayAndSaveContext("One");
      assert.match(JSON.stringify(chat.messages[0]), /<memory>/);
      await chat.sayAndSaveContext("Two");
      await chat.say("Three", [read("a")], "Done");
      assert.equal(textOf(chat.model.last).split("<memory>").length, 2);
      assert.equal(thoughts(chat.model), 3);
      assert.deepEqual((await chat.log()).slice(0, -8), log);

      const subAgent = chatOn(sdk, `${t.name} 2`);
      subAgent.messages = [...chat.messages];
      await assert.rejects(subAgent.say("Help.", "Yes."), /sync the original messages/);

      chat.messages[1]!.content = "Changed";
      await assert.rejects(chat.say("Four", "No."), ConflictError);
      chat.messages = chat.messages.map(({ role, content }) => ({ role, content }) as Message);
      await assert.rejects(chat.resume(["No."]), ConflictError);
      assert.equal((await chat.log()).length, log.length + 8);
    });

    test("a shortened output that comes back does not replace the whole one", async (t) => {
      const chat = chatOn(sdk, t.name, { maxContextTokens: 3000, dreamTokens: 100_000 });
      await chat.say("Read it.", [read("big", 4000)], "Done");
      await chat.sayAndSaveContext("One");
      assert.ok(!JSON.stringify(chat.messages).includes(output("big", 4000)));
      await chat.say("Two", "Done");
      assert.ok((await chat.log())[2]!.includes(output("big", 4000)));
    });

    test("a list that leaves out the history is refused, unless a restart is allowed", async (t) => {
      const chat = chatOn(sdk, t.name);
      await chat.say("One", "Yes.");
      chat.messages = [];
      await assert.rejects(chat.say("Two", "Yes."), ConflictError);
      assert.equal((await chat.log()).length, 2);
      await chatOn(sdk, t.name, { mayRestart: true }).say("Anew", "Yes.");
      assert.match((await chat.log())[0]!, /Anew/);
    });

    test("a new system message leads the prompt, and keeps the checkpoints", async (t) => {
      const chat = chatOn(sdk, t.name);
      chat.messages.push({ role: "system", content: "It is Monday." });
      await chat.compactTasks(2);
      chat.messages[0]!.content = "It is Tuesday.";
      await chat.say("Go on.", "Yes.");
      assert.match(textOf(chat.model.last), /^[^<]*It is Tuesday.*<memory>/);
    });

    test("a file reaches the model and not the sidecar", async (t) => {
      const chat = chatOn(sdk, t.name);
      await chat.say([{ type: "file", mediaType: "application/pdf", data: "JVBERi0xLjQK" }], "A PDF.");
      assert.match(textOf(chat.model.last), /JVBERi0xLjQK/);
      assert.doesNotMatch((await chat.log()).join(), /JVBERi0xLjQK/);
    });

    test("an oversized paste fails no turn, and the log has it whole", async (t) => {
      const [chat, warned] = [chatOn(sdk, t.name, { maxContextTokens: 4000 }), warnings(t)];
      await chat.say("Never deploy on a Friday.", "Understood.");
      await chat.say(output("paste", 20_000), [read("a")], "Read.");
      assert.match(textOf(chat.model.last), /Friday.*paste begins.*message #3.*paste ends.*a ends/);
      await chat.say("And now?", [read("b")], "Done");
      await chat.say("Thanks.", "Yes.");
      assert.ok(chat.model.prompts.every((prompt) => textOf(prompt).length < 16_000));
      assert.ok((await chat.log())[2]!.includes(output("paste", 20_000)));
      assert.equal((await chat.log()).length, chat.messages.length);
      assert.deepEqual(warned(), []);
    });

    test("a clipped paste keeps the other parts of its message", async (t) => {
      const chat = chatOn(sdk, t.name, { maxContextTokens: 20_000 });
      const file = { type: "file" as const, mediaType: "image/png", data: "iVBORw0KGgo=" };
      const texts = [" ", output("paste", 40_000), "Compare them."].map((text) => ({ type: "text" as const, text }));
      await chat.say([file, ...texts], "Alike.");
      assert.match(textOf(chat.model.last), /iVBORw0KGgo=.*paste begins.*Clipped here.*paste ends.*Compare them/);
    });
  });
}

test("version 7 keeps steering messages in their place", async (t) => {
  const model = new ScriptedModel("v4");
  model.script.push([["wait", {}]], [read("a")], "Done");
  const steering = ai7.experimental_createSteering();
  const wait = { inputSchema: z.object({}), execute: () => (void steering.steer("Use metres."), "waited") };
  await ai7.generateText({
    ...dreamdMemory(client, t.name),
    model: model.model,
    tools: { wait, read: tools.read },
    prompt: "Measure it.",
    experimental_steering: steering,
    stopWhen: ai7.isStepCount(3),
  });
  assert.match(textOf(model.last), /waited.*Use metres.*a ends/);
  assert.equal((await all(client.session(t.name).log())).length, 7);
});

test("version 7's carried-forward context is never synced as the history", async (t) => {
  const chat = chatOn("7 ToolLoopAgent", t.name, { maxContextTokens: 3000 });
  const memory = chat.memory();
  chat.memory = () => ({ ...memory, prepareStep: ({ messages, steps }) => memory.prepareStep({ messages, steps }) });
  await assert.rejects(chat.say("Read it.", [read("big", 4000)], [read("a")], "Done"), /the whole argument/);
  assert.ok((await chat.log())[2]!.includes(output("big", 4000)));
});

test("a provider's own calls, denied or answered, and unsigned reasoning come back as they are", async (t) => {
  const call = (toolCallId: string) => ({ toolCallId, toolName: "search" });
  const own = { type: "tool-call", input: {}, providerExecuted: true } as const;
  const messages: Message[] = [
    { role: "user", content: [{ type: "file", mediaType: "image/png", data: new Uint8Array(9) }] },
    {
      role: "assistant",
      content: [
        { type: "reasoning", text: "Hm.", providerOptions: { openai: { itemId: "r1" } } },
        { ...own, ...call("a") },
        { type: "tool-result", ...call("a"), output: { type: "json", value: [1] } },
        { ...own, ...call("b") },
        { type: "tool-approval-request", approvalId: "p", toolCallId: "b" },
      ],
    },
    { role: "tool", content: [{ type: "tool-approval-response", approvalId: "p", approved: false }] },
    { role: "tool", content: [{ type: "tool-result", ...call("b"), output: { type: "execution-denied" } }] },
    { role: "user", content: "Go on." },
  ];
  const prepared = await dreamdMemory(client, t.name).prepareStep({ messages, steps: [] });
  assert.deepEqual(
    prepared.messages.map((message) => messages.indexOf(message)),
    [0, 1, 2, 3, 4],
  );
});

test("a paste that no context fits is clipped, on a process that has no context yet", async (t) => {
  const chat = chatOn("7 streamText", t.name, { maxContextTokens: 4000 });
  await chat.compactTasks(6);
  chat.client = new Client(sidecar.address);
  await chat.say(output("paste", 20_000), [["recall", { sequence: 25, query: "paste ends" }]], "Read.");
  assert.match(textOf(chat.model.last), /<memory>.*paste begins.*message #25.*paste ends.*#25 \(characters/);
  assert.ok(!textOf(chat.model.last).includes(output("file-1", 600)));
  assert.equal((await chat.log()).length, 28);
});

test("recallLabels let the model into those sessions", async (t) => {
  const labels = { user: t.name };
  const chat = chatOn("7 ToolLoopAgent", t.name, { recallLabels: labels });
  await chat.client.session(`${t.name} before`, { labels }).append({ role: "user", content: "A walrus." });
  await chat.say("Which animal?", [["recall", { query: "walrus" }]], "Done");
  assert.match(textOf(chat.model.last), /in session .*A walrus/);
  assert.match(JSON.stringify(chat.model.tools), /"recall".*"session"/);
});

test("the model cannot choose recall's labels", async (t) => {
  const labels = { team: t.name };
  const chat = chatOn("7 ToolLoopAgent", t.name, { recallLabels: { user: t.name } });
  await chat.client.session(`${t.name} other`, { labels }).append({ role: "user", content: "A walrus." });
  await chat.say("Which animal?", [["recall", { query: "walrus", labels }]], "Done");
  assert.match(textOf(chat.model.last), /No message matches/);
});

test("settings that the adapter cannot enforce are refused at once", () => {
  for (const [options, message] of [
    [{ maxContextTokens: 0 }, /at least 200/],
    [{ maxContextTokens: NaN }, /whole number/],
    [{ maxTokens: 5000 }, /unknown option/],
    [{ memoryRole: "system" }, /takes no/],
    [{ system: "Be brief." }, /takes no/],
  ] as const) {
    assert.throws(() => dreamdMemory(client, "chat", options as object), { name: "InvalidInputError", message });
  }
});

test("a run that replaces prepareStep is told that it had no budget", async (t) => {
  const [chat, warned] = [chatOn("7 ToolLoopAgent", t.name, { maxContextTokens: 3000 }), warnings(t)];
  const memory = chat.memory();
  chat.memory = () => ({ ...memory, prepareStep: ({ messages }) => Promise.resolve({ messages: [...messages] }) });
  await chat.say("Hi", "Hello");
  assert.deepEqual(warned(), ["DREAMD_UNUSED"]);
});
