/**
 * The prompt for a retry. The SDK turns messages into a model's prompt once a step, and does not export how. The two
 * differ little but for files, which it may have downloaded, so those are taken from the prompt that was refused.
 */

import { isDeepStrictEqual } from "node:util";
import { splitInstructions } from "./history.js";
import { contentOutputOf, LEFT_OUT, partsOf, type ModelMessage, type Part } from "./shapes.js";
import { mediaDigestOf, isMedia } from "./storing.js";

function mediaOf(messages: readonly ModelMessage[]): Part[] {
  return messages
    .flatMap(partsOf)
    .flatMap((part) => contentOutputOf(part) ?? part)
    .filter(isMedia);
}

function isSent({ type, text, providerOptions, providerExecuted }: Part, role: string): boolean {
  if (type === "text") return text !== "" || (role === "assistant" && providerOptions !== undefined);
  return type === "tool-approval-response" ? providerExecuted === true : type !== "tool-approval-request";
}

function promptOf(messages: readonly ModelMessage[], fileOf: (part: Part) => Part): ModelMessage[] {
  const converted = (part: Part): Part => {
    const value = contentOutputOf(part)?.map(converted);
    if (value) return { ...part, output: { ...part.output, type: "content", value } };
    return isMedia(part) ? fileOf(part) : part;
  };
  const prompt: ModelMessage[] = [];
  for (const message of messages) {
    const { role, content: given } = message;
    const parts = typeof given === "string" ? partsOf(message) : given.filter((part) => isSent(part, role));
    const content = parts.map(converted);
    const previous = prompt.at(-1);
    if (role === "system") prompt.push(message);
    else if (role !== "tool") prompt.push({ ...message, content });
    else if (previous?.role === "tool") previous.content = [...partsOf(previous), ...content];
    else if (content.length) prompt.push({ ...message, content });
  }
  return prompt;
}

/** What the model reads, without files and cache marks. */
function wordsOf(prompt: readonly ModelMessage[]): unknown[] {
  const words = (part: Part): unknown[] =>
    isMedia(part) ? [] : [part.type, part.text, part.input, contentOutputOf(part)?.map(words) ?? part.output?.value];
  return prompt.map((message) => [message.role, partsOf(message).map(words)]);
}

/**
 * The prompt with `shorter` in place of `refused`, and with whatever the application put before and after them.
 * Undefined if the application changed the messages themselves: a retry would undo that, and it may be a redaction.
 */
export function shorterPrompt(
  prompt: readonly ModelMessage[],
  refused: readonly ModelMessage[],
  shorter: readonly ModelMessage[],
): ModelMessage[] | undefined {
  const [instructions, rest] = splitInstructions(prompt);
  const expected = promptOf(refused, (part) => part);
  const sent = rest.slice(0, expected.length);
  if (!isDeepStrictEqual(wordsOf(sent), wordsOf(expected))) return undefined;

  const sentFiles = mediaOf(sent);
  const files = new Map(mediaOf(refused).map((part, at) => [mediaDigestOf(part), sentFiles[at]]));
  const fileOf = (part: Part): Part => {
    const file = files.get(mediaDigestOf(part));
    return file ? { ...file, providerOptions: part.providerOptions } : { type: "text", text: LEFT_OUT };
  };
  return [...instructions, ...promptOf(shorter, fileOf), ...rest.slice(expected.length)];
}
