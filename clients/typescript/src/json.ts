import { randomUUID } from "node:crypto";

export type JsonObject = Record<string, unknown>;

export function isObject(value: unknown): value is JsonObject {
  return typeof value === "object" && value !== null && !Array.isArray(value);
}

/** `JSON.stringify`, but a bigint is written as the integer that it is. */
export function stringify(value: unknown): string {
  try {
    return JSON.stringify(value);
  } catch {
    const mark = randomUUID();
    const marked = JSON.stringify(value, (_, child: unknown) =>
      typeof child === "bigint" ? mark + String(child) : child,
    );
    return marked.replace(new RegExp(`"${mark}(-?\\d+)"`, "g"), "$1");
  }
}

/** A deep copy of parsed JSON. Unlike `structuredClone` it shares the strings, which are nearly all of the bytes. */
export function copy(value: object): object {
  if (Array.isArray(value)) {
    return value.map((child: unknown) => (typeof child === "object" && child ? copy(child) : child));
  }
  const fresh: JsonObject = { ...value };
  for (const key in fresh) {
    const child = fresh[key];
    if (typeof child === "object" && child) fresh[key] = copy(child);
  }
  return fresh;
}

/** Protobuf would replace half a surrogate pair. Its escape keeps it, in JSON text and for a reader. */
export function sendable(text: string): string {
  return text.replace(/\p{Surrogate}/gu, (half) => `\\u${half.charCodeAt(0).toString(16)}`);
}
