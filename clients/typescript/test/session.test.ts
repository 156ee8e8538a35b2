import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { after, test } from "node:test";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";
import { Client, ConflictError, InvalidInputError, NotFoundError, OverBudgetError, type Branch } from "dreamd-client";
import { all, Sidecar } from "./sidecar.js";
import { provider, relay } from "./stand-ins.js";

const sidecar = await new Sidecar().start();
const client = new Client(sidecar.address);
after(() => sidecar.remove());

const user = (content: string) => ({ role: "user", content });
const answer = (content: string) => ({ role: "assistant", content });

test("each context has objects of its own", async (t) => {
  const session = client.session<{ role: string; content: object[] }>(t.name);
  const message = () => ({ role: "user", content: [{ type: "text", text: "Hi" }] });
  const first = await session.append(message());
  Object.assign(first.messages[0]!.content[0]!, { cache_control: {} });
  first.entries.length = 0;
  assert.ok("cache_control" in first.messages[0]!.content[0]!);
  assert.deepEqual((await session.append(answer("Hello"))).messages, [message(), answer("Hello")]);
});

test("a step neither fetches nor parses the old messages again, even on a new session object", async (t) => {
  const { address, seen } = await relay(t, sidecar.address);
  const relayed = new Client(address);
  assert.equal((await relayed.session(t.name).append(user("old words ".repeat(10_000)))).messages.length, 1);
  seen.bytesDown = 0;
  const parse = t.mock.method(JSON, "parse");
  assert.equal((await relayed.session(t.name).append(answer("new"))).messages.length, 2);
  assert.deepEqual(
    parse.mock.calls.map((call) => call.arguments[0]),
    [JSON.stringify(answer("new"))],
  );
  assert.ok(seen.bytesDown < 1000);
});

test("a long sync sends only its new keys, and all of them once the sidecar has another list", async (t) => {
  const { address, seen } = await relay(t, sidecar.address);
  const session = new Client(address).session(t.name);
  const keyed = (at: number) => ({ key: `key-${at}.`, message: (at % 2 ? answer : user)(`Message ${at}`) });
  const list = (length: number) => Array.from({ length }, (_, at) => keyed(at));
  const sendsOldKeys = async (length: number) => {
    seen.chunksUp.length = 0;
    assert.equal((await session.sync(list(length))).messages.length, length);
    return Buffer.concat(seen.chunksUp).includes("key-7.");
  };
  assert.deepEqual([await sendsOldKeys(200), await sendsOldKeys(202)], [true, false]);
  await client.session(t.name).sync(list(201));
  assert.deepEqual([await sendsOldKeys(204), await sendsOldKeys(206)], [true, false]);
});

test("thinking is kept when its context was fetched by another process", async (t) => {
  const open = (on: Client) => on.session(t.name, { format: "anthropic" });
  await open(client).append([user("Hi"), answer("Hello")]);
  await open(new Client(sidecar.address)).append(user("Think."));
  const reply = {
    role: "assistant",
    content: [
      { type: "thinking", thinking: "Hm.", signature: "s" },
      { type: "text", text: "Done." },
    ],
  };
  assert.deepEqual((await open(client).append(reply)).messages.at(-1), reply);
});

test("large integers, key order and half a surrogate pair survive", async (t) => {
  const session = client.session(t.name);
  const text = '{ "role":"user", "content":"é\ud83d", "meta":{"10":9007199254740993,"2":1.0,"__proto__":{"a":1}} }';
  const context = await session.append([text, { ...answer("\udc00 😀"), id: -123456789012345678901n }]);
  assert.deepEqual(
    context.entries.map(({ json }) => json),
    [text.replace("\ud83d", "\\ud83d"), '{"role":"assistant","content":"\\udc00 😀","id":-123456789012345678901}'],
  );
  assert.deepEqual(context.messages[0], JSON.parse(text));
});

test("a message past gRPC's default limit goes both ways", async (t) => {
  const image = { type: "image_url", image_url: { url: `data:image/png;base64,${"A".repeat(6 << 20)}` } };
  const { messages } = await client.session(t.name).append({ role: "user", content: [image] });
  assert.deepEqual(messages, [{ role: "user", content: [image] }]);
});

test("SDK replies lose what a provider would refuse, and tool input keeps everything", async (t) => {
  const call = { id: "c", type: "function", function: { name: "f", arguments: "{}" } };
  const parsedCall = { ...call, index: 0, function: { ...call.function, parsed_arguments: {} } };
  const chat = { role: "assistant", content: null, refusal: null, annotations: [], parsed: null };
  const stored = await client.session(t.name).append([user("Hi"), { ...chat, tool_calls: [parsedCall] }]);
  assert.deepEqual(stored.messages[1], { role: "assistant", tool_calls: [call] });

  const content = [{ type: "tool_use", id: "t", name: "f", input: { parsed: null, content: { parsed: 1 } } }];
  const reply = { id: "m", type: "message", role: "assistant", model: "claude", content, usage: {} };
  const anthropic = await client.session(`${t.name} 2`, { format: "anthropic" }).append([user("Hi"), reply]);
  assert.deepEqual(anthropic.messages[1], { role: "assistant", content });
});

