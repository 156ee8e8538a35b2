/** What the adapter reads of the AI SDK's types. They fit versions 6 and 7, so it imports neither. */

export interface ModelMessage {
  role: "system" | "user" | "assistant" | "tool";
  content: string | readonly Part[];
  providerOptions?: object;
}

export interface Part {
  type: string;
  text?: string;
  mediaType?: string;
  toolCallId?: string;
  toolName?: string;
  input?: unknown;
  output?: { type: string; value?: unknown; reason?: string; providerOptions?: object };
  providerExecuted?: boolean;
  providerOptions?: object;
}

export interface Step {
  usage?: {
    inputTokens?: number;
    outputTokens?: number;
    inputTokenDetails?: { cacheReadTokens?: number; cacheWriteTokens?: number };
    /** In the provider's own shape. */
    raw?: Record<string, unknown>;
  };
  response: { messages: readonly ModelMessage[]; modelId?: string };
  experimental_steeringMessages?: readonly ModelMessage[];
}

export interface StepStart<M extends ModelMessage = ModelMessage, L = unknown> {
  model?: L;
  steps: readonly Step[];
  messages: readonly M[];
  /** This and the rest are new in version 7. */
  initialMessages?: readonly ModelMessage[];
  responseMessages?: readonly ModelMessage[];
  experimental_steeringMessages?: readonly ModelMessage[];
}

/** Bytes, or their base64. */
export type FileData = Uint8Array | string;

/** A symbol, so that it stays out of the JSON. */
export const DATA = Symbol("the file's data");

/** A block of a message as the sidecar holds it. */
export interface Block {
  type: string;
  text?: string;
  id?: string;
  name?: string;
  input?: unknown;
  tool_use_id?: string;
  content?: string | Block[];
  is_error?: boolean;
  thinking?: string;
  signature?: string;
  digest?: string;
  media_type?: string;
  bytes?: number;
  to_measure?: string;
  [DATA]?: FileData;
}

export interface StoredMessage {
  role: "system" | "user" | "assistant";
  content: string | Block[];
  /** Only where it is not the digest of the message as stored. */
  key?: string;
}

export const LEFT_OUT = "[A file is left out.]";

export function partsOf({ content }: ModelMessage): readonly Part[] {
  return typeof content === "string" ? [{ type: "text", text: content }] : content;
}

/** The parts of a tool's output, if it is a list of them. */
export function contentOutputOf({ output }: Part): readonly Part[] | undefined {
  return output?.type === "content" ? (output.value as Part[]) : undefined;
}

export function blocksOf({ content }: StoredMessage): Block[] {
  return typeof content === "string" ? [{ type: "text", text: content }] : content;
}

/** The JSON output of OpenAI's computer tool. */
export function isScreenshot(value: unknown): boolean {
  return (value as { output?: { type?: unknown } } | null | undefined)?.output?.type === "computer_screenshot";
}

/** Anthropic's mark on its thinking, under whichever provider's name it came. */
export function signatureOf({ type, providerOptions = {} }: Part): string | undefined {
  if (type !== "reasoning") return undefined;
  const marks = Object.values(providerOptions) as { signature?: string; redactedData?: string }[];
  return marks.map(({ signature, redactedData }) => signature ?? redactedData).find(Boolean);
}
