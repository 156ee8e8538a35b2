/** Files count by their content, and those that the sidecar has replaced with stubs stay out of the model's prompt. */

import assert from "node:assert/strict";
import { createHash } from "node:crypto";
import { test } from "node:test";
import type { FilePart, ToolResultPart } from "ai";
import { dreamdMemory } from "dreamd-client/ai-sdk";
import { chatOn, client, SDK_NAMES, type Message } from "./chats.js";
import { partsOf } from "./scripted-model.js";
import { all } from "./sidecar.js";

const STEPS = 8;
const MOST_IMAGES = 3;
const caption = (step: number) => ({ type: "text" as const, text: `Caption ${step}` });
const image = (step: number) => ({ type: "image" as const, image: `PIXELS${step}` });
const file = (step: number) => ({ type: "file" as const, data: `PIXELS${step}`, mediaType: "image/png" });
const look = (step: number, output: ToolResultPart["output"]): Message[] => [
  { role: "assistant", content: [{ type: "tool-call", toolCallId: `c${step}`, toolName: "look", input: {} }] },
  { role: "tool", content: [{ type: "tool-result", toolCallId: `c${step}`, toolName: "look", output }] },
];

const PLACES: Record<string, (step: number) => Message[]> = {
  "the user's messages": (step) => [
    { role: "assistant", content: "Go on." },
    { role: "user", content: [step % 2 ? image(step) : file(step), caption(step)] },
  ],
  "tool outputs": (step) =>
    look(step, {
      type: "content",
      value: [{ ...file(step), data: { type: "data", data: `PIXELS${step}` } }, caption(step)],
    }),
  "the computer tool's outputs": (step) =>
    look(step, {
      type: "json",
      value: { note: `Caption ${step}`, output: { type: "computer_screenshot", imageUrl: `PIXELS${step}` } },
    }),
};

for (const [place, step] of Object.entries(PLACES)) {
  test(`the oldest images in ${place} give way, and the text beside them stays`, async (t) => {
    const memory = dreamdMemory(client, t.name, { maxContextImages: MOST_IMAGES, keepTasks: 20, windowTokens: 48_000 });
    const messages: Message[] = [{ role: "user", content: "Look." }];
    let sent = "";
    for (let number = 1; number <= STEPS; number++) {
      messages.push(...step(number));
      sent = JSON.stringify((await memory.prepareStep({ messages, steps: [] })).messages);
      assert.ok(sent.includes(`PIXELS${number}`) && sent.match(/PIXELS/g)!.length <= MOST_IMAGES, sent);
    }
    assert.equal(sent.match(/Caption/g)?.length, STEPS);
    assert.equal(JSON.stringify(messages).match(/PIXELS/g)?.length, STEPS);
  });
}

test("a log whose files have no media type, as in version 0.1.0, goes on without an edit", async (t) => {
  const digestOf = (text: string) => createHash("sha256").update(text).digest("base64url").slice(0, 22);
  const digest = digestOf(["image", "PIXELS1"].map(digestOf).sort().join());
  const message = JSON.stringify({ role: "user", content: [{ type: "attached_file", digest }] });
  const session = client.session(t.name, { format: "anthropic" });
  await session.sync([{ key: digestOf(message), message }]);

  const messages: Message[] = [{ role: "user", content: [image(1)] }, ...look(1, { type: "text", value: "Seen." })];
  assert.deepEqual((await dreamdMemory(client, t.name).prepareStep({ messages, steps: [] })).messages, messages);
  assert.deepEqual(await all(session.branches()), []);
});

const PAGE_TOKENS = 2_500;

function pdf(pages: number): Buffer {
  const numbers = Array.from({ length: pages }, (_, at) => at + 3);
  const objects = [
    "1 0 obj <</Type/Catalog/Pages 2 0 R>> endobj",
    `2 0 obj <</Type/Pages/Count ${pages}/Kids[${numbers.map((number) => `${number} 0 R`).join(" ")}]>> endobj`,
    ...numbers.map((number) => `${number} 0 obj <</Type/Page/Parent 2 0 R/MediaBox[0 0 200 200]>> endobj`),
  ];
  return Buffer.from(["%PDF-1.4", ...objects, "trailer <</Root 1 0 R>>", "%%EOF"].join("\n"));
}

