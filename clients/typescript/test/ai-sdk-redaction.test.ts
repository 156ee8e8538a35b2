import assert from "node:assert/strict";
import { describe, test } from "node:test";
import { Client } from "dreamd-client";
import { chatOn, read, SDK_NAMES, sidecar } from "./chats.js";
import { textOf } from "./scripted-model.js";
import { all } from "./sidecar.js";

const CARD = "4111-1111-1111-1111";
const other = new Client(sidecar.address);
type Chat = ReturnType<typeof chatOn>;

async function assertForgotten(chat: Chat): Promise<void> {
  assert.ok(!textOf(chat.model.last).includes(CARD), textOf(chat.model.last));
  assert.ok(!(await all(chat.session.exportLines())).join().includes(CARD));
}

for (const sdk of SDK_NAMES) {
  describe(`ai ${sdk}`, () => {
    test("after a redaction by another client, the list's copy is neither sent nor stored", async (t) => {
      const chat = chatOn(sdk, t.name);
      await chat.say(`Pay with ${CARD}.`, [read(CARD), read("terms")], `Paid with ${CARD}.`);
      assert.equal((await other.session(chat.session.id).redact(CARD)).messages, 4);
      await other.session(chat.session.id).note("The order was cancelled.");
      await chat.say("Thanks.", [read("receipt")], "Bye.");
      await assertForgotten(chat);
      assert.match(textOf(chat.model.last), /was cancelled.*Pay with \[redacted\].*terms begins.*Paid with.*Thanks/);
      assert.deepEqual(await all(chat.session.branches()), []);
    });

    test("emptied calls and results stay paired", async (t) => {
      const chat = chatOn(sdk, t.name);
      await chat.say("Pay.", [read(CARD)], "Paid.");
      await other.session(chat.session.id).redact({ sequences: [2, 3] });
      await chat.say("Thanks.", "Bye.");
      await assertForgotten(chat);
    });

    test("a context that was saved as the history goes on after a redaction", async (t) => {
      const chat = chatOn(sdk, t.name);
      await chat.say(`Pay with ${CARD}.`, "Paid.");
      await chat.compactTasks(2);
      await chat.sayAndSaveContext(`Again with ${CARD}.`);
      await other.session(chat.session.id).redact(CARD);
      for (const text of ["Thanks.", "Really."]) {
        await chat.say(text, "Bye.");
        await assertForgotten(chat);
        assert.match(textOf(chat.model.last), /Pay with \[redacted\].*Again with \[redacted\]/);
      }
      assert.deepEqual(await all(chat.session.branches()), []);
    });
  });
}

test("a redacted message keeps no hash of what it said", async (t) => {
  const chat = chatOn("7 streamText", t.name);
  const file = { type: "file" as const, data: "QUJD", mediaType: "image/png" };
  await chat.say([{ type: "text", text: `Pay with ${CARD}.` }, file], "Paid.");
  const { key } = JSON.parse((await chat.log())[0]!) as { key: string };
  await other.session(chat.session.id).redact(CARD);
  await chat.say("Thanks.", "Bye.");
  await assertForgotten(chat);
  assert.match(textOf(chat.model.last), /QUJD/);
  assert.ok(key && !(await all(chat.session.exportLines())).join().includes(key));
});
