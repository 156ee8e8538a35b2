/** Messages to and from the wire. */

import { InvalidInputError } from "./errors.js";
import type * as pb from "./gen/dreamd/v1/memory_pb.js";
import { isObject, sendable, stringify, type JsonObject } from "./json.js";

/** A provider's message: an object, or JSON text, which is stored byte for byte. */
export type MessageInput = object | string;

export interface Encoded {
  json: string;
  isResponse?: boolean;
  pin?: string;
}

const FINAL_EVENTS: unknown[] = ["response.completed", "response.incomplete"];
const EVENT_TYPE = /^(response\.|content_block_|message_(start|delta|stop)$)/;

function isOfAStream(value: JsonObject): boolean {
  const isEvent = typeof value.type === "string" && EVENT_TYPE.test(value.type);
  return isEvent || value.object === "chat.completion.chunk" || Symbol.asyncIterator in value;
}

export function encode(message: MessageInput, number: number): Encoded {
  if (typeof message === "string") return { json: sendable(message) };
  if (!isObject(message) || typeof message.then === "function") {
    throw new InvalidInputError(`message ${number} must be an object or JSON text, and not a list or a promise`);
  }
  if (FINAL_EVENTS.includes(message.type) && isObject(message.response)) return encode(message.response, number);
  if (isOfAStream(message)) {
    throw new InvalidInputError(
      `message ${number} is a stream or a piece of one; give the result of the SDK's finalChatCompletion(), ` +
        "finalResponse() or finalMessage(), or the response.completed event",
    );
  }
  try {
    // An SDK's reply is a plain object like any other, so all that may be the model's is marked.
    return { json: stringify(message), isResponse: (message.role ?? "assistant") === "assistant" };
  } catch (cause) {
    throw new InvalidInputError(`message ${number} cannot be written as JSON`, { cause });
  }
}

export function jsonOf({ json, role, content, toolCalls, toolCallId }: pb.Message): string {
  if (json) return json;
  // A session that another client opened with typed messages answers with them.
  const calls = toolCalls.map(({ id, name, arguments: text }) => ({
    id,
    type: "function",
    function: { name, arguments: text },
  }));
  return JSON.stringify({
    role,
    content,
    ...(calls.length > 0 && { content: content || null, tool_calls: calls }),
    ...(toolCallId && { tool_call_id: toolCallId }),
  });
}
