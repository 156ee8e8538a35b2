/** Reduces a reply from a provider's SDK to what that provider takes back in a request. */

import { isObject, type JsonObject } from "./json.js";

// Added by an SDK's parsing and streaming helpers, or by the provider for the caller's eyes only.
const OUTPUT_ONLY = ["parsed", "parsed_arguments", "parsed_output", "created_by", "__json_buf"];
// Only these lead to more of the provider's own objects. Others, such as a tool's input, hold the user's data.
const NESTING = ["content", "tool_calls", "function", "citations", "audio"];

function unwanted(fields: JsonObject): string[] {
  if (fields.role === "assistant" && !("type" in fields)) {
    const isUnset = (value: unknown) => value === null || (Array.isArray(value) && !value.length);
    return [
      "annotations",
      ...["refusal", "tool_calls", "function_call", "audio"].filter((key) => isUnset(fields[key])),
    ];
  }
  if ("id" in fields && "function" in fields) return ["index"]; // a Chat call that was streamed
  if ("transcript" in fields && "expires_at" in fields) return ["data", "transcript", "expires_at"]; // Chat audio
  return "cited_text" in fields ? ["file_id"] : [];
}

function reduced(value: unknown): unknown {
  if (Array.isArray(value)) return value.map(reduced);
  if (!isObject(value) || typeof value.toJSON === "function") return value; // that says its own shape
  const dropped = [...OUTPUT_ONLY, ...unwanted(value)];
  const kept = Object.entries(value).filter(([key]) => !dropped.includes(key));
  return Object.fromEntries(kept.map(([key, child]) => [key, NESTING.includes(key) ? reduced(child) : child]));
}

export function requestShape(message: JsonObject): unknown {
  const { type, role, content } = message;
  if (role !== undefined && role !== "assistant") return message;
  const isWholeAnthropicReply = type === "message" && "model" in message;
  return reduced(isWholeAnthropicReply ? { role, content } : message);
}