const attached = (data: FilePart["data"], mediaType = "application/pdf") => ({
  type: "file" as const,
  data,
  mediaType,
});
const tokensIn = async (id: string) => (await all(client.session(id).log())).map(({ tokens }) => tokens);

for (const sdk of SDK_NAMES) {
  test(`${sdk}: a PDF that is too long for the default window gives way, and a short one stays`, async (t) => {
    const chat = chatOn(sdk, t.name);
    const filesSent = () => partsOf(chat.model.last).filter(({ type }) => type === "file").length;
    await chat.say([attached(pdf(100).toString("base64")), caption(1)], "Too long.");
    assert.equal(filesSent(), 0);
    await chat.say([attached(pdf(2).toString("base64")), caption(2)], "Read.");
    assert.equal(filesSent(), 1);
  });
}

const FORMS: Record<string, (file: Buffer) => FilePart["data"]> = {
  base64: (file) => file.toString("base64"),
  "a view of a larger buffer": (file) => Buffer.concat([pdf(1), file]).subarray(-file.length),
  "an ArrayBuffer": (file) => new Uint8Array(file).buffer,
  "a data URL": (file) => `data:application/pdf;base64,${file.toString("base64")}`,
  "tagged data": (data) => ({ type: "data", data }),
  "a tagged data URL": (file) => ({
    type: "url",
    url: new URL(`data:application/pdf;base64,${file.toString("base64")}`),
  }),
};

for (const [form, dataOf] of Object.entries(FORMS)) {
  test(`a PDF as ${form} counts by its pages, and is not stored`, async (t) => {
    const messages: Message[] = [{ role: "user", content: [attached(dataOf(pdf(3)))] }];
    await dreamdMemory(client, t.name).prepareStep({ messages, steps: [] });
    const [entry] = await all(client.session(t.name).log());
    assert.equal(entry!.tokens, 3 * PAGE_TOKENS + 4);
    assert.ok(entry!.json.length < 250, entry!.json);
  });
}

test("measured files come back as the caller's own messages, in any process", async (t) => {
  const icon = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGNgAAAAAgABSK+kcQAAAABJRU5ErkJggg==";
  const messages: Message[] = [
    { role: "user", content: [{ type: "image", image: icon }] },
    ...look(1, { type: "content", value: [{ ...attached(""), data: { type: "data", data: pdf(2) } }] }),
    { role: "assistant", content: [attached(icon, "image/png")] },
    { role: "user", content: [attached({ type: "text", text: "abc".repeat(900) }, "text/plain")] },
  ];
  for (const memory of [dreamdMemory(client, t.name), dreamdMemory(client, t.name)]) {
    const sent = (await memory.prepareStep({ messages, steps: [] })).messages;
    assert.ok(sent.length === messages.length && sent.every((message, at) => message === messages[at]));
  }
  assert.deepEqual((await tokensIn(t.name)).toSpliced(1, 1), [259, 2 * PAGE_TOKENS + 4, 259, 904]);
});

test("files past the sidecar's limits on a request count by their size, and are not refused", async (t) => {
  const huge = attached(Buffer.alloc(50_000_000));
  const large = attached(Buffer.alloc(15_000_000));
  const messages: Message[] = [[large, large, large, large], [huge], [attached(pdf(3))]].map((content) => ({
    role: "user",
    content,
  }));
  await dreamdMemory(client, t.name).prepareStep({ messages, steps: [] });
  assert.deepEqual(
    await tokensIn(t.name),
    [1_200, 1_000, 3].map((pages) => pages * PAGE_TOKENS + 4),
  );
});

for (const role of ["user", "assistant"] as const) {
  test(`the ${role}'s files give way to maxContextBytes`, async (t) => {
    const photo = (fill: number) => attached(Buffer.alloc(30_000, fill).toString("base64"), "image/png");
    const messages = [1, 2, 3].flatMap((step): Message[] => [
      { role: "user", content: "Go on." },
      { role, content: [photo(step)] },
      { role: "assistant", content: "There." },
    ]);
    messages.push({ role: "user", content: "Thanks." });
    const memory = dreamdMemory(client, t.name, { maxContextBytes: 100_000, keepTasks: 20 });
    const sent = JSON.stringify((await memory.prepareStep({ messages, steps: [] })).messages);
    assert.ok(sent.length < 100_000 && sent.includes(photo(3).data as string));
  });
}
