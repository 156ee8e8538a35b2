/** The client of dreamd: append each message, and get what to send to the model. */

export { Client, type ImportOptions } from "./client.js";
export type { CallOptions } from "./connection.js";
export type { Context, ContextEntry, PastContext, TextBlock } from "./context.js";
export * from "./errors.js";
export type { JsonObject } from "./json.js";
export type { MessageInput } from "./messages.js";
export { recallTool } from "./recall-tool.js";
export type { RemovalOptions } from "./removals.js";
export type { CompactOptions, LogOptions, RewindOptions, Session } from "./session.js";
export type { ClientOptions } from "./settings.js";
export type { Branch, Checkpoint, Hit, Imported, LogEntry, SessionEvent, SessionInfo, Usage } from "./values.js";
export type { Bill, Call, Hits, InputTokens, Note, Removal } from "./values.js";
export type { Format, Kind, Labels, Policy, ReportedUsage, TaskState } from "./values.js";
export type { AppendOptions, Keyed, SessionOptions, SyncOptions } from "./writer.js";
