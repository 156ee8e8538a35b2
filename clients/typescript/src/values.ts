/** What calls take and return, as plain values, and the words for the proto's enums. */

import { create, type Message, type MessageInitShape } from "@bufbuild/protobuf";
import { timestampDate, type Timestamp } from "@bufbuild/protobuf/wkt";
import { InvalidInputError } from "./errors.js";
import * as pb from "./gen/dreamd/v1/memory_pb.js";
import { isObject, sendable, stringify, type JsonObject } from "./json.js";
import { jsonOf } from "./messages.js";

/** An enum of the proto, in its order. Undefined is its unspecified value. */
class Words<const W extends string, E extends number = number> {
  constructor(
    private readonly name: string,
    private readonly words: readonly W[],
  ) {}

  number(word: W | undefined): E {
    const number = word === undefined ? 0 : this.words.indexOf(word) + 1;
    if (word === undefined || number) return number as E;
    throw new InvalidInputError(`${this.name} is ${JSON.stringify(word)}, but must be ${this.words.join(" or ")}`);
  }

  word(number: E): W {
    return this.words[number - 1] as W;
  }
}

export type Format = "openai_chat" | "openai_responses" | "anthropic";
export type Kind = "verbatim" | "memory" | "shortened" | "filler" | "carried" | "redacted";
export type TaskState = "running" | "finished";
export type Labels = Record<string, string>;

export const FORMATS = new Words<Format, pb.Format>("format", ["openai_chat", "openai_responses", "anthropic"]);
export const KINDS = new Words<Kind>("kind", ["verbatim", "memory", "shortened", "filler", "carried", "redacted"]);
export const TASK_STATES = new Words<TaskState, pb.TaskState>("taskState", ["running", "finished"]);
const MEMORY_ROLES = new Words("memoryRole", ["system", "user", "merged"]);
const STATES = new Words("state", ["pending", "committed", "scrap"]);
const CACHE_BREAKS = new Words("cacheBreak", ["dreamd", "caller", "time"]);

/** When a session is compacted, and how far. What is left out takes the server's default. */
export interface Policy {
  maxContextTokens?: number;
  windowTokens?: number;
  dreamTokens?: number;
  memoryTokens?: number;
  keepTasks?: number;
  memoryRole?: "system" | "user" | "merged";
  /** The most that a whole request and its reply may take, as the provider counts. */
  modelWindowTokens?: number;
  maxContextImages?: number;
  /** The most bytes of images, audio and files in a context. */
  maxContextBytes?: number;
}

/** The provider's figures for one model call. */
export interface ReportedUsage {
  /** All of the request, with what was read from the cache or written to it. */
  inputTokens?: number;
  /** The reply, with its reasoning. */
  outputTokens?: number;
  cacheReadTokens?: number;
  cacheWriteTokens?: number;
  /** Its name, so that the call can be priced. */
  model?: string;
}

type PlainField<F> = F extends bigint ? number : F extends Timestamp ? Date : F;
/** A message of the proto, with numbers for its 64-bit integers, dates for its times, and some fields replaced. */
type Plain<T, Own = object> = { [K in keyof T as Exclude<K, `$${string}` | keyof Own>]: PlainField<T[K]> } & Own;

/** A session's size, in tokens. */
export type Usage = Plain<pb.Usage>;
export type SessionInfo = Plain<pb.Session, { format: Format; usage: Usage; policy: Policy; notes: Note[] }>;
/** A correction, which outranks the memory and the messages before it. `unpin` takes its name. */
export type Note = Plain<pb.Note>;
/** What a redaction or a delete took from one session, or would take. */
export type Removal = Plain<pb.Removal>;
/** The compacted form of a run of messages, or an attempt at it. */
export type Checkpoint = Plain<pb.Checkpoint, { state: "pending" | "committed" | "scrap" }>;
export type Hit = Plain<pb.Hit>;
/** Best first. If `isPartial`, there were too many sessions, and the search covered only those that changed last. */
export type Hits = Hit[] & { searchedSessions: number; isPartial: boolean };
/** Messages that were taken off the log. */
export type Branch = Plain<pb.Branch>;
/** A session's latest state, and the checkpoints that changed since the previous event. */
export type SessionEvent = Plain<pb.WatchSessionResponse, { usage: Usage; checkpoints: Checkpoint[] }>;
/** A whole request as the provider counts it. */
export type InputTokens = Plain<pb.InputTokens>;
export type Bill = Omit<Plain<pb.Bill, { sent: InputTokens; baseline: InputTokens }>, "calls">;
/** A context that a write handed out. It has a bill if a model answered it. */
export type Call = Plain<pb.Call, { bill?: Bill; cacheBreak?: "dreamd" | "caller" | "time" }>;
export type Imported = Plain<pb.ImportSessionResponse>;

