/**
 * The SDK's messages as the sidecar holds them. That is in Anthropic's format whatever the model, because there the
 * sidecar knows which context each thinking block was made from.
 *
 * Only what the model reads is stored and keyed. So moving a cache mark, or a trip through UI messages, is no edit.
 */

import { createHash } from "node:crypto";
import { stringify } from "../json.js";
import { bytesOf, dataOf, filesOf, type Files } from "./files.js";
import {
  blocksOf,
  DATA,
  isScreenshot,
  partsOf,
  signatureOf,
  type Block,
  type ModelMessage,
  type Part,
  type StoredMessage,
} from "./shapes.js";

/** One message of the log, with the SDK's messages that it stands for. */
export interface Item {
  key: string;
  message: string;
  /** None if the caller's list no longer has them. */
  originals: ModelMessage[];
  files?: Files;
  /** It was read from the log, where a redaction has changed it and so its key. */
  isRedacted?: boolean;
}

function digestOf(data: string | Uint8Array): string {
  return createHash("sha256").update(data).digest("base64url").slice(0, 22);
}

export function itemOf(message: string, originals: ModelMessage[], key = digestOf(message)): Item {
  return { key, message, originals };
}

export function keysOf(items: readonly Item[]): string[] {
  return items.map(({ key }) => key);
}

export function digestOfAll(items: readonly Item[]): string {
  return digestOf(keysOf(items).join());
}

/** For a reply whose context the sidecar cannot know: its thinking is stored as text, and never sent back. */
export function unbound(item: Item): Item {
  if (!item.originals.some((message) => partsOf(message).some(signatureOf))) return item;
  const stored = JSON.parse(item.message) as StoredMessage;
  const content = blocksOf(stored).map((block) =>
    block.signature ? { type: "reasoning", text: block.thinking } : block,
  );
  return { ...item, message: stringify({ ...stored, content, key: item.key }) };
}

export function isMedia({ type }: Part): boolean {
  return /file|image|media/.test(type);
}

export function mediaDigestOf(part: Part): string {
  const digests: string[] = [];
  const collect = (value: unknown): void => {
    if (value instanceof ArrayBuffer) digests.push(digestOf(new Uint8Array(value)));
    else if (value instanceof Uint8Array || typeof value === "string") digests.push(digestOf(value));
    else if (value instanceof URL) digests.push(digestOf(value.href));
    else if (typeof value === "object" && value) Object.values(value).forEach(collect);
  };
  collect({ ...part, providerOptions: undefined });
  return digestOf(digests.sort().join());
}

/** It stands for a file that stays with the caller. The digest notices an edit. */
function mediaBlock(part: Part, isImage = part.type.includes("image")): Block {
  const data = dataOf(part);
  return {
    type: "attached_file",
    digest: mediaDigestOf(part),
    media_type: isImage ? "image" : part.mediaType,
    ...(data && { bytes: bytesOf(data), [DATA]: data }),
  };
}

/** The caller's own image or file that a stored block stands for, if its list still has it. */
export function mediaPart(digest: string, items: readonly Item[]): Part | undefined {
  return items
    .filter(({ message }) => message.includes(digest))
    .flatMap(({ originals }) => originals.flatMap(partsOf))
    .find((part) => contentBlock(part).digest === digest);
}

function outputBlocks({ output }: Part): Block[] {
  if (output?.type === "content") return (output.value as Part[]).map(contentBlock);
  if (output && isScreenshot(output.value)) return [mediaBlock(output, true)];
  const value = output?.type === "execution-denied" ? (output.reason ?? "The call was denied.") : output?.value;
  return [{ type: "text", text: typeof value === "string" ? value : stringify(value ?? null) }];
}

export function contentBlock(part: Part): Block {
  if (part.type === "text") return { type: "text", text: part.text };
  return isMedia(part) ? mediaBlock(part) : { type: "custom" };
}

function resultBlock(part: Part, type: string): Block {
  const isError = /^error-|^execution-denied$/.test(part.output?.type ?? "");
  return { type, tool_use_id: part.toolCallId, content: outputBlocks(part), is_error: isError || undefined };
}

