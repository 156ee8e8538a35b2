/** What the SDK's own Anthropic and OpenAI providers send, given dreamd's context. */

import assert from "node:assert/strict";
import { test } from "node:test";
import { createAnthropic } from "@ai-sdk/anthropic";
import { createOpenAI } from "@ai-sdk/openai";
import * as ai7 from "ai";
import { dreamdMemory } from "dreamd-client/ai-sdk";
import { client, output, type Message } from "./chats.js";
import { provider } from "./stand-ins.js";

test("Anthropic's provider sends signed thinking until a compaction changes what precedes it", async (t) => {
  const requests: string[] = [];
  const baseURL = await provider(t, (body) => {
    const thinking = { type: "thinking", thinking: "Hm.", signature: `signed-${requests.push(JSON.stringify(body))}` };
    const content = [thinking, { type: "text", text: output("answer", 600) }];
    return { type: "message", content, stop_reason: "end_turn", usage: { input_tokens: 1, output_tokens: 1 } };
  });
  const model = createAnthropic({ baseURL, apiKey: "unused" })("claude-sonnet-4-5");
  const memory = dreamdMemory(client, t.name);
  const messages: Message[] = [];
  for (const content of ["One", "Two", "Three", "Four"]) {
    if (content === "Three") await client.session(t.name).compact();
    messages.push({ role: "user", content });
    messages.push(...(await ai7.generateText({ ...memory, model, messages })).responseMessages);
  }
  assert.deepEqual(
    requests.map((request) => request.match(/signed-\d/g)),
    [null, ["signed-1"], null, ["signed-3"]],
  );
  assert.doesNotMatch(requests.join(), /dreamd/);
});

const long = output("long", 8000);
const imageUrl = `data:image/png;base64,${"AB/9".repeat(50_000)}`;
for (const [toolName, input, value, expected] of [
  [
    "shell",
    { action: { commands: ["make", "ls"] } },
    { output: [2, 0].map((exitCode) => ({ stdout: long, stderr: long, outcome: { type: "exit", exitCode } })) },
    /^{"type":"shell_call_output".*Clipped here.*"exit_code":2.*"exit_code":0/,
  ],
  [
    "local_shell",
    { action: { type: "exec", command: ["make"] } },
    { output: long },
    /^{"type":"local_shell_call_output".*Clipped here/,
  ],
  [
    "apply_patch",
    { callId: "c", operation: { type: "delete_file", path: "a" } },
    { status: "failed", output: long },
    /^{"type":"apply_patch_call_output".*"failed".*Clipped here/,
  ],
  [
    "tool_search",
    { arguments: {}, call_id: "c" },
    { tools: [{ type: "function", name: "f", description: long }] },
    /^{"type":"tool_search_output"/,
  ],
  [
    "computer",
    { actions: [{ type: "screenshot" }], pendingSafetyChecks: [], status: "completed" },
    { output: { type: "computer_screenshot", imageUrl } },
    /^{"type":"computer_call_output".*AB\/9AB\/9"/,
  ],
  ["read", {}, { rows: [long] }, /^{"type":"function_call_output".*Clipped here/],
] as const) {
  test(`a large output of ${toolName} keeps its item type at OpenAI`, async (t) => {
    let sent = "";
    const baseURL = await provider(t, (body) => {
      sent = JSON.stringify((body as { input: object[] }).input.at(-1));
      return { id: "r", output: [], usage: { input_tokens: 1, output_tokens: 1 } };
    });
    const openai = createOpenAI({ baseURL, apiKey: "unused" });
    const call = { toolCallId: "c", toolName };
    await ai7.generateText({
      ...dreamdMemory(client, t.name, { maxContextTokens: 6000 }),
      model: openai.responses("gpt-5"),
      tools: {
        shell: openai.tools.shell({}),
        local_shell: openai.tools.localShell({}),
        apply_patch: openai.tools.applyPatch({}),
        tool_search: openai.tools.toolSearch({ execution: "client" }),
        computer: openai.tools.computer({}),
      },
      messages: [
        { role: "user", content: "Go." },
        { role: "assistant", content: [{ type: "tool-call", ...call, input }] },
        { role: "tool", content: [{ type: "tool-result", ...call, output: { type: "json", value: value as never } }] },
      ],
    });
    assert.match(sent, expected);
    assert.ok(!sent.includes(long));
  });
}
