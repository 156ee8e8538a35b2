/** Images that the sidecar has replaced with stubs stay out of the model's prompt. */

import assert from "node:assert/strict";
import { createHash } from "node:crypto";
import { test } from "node:test";
import type { ToolResultPart } from "ai";
import { dreamdMemory } from "dreamd-client/ai-sdk";
import { client, type Message } from "./chats.js";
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