function blocksOfPart(part: Part, siblings: readonly Part[]): Block[] {
  const { type, text, toolCallId: id, toolName: name, input } = part;
  if (type === "tool-approval-request") return [];
  if (type === "tool-result") return [resultBlock(part, "provider_tool_result")];
  if (type === "reasoning") {
    const signature = signatureOf(part);
    return [signature ? { type: "thinking", thinking: text, signature: digestOf(signature) } : { type, text }];
  }
  if (type !== "tool-call") return [contentBlock(part)];
  if (!part.providerExecuted) return [{ type: "tool_use", id, name, input }];
  // The sidecar drops a server call that never gets its result, but one that is denied must stay.
  const mayBeDenied = siblings.some((other) => other.type === "tool-approval-request" && other.toolCallId === id);
  return [{ type: mayBeDenied ? "provider_tool_use" : "server_tool_use", id, name, input }];
}

/** A message, and the tool messages that follow it. */
interface Round {
  lead: ModelMessage;
  tools: ModelMessage[];
  /** The results among them that no call waits for. The sidecar would refuse those as results. */
  strays: Part[];
}

function withoutTypesAndSizes(blocks: Block[]): Block[] {
  return blocks.map((block) => ({
    ...block,
    media_type: undefined,
    bytes: undefined,
    ...(Array.isArray(block.content) && { content: withoutTypesAndSizes(block.content) }),
  }));
}

/** Logs of version 0.1.0 have no types or sizes of media, so the key leaves them out. The digests cover them anyway. */
function stored(message: StoredMessage, originals: ModelMessage[]): Item {
  const json = stringify(message);
  const files = filesOf(message);
  if (!files && !json.includes('"media_type"')) return itemOf(json, originals);
  const key = digestOf(stringify({ ...message, content: withoutTypesAndSizes(blocksOf(message)) }));
  return { ...itemOf(stringify({ ...message, key }), originals, key), files };
}

function itemsOfRound({ lead, tools, strays }: Round): Item[] {
  const results = tools
    .flatMap(partsOf)
    .filter((part) => part.type === "tool-result")
    .map((part) => resultBlock(part, strays.includes(part) ? "provider_tool_result" : "tool_result"));
  const content = partsOf(lead).flatMap((part, _, siblings) => blocksOfPart(part, siblings));
  const role = lead.role === "tool" ? "user" : lead.role;
  if (!results.length) return [stored({ role, content }, [lead, ...tools])]; // approvals ride along
  return [stored({ role, content }, [lead]), stored({ role: "user", content: results }, tools)];
}

function roundsOf(messages: readonly ModelMessage[], unanswered: Set<string | undefined>): Round[] {
  const rounds: Round[] = [];
  for (const message of messages) {
    const isTool = message.role === "tool";
    const round = (isTool && rounds.at(-1)) || { lead: message, tools: [], strays: [] };
    if (round.lead === message) rounds.push(round);
    else round.tools.push(message);
    for (const part of partsOf(message)) {
      if (part.type === "tool-call" && !part.providerExecuted) unanswered.add(part.toolCallId);
      if (part.type === "tool-result" && isTool && !unanswered.delete(part.toolCallId)) round.strays.push(part);
    }
  }
  return rounds;
}

function noList() {
  return { messages: [] as ModelMessage[], items: [] as Item[], unanswered: new Set<string | undefined>() };
}

/** Turns a growing list into items, each message once. It trusts that none is edited in place, so it lasts one run. */
export class ItemCache {
  readonly #known = new WeakMap<ModelMessage, { tools: ModelMessage[]; items: Item[] }>();
  #last = noList();

  itemsOf(messages: readonly ModelMessage[]): Item[] {
    const { messages: before } = this.#last;
    const addsRounds = messages[before.length]?.role !== "tool" && before.every((one, at) => one === messages[at]);
    const start = addsRounds ? this.#last : noList();
    const unanswered = new Set(start.unanswered);
    const added = roundsOf(messages.slice(start.messages.length), unanswered).flatMap((one) => this.#itemsOf(one));
    this.#last = { messages: messages.slice(), items: start.items.concat(added), unanswered };
    return this.#last.items;
  }

  #itemsOf(round: Round): Item[] {
    const { lead, tools } = round;
    let known = this.#known.get(lead);
    if (known?.tools.length !== tools.length || known.tools.some((tool, at) => tool !== tools[at])) {
      known = { tools, items: itemsOfRound(round) };
      this.#known.set(lead, known);
    }
    return known.items;
  }
}

/** Where the last reply's results start, if it still waits for some, as for an approval or a tool in the browser. */
export function startOfPartialResults(messages: readonly ModelMessage[]): number | undefined {
  const reply = messages.findLastIndex(({ role }) => role !== "tool");
  const unanswered = new Set<string | undefined>();
  roundsOf(messages.slice(reply), unanswered);
  return unanswered.size ? reply + 1 : undefined;
}