test("an object that is not the model's is stored as it is", async (t) => {
  const message = { role: "user", content: "Hi", name: null, parsed: 1 };
  assert.deepEqual((await client.session(t.name).append(message)).messages, [message]);
});

test("bad input is named, and stores nothing", async (t) => {
  const session = client.session(t.name);
  const circular: Record<string, unknown> = user("Hi");
  circular.self = circular;
  for (const bad of [circular, [user("Hi")], Promise.resolve(user("Hi")), null as never, "plain text"]) {
    await assert.rejects(session.append([user("Hi"), bad]), { name: "InvalidInputError", message: /message 2/ });
  }
  await assert.rejects(session.append(user("Hi"), { expectedSequence: 0.5 }), /expectedSequence must be a whole/);
  await assert.rejects(session.append(user("Hi"), { taskState: "done" as never }), /running or finished/);
  await assert.rejects(session.search("x", { limit: 2 ** 40 }), InvalidInputError);
  await assert.rejects(session.rewind(undefined as never), InvalidInputError);
  assert.throws(() => client.session("x", { maxTokens: 1 } as object), /unknown option maxTokens/);
  await assert.rejects(session.info(), NotFoundError);
});

test("concurrent appends each get a whole context", async (t) => {
  const session = client.session(t.name, { system: "Be brief." });
  const contexts = await Promise.all(Array.from({ length: 20 }, (_, n) => session.append(user(`note ${n}`))));
  const log = (await all(session.log())).map(({ message }) => message);
  assert.equal(log.length, 21);
  for (const context of contexts) assert.deepEqual(context.messages, log.slice(0, context.lastSequence));
});

test("2,000 appends at once all succeed", async (t) => {
  const kept = client.session(t.name, { system: "Be brief." });
  const sessionOf = (n: number) => (n % 2 ? kept : client.session(`${t.name} ${n % 100}`));
  await Promise.all(Array.from({ length: 2000 }, (_, n) => sessionOf(n).append(user(`note ${n}`))));
  assert.equal(new Set((await all(kept.log())).map(({ json }) => json)).size, 1001);
  assert.equal((await sessionOf(0).info()).lastSequence, 20);
});

test("a session that has vanished is an error once, and then opens anew", async (t) => {
  const session = client.session(t.name, { system: "Be brief." });
  await session.append([user("Hi"), answer("Hello")]);
  await client.session(t.name).delete();
  await assert.rejects(session.append(user("Again")), { name: "NotFoundError", message: /is gone/ });
  assert.deepEqual((await session.append(user("Again"))).messages, [
    { role: "system", content: "Be brief." },
    user("Again"),
  ]);
});

test("a vanished session is reported only by the call that meets it", async (t) => {
  const session = client.session(t.name);
  for (const meet of [
    () => session.update({ keepTasks: 2 }),
    () => session.rewind(1),
    () => session.compact(),
    () => session.log().next(),
    () => session.exportLines().next(),
    () => session.append(user("Again")),
  ]) {
    assert.deepEqual((await session.append(user("Hi"))).messages, [user("Hi")]);
    await assert.rejects(session.rewind(0, { branch: 7 }), { name: "NotFoundError" });
    await client.session(t.name).delete();
    await assert.rejects(meet(), { name: "NotFoundError" });
  }
});

test("an object's own settings and updates return after another has changed them", async (t) => {
  const session = client.session(t.name, { system: "Be brief.", keepTasks: 2, labels: { old: "yes" } });
  await session.append([user("Hi"), answer("Hello")]);
  await session.update({ keepTasks: 3, labels: { old: "" } });
  await client.session(t.name, { system: "Be long.", keepTasks: 4 }).context();
  assert.equal((await session.append(user("Again"))).messages[0]?.content, "Be brief.");
  const { policy, labels } = await session.info();
  assert.deepEqual([policy.keepTasks, labels], [3, {}]);
});

test("what a rewind sets aside can be listed, searched, read and gone back to", async (t) => {
  const session = client.session(t.name);
  const messages = [user("Hi"), answer("Hello"), user("A heron"), answer("An egret")];
  await session.append(messages);
  await session.rewind(2);
  await session.append(user("A stork"));
  const [{ branch, firstSequence, lastSequence, updateTime }] = (await all(session.branches())) as [Branch];
  assert.deepEqual([firstSequence, lastSequence, updateTime instanceof Date], [3, 4, true]);
  assert.deepEqual(await session.search("heron"), []);
  const [hit] = await session.search("heron", { setAside: true });
  assert.deepEqual([hit?.sequence, hit?.branch], [3, branch]);
  assert.deepEqual(
    (await all(session.log({ branch }))).map(({ message }) => message),
    messages,
  );
  assert.equal(await session.rewind(0, { branch }), 4);
  assert.deepEqual((await session.context()).messages, messages);
});