/** A message as it was appended. */
export interface LogEntry<M = JsonObject> {
  sequence: number;
  message: M;
  /** The message, byte for byte. */
  json: string;
  tokens: number;
  pin: string;
  /** `verbatim`, or `redacted` in a synced session. */
  kind: Kind;
  /** Undefined if dreamd 0.1 stored it. */
  createTime?: Date;
}

export function int64(name: string, value: number | undefined): bigint | undefined {
  if (value === undefined) return undefined;
  if (!Number.isSafeInteger(value)) throw new InvalidInputError(`${name} must be a whole number`);
  return BigInt(value);
}

export type PolicyMessage = MessageInitShape<typeof pb.PolicySchema>;

/** Holds only the fields that are set. */
export function policyMessage(policy: Policy): PolicyMessage {
  const fields = {
    maxContextTokens: int64("maxContextTokens", policy.maxContextTokens),
    windowTokens: int64("windowTokens", policy.windowTokens),
    dreamTokens: int64("dreamTokens", policy.dreamTokens),
    memoryTokens: int64("memoryTokens", policy.memoryTokens),
    keepTasks: policy.keepTasks,
    memoryRole: policy.memoryRole && MEMORY_ROLES.number(policy.memoryRole),
    modelWindowTokens: int64("modelWindowTokens", policy.modelWindowTokens),
    maxContextImages: policy.maxContextImages,
    maxContextBytes: int64("maxContextBytes", policy.maxContextBytes),
  };
  const unknown = Object.keys(policy).find((name) => !(name in fields));
  if (unknown) throw new InvalidInputError(`unknown option ${unknown}; a policy has ${Object.keys(fields).join(", ")}`);
  return Object.fromEntries(Object.entries(fields).filter(([, value]) => value !== undefined));
}

/** Anything but our own figures is a provider's response or its `usage` object, which the sidecar reads. */
export function usageMessage(usage?: object | null): MessageInitShape<typeof pb.ReportedUsageSchema> | undefined {
  if (usage === undefined || usage === null) return undefined;
  if (!isObject(usage)) throw new InvalidInputError("reportedUsage must be an object, such as a response's `usage`");
  const model = typeof usage.model === "string" ? sendable(usage.model) : "";
  if ("usage" in usage) return isObject(usage.usage) ? usageMessage({ ...usage.usage, model }) : undefined;
  if (!("inputTokens" in usage)) return { json: stringify(usage), model };
  const { inputTokens, outputTokens, cacheReadTokens, cacheWriteTokens } = usage as ReportedUsage;
  if (!inputTokens) return undefined;
  return {
    inputTokens: int64("inputTokens", inputTokens),
    outputTokens: int64("outputTokens", outputTokens),
    cacheReadTokens: int64("cacheReadTokens", cacheReadTokens),
    cacheWriteTokens: int64("cacheWriteTokens", cacheWriteTokens),
    model,
  };
}

export function plain<T extends Message>(message: T): Plain<T> {
  const fields: JsonObject = {};
  for (const [name, value] of Object.entries(message) as [string, unknown][]) {
    if (name.startsWith("$")) continue;
    if (name.endsWith("Time")) fields[name] = timestampDate(value as Timestamp);
    else fields[name] = typeof value === "bigint" ? Number(value) : value;
  }
  return fields as Plain<T>;
}

export const usageOf = (usage = create(pb.UsageSchema)): Usage => plain(usage);

export function entryOf<M>(message: pb.Message): LogEntry<M> {
  const { sequence, tokens, pin } = message;
  const json = jsonOf(message);
  const createTime = message.createTime && timestampDate(message.createTime);
  const facts = { sequence: Number(sequence), tokens: Number(tokens), pin, kind: KINDS.word(message.kind), createTime };
  return { ...facts, message: JSON.parse(json) as M, json };
}

export function callOf(call: pb.Call): Call {
  return { ...plain(call), bill: call.bill && billOf(call.bill), cacheBreak: CACHE_BREAKS.word(call.cacheBreak) };
}

function billOf(bill: pb.Bill): Bill {
  const { outputTokens, isMeasured, model, isLongLived } = plain(bill);
  const [sent, baseline] = [plain(present(bill.sent)), plain(present(bill.baseline))];
  return { sent, baseline, outputTokens, isMeasured, model, isLongLived };
}

export function sessionOf(session: pb.Session): SessionInfo {
  const stored = present(session.policy);
  const policy = { ...plain(stored), memoryRole: MEMORY_ROLES.word(stored.memoryRole ?? 0) };
  const notes = session.notes.map(plain);
  return { ...plain(session), format: FORMATS.word(session.format), usage: usageOf(session.usage), policy, notes };
}

export function checkpointOf(checkpoint: pb.Checkpoint): Checkpoint {
  return { ...plain(checkpoint), state: STATES.word(checkpoint.state) };
}

/** The proto cannot say that a response always has this field. */
export function present<T>(field: T | undefined): T {
  return field as T;
}
