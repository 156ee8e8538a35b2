/** Images and files stay with the caller. The sidecar sees a file's data once, to measure it, and stores none of it. */

import { isObject, stringify } from "../json.js";
import type { Keyed } from "../writer.js";
import { DATA, type Block, type FileData, type StoredMessage } from "./shapes.js";

/** The data of a message's files, by the places of their blocks in `blocksIn`. */
export type Files = readonly (FileData | undefined)[];

interface WithFiles {
  key: string;
  message: string;
  files?: Files;
}

/** More than a context holds by default, and well within the sidecar's limit on a message. */
const MOST_BYTES_TO_MEASURE = 16 * 1024 * 1024;
const DATA_URL_START = /^data:[^,]{0,200};base64,/;
const ADDRESS = /^[a-z][a-z0-9+.-]{0,30}:/i;

/** In a part of either version, or in the computer tool's output. Undefined for an address or a provider's id. */
export function dataOf(holder: unknown): FileData | undefined {
  if (holder instanceof Uint8Array) return holder;
  if (holder instanceof ArrayBuffer) return new Uint8Array(holder);
  if (holder instanceof URL) return dataOf(holder.href);
  if (typeof holder === "string") {
    const start = DATA_URL_START.exec(holder)?.[0].length ?? 0;
    return start || !ADDRESS.test(holder) ? holder.slice(start) : undefined;
  }
  if (!isObject(holder)) return undefined;
  if (holder.type === "text" && typeof holder.text === "string") return Buffer.from(holder.text);
  return dataOf(holder.data ?? holder.image ?? holder.url ?? holder.imageUrl ?? holder.value ?? holder.output);
}

export function bytesOf(data: FileData): number {
  return Buffer.byteLength(data, "base64");
}

function base64Of(data: FileData): string {
  return typeof data === "string" ? data : Buffer.from(data.buffer, data.byteOffset, data.length).toString("base64");
}

function blocksIn(content: Block["content"]): Block[] {
  return Array.isArray(content) ? content.flatMap((block) => [block, ...blocksIn(block.content)]) : [];
}

/** Undefined if the message has no file with data. */
export function filesOf({ content }: StoredMessage): Files | undefined {
  const files = blocksIn(content).map((block) => block[DATA]);
  return files.some(Boolean) ? files : undefined;
}

/** The list to sync. Its newest files bring their data, as far as one request has room. The rest count by size. */
export function withDataToMeasure(items: readonly WithFiles[]): Keyed[] {
  let room = MOST_BYTES_TO_MEASURE;
  const admitted = (data: FileData | undefined) => {
    if (!data || bytesOf(data) > room) return undefined;
    room -= bytesOf(data);
    return data;
  };
  const keyed = (item: WithFiles): Keyed => {
    const files = item.files?.map(admitted);
    return files ? { key: item.key, message: () => withData(item.message, files) } : item;
  };
  return items.toReversed().map(keyed).reverse();
}

function withData(json: string, files: Files): string {
  const message = JSON.parse(json) as StoredMessage;
  blocksIn(message.content).forEach((block, at) => {
    const data = files[at];
    if (data) block.to_measure = base64Of(data);
  });
  return stringify(message);
}
