/** A context's messages as the SDK's. Wherever they can be, they are the caller's own objects. */

import type { ContextEntry } from "../context.js";
import {
  blocksOf,
  contentOutputOf,
  isScreenshot,
  LEFT_OUT,
  partsOf,
  signatureOf,
  type Block,
  type ModelMessage,
  type Part,
} from "./shapes.js";
import type { StoredMessage } from "./shapes.js";
import { shortenedOutput } from "./shortened.js";
import { contentBlock, isMedia, mediaDigestOf, mediaPart, type Item } from "./storing.js";

const LOST_MEDIA = "[An attachment that is no longer available.]";

function textOf(content: Block["content"] = ""): string {
  if (typeof content === "string") return content;
  return content.map((block) => (block.digest ? LOST_MEDIA : (block.text ?? ""))).join("\n");
}

function outputOf(result: Block, original?: Part["output"]): Part["output"] {
  return shortenedOutput(textOf(result.content), result.is_error, original);
}

export function withParts(message: ModelMessage, change: (part: Part) => Part[]): ModelMessage[] {
  const parts = partsOf(message);
  const content = parts.flatMap(change);
  if (content.length === parts.length && content.every((part, at) => part === parts[at])) return [message];
  return content.length ? [{ ...message, content }] : [];
}

/** The original, less the stale thinking, files and unfinished server calls that the sidecar left out. */
function reply(original: ModelMessage, blocks: Block[]): ModelMessage[] {
  const keepsThinking = blocks.some(({ type }) => type === "thinking");
  return withParts(original, (part) => {
    if (signatureOf(part)) return keepsThinking ? [part] : [];
    if (isMedia(part)) {
      const own = mediaDigestOf(part);
      return [blocks.some(({ digest }) => digest === own) ? part : { type: "text", text: LEFT_OUT }];
    }
    return part.type !== "tool-call" || blocks.some(({ id }) => id === part.toolCallId) ? [part] : [];
  });
}

/** The caller's own parts where blocks still equal them. Any other block is a clipped text, or a stub for media. */
function partsFor(blocks: Block[], originals: readonly Part[]): Part[] {
  const nameOf = ({ type, text, digest }: Block) => `${type} ${text ?? digest ?? ""}`;
  const unused = new Map<string, Part[]>();
  for (const part of originals.toReversed()) {
    const name = nameOf(contentBlock(part));
    const equals = unused.get(name) ?? [];
    equals.push(part);
    unused.set(name, equals);
  }
  const kept = blocks.map((block) => unused.get(nameOf(block))?.pop());
  const isKept = new Set(kept);
  const replaced = originals.filter((part) => !isKept.has(part) && part.text?.trim() !== "").reverse();
  return blocks.map((block, at) => {
    const providerOptions = kept[at] ? undefined : replaced.pop()?.providerOptions; // it may hold a cache mark
    return kept[at] ?? { type: "text", text: textOf([block]), ...(providerOptions && { providerOptions }) };
  });
}

function shortenedMessage(original: ModelMessage, blocks: Block[]): ModelMessage {
  const isText = typeof original.content === "string";
  return {
    ...original,
    content: isText ? blocks.map(({ text }) => text).join("") : partsFor(blocks, partsOf(original)),
  };
}

/** Outputs are stored as lists, so text is a shortened one. A list may have stubs in place of its media. */
function result(original: Part, block: Block): Part {
  const { content = [] } = block;
  if (typeof content === "string" || (isScreenshot(original.output?.value) && !content[0]?.digest)) {
    return { ...original, output: outputOf(block, original.output) };
  }
  const parts = contentOutputOf(original);
  if (!parts) return original;
  const value = partsFor(content, parts);
  const own = new Set(parts);
  const isWhole = value.every((part) => own.has(part));
  return isWhole ? original : { ...original, output: { ...original.output, type: "content", value } };
}

