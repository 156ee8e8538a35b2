/**
 * An agent that answers questions about the current folder, with OpenAI's SDK and a running `dreamd serve`.
 * Run it again with the same session id, and it goes on where it stopped.
 *
 *     OPENAI_API_KEY=... npm run example -- MODEL SESSION_ID "Which files are here?"
 */

import { readdir } from "node:fs/promises";
import { Client, recallTool, type Context } from "dreamd-client";
import OpenAI from "openai";

const MOST_STEPS = 20;

const [model = "", sessionId, question] = process.argv.slice(2);
if (!model || !sessionId || !question) {
  console.error("usage: tool-loop MODEL SESSION_ID QUESTION");
  process.exit(2);
}

const listFiles: OpenAI.ChatCompletionTool = {
  type: "function",
  function: {
    name: "list_files",
    description: "Lists the current folder.",
    parameters: { type: "object", properties: {} },
  },
};

const llm = new OpenAI();
const session = new Client().session<OpenAI.ChatCompletionMessageParam>(sessionId, {
  system: "You answer questions about the current folder.",
});

async function run(call: OpenAI.ChatCompletionMessageToolCall): Promise<string> {
  if (call.type === "function" && call.function.name === "recall") return session.recall(call.function.arguments);
  if (call.type === "function" && call.function.name === "list_files") return (await readdir(".")).join("\n");
  return "There is no such tool.";
}

function complete({ messages }: Context<OpenAI.ChatCompletionMessageParam>): Promise<OpenAI.ChatCompletion> {
  return llm.chat.completions.create({ model, messages, tools: [listFiles, recallTool()] });
}

let context = await session.append({ role: "user", content: question });
for (let step = 1; step <= MOST_STEPS; step++) {
  // `shorten` throws the error again unless it says that the request was too long.
  const response = await complete(context).catch(async (error: unknown) => complete(await session.shorten(error)));
  const reply = response.choices[0]?.message;
  if (!reply) throw new Error("the model gave no reply");
  // Before the tools run, so that a crash in one leaves its call on record.
  context = await session.append(response);
  if (!reply.tool_calls?.length) {
    console.log(reply.content);
    process.exit(0);
  }
  for (const call of reply.tool_calls) {
    context = await session.append({ role: "tool", tool_call_id: call.id, content: await run(call) });
  }
}
throw new Error(`the model gave no answer in ${MOST_STEPS} steps`);