test("an append over budget is stored, and says where to rewind to", async (t) => {
  const session = client.session(t.name, { maxContextTokens: 2000 });
  const { cursor } = await session.append([user("Hi"), answer("Hello")]);
  await assert.rejects(session.append(answer("word ".repeat(9000))), { name: "OverBudgetError", rewindTo: 2 });
  await assert.rejects(session.context(), OverBudgetError);
  await assert.rejects(session.rewind(2, { cursor }), ConflictError);
  assert.equal(await session.rewind(2), 2);
  assert.equal((await session.context()).messages.length, 2);
});

test("a sync makes only the bodies that the sidecar lacks", async (t) => {
  const made: number[] = [];
  const list = (length: number) =>
    Array.from({ length }, (_, n) => ({ key: `k${n}`, message: () => (made.push(n), user(`note ${n}`)) }));
  const session = client.session(t.name);
  await session.sync(list(10));
  await session.sync(list(11));
  assert.deepEqual(made, [6, 7, 8, 9, 0, 1, 2, 3, 4, 5, 10]);
  assert.equal(await session.matching(["k0", "k1"]), 2);
  assert.equal((await session.info()).lastSequence, 11);
});

test("the log is read past its first page", async (t) => {
  const session = client.session(t.name);
  await session.append(Array.from({ length: 1001 }, (_, n) => user(`${n}`)));
  assert.deepEqual((await all(session.log())).at(-1)?.message, user("1000"));
});

test("an import is whole or nothing, from a file as people save it", async (t) => {
  const session = client.session(t.name);
  await session.append([user("Hi"), answer("Hello")]);
  const lines = await all(session.exportLines());
  await session.delete();
  function* failing() {
    yield* lines;
    throw new RangeError("the disk failed");
  }
  await assert.rejects(client.importLines(failing()), RangeError);
  await assert.rejects(client.importLines(["{}"]), InvalidInputError);
  await client.importLines(lines, { dryRun: true });
  await assert.rejects(session.info(), NotFoundError);
  const saved = `\ufeff${lines.join("\r\n\r\n")}\r\n`.split("\n");
  assert.deepEqual(await client.importLines(saved), { sessionId: t.name, created: true, lastSequence: 2 });
});

test("recall takes an object or text, and helps a model that calls it wrongly", async (t) => {
  const session = client.session(t.name);
  await session.append(user("A heron"));
  for (const input of [{ sequence: 1 }, '{"sequence": 1}']) assert.match(await session.recall(input), /^#1\n[^]*heron/);
  for (const input of ["{", undefined, 1n]) assert.match(await session.recall(input), /Call recall with/);
});

test("an append whose answer is lost is stored once", async (t) => {
  const { address, seen, loseAnswerTo } = await relay(t, sidecar.address);
  loseAnswerTo("only once");
  const { messages } = await new Client(address).session(t.name).append(user("only once"));
  assert.deepEqual([seen.cuts, messages], [1, [user("only once")]]);
});

test("a rewind whose answer is lost succeeds", async (t) => {
  const { address, seen, loseAnswerTo } = await relay(t, sidecar.address);
  const { cursor } = await client.session(t.name).append([user("Hi"), answer("Hello")]);
  loseAnswerTo(cursor);
  assert.deepEqual([await new Client(address).session(t.name).rewind(1, { cursor }), seen.cuts], [1, 1]);
});

test("the example runs its tools through OpenAI's SDK, and remembers an earlier run", async (t) => {
  const prompts: { role: string; content: string | null }[][] = [];
  const call = (name: string, input: object) => ({
    content: null,
    tool_calls: [{ id: "c1", type: "function", function: { name, arguments: JSON.stringify(input) } }],
  });
  const script = [call("list_files", {}), { content: "A note." }, call("recall", { sequence: 4 }), { content: "Yes." }];
  const url = await provider(t, (body) => {
    const reply = script[prompts.push((body as { messages: [] }).messages) - 1];
    return { choices: [{ message: { role: "assistant", refusal: null, annotations: [], ...reply } }] };
  });
  writeFileSync(join(sidecar.folder, "note.txt"), "");
  const example = fileURLToPath(new URL("../examples/tool-loop.js", import.meta.url));
  const env = { DREAMD_ADDRESS: sidecar.address, OPENAI_BASE_URL: url, OPENAI_API_KEY: "unused" };
  const ask = (question: string) =>
    promisify(execFile)(process.execPath, [example, "model", "example", question], { env, cwd: sidecar.folder });

  assert.equal((await ask("What is here?")).stdout, "A note.\n");
  assert.equal((await ask("Are you sure?")).stdout, "Yes.\n");
  const last = prompts[3]!;
  assert.equal(last.map(({ role }) => role).join(" "), "system user assistant tool assistant user assistant tool");
  assert.deepEqual(last[4], answer("A note."));
  assert.match(last[7]!.content!, /#4\n[^#]*note\.txt/);
});

test("a reply that has toJSON is stored as that says", async (t) => {
  class Reply {
    role = "assistant";
    toJSON() {
      return answer("Hello");
    }
  }
  const { messages } = await client.session(t.name).append([user("Hi"), new Reply()]);
  assert.deepEqual(messages, [user("Hi"), answer("Hello")]);
});