/** A late result has turned into a text block. */
function results(originals: ModelMessage[], blocks: Block[]): ModelMessage[] {
  const left = blocks.filter((block) => block.tool_use_id !== undefined);
  const tools = originals.flatMap((original) =>
    withParts(original, (part) => {
      if (part.type !== "tool-result") return [part];
      const at = left.findIndex((block) => block.tool_use_id === part.toolCallId);
      const [block] = at < 0 ? [] : left.splice(at, 1);
      return block ? [result(part, block)] : [];
    }),
  );
  return [...tools, ...rebuilt({ role: "user", content: blocks.filter(({ type }) => type === "text") }, [], [])];
}

/** For the memory, the carried message, fillers, and messages that only the log still has. */
function rebuilt(stored: StoredMessage, items: readonly Item[], before: readonly ModelMessage[]): ModelMessage[] {
  if (stored.role === "system") return [{ role: "system", content: textOf(stored.content) }];
  const calls = partsOf(before.findLast(({ role }) => role === "assistant") ?? { role: "assistant", content: [] });
  const outputs: Part[] = [];
  const content: Part[] = [];
  for (const block of blocksOf(stored)) {
    const media = block.digest ? mediaPart(block.digest, items) : undefined;
    if (block.type === "text" || block.digest) content.push(media ?? { type: "text", text: textOf([block]) });
    if (block.type === "tool_use") {
      content.push({ type: "tool-call", toolCallId: block.id, toolName: block.name, input: block.input });
    }
    if (block.type === "tool_result") {
      const toolName = calls.find(({ toolCallId }) => toolCallId === block.tool_use_id)?.toolName ?? "unknown";
      outputs.push({ type: "tool-result", toolCallId: block.tool_use_id, toolName, output: outputOf(block) });
    }
  }
  const messages: ModelMessage[] = [
    { role: "tool", content: outputs },
    { role: stored.role, content },
  ];
  return messages.filter((message) => message.content.length);
}

/** Any part of the originals may hold the text. Only an output's being JSON is taken from them: see `inShape`. */
function redacted(
  stored: StoredMessage,
  originals: ModelMessage[],
  items: readonly Item[],
  before: readonly ModelMessage[],
): ModelMessage[] {
  const withJson = originals.flatMap(partsOf).filter(({ output }) => output?.type === "json");
  const restored = (part: Part): Part => {
    if (!part.output || !withJson.some(({ toolCallId }) => toolCallId === part.toolCallId)) return part;
    try {
      return { ...part, output: { type: "json", value: JSON.parse(part.output.value as string) } };
    } catch {
      return part; // it was shortened or emptied
    }
  };
  return rebuilt(stored, items, before).flatMap((message) => withParts(message, (part) => [restored(part)]));
}

function changed(
  entry: ContextEntry,
  originals: ModelMessage[],
  items: readonly Item[],
  before: readonly ModelMessage[],
): ModelMessage[] {
  const [first, ...rest] = originals;
  const stored = JSON.parse(entry.json) as StoredMessage;
  if (!first) return rebuilt(stored, items, before);
  if (entry.kind === "redacted") return redacted(stored, originals, items, before);
  if (first.role === "assistant") return [...reply(first, blocksOf(stored)), ...rest];
  if (first.role === "user" && entry.kind === "shortened") return [shortenedMessage(first, blocksOf(stored)), ...rest];
  return first.role === "tool" ? results(originals, blocksOf(stored)) : originals;
}

/** Its item's `originals` itself, unless the sidecar changed or made the message. */
export function served(entry: ContextEntry, items: readonly Item[], before: readonly ModelMessage[]): ModelMessage[] {
  const { message, originals = [] } = items[entry.sequence - 1] ?? {};
  if (originals.length && entry.json === message) return originals;
  const messages = changed(entry, originals, items, before);
  // The JSON also differs where the sidecar has only added what it measured of a file.
  const isSame = messages.length === originals.length && messages.every((one, at) => one === originals[at]);
  return isSame ? originals : messages;
}
