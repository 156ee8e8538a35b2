/** A provider's error as text for the sidecar, which decides what it means. */

import { isObject, sendable, stringify, type JsonObject } from "./json.js";

const MOST_CHARS = 4000;
const MOST_STRING_CHARS = 1000;
const MOST_ITEMS = 3;
const UNAUTHORIZED = 401;

/** Only named fields are read, because an error may also hold the request, with its headers and key. */
function bodyOf({ responseBody, body, error, response, type, code, message, detail }: JsonObject): string {
  const found = [responseBody, typeof body === "string" && body, error, isObject(response) && response.error];
  const chosen = found.find(Boolean) ?? ((type ?? code ?? detail) ? { type, code, message, detail } : (message ?? ""));
  if (chosen instanceof Error) return chosen.message;
  return typeof chosen === "string" ? chosen : stringify(chosen);
}

/** A body may echo the whole prompt. Its parts are clipped first, so that it stays JSON. */
function clipped(body: string): string {
  const clip = (_: string, value: unknown) => {
    if (Array.isArray(value)) return value.slice(0, MOST_ITEMS) as unknown[];
    return typeof value === "string" ? value.slice(0, MOST_STRING_CHARS) : value;
  };
  try {
    if (body.length > MOST_CHARS) body = JSON.stringify(JSON.parse(body), clip);
  } catch {
    // It is plain text.
  }
  return sendable(body.slice(0, MOST_CHARS));
}

/** The status and body of an SDK's error, a parsed body or text. Empty if there is nothing to hand back. */
export function providerErrorText(error: unknown): string {
  if (typeof error === "string") return clipped(error);
  if (!isObject(error)) return "";
  if (error.lastError) return providerErrorText(error.lastError); // the AI SDK's, after its retries
  const status = error.status ?? error.statusCode;
  if (status === UNAUTHORIZED) return ""; // its body may quote the key
  return (typeof status === "number" ? `Error code: ${status} - ` : "") + clipped(bodyOf(error));
}
